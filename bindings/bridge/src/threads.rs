//! Threads with enough stack for ingle's work.

use std::{io, thread};

use crate::{Error, ErrorKind};

/// The stack size of a program's main thread on Linux. Only what is used of it takes memory.
const STACK_BYTES: usize = 8 << 20;

pub fn builder() -> thread::Builder {
    thread::Builder::new().name("ingle-bridge".into()).stack_size(STACK_BYTES)
}

pub fn not_started(error: io::Error) -> Error {
    Error::new(ErrorKind::Other, format!("Cannot start a thread: {error}."))
}

/// Waits for `work` on another thread. Loading a model, or reading a template or a grammar, may take more stack than
/// the caller has: a Ruby fiber has 256 KiB, and a thread of musl's half that.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        builder().spawn_scoped(scope, work).map_err(not_started)?.join().map_err(Error::from_panic)?
    })
}
