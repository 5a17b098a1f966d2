//! The contract between the engine and a device.

use ingle_quant::Format;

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
    /// The type is one for weights only.
    #[error("The cache cannot be {0}. Choose F16, Q8_0 or Q4_0.")]
    NoSuchCache(Format),
    /// A block would span two heads.
    #[error("A {format} cache needs heads whose size is a multiple of {}, but this model's is {head_size}. Use F16.", format.block_len())]
    CacheMisfit {
        /// The type that was asked for.
        format: Format,
        /// Numbers in one of the model's heads.
        head_size: usize,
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

    /// Makes one page of the cache a copy of another.
    fn copy_page(&mut self, from: u32, to: u32) -> Result<(), Error>;

    /// The size of a saved page, which is the same on every device and in every release. It holds position after
    /// position; a position, layer after layer; a layer, all heads' keys and then their values, each as
    /// [`encode_cached`](crate::encode_cached) gives it.
    fn page_bytes(&self) -> usize;

    /// Fills `out` from a page that a step has named. Positions that it has not written hold anything.
    fn save_page(&mut self, page: u32, out: &mut [u8]);

    /// Sets a page to what [`Program::save_page`] gave.
    fn load_page(&mut self, page: u32, bytes: &[u8]) -> Result<(), Error>;
}
