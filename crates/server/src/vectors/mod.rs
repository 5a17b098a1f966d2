//! The routes that embed and rerank.

mod reply;
mod request;
mod truncation;

use axum::{
    Router,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{EmbedInput, EmbedOptions, ErrorKind, Model, Pooling, catalog::Task};

use self::{
    reply::{
        DocumentText, Embedding, EmbeddingList, EmbeddingUsage, NativeEmbedding, RankedDocument, RankedText, Ranking,
        Vector,
    },
    request::{EmbeddingRequest, Encoding, RerankDocument, RerankRequest},
};
use crate::{
    ApiError, AppState, Body, blocking,
    field::required,
    inputs::TextOrTokens,
    literal::{EmbeddingObject, ListObject},
    openapi::{Document, Operation, schema},
    settings::at_most,
};

const NATIVE_PATHS: [&str; 2] = ["/embedding", "/embeddings"];
const RERANK_PATHS: [&str; 5] = ["/rerank", "/reranking", "/v1/rerank", "/v1/reranking", "/v2/rerank"];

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
    let router = NATIVE_PATHS.iter().fold(router, |router, path| router.route(path, post(native)));
    RERANK_PATHS.iter().fold(router, |router, path| router.route(path, post(rerank)))
}

pub fn describe(document: &mut Document) {
    let request = schema::<EmbeddingRequest>();
    let openai = Operation::new("OpenAI", "Embed texts").takes(request.clone());
    document.add(&["/v1/embeddings"], openai.gives(schema::<EmbeddingList>()));
    let native = Operation::new("llama-server", "Embed texts with any pooling").takes(request);
    document.add(&NATIVE_PATHS, native.gives(schema::<NativeEmbedding>().list()));

    let rerank = Operation::new("llama-server", "Rank documents for a query").takes(schema::<RerankRequest>());
    document.add(&RERANK_PATHS, rerank.gives(schema::<Ranking>().or(schema::<RankedText>().list())));
}

/// What every route has its model do.
struct Work {
    model: Option<String>,
    /// Why the model cannot serve this route, if it cannot.
    check: fn(&Model) -> Result<(), ingle::Error>,
    /// The field that the inputs came from.
    field: &'static str,
    inputs: Vec<TextOrTokens>,
    /// A reranker's query, which is paired with each text.
    query: Option<String>,
    options: EmbedOptions,
}

/// The vectors that a [`Work`] made.
pub struct Done {
    model: String,
    pub tokens: usize,
    /// Elements in a vector, or in each token's part of one.
    width: usize,
    pub vectors: Vec<Vec<f32>>,
}

/// Calls its function when the handler is dropped, as it is when the client leaves.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Work {
    fn of_embedding(
        request: EmbeddingRequest,
        check: fn(&Model) -> Result<(), ingle::Error>,
    ) -> Result<Self, ApiError> {
        let mut options = request.truncation.options()?;
        options.dimensions = request.dimensions;
        if let Some(code) = request.embd_normalize {
            options.normalization = code.try_into().map_err(|error| ApiError::invalid("embd_normalize", error))?;
        }
        let field = if request.input.is_none() && request.content.is_some() { "content" } else { "input" };
        let inputs = required(request.input.or(request.content), "", field)?.into_vec();
        if inputs.is_empty() {
            return Err(ApiError::invalid(field, "It is an empty list. Give at least one text."));
        }
        Ok(Self { model: request.model, check, field, inputs, query: None, options })
    }

    /// Runs the model. `spell` writes the reply's JSON, off the threads that serve streams, as it may be long.
    async fn run(
        mut self,
        state: AppState,
        spell: impl FnOnce(Done) -> serde_json::Result<String> + Send + 'static,
    ) -> Result<Response, ApiError> {
        at_most(self.field, "inputs", self.inputs.len(), MAX_INPUTS)?;
        let permit = state.permit()?;
        let task = if self.query.is_some() { Task::Rerank } else { Task::Embed };
        let served = state.model_for(self.model.take().as_deref(), task).await?;
        let model = served.model.clone();
        let (vectors, width, permit) =
            blocking(move || self.start(&model).map(|(all, width)| (all, width, permit))).await?;
        let canceller = vectors.canceller();
        let _cancel = OnDrop(move || canceller.cancel());
        let _thread = state.vector_threads.acquire().await;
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
            if let TextOrTokens::Tokens(tokens) = input {
                model
                    .check_special_tokens(tokens)
                    .map_err(|error| ApiError::invalid(self.field, format!("{error} {SEND_TEXT}")))?;
            }
        }
        let inputs = self.inputs.iter().map(|input| match (input, &self.query) {
            (TextOrTokens::Text(text), Some(query)) => EmbedInput::Pair(query, text),
            (TextOrTokens::Text(text), None) => EmbedInput::Text(text),
            (TextOrTokens::Tokens(tokens), _) => EmbedInput::Tokens(tokens),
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

impl Done {
    fn usage(&self) -> EmbeddingUsage {
        EmbeddingUsage { prompt_tokens: self.tokens, total_tokens: self.tokens }
    }
}

/// Embeds `texts`, which came from `field`, and replies with what `spell` writes.
pub async fn embed(
    state: AppState,
    model: String,
    field: &'static str,
    texts: Vec<String>,
    options: EmbedOptions,
    spell: impl FnOnce(Done) -> serde_json::Result<String> + Send + 'static,
) -> Result<Response, ApiError> {
    let inputs = texts.into_iter().map(TextOrTokens::Text).collect();
    Work { model: Some(model), check: Model::check_embeds, field, inputs, query: None, options }.run(state, spell).await
}

async fn openai(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let request: EmbeddingRequest = body.read()?;
    let in_base64 = request.encoding_format == Some(Encoding::Base64);
    let spell = move |done: Done| {
        let mut data = Vec::new();
        for (index, vector) in done.vectors.iter().enumerate() {
            let embedding = if in_base64 {
                let bytes = Vec::from_iter(vector.iter().flat_map(|element| element.to_le_bytes()));
                Vector::Base64(BASE64_STANDARD.encode(bytes))
            } else {
                Vector::Floats(vector)
            };
            data.push(Embedding { object: EmbeddingObject, index, embedding });
        }
        serde_json::to_string(&EmbeddingList { object: ListObject, model: &done.model, data, usage: done.usage() })
    };
    Work::of_embedding(request, Model::check_embeds)?.run(state, spell).await
}

async fn native(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let spell = |done: Done| {
        let entries = done
            .vectors
            .iter()
            .enumerate()
            .map(|(index, rows)| NativeEmbedding { index, embedding: rows.chunks(done.width).collect() });
        serde_json::to_string(&Vec::from_iter(entries))
    };
    Work::of_embedding(body.read()?, |_| Ok(()))?.run(state, spell).await
}

async fn rerank(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let RerankRequest { model, query, documents, texts, top_n, return_documents, truncation } = body.read()?;
    at_most("query", "bytes", query.len(), MAX_QUERY_BYTES)?;
    let is_bare = documents.is_none() && texts.is_some();
    let field = if is_bare { "texts" } else { "documents" };
    let texts = Vec::from_iter(required(documents.or(texts), "", field)?.into_iter().map(RerankDocument::into_text));
    let inputs = texts.iter().cloned().map(TextOrTokens::Text).collect();
    let options = truncation.options()?;

    let spell = move |done: Done| {
        let mut ranked = Vec::new();
        for (index, (scores, text)) in done.vectors.iter().zip(&texts).enumerate() {
            let text = if return_documents == Some(true) { Some(text.as_str()) } else { None };
            ranked.push(RankedText { index, score: scores[0].into(), text });
        }
        ranked.sort_by(|left, right| right.score.total_cmp(&left.score));
        ranked.truncate(top_n.unwrap_or(usize::MAX));
        if is_bare {
            return serde_json::to_string(&ranked);
        }
        let results = Vec::from_iter(ranked.into_iter().map(|RankedText { index, score, text }| RankedDocument {
            index,
            relevance_score: score,
            document: text.map(|text| DocumentText { text }),
        }));
        serde_json::to_string(&Ranking { object: ListObject, model: &done.model, results, usage: done.usage() })
    };
    Work { model, check: Model::check_reranks, field, inputs, query: Some(query), options }.run(state, spell).await
}
