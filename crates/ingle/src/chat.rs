//! A conversation, which drops its oldest turns when it outgrows the context.

use std::sync::Arc;

use ingle_text::{ChatTemplate, Conversation, Image, Message, ReplyParser, ReplyReader};

use crate::{
    Error, Event, Model, Reply, ReplyOptions,
    constraint::after_thinking,
    reply::Notification,
    vision::{self, RenderedPrompt, Vision},
};

/// A conversation with a model. Each turn computes only what the last one did not.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// let model = ingle::Model::load("chat.gguf")?;
/// let mut chat = model.chat();
/// chat.set_system("Answer in one word.");
/// chat.send("What is the capital of France?", &model.reply_options())?.text()?;
/// chat.send("And its largest city?", &model.reply_options())?.text()?;
/// assert_eq!(chat.turns()[1], ["And its largest city?", "Paris."]);
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone)]
pub struct Chat {
    model: Model,
    transcript: Transcript,
    /// How many of the first turns are left out of the prompt, to fit the context.
    dropped: usize,
}

#[derive(Clone, Default)]
struct Transcript {
    system: Option<String>,
    /// Each message, with its answer so far.
    turns: Vec<[String; 2]>,
    /// The images of each message.
    images: Vec<Vec<Image>>,
}

impl Transcript {
    fn push_message(&mut self, message: &str, images: &[Image]) {
        self.turns.push([message.into(), String::new()]);
        self.images.push(images.into());
    }

    fn drop_oldest(&mut self, turns: usize) {
        self.turns.drain(..turns);
        self.images.drain(..turns);
    }
}

impl Chat {
    pub(crate) fn new(model: Model) -> Self {
        Self { model, transcript: Transcript::default(), dropped: 0 }
    }

    /// Sets the system prompt, in place of the one that the model's template may have.
    pub fn set_system(&mut self, prompt: impl Into<String>) {
        self.transcript.system = Some(prompt.into());
    }

    /// The system prompt, if one was set.
    pub fn system(&self) -> Option<&str> {
        self.transcript.system.as_deref()
    }

    /// Each message with its answer, those that no longer fit the context included.
    pub fn turns(&self) -> &[[String; 2]] {
        &self.transcript.turns
    }

    /// The images of each of the [`Chat::turns`].
    pub fn images(&self) -> &[Vec<Image>] {
        &self.transcript.images
    }

    /// Replaces the whole conversation, as with one that was saved.
    pub fn restore(&mut self, system: Option<String>, turns: Vec<[String; 2]>) {
        self.restore_with(system, turns, Vec::new());
    }

    /// Replaces the whole conversation as [`Chat::restore`] does, with the images of each turn.
    pub fn restore_with(&mut self, system: Option<String>, turns: Vec<[String; 2]>, mut images: Vec<Vec<Image>>) {
        images.resize(turns.len(), Vec::new());
        self.transcript = Transcript { system, turns, images };
        self.dropped = 0;
    }

    /// Sends a message. As much of the reply as is read becomes part of the conversation.
    ///
    /// The message is only ever text, even if it spells a control token. If it is refused, the chat is unchanged.
    ///
    /// Thinking between tags that are text, such as `<think>`, stays in the text. Where the tags are control tokens,
    /// which leave no trace there, it comes as [`Event::Reasoning`] and does not become part of the conversation.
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
    /// assert_eq!(chat.images()[0].len(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn send_with(&mut self, message: &str, images: &[Image], options: &ReplyOptions) -> Result<Reply<'_>, Error> {
        let loaded = &self.model.0;
        let mut builder = PromptBuilder {
            template: loaded.template.clone().map_err(Error::new)?,
            tokenizer: loaded.tokenizer.clone(),
            vision: loaded.vision.clone(),
            context: loaded.context,
            transcript: self.transcript.clone(),
        };
        builder.transcript.drop_oldest(self.dropped);
        builder.transcript.push_message(message, images);
        let (RenderedPrompt { prompt, images: prompt_images }, dropped) = builder.fit(0)?;
        let mut prompt_len = prompt.tokens.len();

        let (mut reply, mut request) = Reply::new(&self.model, prompt.tokens, options);
        request.images = prompt_images;
        let tokenizer = &loaded.tokenizer.0;
        let hidden_tags = prompt.thinking.filter(|tags| tokenizer.controls(tags.close).next().is_some());
        if hidden_tags.is_some() {
            reply.reader = Some(Box::new(ReplyReader::new(ReplyParser::new(hidden_tags), tokenizer)));
        }
        // Thinking that stays in the text is under the text's constraint.
        let answer = options.constraint.clone().map(|answer| answer.0);
        let thinking = if answer.is_some() { hidden_tags } else { prompt.thinking };
        request.options.constraint = after_thinking(answer, thinking, options.reasoning_budget);
        let notifier = reply.notifier.clone();
        let report = move |turns: usize| {
            if turns > 0 {
                notifier.send(Notification::DroppedTurns(turns));
            }
        };
        report(dropped);
        request.context_shift = Some(Box::new(move |tokens| {
            let generated = &tokens[prompt_len..];
            let (RenderedPrompt { prompt, .. }, dropped) = builder.fit(generated.len()).ok()?;
            report(dropped);
            prompt_len = prompt.tokens.len();
            Some([&prompt.tokens, generated].concat())
        }));
        self.model.submit(request)?;
        self.transcript.push_message(message, images);
        reply.chat = Some(self);
        Ok(reply)
    }

    pub(crate) fn record(&mut self, event: &Event) {
        match (event, self.transcript.turns.last_mut()) {
            (Event::Text(text), Some([_, answer])) => answer.push_str(text),
            (&Event::DroppedTurns(turns), _) => self.dropped += turns,
            _ => {}
        }
    }
}

/// Makes the prompt for a transcript's last message. It holds no [`Model`], because the model's own thread drops it.
struct PromptBuilder {
    template: ChatTemplate,
    tokenizer: crate::Tokenizer,
    vision: Option<Arc<Vision>>,
    context: usize,
    transcript: Transcript,
}

impl PromptBuilder {
    fn render(&self) -> Result<RenderedPrompt, Error> {
        let message = |role: &str, content: &String| Message::new(role, content);
        let mut messages: Vec<_> = self.transcript.system.iter().map(|system| message("system", system)).collect();
        for ([asked, answer], images) in self.transcript.turns.iter().zip(&self.transcript.images) {
            let asked = images.iter().cloned().fold(message("user", asked), Message::with_image);
            messages.extend([asked, message("assistant", answer)]);
        }
        messages.pop();
        vision::prompt(self.vision.as_deref(), &self.template, &self.tokenizer, &Conversation::new(messages))
    }

    /// The prompt, and how many turns were dropped so that it fits with `generated` tokens after it.
    ///
    /// Dropping a turn means prefilling all the rest again, so once it comes to that, a quarter of the context is
    /// freed.
    fn fit(&mut self, generated: usize) -> Result<(RenderedPrompt, usize), Error> {
        let mut rendered = self.render()?;
        let mut dropped = 0;
        let mut token_budget = self.context;
        while rendered.prompt.tokens.len() + generated > token_budget && self.transcript.turns.len() > 1 {
            self.transcript.drop_oldest(1);
            rendered = self.render()?;
            dropped += 1;
            token_budget = self.context - self.context / 4;
        }
        Ok((rendered, dropped))
    }
}
