//! Bounds the memory of replies that are held until their end, each and all together.

use std::io::{self, BufWriter, Write};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::Event;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::{
    error::ApiError,
    generation::{Choice, Generation},
    state::blocking,
};

/// The most log probabilities in a reply: its scored tokens, times one more than their alternatives.
pub const MAX_LOGPROBS: usize = 1 << 20;
/// The most log probabilities in a stream whose last events repeat them all.
const MAX_REPEATED_LOGPROBS: usize = 1 << 18;
/// The most generated text in a reply.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// A reply is large, and needs a share of [`ALLOWANCE`], once it has more log probabilities than this.
const SMALL_LOGPROBS: usize = 1 << 14;
/// A reply is also large if it has more JSON than this.
const SMALL_JSON_BYTES: usize = 2 << 20;
/// The bytes that all large replies may hold together.
pub const ALLOWANCE: usize = 192 << 20;
/// The smallest share. It bounds the threads that write large replies.
const MIN_SHARE: usize = 4 << 20;
/// About what a scored token takes, besides its alternatives.
const TOKEN_BYTES: usize = 256;
/// About what a log probability takes while it is in the text of an event.
const JSON_BYTES: usize = 256;
/// The size of the pieces in which a large reply is written.
const PIECE_BYTES: usize = 64 << 10;

static SHARES: Semaphore = Semaphore::const_new(ALLOWANCE);

/// How many log probabilities an event has.
pub fn logprobs_in(event: &Event) -> usize {
    match event {
        Event::Token(scored) | Event::PromptToken(scored) => 1 + scored.top.len(),
        _ => 0,
    }
}

/// Counts what a reply holds, over all its choices.
#[derive(Default)]
pub struct Held {
    /// Whether the reply is a stream whose last events repeat all of it.
    is_repeated: bool,
    logprobs: usize,
    text_bytes: usize,
    /// Whether the reply has reached its bound, and its choices have been stopped.
    is_cut: bool,
    share: Option<SemaphorePermit<'static>>,
}

impl Held {
    /// For a stream whose last events repeat all of it.
    pub fn repeated() -> Self {
        Self { is_repeated: true, ..Self::default() }
    }

    /// The next event of `generation`, to be kept. A reply that grows large waits for its share, and is paused
    /// meanwhile as any unread reply is. At its bound, its choices end as at a token limit.
    pub async fn next(&mut self, generation: &mut Generation) -> Option<Result<(usize, Event), ApiError>> {
        let next = generation.next().await;
        let Some(Ok((_, event))) = &next else { return next };
        self.logprobs += logprobs_in(event);
        if let Event::Text(text) | Event::Reasoning(text) | Event::ToolArguments { text, .. } = event {
            self.text_bytes += text.len();
        }
        if self.logprobs > SMALL_LOGPROBS && self.share.is_none() {
            // It takes all that it may come to need, so that no two replies wait for each other.
            let tokens = generation.replies().len().saturating_mul(generation.served.model.context_size());
            self.share = Some(share(self.most_bytes(tokens, logprobs_in(event))).await);
        }
        if !self.is_cut && (self.logprobs > self.max_logprobs() || self.text_bytes > MAX_TEXT_BYTES) {
            self.is_cut = true;
            generation.replies().iter().for_each(|reply| reply.canceller().cancel());
        }
        next
    }

    /// Waits for every choice.
    pub async fn choices(&mut self, generation: &mut Generation) -> Result<Vec<Choice>, ApiError> {
        let mut choices = vec![Choice::default(); generation.replies().len()];
        while let Some((index, event)) = self.next(generation).await.transpose()? {
            choices[index].push(event);
            choices[index].usage = generation.replies()[index].usage();
        }
        Ok(choices)
    }

    /// Answers with `reply` as JSON. That is ten times the size of log probabilities, so a large reply is written only
    /// as fast as it is read.
    pub async fn respond(self, reply: impl Serialize + Send + 'static) -> Result<Response, ApiError> {
        let (reply, json) = blocking(move || {
            let mut json = SmallJson::default();
            let fits = serde_json::to_writer(&mut json, &reply).is_ok();
            Ok((reply, fits.then_some(json.0)))
        })
        .await?;
        let body = match (json, self.share) {
            (Some(json), _) => Body::from(json),
            (None, Some(share)) => written_as_read(reply, share),
            (None, None) => written_as_read(reply, share(self.text_bytes).await),
        };
        Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
    }

    fn max_logprobs(&self) -> usize {
        if self.is_repeated { MAX_REPEATED_LOGPROBS } else { MAX_LOGPROBS }
    }

    /// The most that the reply can hold, if it has up to so many `tokens`.
    fn most_bytes(&self, tokens: usize, logprobs_per_token: usize) -> usize {
        let logprob_bytes = if self.is_repeated { JSON_BYTES } else { size_of::<(u32, f32)>() };
        tokens.min(self.max_logprobs() / logprobs_per_token) * (TOKEN_BYTES + logprobs_per_token * logprob_bytes)
    }
}

/// Waits for about `bytes` of the allowance. Those who wait are served in order.
async fn share(bytes: usize) -> SemaphorePermit<'static> {
    SHARES.acquire_many(bytes.clamp(MIN_SHARE, ALLOWANCE) as u32).await.expect("it is never closed")
}

/// A body of `reply` as JSON, which keeps its `share` until all has been read or the client has gone.
fn written_as_read(reply: impl Serialize + Send + 'static, share: SemaphorePermit<'static>) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut pieces = BufWriter::with_capacity(PIECE_BYTES, Pieces(sender));
        // It fails only if the client has gone.
        _ = serde_json::to_writer(&mut pieces, &reply);
        drop((pieces, reply, share));
    });
    Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)).map(io::Result::Ok))
}

/// A buffer that takes up to [`SMALL_JSON_BYTES`].
#[derive(Default)]
struct SmallJson(Vec<u8>);

impl Write for SmallJson {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > SMALL_JSON_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes what is written on to a body, and waits while that is not read.
struct Pieces(mpsc::Sender<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(piece.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
