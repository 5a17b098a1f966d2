//! Work on a thread of its own, whose events any thread may wait for.

use std::{
    iter,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{Error, threads, unforked::Unforked};

/// How long a dropped stream waits for its work to stop. A stalled download is then left to end by itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Something that happens in a [`Stream`].
#[derive(Clone, Debug)]
pub struct Event {
    /// The event's kind.
    pub kind: EventKind,
    /// The event's fields, as an object whose `type` is the kind's name.
    pub fields: Value,
    /// The elements of a vector, and empty for any other event.
    pub numbers: Vec<f32>,
}

/// What an [`Event`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// More of a reply.
    Text,
    /// More of what the model thinks before it answers.
    Reasoning,
    /// The start of a call of a tool.
    ToolCall,
    /// More of the latest tool call's arguments.
    ToolArguments,
    /// A generated token, with its log probability.
    Token,
    /// Part of a transcript.
    Segment,
    /// One text's vector, or one document's score.
    Vector,
    /// How far a download or conversion has got.
    Progress,
    /// The last event, with the `reason` and the whole result.
    End,
}

impl EventKind {
    /// The kind's name, such as `tool_call`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Reasoning => "reasoning",
            Self::ToolCall => "tool_call",
            Self::ToolArguments => "tool_arguments",
            Self::Token => "token",
            Self::Segment => "segment",
            Self::Vector => "vector",
            Self::Progress => "progress",
            Self::End => "end",
        }
    }
}

/// What came of waiting on a [`Stream`].
#[derive(Debug)]
pub enum Next {
    /// The next event.
    Event(Event),
    /// The time ran out first.
    Pending,
    /// The last event, or an error, has already been given.
    Done,
}

/// The events of some slow work. Dropping it cancels the work, and waits a few seconds at most for it to stop.
pub struct Stream(Unforked<Running>);

struct Running {
    events: Mutex<mpsc::Receiver<Result<Event, Error>>>,
    cancel: Box<dyn Fn() + Send + Sync>,
    thread: Option<JoinHandle<()>>,
}

/// The work's side of a stream.
pub(crate) struct Sink {
    events: mpsc::Sender<Result<Event, Error>>,
    cancelled: Arc<AtomicBool>,
}

impl Sink {
    pub fn send(&self, kind: EventKind, fields: Value) {
        self.send_numbers(kind, fields, Vec::new());
    }

    pub fn send_numbers(&self, kind: EventKind, mut fields: Value, numbers: Vec<f32>) {
        fields["type"] = kind.name().into();
        _ = self.events.send(Ok(Event { kind, fields, numbers }));
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }
}

/// The last event's fields, for work whose error may mean only that it was cancelled.
pub(crate) fn ending(result: Result<(), ingle::Error>) -> Result<Value, Error> {
    match result {
        Ok(()) => Ok(json!({"reason": "finished"})),
        Err(error) if error.kind() == ingle::ErrorKind::Cancelled => Ok(json!({"reason": "cancelled"})),
        Err(error) => Err(error.into()),
    }
}

impl Stream {
    /// Starts `work`, which gives the last event's fields. `interrupt` makes it return soon, unless it asks its sink.
    pub(crate) fn spawn(
        interrupt: impl Fn() + Send + Sync + 'static,
        work: impl FnOnce(&Sink) -> Result<Value, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (sender, events) = mpsc::channel();
        let cancelled = Arc::new(AtomicBool::new(false));
        let sink = Sink { events: sender, cancelled: cancelled.clone() };
        let run = move || match panic::catch_unwind(AssertUnwindSafe(|| work(&sink))).map_err(Error::from_panic) {
            Ok(Ok(fields)) => sink.send(EventKind::End, fields),
            Ok(Err(error)) | Err(error) => _ = sink.events.send(Err(error)),
        };
        let thread = threads::builder().spawn(run).map_err(threads::not_started)?;
        let cancel = Box::new(move || {
            cancelled.store(true, Relaxed);
            interrupt();
        });
        Ok(Self(Unforked::new(Running { events: Mutex::new(events), cancel, thread: Some(thread) })))
    }

    /// Waits for the next event, for at most `timeout` if there is one.
    pub fn next(&self, timeout: Option<Duration>) -> Result<Next, Error> {
        let events = self.0.get()?.events.lock().unwrap_or_else(PoisonError::into_inner);
        match events.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(event) => event.map(Next::Event),
            Err(RecvTimeoutError::Timeout) => Ok(Next::Pending),
            Err(RecvTimeoutError::Disconnected) => Ok(Next::Done),
        }
    }

    /// Stops the work. The events that are ready still come, and then the last, whose reason is `cancelled`.
    pub fn cancel(&self) {
        if let Ok(running) = self.0.get() {
            (running.cancel)();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        (self.cancel)();
        let deadline = Instant::now() + STOP_TIMEOUT;
        let events = self.events.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut ends = iter::repeat_with(|| events.recv_timeout(deadline.saturating_duration_since(Instant::now())));
        if ends.find_map(Result::err) == Some(RecvTimeoutError::Disconnected)
            && let Some(thread) = self.thread.take()
        {
            _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_panic_in_the_work_is_an_error_after_the_events_before_it() {
        let work = |sink: &Sink| {
            sink.send(EventKind::Text, json!({"text": "a"}));
            panic!("out of {}", std::hint::black_box("order"))
        };
        let stream = Stream::spawn(|| {}, work).unwrap();
        assert!(
            matches!(stream.next(None), Ok(Next::Event(event)) if event.fields == json!({"type": "text", "text": "a"}))
        );
        let error = stream.next(None).unwrap_err();
        assert_eq!((error.kind, &*error.message), (ErrorKind::Internal, "This is a bug in ingle: out of order"));
        assert!(matches!(stream.next(None), Ok(Next::Done)));
    }

    #[test]
    fn a_stream_is_pending_until_dropping_it_interrupts_the_work_and_waits_for_it() {
        let (interrupt, interrupted) = mpsc::channel();
        let held = Arc::new(());
        let by_work = held.clone();
        let work = move |_: &Sink| {
            let _held = by_work;
            interrupted.recv().unwrap();
            Ok(json!({}))
        };
        let stream = Stream::spawn(move || _ = interrupt.send(()), work).unwrap();
        assert!(matches!(stream.next(Some(Duration::from_millis(1))), Ok(Next::Pending)));
        drop(stream);
        assert_eq!(Arc::strong_count(&held), 1);
    }

    #[test]
    fn dropping_a_stream_does_not_wait_for_ever_for_work_that_is_stuck() {
        let (release, stuck) = mpsc::channel();
        drop(Stream::spawn(|| {}, move |_| Ok(stuck.recv().unwrap())).unwrap());
        assert!(release.send(json!({})).is_ok());
    }
}
