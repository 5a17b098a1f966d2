//! llama-server's own routes.

mod chunks;
mod completion;
mod cutoff;
mod infill;
mod prompt;
mod props;
mod reply;
mod tokens;

use axum::{
    Router,
    routing::{get, post},
};
use utoipa::openapi::path::ParameterIn;

pub use self::infill::{FimTokens, InfillInput};
use self::{
    completion::{CompletionRequest, InfillRequest},
    props::Props,
    reply::Completion,
    tokens::{DetokenizeRequest, Detokenized, Rendered, TokenizeRequest, Tokens},
};
use crate::{
    AppState,
    openai::ChatConversation,
    openapi::{Document, Operation, schema},
};

pub fn routes() -> Router<AppState> {
    Router::new()
        .route("/completion", post(completion::complete))
        .route("/completions", post(completion::complete))
        .route("/infill", post(completion::infill))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .route("/apply-template", post(tokens::apply_template))
        .route("/props", get(props::props))
}

pub fn describe(document: &mut Document) {
    let operation = |summary| Operation::new("llama-server", summary);
    let generate = |summary, request| {
        let completion = schema::<Completion>;
        operation(summary).takes(request).gives(completion().or(completion().list())).streams(completion())
    };
    let complete = generate("Continue a text", schema::<CompletionRequest>());
    document.add(&["/completion", "/completions"], complete);
    document.add(&["/infill"], generate("Write between two texts", schema::<InfillRequest>()));

    let tokenize = operation("Turn text into tokens").takes(schema::<TokenizeRequest>());
    document.add(&["/tokenize"], tokenize.gives(schema::<Tokens>()));
    let detokenize = operation("Turn tokens into text").takes(schema::<DetokenizeRequest>());
    document.add(&["/detokenize"], detokenize.gives(schema::<Detokenized>()));
    let render = operation("Show a conversation's prompt").takes(schema::<ChatConversation>());
    document.add(&["/apply-template"], render.gives(schema::<Rendered>()));
    let props = operation("Describe a model and its default settings").parameter("model", ParameterIn::Query);
    document.add(&["/props"], props.gives(schema::<Props>()));
}
