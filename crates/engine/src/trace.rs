//! One pass of an encoder-decoder model over given tokens, for outputs other than logits, such as the cross-attention
//! queries and keys that align a transcript with its audio.

use std::sync::Arc;

use ingle_graph::{Program, Step, Task};
use ingle_models::ports;
use ingle_text::Token;

use crate::{
    Error,
    cache::PageId,
    cross_cache::{Encoded, EncoderInput},
};

/// Asks for some of the decoder's outputs at every token.
pub struct TraceRequest {
    /// The tokens from position 0 on: at least one, and no more than a step takes.
    pub tokens: Vec<Token>,
    /// What the tokens cross-attend to.
    pub encoder_input: Arc<EncoderInput>,
    /// The names of the decoder's outputs to read.
    pub outputs: Vec<String>,
    /// Receives the result, on the engine's thread.
    pub on_result: Box<dyn FnOnce(Result<Trace, Error>) + Send>,
}

/// The rows of the outputs that were asked for.
pub struct Trace {
    /// The rows of each of [`EncoderInput::outputs`].
    pub encoder_outputs: Arc<[Vec<f32>]>,
    /// The rows of each of [`TraceRequest::outputs`].
    pub decoder_outputs: Vec<Vec<f32>>,
}

impl TraceRequest {
    /// Runs the pass in one step, on `pages` that nothing else uses.
    pub(crate) fn run(&self, encoded: &Encoded, pages: &[PageId], program: &mut dyn Program) -> Result<Trace, Error> {
        let mut step = Step::default();
        step.push(&self.tokens, 0, pages, 0);
        encoded.pages.add_to_step(&mut step);
        let mut task = Task::start(program, ports::TEXT, step, &[])?;
        let mut decoder_outputs = Vec::new();
        for name in &self.outputs {
            decoder_outputs.push(task.read(program, name)?.to_vec());
        }
        Ok(Trace { encoder_outputs: encoded.outputs.clone(), decoder_outputs })
    }
}
