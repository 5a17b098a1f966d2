//! Keeps whatever may wait away from the GIL, and within reach of Ctrl-C.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use ingle_bridge::Error;
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::errors::exception;

const THREAD: &str = "ingle-python";

/// Calls `attempt` without the GIL until it has a result, and runs signal handlers in between. It is told how long it
/// may wait.
pub fn wait<T: Send>(py: Python, mut attempt: impl FnMut(Duration) -> Option<Result<T, Error>> + Send) -> PyResult<T> {
    loop {
        if let Some(result) = py.detach(|| attempt(Duration::from_millis(20))) {
            return result.map_err(exception);
        }
        py.check_signals()?;
    }
}

/// Runs work that cannot be cancelled on a thread of its own. After Ctrl-C it ends there, and its result is dropped.
pub fn interruptibly<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    let (sender, result) = mpsc::channel();
    let caught = || panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(panic)));
    thread::Builder::new().name(THREAD.into()).spawn(move || _ = sender.send(caught()))?;
    wait(py, move |timeout| result.recv_timeout(timeout).ok())
}

/// A value that any thread may close. Dropping one waits for ingle's threads, so that happens without the GIL.
pub struct Handle<T: Send + Sync + 'static> {
    value: Mutex<Option<Arc<T>>>,
    /// What errors call the value.
    noun: &'static str,
}

impl<T: Send + Sync + 'static> Handle<T> {
    pub fn new(value: T, noun: &'static str) -> Self {
        Self { value: Mutex::new(Some(Arc::new(value))), noun }
    }

    /// A reference to the value, which lasts even if another thread closes it.
    pub fn get(&self) -> PyResult<Arc<T>> {
        let value = self.value.lock().unwrap_or_else(PoisonError::into_inner).clone();
        value.ok_or_else(|| PyValueError::new_err(format!("The {} is closed.", self.noun)))
    }

    pub fn close(&self, py: Python) {
        py.detach(|| self.release());
    }

    /// Drops the value. Work stops only between its steps, and a step or a stalled download may be long. Past a
    /// second, it is left to end by itself, so that Ctrl-C need not wait for it.
    fn release(&self) {
        let Some(value) = self.value.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
        let (sender, dropped) = mpsc::channel::<()>();
        _ = thread::Builder::new().name(THREAD.into()).spawn(move || drop((value, sender)));
        _ = dropped.recv_timeout(Duration::from_secs(1));
    }
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        // The interpreter may be shutting down.
        Python::try_attach(|py| self.close(py)).unwrap_or_else(|| self.release());
    }
}
