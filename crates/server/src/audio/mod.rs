//! The routes that transcribe: OpenAI's two, and whisper.cpp's.

mod fields;
mod form;
mod order;
mod reply;
mod transcript;
mod work;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    response::Response,
    routing::post,
};
use ingle::{ErrorKind, Recording, TranscribeOptions};

pub use self::work::Speech;
use self::{
    fields::Fields,
    form::AudioForm,
    order::{Order, TranscriptionOptions},
    transcript::{Transcript, TranscriptEvent},
    work::Work,
};
use crate::{
    ApiError, AppState, Models, blocking,
    openapi::{Document, Operation, schema},
};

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

pub fn describe(document: &mut Document) {
    let operation = |tag, summary| {
        Operation::new(tag, summary)
            .takes_form(schema::<AudioForm>())
            .gives(schema::<Transcript>())
            .streams(schema::<TranscriptEvent>())
            .gives_text("text/plain")
            .gives_text("application/x-subrip")
            .gives_text("text/vtt")
    };
    document.add(&["/v1/audio/transcriptions"], operation("OpenAI", "Transcribe a recording"));
    document.add(&["/v1/audio/translations"], operation("OpenAI", "Translate a recording into English text"));
    document.add(&["/inference"], operation("whisper.cpp", "Transcribe or translate a recording"));
}

/// Refuses defaults with which every request would fail.
pub fn check_defaults(defaults: &[(String, String)], models: &Models) -> Result<(), ApiError> {
    let order = Order::new(Route::Inference, &Fields::default().read(defaults)?)?;
    models.loaded_speech().iter().try_for_each(|speech| Ok(speech.transcriber.check(&order.options)?))
}

async fn transcribe(route: Route, state: AppState, request: Request) -> Result<Response, ApiError> {
    let AudioForm { file: upload, fields } = form::read(request).await?;
    // Only now, so that uploads that stall take no places.
    let permit = state.permit()?;
    let form: TranscriptionOptions = fields.read(&state.form_defaults)?;
    let order = Order::new(route, &form)?;
    let speech = state.models.speech(form.model.as_deref()).await?;
    let transcriber = speech.transcriber.clone();
    let options = order.options.clone();
    let transcription = blocking(move || {
        let mut language_alone = TranscribeOptions::default();
        language_alone.language = options.language.clone();
        transcriber.check(&language_alone).map_err(|error| ApiError::invalid("language", error))?;
        transcriber.transcribe(Recording::from_file(upload.file, "the upload").map_err(blame)?, &options).map_err(blame)
    });
    let work = Work::start(transcription.await?, &order, speech, permit, state);
    if order.stream { Ok(reply::stream(order, work)) } else { reply::whole(order, work).await }
}

fn blame(error: ingle::Error) -> ApiError {
    if error.kind() == ErrorKind::Input { ApiError::invalid("file", error) } else { error.into() }
}
