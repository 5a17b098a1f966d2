//! A transcription under way, on a thread of its own.

use std::{sync::Arc, time::Instant};

use ingle::{Language, Segment, Transcriber, Transcription, TranscriptionHandle};
use tokio::sync::{
    Semaphore,
    mpsc::{self, UnboundedReceiver, UnboundedSender},
};

use super::{blame, order::Order};
use crate::{ApiError, AppState, state::Permit};

/// Transcriptions of one model that run side by side. They gain no speed by it, but a long one holds up no other.
const MAX_CONCURRENT: usize = 8;

/// A speech model in memory.
pub struct Speech {
    pub(crate) name: String,
    pub(crate) transcriber: Transcriber,
    concurrency: Semaphore,
}

impl Speech {
    /// A speech model that `/v1/models` calls `name`.
    pub fn new(name: String, transcriber: Transcriber) -> Self {
        Self { name, transcriber, concurrency: Semaphore::new(MAX_CONCURRENT) }
    }
}

pub enum Event {
    Segment(Segment),
    End(Summary),
}

pub struct Summary {
    /// The detected language, with its probability. Silence has none.
    pub language: Option<(Language, f32)>,
    pub duration: f64,
    pub warnings: Vec<String>,
}

/// A running transcription. Dropping it cancels the work.
pub struct Work {
    events: UnboundedReceiver<Result<Event, ApiError>>,
    handle: TranscriptionHandle,
}

impl Work {
    pub fn start(
        mut transcription: Transcription,
        order: &Order,
        speech: Arc<Speech>,
        permit: Permit,
        state: AppState,
    ) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let handle = transcription.handle();
        let language_only = order.language_only;
        let max_length = order.max_length;
        let offset = order.options.offset;
        tokio::spawn(async move {
            let _running = tokio::select! {
                running = speech.concurrency.acquire() => running,
                () = sender.closed() => return,
            };
            let began = Instant::now();
            let handle = transcription.handle();
            let segments = sender.clone();
            state.metrics.transcribing.inc();
            let end =
                crate::blocking(move || decode_segments(&mut transcription, language_only, max_length, &segments))
                    .await;
            state.metrics.transcribing.dec();
            state.metrics.record_speech((handle.position() - offset).max(0.0), began.elapsed());
            drop(permit);
            _ = sender.send(end.map(Event::End));
        });
        Self { events, handle }
    }

    /// The next event. The last is [`Event::End`] or an error.
    pub async fn next(&mut self) -> Result<Event, ApiError> {
        self.events.recv().await.unwrap_or_else(|| Err(ApiError::internal("The transcription stopped early.")))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.handle.cancel();
    }
}

fn decode_segments(
    transcription: &mut Transcription,
    language_only: bool,
    max_length: Option<usize>,
    segments: &UnboundedSender<Result<Event, ApiError>>,
) -> Result<Summary, ApiError> {
    let language = transcription.detect_language().map_err(blame)?;
    while !language_only && let Some(segment) = transcription.next().transpose().map_err(blame)? {
        let parts = segment.wrap(max_length.unwrap_or(usize::MAX));
        for part in parts.into_iter().filter(|part| !part.text.trim().is_empty()) {
            _ = segments.send(Ok(Event::Segment(part)));
        }
    }
    let duration = transcription.duration().unwrap_or(transcription.handle().position());
    Ok(Summary { language, duration, warnings: transcription.warnings().into() })
}
