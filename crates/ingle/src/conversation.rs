//! Answers a whole conversation, which the caller keeps.

use ingle_gguf::Metadata;
use ingle_grammar::{Calls, Constraint as Grammar};
use ingle_hub::ollama::Manifest;
use ingle_models::{Projector, Source};
use ingle_text::{ChatTemplate, Prompt, ReplyParser, ReplyReader};

use crate::{
    Constraint, Conversation, Error, ErrorKind, LoadOptions, Model, Reply, ReplyOptions, ToolChoice,
    constraint::after_thinking,
    history::is_system,
    modelfile,
    reply::PendingRequest,
    vision::{self, RenderedPrompt},
};

impl Model {
    /// The prompt that [`Model::respond`] continues, as text and as tokens.
    ///
    /// Only the model's template can write a control token: one that is spelled in the conversation stays text.
    /// An image's rows have no text, and their ids lie outside the vocabulary.
    pub fn render(&self, conversation: &Conversation) -> Result<(String, Vec<u32>), Error> {
        self.prompt(conversation).map(|RenderedPrompt { prompt, .. }| (prompt.text, prompt.tokens))
    }

    /// The assistant's next turn. Its thinking and its calls of tools come as events of their own.
    ///
    /// A constraint in `options` applies to the answer's text, and neither to the thinking nor to calls.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
    /// use ingle::{Conversation, Event, Message, Tool, ToolChoice};
    ///
    /// # let mut loading = ingle::LoadOptions::default();
    /// # loading.context = Some(2048);
    /// # let model = ingle::Model::load_with("chat.gguf", &loading)?;
    /// let mut conversation = Conversation::new(vec![Message::new("user", "What time is it?")]);
    /// conversation.tools.push(Tool::new("clock", "Tells the time.", ""));
    /// conversation.tool_choice = ToolChoice::Named("clock".into());
    /// let mut calls = Vec::new();
    /// for event in model.respond(&conversation, &model.reply_options())? {
    ///     match event? {
    ///         Event::ToolCall { name, .. } => calls.push((name, String::new())),
    ///         Event::ToolArguments { index, text, .. } => calls[index].1 += &text,
    ///         _ => {}
    ///     }
    /// }
    /// assert_eq!(calls[0].0, "clock");
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn respond(&self, conversation: &Conversation, options: &ReplyOptions) -> Result<Reply<'static>, Error> {
        self.answer(&self.prompt(conversation)?, conversation, options)
    }

    /// Starts a reply as [`Model::respond`] does for each of `options`, and renders the prompt only once.
    #[doc(hidden)]
    pub fn respond_each(
        &self,
        conversation: &Conversation,
        options: &[ReplyOptions],
    ) -> Result<Vec<Reply<'static>>, Error> {
        let rendered = self.prompt(conversation)?;
        options.iter().map(|options| self.answer(&rendered, conversation, options)).collect()
    }

    /// Puts the model's opening messages before the first turn, and its system prompt first unless there is one.
    #[doc(hidden)]
    pub fn add_opening(&self, conversation: &mut Conversation) {
        let own_system = conversation.messages.iter().take_while(|message| is_system(message)).count();
        let opening = self.0.opening.iter().filter(|message| own_system == 0 || !is_system(message));
        conversation.messages.splice(own_system..own_system, opening.cloned());
    }

    fn answer(
        &self,
        rendered: &RenderedPrompt,
        conversation: &Conversation,
        options: &ReplyOptions,
    ) -> Result<Reply<'static>, Error> {
        let (reply, request) = self.prepare_answer(rendered, conversation, options)?;
        self.submit(request)?;
        Ok(reply)
    }

    /// The reply to a conversation whose prompt is rendered, and the request that is still to be submitted for it.
    pub(crate) fn prepare_answer(
        &self,
        RenderedPrompt { prompt, images }: &RenderedPrompt,
        conversation: &Conversation,
        options: &ReplyOptions,
    ) -> Result<(Reply<'static>, PendingRequest), Error> {
        let (parser, constraint) = parser_and_constraint(prompt, conversation, options)?;
        let (mut reply, mut request) = Reply::new(self, prompt.tokens.clone(), options);
        reply.reader = Some(Box::new(ReplyReader::new(parser, &self.tokenizer().0)));
        request.images = images.clone();
        request.options.constraint = constraint;
        Ok((reply, request))
    }

    fn prompt(&self, conversation: &Conversation) -> Result<RenderedPrompt, Error> {
        let template = self.0.template.as_ref().map_err(|error| Error::new(error.clone()))?;
        vision::prompt(self.0.vision.as_deref(), template, self.tokenizer(), conversation)
    }
}

/// The chat template that `options` give, or else the model's. If the model's own is invalid, that is the inner error.
pub(crate) fn template(
    source: &Source,
    projector: Option<&Projector>,
    manifest: &Manifest,
    options: &LoadOptions,
) -> Result<Result<ChatTemplate, String>, Error> {
    let refusal = |error| Error::of_kind(ErrorKind::Setting, error);
    let parse = |given: &str| {
        let mut metadata = Metadata::default();
        metadata.set("tokenizer.chat_template", given);
        ChatTemplate::from_gguf(&metadata)
    };
    let found = match &options.chat_template {
        Some(given) => {
            let blank = || Error::of_kind(ErrorKind::Setting, "The chat template is empty. Give one, or leave it out.");
            Ok(Some(parse(given).map_err(refusal)?.ok_or_else(blank)?))
        }
        None if source.path.is_dir() => ChatTemplate::from_folder(&source.path),
        None => ChatTemplate::from_gguf(&source.metadata),
    };
    let found = match (found, modelfile::chat_template(manifest, &source.metadata)) {
        (Ok(None), Ok(Some(stand_in))) => parse(&stand_in),
        (Ok(None), Err(problem)) => return Ok(Err(problem)),
        (found, _) => found,
    };
    let usual = projector.and_then(Projector::chat_template);
    let usual = || usual.map_or_else(|| Ok(ChatTemplate::chatml()), ChatTemplate::generic);
    match found.and_then(|template| template.map_or_else(usual, Ok)) {
        Ok(template) => template.with_arguments(options.template_arguments.as_deref()).map(Ok).map_err(refusal),
        Err(error) => Ok(Err(format!("{}: {error}", source.path.display()))),
    }
}

/// The parser for a reply, and the grammar that keeps the reply to what that parser reads.
fn parser_and_constraint(
    prompt: &Prompt,
    conversation: &Conversation,
    options: &ReplyOptions,
) -> Result<(ReplyParser, Option<Constraint>), Error> {
    let answer = options.constraint.clone().map(|answer| answer.0);
    let Conversation { tools, tool_choice, parallel_calls, .. } = conversation;
    let (tools, parallel) = match tool_choice {
        ToolChoice::None => (&[][..], false),
        ToolChoice::Named(name) => {
            (tools.iter().find(|tool| tool.name == *name).map_or(&[][..], std::slice::from_ref), false)
        }
        _ => (&tools[..], *parallel_calls),
    };
    let must_call = matches!(tool_choice, ToolChoice::Required | ToolChoice::Named(_));
    let is_free = !must_call && answer.is_none();
    // To a model that has never thought, the tag would only be a way around the constraint.
    let thinking = if prompt.is_reasoning_model || is_free { prompt.thinking } else { None };
    let parser = ReplyParser::new(thinking);
    if tools.is_empty() {
        return Ok((parser, after_thinking(answer, thinking, options.reasoning_budget)));
    }

    let calls = Calls { form: prompt.form, tools, parallel };
    let grammar = match answer {
        _ if must_call => Grammar::calls(calls),
        Some(answer) => Grammar::calls(calls).map(|calls| calls.or(answer)),
        None => Grammar::text_or_calls(calls),
    };
    let grammar = grammar.map_err(Error::new)?;
    let parser = parser.with_calls(prompt.form, tools, is_free).with_judge(grammar.call_judge());
    Ok((parser, after_thinking(Some(grammar), thinking, options.reasoning_budget)))
}
