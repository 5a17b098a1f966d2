//! `/v1/completions`.

use std::{mem::take, sync::Arc};

use axum::{extract::State, response::Response};
use ingle::{Ending, Event, Scored, Tokenizer};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    choices::{Envelope, FinishReason, Form, Reply, finish_reason},
    refuse,
    response_format::ResponseFormat,
};
use crate::{
    ApiError, AppState, Body, Choice, Input, Job, Settings, blocking,
    field::located,
    inputs::Inputs,
    openapi::{Document, Operation, instance, schema},
};

/// What the specification gives a request that does not say.
const DEFAULT_MAX_TOKENS: i128 = 16;

#[derive(Deserialize, ToSchema)]
#[schema(as = TextRequest)]
struct Request {
    echo: Option<bool>,
    logprobs: Option<usize>,
    /// It may not exceed `n`.
    best_of: Option<usize>,
    response_format: Option<ResponseFormat>,
    /// The model to use. With one model served, any name means it.
    model: Option<String>,
    // It is not flattened, which would buffer it.
    prompt: Inputs,
    #[serde(flatten, deserialize_with = "located")]
    envelope: Envelope,
    #[serde(flatten, deserialize_with = "located")]
    settings: Settings,
}

pub fn describe(document: &mut Document) {
    let reply = instance::<Reply<TextChoice>, TextChoice>("TextCompletion");
    let operation = Operation::new("OpenAI", "Continue a text").takes(schema::<Request>());
    document.add(&["/v1/completions"], operation.gives(reply.clone()).streams(reply));
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    refuse(&body, &[("suffix", "Use /infill to write between two texts.")])?;
    let request: Request = body.read()?;
    let envelope = request.envelope;
    let n = envelope.n();
    let echo = request.echo == Some(true);
    if request.best_of.is_some_and(|count| count > n) {
        return Err(ApiError::invalid(
            "best_of",
            "It may not exceed n. Ask for logprobs, and choose among the replies.",
        ));
    }
    let mut settings = request.settings;
    if let Some(format) = request.response_format {
        format.apply("response_format", &mut settings)?;
    }
    settings.overrides.max_tokens.get_or_insert(DEFAULT_MAX_TOKENS);
    settings.overrides.logprobs = request.logprobs;
    if echo {
        settings.overrides.prompt_logprobs = request.logprobs;
    }
    let inputs = super::prompt::inputs(request.prompt);
    let job =
        Job { model: request.model, inputs: inputs.clone(), n, settings, input_field: "prompt", drops_turns: false };
    let generation = state.start(job).await?;
    let tokenizer = generation.served.model.tokenizer().clone();
    let form = move |input| Completion::new(input, echo, request.logprobs.is_some(), &tokenizer);
    let forms = blocking(move || Ok(inputs.into_iter().flat_map(|input| vec![form(input); n]).collect())).await?;
    envelope.answer(generation, forms).await
}

#[derive(Serialize, ToSchema)]
struct TextChoice {
    #[schema(value_type = String)]
    text: Text,
    logprobs: Option<Columns>,
    finish_reason: Option<FinishReason>,
    index: usize,
}

/// A choice's text. The choices of one prompt share its echo.
#[derive(Clone, Default)]
struct Text {
    echo: Arc<str>,
    generated: String,
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}{}", self.echo, self.generated))
    }
}

/// The text and the tokens of a choice that have not been sent yet.
#[derive(Clone)]
struct Completion {
    text: Text,
    scores: Option<Scores>,
}

impl Completion {
    fn new(input: Input, echo: bool, is_scored: bool, tokenizer: &Tokenizer) -> Self {
        let (prompt, tokens) = match input {
            Input::Text(text) if is_scored && echo => (text.clone(), tokenizer.encode(&text, true, true)),
            Input::Text(text) => (text, Vec::new()),
            Input::Tokens(tokens) => (tokenizer.decode(&tokens), tokens),
            Input::Chat(_) => Default::default(),
        };
        let echoed = if echo { Some(&tokens[..]) } else { None };
        let scores = if is_scored { Some(Scores::new(&prompt, echoed, tokenizer)) } else { None };
        let echo = if echo { prompt.into() } else { Arc::default() };
        Self { text: Text { echo, generated: String::new() }, scores }
    }

    fn take(&mut self, index: usize, ending: Option<Ending>) -> TextChoice {
        let logprobs = self.scores.as_mut().map(|scores| take(&mut scores.columns));
        TextChoice { text: take(&mut self.text), logprobs, finish_reason: ending.map(finish_reason), index }
    }
}

impl Form for Completion {
    type Whole = TextChoice;
    type Delta = TextChoice;

    const ID_PREFIX: &str = "cmpl-";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";

    fn opening(&self, _: usize) -> Option<TextChoice> {
        None
    }

    fn chunk(&mut self, index: usize, event: Event) -> Option<TextChoice> {
        match event {
            Event::Text(text) => {
                self.text.generated += &text;
                Some(self.take(index, None))
            }
            Event::End(ending) => Some(self.take(index, Some(ending))),
            Event::PromptToken(scored) | Event::Token(scored) => {
                self.scores.as_mut()?.push(scored);
                None
            }
            _ => None,
        }
    }

    fn whole(mut self, index: usize, choice: Choice) -> TextChoice {
        self.text.generated = choice.text;
        if let Some(scores) = &mut self.scores {
            choice.prompt_scored.into_iter().chain(choice.scored).for_each(|scored| scores.push(scored));
        }
        self.take(index, Some(choice.ending))
    }
}

/// A text completion's log probabilities.
///
/// Every token has a row, even one that ends the text, because evaluation harnesses find theirs by counting.
#[derive(Clone, Default, Serialize, ToSchema)]
#[schema(as = TextLogprobs)]
struct Columns {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f64>>,
    #[schema(value_type = Vec<Option<std::collections::BTreeMap<String, f64>>>)]
    top_logprobs: Vec<Option<Alternatives>>,
    text_offset: Vec<isize>,
}

/// The likeliest tokens in a token's place, and always the token itself. They are named only while they are serialized.
#[derive(Clone)]
struct Alternatives {
    tokenizer: Tokenizer,
    scored: Scored,
}

impl Serialize for Alternatives {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { tokenizer, scored } = self;
        let mut top = Map::new();
        for &(token, logprob) in scored.top.iter().chain([&(scored.token, scored.logprob)]) {
            top.entry(name(tokenizer, token)).or_insert(Value::from(logprob));
        }
        top.serialize(serializer)
    }
}

#[derive(Clone)]
struct Scores {
    tokenizer: Tokenizer,
    columns: Columns,
    /// Characters begun so far, from the prompt's start. It is negative within what the tokenizer put before that.
    position: isize,
}

impl Scores {
    fn new(prompt: &str, echoed: Option<&[u32]>, tokenizer: &Tokenizer) -> Self {
        // An empty prompt is run as the opening token alone.
        let opening = tokenizer.bos();
        let echoed = echoed.map(|tokens| if tokens.is_empty() { opening.as_slice() } else { tokens });
        let spelled: isize = echoed.into_iter().flatten().map(|&token| characters(tokenizer.piece(token))).sum();
        let position = characters(prompt.as_bytes()) - spelled;
        let mut scores = Self { tokenizer: tokenizer.clone(), columns: Columns::default(), position };
        // Nothing predicts the first token.
        if let Some(&[first, ..]) = echoed {
            scores.add(first, None, None);
        }
        scores
    }

    /// Adds a row.
    fn push(&mut self, scored: Scored) {
        self.add(scored.token, Some(scored.logprob), Some(Alternatives { tokenizer: self.tokenizer.clone(), scored }));
    }

    fn add(&mut self, token: u32, logprob: Option<f32>, top: Option<Alternatives>) {
        let piece = self.tokenizer.piece(token);
        let start = self.position - isize::from(piece.first().is_some_and(continues_character));
        self.position += characters(piece);
        self.columns.text_offset.push(start.max(0));
        self.columns.tokens.push(name(&self.tokenizer, token));
        self.columns.token_logprobs.push(logprob.map(f64::from));
        self.columns.top_logprobs.push(top);
    }
}

/// A token's name. Names are keys, so parts of characters may not all become U+FFFD.
fn name(tokenizer: &Tokenizer, token: u32) -> String {
    let piece = tokenizer.piece(token);
    let escaped = || piece.iter().fold("bytes:".to_owned(), |name, byte| name + &format!("\\x{byte:02x}"));
    str::from_utf8(piece).map_or_else(|_| escaped(), Into::into)
}

fn continues_character(byte: &u8) -> bool {
    byte & 0xC0 == 0x80
}

/// How many characters begin in `bytes`.
fn characters(bytes: &[u8]) -> isize {
    bytes.iter().filter(|byte| !continues_character(byte)).count() as isize
}
