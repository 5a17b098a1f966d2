//! Shows how far a transcription has come, until it is dropped.

use std::{
    sync::mpsc::{self, RecvTimeoutError, Sender},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use ingle::{TranscribeOptions, Transcription};

use crate::output::note;

pub struct Progress {
    bar: ProgressBar,
    /// Dropping this sender ends the thread that watches the position, which also moves during a silence.
    _watching: Sender<()>,
}

impl Progress {
    /// Starts to show the progress. A bar shows only on a terminal. Elsewhere there may be a line for each 5%.
    pub fn start(transcription: &Transcription, options: &TranscribeOptions, with_bar: bool, with_lines: bool) -> Self {
        let total = span(transcription, options).map(|seconds| seconds.ceil().max(1.0) as u64);
        let template = match total {
            Some(_) => "Transcribing {wide_bar} {human_pos} of {human_len} s, {eta} left",
            None => "Transcribing {spinner} {human_pos} s",
        };
        let bar = if with_bar { ProgressBar::new(total.unwrap_or(0)) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        let (watching, ended) = mpsc::channel();
        let shown = bar.clone();
        let handle = transcription.handle();
        let offset = options.offset;
        let mut reported = 0;
        std::thread::spawn(move || {
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                let done = (handle.position() - offset) as u64;
                shown.set_position(done);
                let percent = total.map_or(0, |total| (done * 20 / total).min(20) * 5);
                if with_lines && shown.is_hidden() && percent > reported {
                    note(format_args!("progress = {percent:3}%"));
                    reported = percent;
                }
            }
        });
        Self { bar, _watching: watching }
    }

    /// Takes the bar away while something is printed.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The seconds of audio that are to be transcribed, if that is known.
pub fn span(transcription: &Transcription, options: &TranscribeOptions) -> Option<f64> {
    let rest = transcription.duration().map(|duration| (duration - options.offset).max(0.0));
    rest.into_iter().chain(options.duration).reduce(f64::min)
}
