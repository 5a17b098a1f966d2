//! How a long job tells its caller how far it has got, and learns that it should stop.

use std::{
    ops::ControlFlow,
    sync::atomic::{AtomicBool, Ordering},
};

/// How far a download, a conversion or a quantization has got. It is reported on the thread that started the job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, for people to read, such as `Downloading model.safetensors`.
    pub task: &'a str,
    /// Bytes done.
    pub done: u64,
    /// Bytes in all.
    pub total: u64,
    cancelled: &'a AtomicBool,
}

impl Progress<'_> {
    /// Ends the job with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once the callback returns.
    ///
    /// A file that was to be replaced stays as it was, and a download resumes the next time.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["folder"]);
    /// let stopped = ingle::quantize("folder", "small.gguf", "Q8_0", &Default::default(), &|progress| progress.cancel());
    /// assert_eq!(stopped.unwrap_err().kind(), ingle::ErrorKind::Cancelled);
    /// assert!(!std::path::Path::new("small.gguf").exists());
    /// ```
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// Tells `callback`, and says whether the job is to go on.
pub fn report(callback: &dyn Fn(Progress), task: &str, done: u64, total: u64) -> ControlFlow<()> {
    let cancelled = AtomicBool::new(false);
    callback(Progress { task, done, total, cancelled: &cancelled });
    if cancelled.into_inner() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
