//! The routes that embed and rerank.

use axum::{
    Router,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{EmbedInput, EmbedOptions, ErrorKind, Model, Pooling};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    ApiError, AppState, Body, blocking,
    body::{Field, read_at},
    history,
    settings::at_most,
};

/// The most inputs or documents in a request.
const MAX_INPUTS: usize = 2048;
/// The most vector elements in a reply.
const MAX_ELEMENTS: usize = 1 << 25;
/// The longest query. It is read once for each document.
const MAX_QUERY_BYTES: usize = 1 << 16;

/// The advice for foreign token ids. LangChain's default is to send the ids of OpenAI's tokenizer.
const SEND_TEXT: &str = "Send text instead: with LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False.";

pub fn routes() -> Router<AppState> {
    let router = Router::new().route("/v1/embeddings", post(openai));
    let router = ["/embedding", "/embeddings"].iter().fold(router, |router, path| router.route(path, post(native)));
    let paths = ["/rerank", "/reranking", "/v1/rerank", "/v1/reranking", "/v2/rerank"];
    paths.iter().fold(router, |router, path| router.route(path, post(rerank)))
}

/// An [`EmbedInput`] that can go to another thread.
enum Input {
    Text(String),
    Tokens(Vec<u32>),
}

/// What every route has its model do.
struct Work {
    model: Option<String>,
    /// Why the model cannot serve this route, if it cannot.
    check: fn(&Model) -> Result<(), ingle::Error>,
    /// The field that the inputs came from.
    field: &'static str,
    inputs: Vec<Input>,
    /// A reranker's query, which is paired with each text.
    query: Option<String>,
    options: EmbedOptions,
}

/// The vectors that a [`Work`] made.
struct Done {
    model: String,
    tokens: usize,
    /// Elements in a vector, or in each token's part of one.
    width: usize,
    vectors: Vec<Vec<f32>>,
}

/// Calls its function when the handler is dropped, as it is when the client leaves.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Work {
    /// Runs the model. `spell` writes the reply's JSON, off the threads that serve streams, as it may be long.
    async fn run(
        mut self,
        state: AppState,
        spell: impl FnOnce(Done) -> serde_json::Result<String> + Send + 'static,
    ) -> Result<Response, ApiError> {
        at_most(self.field, "inputs", self.inputs.len(), MAX_INPUTS)?;
        let permit = state.permit()?;
        let served = state.model(self.model.take().as_deref()).await?;
        let model = served.model.clone();
        let (vectors, width, permit) =
            blocking(move || self.start(&model).map(|(all, width)| (all, width, permit))).await?;
        let canceller = vectors.canceller();
        let _cancel = OnDrop(move || canceller.cancel());
        let text = blocking(move || {
            let tokens = vectors.tokens();
            let vectors = vectors.collect::<Result<_, _>>()?;
            let text = spell(Done { model: served.name.clone(), tokens, width, vectors });
            drop(permit);
            text.map_err(ApiError::internal)
        });
        Ok(([(CONTENT_TYPE, "application/json")], text.await?).into_response())
    }

    /// The vectors to come, and their width.
    fn start(&self, model: &Model) -> Result<(ingle::Vectors, usize), ApiError> {
        (self.check)(model).map_err(|error| ApiError::invalid("model", error))?;
        for input in &self.inputs {
            if let Input::Tokens(tokens) = input {
                model
                    .check_special_tokens(tokens)
                    .map_err(|error| ApiError::invalid(self.field, format!("{error} {SEND_TEXT}")))?;
            }
        }
        let inputs = self.inputs.iter().map(|input| match (input, &self.query) {
            (Input::Text(text), Some(query)) => EmbedInput::Pair(query, text),
            (Input::Text(text), None) => EmbedInput::Text(text),
            (Input::Tokens(tokens), _) => EmbedInput::Tokens(tokens),
        });
        let vectors = model.vectors(&Vec::from_iter(inputs), &self.options).map_err(|error| {
            let field = if error.kind() == ErrorKind::Setting { "dimensions" } else { self.field };
            ApiError::from(error).at(field)
        })?;
        let rows = if model.pooling() == Pooling::None { vectors.tokens() } else { self.inputs.len() };
        let width = self.options.dimensions.unwrap_or(model.embedding_size());
        at_most(self.field, "numbers in its reply", rows * width, MAX_ELEMENTS)?;
        Ok((vectors, width))
    }
}

/// The options that cut long inputs, which each API asks for in its own words.
fn truncation(body: &Body) -> Result<EmbedOptions, ApiError> {
    let mut options = EmbedOptions::default();
    for key in ["truncate", "truncation"] {
        let field = Field::of(body, key);
        match history::text_of(field.value).to_lowercase().as_str() {
            "" | "false" | "none" => continue,
            "true" | "end" | "right" => {}
            "start" | "left" => options.truncate_start = true,
            _ => return Err(field.is_not("true, false, \"NONE\", \"START\" or \"END\"")),
        }
        options.truncate_to = Some(usize::MAX);
    }
    for key in ["truncation_direction", "truncation_side"] {
        let field = Field::of(body, key);
        match history::text_of(field.value).to_lowercase().as_str() {
            "" => {}
            side @ ("left" | "right") => options.truncate_start = side == "left",
            _ => return Err(field.is_not("\"left\" or \"right\"")),
        }
    }
    let limit = |key: &str| {
        let field = Field::of(body, key);
        match field.read::<Option<i64>>()? {
            None => Ok(None),
            Some(-1) => Ok(Some(usize::MAX)),
            Some(limit @ 1..) => Ok(Some(usize::try_from(limit).unwrap_or(usize::MAX))),
            Some(_) => Err(field.is_not("1 or more, or -1 for the context's size,")),
        }
    };
    options.truncate_document_to = limit("max_tokens_per_doc")?;
    if options.truncate_document_to.is_some() {
        options.truncate_to = Some(usize::MAX);
    }
    options.truncate_to = limit("truncate_prompt_tokens")?.or(options.truncate_to);
    Ok(options)
}

#[derive(Deserialize)]
struct Embedding {
    model: Option<String>,
    dimensions: Option<usize>,
    encoding_format: Option<Encoding>,
    embd_normalize: Option<i32>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

impl Embedding {
    fn work(self, body: &Body, check: fn(&Model) -> Result<(), ingle::Error>) -> Result<Work, ApiError> {
        let mut options = truncation(body)?;
        options.dimensions = self.dimensions;
        if let Some(code) = self.embd_normalize {
            options.normalization = code.try_into().map_err(|error| ApiError::invalid("embd_normalize", error))?;
        }
        let field = if body.0["input"].is_null() && !body.0["content"].is_null() { "content" } else { "input" };
        let inputs = match &body.0[field] {
            Value::Null => return Err(ApiError::invalid(field, "This field is required.")),
            Value::Array(list) if !list.first().is_some_and(Value::is_number) => {
                let numbered = list.iter().enumerate().map(|(index, item)| input(&format!("{field}[{index}]"), item));
                numbered.collect::<Result<_, _>>()?
            }
            one => vec![input(field, one)?],
        };
        if inputs.is_empty() {
            return Err(ApiError::invalid(field, "It is an empty list. Give at least one text."));
        }
        Ok(Work { model: self.model, check, field, inputs, query: None, options })
    }
}

fn input(field: &str, value: &Value) -> Result<Input, ApiError> {
    match value {
        Value::String(text) => Ok(Input::Text(text.clone())),
        Value::Array(_) => read_at(field, value).map(Input::Tokens),
        _ => Err(ApiError::invalid(field, "It must be a text or a list of tokens.")),
    }
}

/// The numbers stay `f32`s up to their text, which a [`Value`] would make twice as long.
#[derive(Serialize)]
struct Item<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<&'static str>,
    index: usize,
    embedding: T,
}

#[derive(Serialize)]
struct List<T> {
    object: &'static str,
    model: String,
    data: Vec<Item<T>>,
    usage: Value,
}

impl Done {
    fn items<'a, T>(&'a self, object: Option<&'static str>, spell: impl Fn(&'a [f32]) -> T) -> Vec<Item<T>> {
        self.vectors
            .iter()
            .enumerate()
            .map(|(index, vector)| Item { object, index, embedding: spell(vector) })
            .collect()
    }

    fn list<'a, T: Serialize>(&'a self, spell: impl Fn(&'a [f32]) -> T) -> serde_json::Result<String> {
        let data = self.items(Some("embedding"), spell);
        serde_json::to_string(&List { object: "list", model: self.model.clone(), data, usage: self.usage() })
    }

    fn usage(&self) -> Value {
        json!({"prompt_tokens": self.tokens, "total_tokens": self.tokens})
    }
}

async fn openai(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let request: Embedding = body.read()?;
    let in_base64 = request.encoding_format == Some(Encoding::Base64);
    let base64 = |vector: &[f32]| BASE64_STANDARD.encode(Vec::from_iter(vector.iter().flat_map(|x| x.to_le_bytes())));
    let spell = move |done: Done| if in_base64 { done.list(base64) } else { done.list(|vector| vector) };
    request.work(&body, Model::check_embeds)?.run(state, spell).await
}

/// Takes any pooling, so each input's `embedding` is a list of vectors.
async fn native(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let spell = |done: Done| serde_json::to_string(&done.items(None, |all| Vec::from_iter(all.chunks(done.width))));
    body.read::<Embedding>()?.work(&body, |_| Ok(()))?.run(state, spell).await
}

/// With `documents` it is Jina's and Cohere's form, and with `texts` that of Text Embeddings Inference.
#[derive(Deserialize)]
struct Rerank {
    model: Option<String>,
    query: String,
    top_n: Option<usize>,
    #[serde(alias = "return_text")]
    return_documents: Option<bool>,
}

async fn rerank(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let Rerank { model, query, top_n, return_documents } = body.read()?;
    at_most("query", "bytes", query.len(), MAX_QUERY_BYTES)?;
    let field = if body.0["documents"].is_null() && !body.0["texts"].is_null() { "texts" } else { "documents" };
    let list = body.0[field].as_array().ok_or_else(|| ApiError::invalid(field, "It must be a list of texts."))?;
    let text = |(index, item): (usize, &Value)| read_at(&format!("{field}[{index}]"), item.get("text").unwrap_or(item));
    let texts: Vec<String> = list.iter().enumerate().map(text).collect::<Result<_, _>>()?;
    let inputs = texts.iter().cloned().map(Input::Text).collect();
    let options = truncation(&body)?;

    let spell = move |done: Done| {
        let mut ranked: Vec<_> = done.vectors.iter().map(|scores| scores[0]).zip(texts).enumerate().collect();
        ranked.sort_by(|(_, left), (_, right)| right.0.total_cmp(&left.0));
        let results = ranked.into_iter().take(top_n.unwrap_or(usize::MAX)).map(|(index, (score, text))| {
            match (field, return_documents.unwrap_or(false)) {
                ("texts", false) => json!({"index": index, "score": score}),
                ("texts", true) => json!({"index": index, "score": score, "text": text}),
                (_, false) => json!({"index": index, "relevance_score": score}),
                (_, true) => json!({"index": index, "relevance_score": score, "document": {"text": text}}),
            }
        });
        let results = Value::from_iter(results);
        let listed =
            |results| json!({"object": "list", "model": done.model, "results": results, "usage": done.usage()});
        serde_json::to_string(&if field == "texts" { results } else { listed(results) })
    };
    Work { model, check: Model::check_reranks, field, inputs, query: Some(query), options }.run(state, spell).await
}
