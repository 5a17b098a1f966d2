//! The seam between decoding and the model that it drives.

use ingle_text::Token;

use super::{error::Error, handle::TranscriptionHandle};

/// What decoding needs of a model.
pub trait SpeechModel {
    /// The encoder's states for a window, or for less than one.
    fn encode(&mut self, samples: &[f32], handle: &TranscriptionHandle) -> Result<Vec<f32>, Error>;

    /// Fills the cross-attention cache from a window's states. [`SpeechModel::align`] may follow only if `aligning`.
    fn attend(&mut self, states: &[f32], aligning: bool) -> Result<(), Error>;

    /// Calls `process_logits` with the index of each branch, and the logits that follow the prompt and that branch.
    fn predict(
        &mut self,
        prompt: &[Token],
        branches: &[&[Token]],
        process_logits: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), Error>;

    /// Where the sound that follows each of the last `count` tokens begins, among the window's first `positions`.
    fn align(&mut self, tokens: &[Token], count: usize, positions: usize) -> Result<Vec<usize>, Error>;
}
