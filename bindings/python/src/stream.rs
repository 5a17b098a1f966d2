//! The events of slow work.

use std::sync::{Mutex, PoisonError};

use ingle_bridge::Next;
use pyo3::prelude::*;

use crate::handle::{Handle, wait};

/// An event's fields as JSON, and a vector's elements as bytes.
type Event = (String, Vec<u8>);

#[pyclass(frozen, module = "ingle._native")]
pub struct Stream {
    handle: Handle<ingle_bridge::Stream>,
    /// The last event that `numbered` gave.
    latest: Mutex<Option<(usize, Event)>>,
}

impl From<ingle_bridge::Stream> for Stream {
    fn from(stream: ingle_bridge::Stream) -> Self {
        Self { handle: Handle::new(stream, "stream"), latest: Mutex::default() }
    }
}

#[pymethods]
impl Stream {
    /// The next event, or `None` after the last.
    fn next(&self, py: Python) -> PyResult<Option<Event>> {
        let stream = self.handle.get()?;
        wait(py, |timeout| match stream.next(Some(timeout)) {
            Ok(Next::Pending) => None,
            Ok(Next::Event(event)) => {
                let numbers = event.numbers.iter().flat_map(|number| number.to_ne_bytes()).collect();
                Some(Ok(Some((event.fields.to_string(), numbers))))
            }
            Ok(Next::Done) => Some(Ok(None)),
            Err(error) => Some(Err(error)),
        })
    }

    /// The next event. The same `number` gives the same event again, since Ctrl-C may drop any call's result.
    fn numbered(&self, py: Python, number: usize) -> PyResult<Option<Event>> {
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, event)) = latest().as_ref().filter(|(given, _)| *given == number) {
            return Ok(Some(event.clone()));
        }
        let event = self.next(py)?;
        *latest() = event.clone().map(|event| (number, event));
        Ok(event)
    }

    fn cancel(&self) {
        if let Ok(stream) = self.handle.get() {
            stream.cancel();
        }
    }

    fn close(&self, py: Python) {
        // Another thread may be waiting on it, and so keep it from being dropped.
        self.cancel();
        self.handle.close(py);
    }
}
