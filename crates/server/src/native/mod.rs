//! llama-server's own routes.

mod chunks;
mod completion;
mod cutoff;
mod infill;
mod prompt;
mod props;
mod tokens;

use axum::{
    Router,
    routing::{get, post},
};

use crate::{ApiError, AppState, Served, blocking};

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

/// Runs work that needs a model's tokenizer or template, with a place in the queue.
async fn with_model<T: Send + 'static>(
    state: &AppState,
    name: Option<&str>,
    work: impl FnOnce(&Served) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let (permit, served) = (state.permit()?, state.model(name).await?);
    blocking(move || work(&served).inspect(|_| drop(permit))).await
}
