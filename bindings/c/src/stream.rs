//! Streams, and their events as a struct.

use std::{
    ffi::c_char,
    ptr,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ingle_bridge::{Event, EventKind, Next, Stream};

use crate::{
    arguments::result,
    handles,
    status::{Failure, guard, ingle_status, ingle_status::*},
};

/// Work that goes on in the background, and its events.
pub struct ingle_stream {
    stream: Stream,
    latest: Mutex<Option<Box<Lent>>>,
}

/// What an event is, and what its text is.
#[repr(C)]
pub enum ingle_event_kind {
    /// The last event. Its text is the whole reply or transcript.
    INGLE_EVENT_END = 0,
    /// More of a reply, in whole characters.
    INGLE_EVENT_TEXT = 1,
    /// More of what the model thinks before it answers.
    INGLE_EVENT_REASONING = 2,
    /// A tool call begins. Its text is the tool's name.
    INGLE_EVENT_TOOL_CALL = 3,
    /// More of the latest tool call's arguments. The pieces join to a JSON object.
    INGLE_EVENT_TOOL_ARGUMENTS = 4,
    /// A generated token, if the option `logprobs` is given.
    INGLE_EVENT_TOKEN = 5,
    /// Part of a transcript.
    INGLE_EVENT_SEGMENT = 6,
    /// One text's vector, or one document's score.
    INGLE_EVENT_VECTOR = 7,
    /// How far a download or conversion has got. Its text says what is being done.
    INGLE_EVENT_PROGRESS = 8,
}

/// Something that happened in a stream. A field that does not apply is "" or 0.
#[repr(C)]
pub struct ingle_event {
    /// The event's kind.
    pub kind: ingle_event_kind,
    /// All of the event but a vector's elements, as a JSON object.
    pub json: *const c_char,
    /// The event's text, with a NUL after it.
    pub text: *const c_char,
    /// The bytes in `text`.
    pub length: usize,
    /// Why the stream ended: "finished", "stop", "max_tokens", "context_full" or "cancelled".
    pub reason: *const c_char,
    /// The index of the vector or tool call, from 0.
    pub index: usize,
    /// A vector's elements.
    pub numbers: *const f32,
    /// How many elements `numbers` has.
    pub count: usize,
    /// Where a segment starts, in seconds.
    pub start: f64,
    /// Where a segment ends, in seconds.
    pub end: f64,
    /// The bytes that a download or conversion has done.
    pub done: u64,
    /// The bytes that a download or conversion has in all.
    pub total: u64,
}

/// An event, with the memory that it points to.
struct Lent {
    event: ingle_event,
    _strings: [String; 3],
    _numbers: Vec<f32>,
}

// SAFETY: the event's pointers lead only to the other fields, which are Send and never change.
unsafe impl Send for Lent {}

impl Lent {
    fn new(Event { kind, fields, numbers }: Event) -> Self {
        use ingle_event_kind::*;
        let text = ["text", "name", "task", "path"].iter().find_map(|key| fields[key].as_str()).unwrap_or_default();
        let reason = fields["reason"].as_str().unwrap_or_default();
        let strings = [&*fields.to_string(), text, reason].map(|string| format!("{string}\0"));
        let event = ingle_event {
            kind: match kind {
                EventKind::End => INGLE_EVENT_END,
                EventKind::Text => INGLE_EVENT_TEXT,
                EventKind::Reasoning => INGLE_EVENT_REASONING,
                EventKind::ToolCall => INGLE_EVENT_TOOL_CALL,
                EventKind::ToolArguments => INGLE_EVENT_TOOL_ARGUMENTS,
                EventKind::Token => INGLE_EVENT_TOKEN,
                EventKind::Segment => INGLE_EVENT_SEGMENT,
                EventKind::Vector => INGLE_EVENT_VECTOR,
                EventKind::Progress => INGLE_EVENT_PROGRESS,
            },
            json: strings[0].as_ptr().cast(),
            text: strings[1].as_ptr().cast(),
            length: text.len(),
            reason: strings[2].as_ptr().cast(),
            index: fields["index"].as_u64().unwrap_or_default() as usize,
            numbers: if numbers.is_empty() { ptr::null() } else { numbers.as_ptr() },
            count: numbers.len(),
            start: fields["start"].as_f64().unwrap_or_default(),
            end: fields["end"].as_f64().unwrap_or_default(),
            done: fields["done"].as_u64().unwrap_or_default(),
            total: fields["total"].as_u64().unwrap_or_default(),
        };
        Self { event, _strings: strings, _numbers: numbers }
    }
}

/// The body of a function whose result is a stream.
pub unsafe fn start(handle: *mut *mut ingle_stream, work: impl FnOnce() -> Result<Stream, Failure>) -> ingle_status {
    guard(|| {
        let handle = result(handle, "stream")?;
        *handle = handles::open(ingle_stream { stream: work()?, latest: Mutex::default() });
        Ok(())
    })
}

/// Waits for the next event, for ever if `timeout_ms` is negative. One thread at a time should read a stream.
///
/// Only with INGLE_OK is there an event, which is valid until the stream gives another or is closed. After
/// INGLE_EVENT_END, or an error in the work, comes INGLE_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_stream_next(
    stream: *mut ingle_stream,
    timeout_ms: i32,
    event: *mut *const ingle_event,
) -> ingle_status {
    let mut without_event = None;
    let status = guard(|| {
        let event = result(event, "event")?;
        let next = handles::get(stream)?.stream.next(u64::try_from(timeout_ms).ok().map(Duration::from_millis))?;
        // Another thread may have closed it meanwhile, and the event would then go with it.
        let stream = handles::get(stream)?;
        match next {
            Next::Event(next) => {
                let mut latest = stream.latest.lock().unwrap_or_else(PoisonError::into_inner);
                *event = &raw const latest.insert(Box::new(Lent::new(next))).event;
            }
            Next::Pending => without_event = Some(INGLE_PENDING),
            Next::Done => without_event = Some(INGLE_DONE),
        }
        Ok(())
    });
    without_event.unwrap_or(status)
}

/// Stops the work, from any thread, but not from a signal handler. The events that are ready still come, and then
/// INGLE_EVENT_END.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_stream_cancel(stream: *mut ingle_stream) -> ingle_status {
    guard(|| handles::get(stream).map(|stream| stream.stream.cancel()))
}

/// Stops any work that is left, waits a few seconds at most for it to stop, and frees the stream and its event.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_stream_close(stream: *mut ingle_stream) -> ingle_status {
    handles::close(stream, |stream| stream.stream.cancel())
}
