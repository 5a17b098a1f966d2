//! Answers a whole conversation, which the caller keeps.

use crate::{Conversation, Error, Model, Reply, ReplyOptions};

impl Model {
    /// The prompt that [`Model::respond`] continues, as text and as tokens.
    ///
    /// Only the model's template can write a control token: one that is spelled in the conversation stays text.
    pub fn render(&self, conversation: &Conversation) -> Result<(String, Vec<u32>), Error> {
        let template = self.0.template.as_ref().map_err(|error| Error::new(error.clone()))?;
        let tokens = template.encode(&self.tokenizer().0, &conversation.messages).map_err(Error::new)?;
        Ok((self.tokenizer().decode(&tokens), tokens))
    }

    /// The assistant's next turn. Its thinking and its calls of tools come as events of their own.
    pub fn respond(&self, conversation: &Conversation, options: &ReplyOptions) -> Result<Reply<'static>, Error> {
        let (reply, order) = Reply::new(self, self.render(conversation)?.1, options);
        self.submit(order).map(|()| reply)
    }
}
