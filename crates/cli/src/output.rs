//! Notes and progress bars, which go to stderr.

use std::{
    cell::RefCell,
    fmt::Display,
    io::{self, Write},
};

use indicatif::{ProgressBar, ProgressStyle};

const BYTES: &str = "{decimal_bytes} of {decimal_total_bytes}";

/// A line on stderr, which may be closed.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// One progress bar at a time, which is cleared at the end. Bars show only on a terminal.
#[derive(Default)]
pub struct Bars(RefCell<Option<ProgressBar>>);

impl Bars {
    /// Shows downloads and conversions, until the result is dropped.
    pub fn hub(self) -> impl Fn(ingle::Progress) {
        move |progress| self.show(progress.task, BYTES, progress.done, progress.total)
    }

    /// Shows one task's bytes done and bytes in all, until the result is dropped.
    pub fn bytes(self, task: &str) -> impl Fn(u64, u64) {
        move |done, total| self.show(task, BYTES, done, total)
    }

    /// Shows one task's tokens done and tokens in all, until the result is dropped.
    pub fn tokens(self, task: &str) -> impl Fn(u64, u64) {
        move |done, total| self.show(task, "{human_pos} of {human_len} tokens", done, total)
    }

    /// Shows one task's requests done and requests in all, until the result is dropped.
    pub fn requests(self, task: &str) -> impl Fn(u64, u64) {
        move |done, total| self.show(task, "{human_pos} of {human_len} requests", done, total)
    }

    /// Updates the bar. Another `task` gets a new bar.
    fn show(&self, task: &str, amounts: &str, done: u64, total: u64) {
        let mut bar = self.0.borrow_mut();
        drop(bar.take_if(|bar| bar.message() != task));
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {amounts}, {{eta}} left"));
            let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
            bar.with_message(task.to_owned()).with_position(done)
        });
        bar.set_position(done);
    }
}
