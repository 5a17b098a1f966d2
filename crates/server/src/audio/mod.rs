//! The routes that transcribe: OpenAI's two, and whisper.cpp's.

mod form;
mod order;
mod reply;
mod work;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    response::Response,
    routing::post,
};
use ingle::{ErrorKind, Recording, TranscribeOptions};

pub use self::work::Speech;
use self::{order::Order, work::Work};
use crate::{ApiError, AppState, Models, blocking};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Transcriptions,
    Translations,
    Inference,
}

pub fn routes() -> Router<AppState> {
    let handler = |route| post(move |State(state), request| transcribe(route, state, request));
    Router::new()
        .route("/v1/audio/transcriptions", handler(Route::Transcriptions))
        .route("/v1/audio/translations", handler(Route::Translations))
        .route("/inference", handler(Route::Inference))
        .layer(DefaultBodyLimit::max(form::MAX_BYTES))
}

/// Refuses defaults with which every request would fail.
pub fn check_defaults(defaults: &[(String, String)], models: &Models) -> Result<(), ApiError> {
    let mut fields = form::Fields::default();
    fields.fill_in(defaults);
    let order = Order::read(Route::Inference, &fields)?;
    models.loaded_speech().iter().try_for_each(|speech| Ok(speech.transcriber.check(&order.options)?))
}

async fn transcribe(route: Route, state: AppState, request: Request) -> Result<Response, ApiError> {
    // An upload has its place in the queue from the start, which bounds the disk that they all take.
    let permit = state.permit()?;
    let (file, mut fields) = form::read(request).await?;
    fields.fill_in(&state.form_defaults);
    let order = Order::read(route, &fields)?;
    let speech = state.models.speech(fields.text("model")).await?;
    let transcriber = speech.transcriber.clone();
    let options = order.options.clone();
    let transcription = blocking(move || {
        let mut language_alone = TranscribeOptions::default();
        language_alone.language = options.language.clone();
        transcriber.check(&language_alone).map_err(|error| ApiError::invalid("language", error))?;
        transcriber.transcribe(Recording::from_file(file, "the upload").map_err(blame)?, &options).map_err(blame)
    });
    let work = Work::start(transcription.await?, &order, speech, permit, state);
    if order.stream { Ok(reply::stream(order, work)) } else { reply::whole(order, work).await }
}

fn blame(error: ingle::Error) -> ApiError {
    if error.kind() == ErrorKind::Input { ApiError::invalid("file", error) } else { error.into() }
}
