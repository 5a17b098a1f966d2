//! One recording's segments, as they are ready.

use std::vec;

use ingle_speech::{Language, Segment, Session, TranscriptionHandle};

use super::Recording;
use crate::Error;

/// The segments of one recording. `next` does the work, a window at a time, so dropping it stops all.
///
/// It ends after an error, and as soon as it is cancelled.
pub struct Transcription {
    session: Session,
    recording: Recording,
    ready: vec::IntoIter<Segment>,
    warnings: Vec<String>,
    has_failed: bool,
}

impl Transcription {
    pub(super) fn new(session: Session, recording: Recording) -> Self {
        let warnings = Vec::from_iter(session.warning().map(String::from));
        Self { session, recording, ready: vec::IntoIter::default(), warnings, has_failed: false }
    }

    /// The language with its probability, which is 1 if it was given. There is none in a recording of only silence.
    ///
    /// Unless it is known, this detects it from the first window with any sound.
    pub fn detect_language(&mut self) -> Result<Option<(Language, f32)>, Error> {
        if self.language().is_none() {
            self.with_window(Session::detect_language)?;
        }
        Ok(self.session.language())
    }

    /// The language, if it is known by now.
    pub fn language(&self) -> Option<Language> {
        self.session.language().map(|(language, _)| language)
    }

    /// The recording's length in seconds, as [`Recording::duration`] gives it.
    pub fn duration(&self) -> Option<f64> {
        self.recording.duration()
    }

    /// What the model may not do as asked, and then what was wrong with the recording, such as that it was cut short.
    /// The list only grows, and is whole once the segments have ended.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A handle that follows or cancels the transcription from another thread.
    pub fn handle(&self) -> TranscriptionHandle {
        self.session.handle().clone()
    }

    /// Reads the next window, and only then waits for the model, so that a slow source holds up nobody.
    fn with_window<T>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T, ingle_speech::Error>,
    ) -> Result<Option<T>, Error> {
        let has_window = !self.has_failed
            && self.session.prepare(&mut self.recording.chunks()).inspect_err(|_| self.has_failed = true)?;
        self.warnings.truncate(self.session.warning().iter().len());
        self.warnings.extend_from_slice(self.recording.audio.warnings());
        if !has_window {
            return Ok(None);
        }
        match work(&mut self.session) {
            Ok(result) => Ok(Some(result)),
            Err(ingle_speech::Error::Cancelled) => Ok(None),
            Err(error) => {
                self.has_failed = true;
                Err(Error::new(error))
            }
        }
    }
}

impl Iterator for Transcription {
    type Item = Result<Segment, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.session.handle().is_cancelled() {
            if let Some(segment) = self.ready.next() {
                return Some(Ok(segment));
            }
            match self.with_window(Session::transcribe_window).transpose()? {
                Ok(segments) => self.ready = segments.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        None
    }
}
