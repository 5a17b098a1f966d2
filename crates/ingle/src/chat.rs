//! A conversation that keeps its replies, and drops its oldest turns when it outgrows the context.

use std::sync::Arc;

use ingle_text::{ChatTemplate, Conversation, Image, Message, Part, Tool, ToolChoice};

use crate::{
    Error, Model, Reply, ReplyOptions, Tokenizer,
    history::{History, drop_oldest_turns, is_system},
    reply::Notification,
    vision::{self, RenderedPrompt, Vision},
};

/// A [`Conversation`] with a model, to which each reply is added. Each turn computes only what the last one did not.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// let model = ingle::Model::load("chat.gguf")?;
/// let mut chat = model.chat();
/// chat.set_system("Answer in one word.");
/// chat.send("What is the capital of France?", &model.reply_options())?.text()?;
/// chat.send("And its largest city?", &model.reply_options())?.text()?;
/// assert_eq!(chat.messages()[4], ingle::Message::new("assistant", "Paris."));
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone)]
pub struct Chat {
    model: Model,
    history: History,
}

impl Chat {
    pub(crate) fn new(model: Model) -> Self {
        let conversation = Conversation::new(model.0.opening.clone());
        Self { model, history: History { conversation, dropped_turns: 0 } }
    }

    /// The messages and tools, as [`Model::respond`] and [`Model::render`] take them.
    pub fn conversation(&self) -> &Conversation {
        &self.history.conversation
    }

    /// The system prompt, if one was set, and every message since, those that no longer fit the context included.
    pub fn messages(&self) -> &[Message] {
        &self.history.conversation.messages
    }

    /// Replaces all messages, the system prompt included, as with some that were saved. The tools stay.
    pub fn restore(&mut self, messages: Vec<Message>) {
        self.history.conversation.messages = messages;
        self.history.dropped_turns = 0;
    }

    /// Sets the system prompt, in place of the one that the model's template may have.
    pub fn set_system(&mut self, prompt: impl Into<String>) {
        let messages = &mut self.history.conversation.messages;
        let old = messages.iter().take_while(|message| is_system(message)).count();
        messages.splice(..old, [Message::new("system", prompt)]);
    }

    /// The system prompt, if one was set. If [`Chat::restore`] gave it in several parts, this is the first text.
    pub fn system(&self) -> Option<&str> {
        let message = self.messages().first().filter(|message| is_system(message))?;
        match message.content.first() {
            Some(Part::Text(text)) => Some(text),
            _ => Some(""),
        }
    }

    /// Sets the tools that the model may call from now on.
    pub fn set_tools(&mut self, tools: Vec<Tool>) {
        self.history.conversation.tools = tools;
    }

    /// Sets whether replies call a tool, and which. By default the model decides.
    pub fn set_tool_choice(&mut self, choice: ToolChoice) {
        self.history.conversation.tool_choice = choice;
    }

    /// Sets variables for the chat template, as a JSON object such as `{"enable_thinking": false}`.
    pub fn set_template_arguments(&mut self, arguments: Option<String>) {
        self.history.conversation.template_arguments = arguments;
    }

    /// Sends the user's message. As much of the reply as is read becomes the assistant's message, with its reasoning
    /// and its calls of tools.
    ///
    /// The message is only ever text, even if it spells a control token. If it is refused, the chat is unchanged.
    pub fn send(&mut self, message: &str, options: &ReplyOptions) -> Result<Reply<'_>, Error> {
        self.send_with(message, &[], options)
    }

    /// Sends a message as [`Chat::send`] does, with images before its text. It needs a [vision model](Model::sees).
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["vision", "photo.bmp"]);
    /// let model = ingle::Model::load("vision")?;
    /// let image = ingle::Image::new(std::fs::read("photo.bmp")?);
    /// let mut options = model.reply_options();
    /// options.max_tokens = Some(8);
    /// let mut chat = model.chat();
    /// println!("{}", chat.send_with("What is this?", &[image], &options)?.text()?);
    /// assert_eq!(chat.messages()[0].images().count(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn send_with(&mut self, message: &str, images: &[Image], options: &ReplyOptions) -> Result<Reply<'_>, Error> {
        let message = images.iter().cloned().fold(Message::new("user", message), Message::with_image);
        self.send_messages(vec![message], options)
    }

    /// Sends any messages as [`Chat::send`] sends one, such as the results of the last reply's calls. With none, the
    /// model answers the chat as it stands.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
    /// use ingle::{Message, Tool, ToolChoice};
    ///
    /// # let mut loading = ingle::LoadOptions::default();
    /// # loading.context = Some(2048);
    /// # let model = ingle::Model::load_with("chat.gguf", &loading)?;
    /// let options = model.reply_options();
    /// let mut chat = model.chat();
    /// chat.set_tools(vec![Tool::new("clock", "Tells the time.", "")]);
    /// chat.set_tool_choice(ToolChoice::Named("clock".into()));
    /// chat.send("What time is it?", &options)?.text()?;
    ///
    /// let result = Message::tool_result(&chat.messages()[1].tool_calls[0].id, "Noon");
    /// chat.set_tool_choice(ToolChoice::Auto);
    /// println!("{}", chat.send_messages(vec![result], &options)?.text()?);
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn send_messages(&mut self, messages: Vec<Message>, options: &ReplyOptions) -> Result<Reply<'_>, Error> {
        let mut conversation = self.history.in_context();
        conversation.messages.extend_from_slice(&messages);
        let mut fitter = PromptFitter::new(&self.model, conversation)?;
        let FittedPrompt { rendered, dropped_turns } = fitter.fit(0)?;
        let (mut reply, mut request) = self.model.prepare_answer(&rendered, &fitter.conversation, options)?;

        let notifier = reply.notifier.clone();
        let report = move |turns: usize| {
            if turns > 0 {
                notifier.send(Notification::DroppedTurns(turns));
            }
        };
        report(dropped_turns);
        let mut prompt_len = rendered.prompt.tokens.len();
        request.context_shift = Some(Box::new(move |tokens| {
            let generated = &tokens[prompt_len..];
            let FittedPrompt { rendered, dropped_turns } = fitter.fit(generated.len()).ok()?;
            report(dropped_turns);
            prompt_len = rendered.prompt.tokens.len();
            Some([&rendered.prompt.tokens, generated].concat())
        }));
        self.model.submit(request)?;

        self.history.conversation.messages.extend(messages);
        self.history.conversation.messages.push(Message::new("assistant", ""));
        reply.history = Some(&mut self.history);
        Ok(reply)
    }
}

impl Model {
    /// The conversation without as many of its oldest turns as a [`Chat`] would drop to fit the context.
    #[doc(hidden)]
    pub fn fit(&self, conversation: Conversation) -> Result<Conversation, Error> {
        let mut fitter = PromptFitter::new(self, conversation)?;
        fitter.fit(0)?;
        Ok(fitter.conversation)
    }
}

/// Renders a conversation so that it fits the context. It holds no [`Model`], because the model's own thread drops it.
struct PromptFitter {
    template: ChatTemplate,
    tokenizer: Tokenizer,
    vision: Option<Arc<Vision>>,
    context: usize,
    conversation: Conversation,
}

struct FittedPrompt {
    rendered: RenderedPrompt,
    /// How many more turns had to be dropped.
    dropped_turns: usize,
}

impl PromptFitter {
    fn new(Model(loaded): &Model, conversation: Conversation) -> Result<Self, Error> {
        Ok(Self {
            template: loaded.template.clone().map_err(Error::new)?,
            tokenizer: loaded.tokenizer.clone(),
            vision: loaded.vision.clone(),
            context: loaded.context,
            conversation,
        })
    }

    fn render(&self) -> Result<RenderedPrompt, Error> {
        vision::prompt(self.vision.as_deref(), &self.template, &self.tokenizer, &self.conversation)
    }

    /// Drops turns until the prompt fits with `generated` tokens after it, or only one is left.
    ///
    /// Dropping a turn means prefilling all the rest again, so once it comes to that, a quarter of the context is
    /// freed.
    fn fit(&mut self, generated: usize) -> Result<FittedPrompt, Error> {
        let mut rendered = self.render()?;
        let mut dropped_turns = 0;
        let mut token_budget = self.context;
        while rendered.prompt.tokens.len() + generated > token_budget && drop_oldest_turns(&mut self.conversation, 1) {
            rendered = self.render()?;
            dropped_turns += 1;
            token_budget = self.context - self.context / 4;
        }
        Ok(FittedPrompt { rendered, dropped_turns })
    }
}
