//! What a speech model must do for a recording's windows.

use crate::{error::Error, languages::Language, phrase::Phrase, window::Window};

/// A speech model at work on one recording. It keeps whatever it carries from one window to the next.
pub trait Recognizer: Send + Sync {
    /// What windows the model takes.
    fn limits(&self) -> WindowLimits;

    /// Why the model may not do as the options ask.
    fn warning(&self) -> Option<&'static str> {
        None
    }

    /// The language as far as it is known, with its probability.
    fn language(&self) -> Option<(Language, f32)>;

    /// Detects the language in the `samples` of the window that is to be recognized next.
    fn detect_language(&mut self, samples: &[f32]) -> Result<(), Error>;

    /// Recognizes the speech in a window's `samples`.
    fn recognize(&mut self, window: &Window, samples: &[f32]) -> Result<Recognition, Error>;
}

/// What windows a model takes.
#[derive(Clone, Copy, Debug)]
pub struct WindowLimits {
    /// The most positions in a window.
    pub positions: usize,
    /// Whether the model can tell how far it got in a window that ends within a word. If not, a window without a pause
    /// ends at its quietest place.
    pub takes_cut_windows: bool,
}

/// What came of a window.
pub enum Recognition {
    /// The window's text, which may be none.
    Text(WindowText),
    /// The window had more text than the model can write at once, and this shorter one is to take its place.
    Retry(Window),
}

/// The text of a window, as far as it is certain.
#[derive(Default)]
pub struct WindowText {
    /// The phrases, in order.
    pub phrases: Vec<Phrase>,
    /// Where the next window starts, which is after this one's start.
    pub end: usize,
    /// Where each token of the phrases starts, and then where the last ends. It is empty unless words are wanted.
    pub token_starts: Vec<usize>,
    /// The mean log probability of the window's tokens.
    pub avg_logprob: f32,
    /// How likely the model found it that the window has no speech.
    pub no_speech_prob: f32,
    /// The temperature at which the tokens were sampled.
    pub temperature: f32,
}
