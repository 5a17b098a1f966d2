//! Reads an upload: a form whose `file` goes to a temporary file, so that its size costs no memory.

use std::{pin::pin, sync::mpsc, task::Poll, time::Duration};

use axum::{
    body::{Body, BodyDataStream, Bytes},
    extract::{FromRequest, Multipart, Request, multipart::MultipartError},
    http::{StatusCode, header::CONTENT_LENGTH},
};
use futures_util::{FutureExt, StreamExt, stream};
use utoipa::ToSchema;

use super::{fields::Fields, order::TranscriptionOptions};
use crate::{ApiError, allowance::Reservation, body::TempFile, settings::at_most};

pub const MAX_BYTES: usize = 1 << 30;
/// The limit on all fields but `file` together, with their names.
const MAX_TEXT_BYTES: usize = 1 << 16;
/// The limit on what comes before the first boundary, or in a part's headers.
const MAX_FRAMING_BYTES: usize = 1 << 16;
/// How long an upload may take.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// A recording, and the fields that came with it.
#[derive(ToSchema)]
pub struct AudioForm {
    #[schema(value_type = String, content_media_type = "application/octet-stream")]
    pub file: TempFile,
    #[serde(flatten)]
    #[schema(value_type = TranscriptionOptions)]
    pub fields: Fields,
}

/// Hands the body to the parser only as that runs out. Left to itself, it keeps all that has arrived.
struct Feed {
    body: BodyDataStream,
    /// The channel to the parser, or `None` once the body has ended.
    parser: Option<mpsc::Sender<Result<Bytes, axum::Error>>>,
}

impl Feed {
    /// The feed, and the request to give the parser, whose body wakes nobody: only [`Feed::drive`] may wait for it.
    fn new(request: Request) -> (Self, Request) {
        let (parts, body) = request.into_parts();
        let (parser, chunks) = mpsc::channel();
        let chunks = stream::poll_fn(move |_| match chunks.try_recv() {
            Err(mpsc::TryRecvError::Empty) => Poll::Pending,
            chunk => Poll::Ready(chunk.ok()),
        });
        let feed = Self { body: body.into_data_stream(), parser: Some(parser) };
        (feed, Request::from_parts(parts, Body::from_stream(chunks)))
    }

    /// Finishes one step of the parser.
    async fn drive<T>(&mut self, step: impl Future<Output = Result<T, MultipartError>>) -> Result<T, ApiError> {
        let mut step = pin!(step);
        let mut given = 0;
        loop {
            if let Some(result) = step.as_mut().now_or_never() {
                return result.map_err(refusal);
            }
            if given > MAX_FRAMING_BYTES {
                self.parser = None;
            }
            let Some(parser) = &self.parser else {
                let message = format!(
                    "The form cannot be read: no part starts within {} KiB. Is its boundary the one in Content-Type?",
                    MAX_FRAMING_BYTES >> 10
                );
                return Err(ApiError::new(StatusCode::BAD_REQUEST, message));
            };
            let chunk = self.body.next().await;
            given += chunk.iter().flatten().map(Bytes::len).sum::<usize>();
            if chunk.is_none_or(|chunk| parser.send(chunk).is_err()) {
                self.parser = None;
            }
        }
    }
}

pub async fn read(request: Request) -> Result<AudioForm, ApiError> {
    let stated = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if stated.is_some_and(|length| length > MAX_BYTES as u64) {
        return Err(too_large());
    }
    let reservation = Reservation::of(&request);
    let (feed, request) = Feed::new(request);
    let form = Multipart::from_request(request, &()).await.map_err(|_| {
        let message = "The request's body must be multipart/form-data, as from curl -F file=@talk.mp3.";
        ApiError::new(StatusCode::BAD_REQUEST, message)
    })?;
    tokio::time::timeout(UPLOAD_TIMEOUT, receive(form, feed, &reservation)).await.map_err(|_| {
        let message = format!("The upload did not arrive within {} s.", UPLOAD_TIMEOUT.as_secs());
        ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
    })?
}

fn too_large() -> ApiError {
    let message = format!("The upload is larger than the limit of {} MiB.", MAX_BYTES >> 20);
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn refusal(error: MultipartError) -> ApiError {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => ApiError::new(StatusCode::BAD_REQUEST, format!("The form cannot be read: {}.", error.body_text())),
    }
}

async fn receive(mut form: Multipart, mut feed: Feed, reservation: &Reservation) -> Result<AudioForm, ApiError> {
    let mut upload = None;
    let mut fields = Vec::new();
    let mut text_bytes = 0;
    while let Some(mut field) = feed.drive(form.next_field()).await? {
        let name = field.name().unwrap_or("").trim_end_matches("[]").to_owned();
        if name == "file" && upload.is_some() {
            return Err(ApiError::invalid("file", "It is given twice. Send one recording in each request."));
        } else if name == "file" {
            let mut file = TempFile::new()?;
            while let Some(chunk) = feed.drive(field.chunk()).await? {
                file = file.append(chunk, reservation).await?;
            }
            upload = Some(file);
            continue;
        }
        let mut bytes = Vec::new();
        let label = format!("{name:.100}");
        text_bytes += 1 + name.len();
        loop {
            at_most(&label, "or more bytes, with the other fields", text_bytes + bytes.len(), MAX_TEXT_BYTES)?;
            let Some(chunk) = feed.drive(field.chunk()).await? else { break };
            bytes.extend(chunk);
        }
        text_bytes += bytes.len();
        fields.push((name, String::from_utf8(bytes).map_err(|_| ApiError::invalid(label, "It is not UTF-8."))?));
    }
    let file = upload.ok_or_else(|| ApiError::invalid("file", "This field is required."))?;
    Ok(AudioForm { file, fields: Fields(fields) })
}

#[cfg(test)]
mod tests {
    use std::{
        io, iter,
        sync::{
            Arc,
            atomic::{AtomicUsize, Ordering::Relaxed},
        },
    };

    use axum::{extract::DefaultBodyLimit, http::header::CONTENT_TYPE};

    use super::*;

    const FILE: &str = "--edge\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n";
    const CHUNK: usize = 1 << 18;

    /// Reads a body that has all arrived, with 32 chunks in its middle, and counts how many of those were taken.
    async fn upload(start: &str, end: &str) -> (Result<AudioForm, ApiError>, usize) {
        let taken = Arc::new(AtomicUsize::new(0));
        let counter = taken.clone();
        let middle = iter::repeat_n(vec![b'x'; CHUNK], 32).inspect(move |_| _ = counter.fetch_add(1, Relaxed));
        let singly = |text: &str| Vec::from_iter(text.bytes().map(|byte| vec![byte]));
        let chunks = singly(start).into_iter().chain(middle).chain(singly(end)).map(io::Result::Ok);
        let request = Request::builder().header(CONTENT_TYPE, "multipart/form-data; boundary=edge");
        let mut request = request.body(Body::from_stream(stream::iter(chunks))).unwrap();
        DefaultBodyLimit::max(MAX_BYTES).apply(&mut request);
        let allowance = crate::Allowance::set_aside(&ingle::memory::Budget::new(0));
        request.extensions_mut().insert(Reservation::new(allowance.into()));
        (read(request).await, taken.load(Relaxed))
    }

    #[tokio::test]
    async fn a_boundary_or_a_header_that_never_ends_is_refused_early() {
        for start in ["--other\r\n\r\n", "--edge\r\nContent-Disposition: "] {
            let (result, taken) = upload(start, "").await;
            let error = result.err().unwrap();
            assert_eq!((error.status, taken), (StatusCode::BAD_REQUEST, 1));
            assert!(error.message.contains("boundary"), "{}", error.message);
        }
    }

    #[tokio::test]
    async fn a_fast_upload_is_taken_whole_unless_it_breaks_off() {
        let end = "\r\n--edge\r\nContent-Disposition: form-data; name=\"language\"\r\n\r\nde\r\n--edge--\r\n";
        let AudioForm { file, fields } = upload(FILE, end).await.0.unwrap();
        assert_eq!(file.file.metadata().unwrap().len(), 32 * CHUNK as u64);
        assert_eq!(fields.0, [("language".into(), "de".into())]);
        assert_eq!(upload(FILE, "").await.0.err().unwrap().status, StatusCode::BAD_REQUEST);
    }
}
