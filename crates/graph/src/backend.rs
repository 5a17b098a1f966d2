//! The contract between the engine and a device.

use crate::{Graph, Step, Value};

/// Why a device could not compile or run a graph.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An allocation was refused.
    #[error("There is no memory for {what} ({} MB more). Close other programs, or try a smaller model or context.", bytes.div_ceil(1_000_000))]
    OutOfMemory {
        /// What the memory was for.
        what: &'static str,
        /// The size of the refused allocation.
        bytes: usize,
    },
}

/// The largest step that a program must take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens in a step.
    pub tokens: usize,
    /// Tokens in a step whose results are wanted.
    pub outputs: usize,
}

/// Is shown each value, row after row, as soon as it is computed.
pub type Observer<'a> = dyn FnMut(Value, &[f32]) + 'a;

/// A device that can run any graph, fused or not.
pub trait Backend {
    /// Takes the weights onto the device and plans its memory.
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error>;
}

/// A compiled graph, with its cache.
pub trait Program: Send {
    /// Runs a step and gives the rows of the graph's output. The cache grows to the highest page named.
    fn run_observed(&mut self, step: &Step, observer: Option<&mut Observer>) -> Result<&[f32], Error>;

    /// As [`Program::run_observed`], with nobody watching.
    fn run(&mut self, step: &Step) -> Result<&[f32], Error> {
        self.run_observed(step, None)
    }
}
