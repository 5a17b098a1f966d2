//! The contract between the engine and a device.

use std::ops::Range;

use ingle_quant::Format;

use crate::{Graph, Node, Step, Store, Value};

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
    /// A device ran out of memory, was lost, or refused some work. The text says what to do.
    #[error("{0}")]
    Device(String),
    /// A file of weights was changed while it was in use.
    #[error(transparent)]
    File(#[from] ingle_gguf::Error),
    /// The KV cache was asked for in a format that only weights can have.
    #[error("The cache cannot be {0}. Choose F16, Q8_0 or Q4_0.")]
    NoSuchCache(Format),
    /// A block of the KV cache's format would span two heads.
    #[error("A {format} cache needs heads whose size is a multiple of {}, but this model's is {head_size}. Use F16.", format.block_len())]
    CacheHeadSize {
        /// The type that was asked for.
        format: Format,
        /// Elements in one of the model's heads.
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

/// A callback that is shown each value, row after row, as soon as it is computed.
pub type Observer<'a> = dyn FnMut(Value, &[f32]) + 'a;

/// A device that runs graphs, fused or not.
pub trait Backend {
    /// Takes the weights onto the device and plans its memory.
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error>;

    /// Why the device cannot run one of a graph's nodes, if it cannot.
    fn unsupported_op(&self, _graph: &Graph, _node: &Node, _limits: Limits) -> Option<String> {
        None
    }
}

/// A compiled graph, with its stores. Each grows to the highest entry that is named.
pub trait Program: Send {
    /// The graph that was compiled. Its weights may be left out.
    fn graph(&self) -> &Graph;

    /// Runs some of a step's nodes. A step goes through all of them in order, from 0, in any number of calls.
    fn run_nodes(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error>;

    /// Sets the rows of an [`Op::Input`](crate::Op::Input), when only other inputs are to run before it.
    fn write(&mut self, value: Value, rows: &[f32]) -> Result<(), Error>;

    /// The rows of a value that the last node wrote, or that is still to be used. An [`Op::Output`](crate::Op::Output)
    /// is a use, and the graph's output is always to be used.
    fn read(&mut self, step: &Step, value: Value) -> Result<&[f32], Error>;

    /// Makes one entry a copy of another.
    fn copy(&mut self, store: Store, from: u32, to: u32) -> Result<(), Error>;

    /// Fills `out` from an entry, as [`Graph::stored_bytes`] describes. Positions that no step wrote hold anything.
    fn save(&mut self, store: Store, entry: u32, out: &mut [u8]) -> Result<(), Error>;

    /// Sets an entry to what [`Program::save`] gave.
    fn load(&mut self, store: Store, entry: u32, bytes: &[u8]) -> Result<(), Error>;

    /// Runs a whole step, and gives the rows of the graph's output.
    fn run(&mut self, step: &Step) -> Result<&[f32], Error> {
        self.run_nodes(step, 0..self.graph().nodes.len())?;
        self.read(step, self.graph().output)
    }

    /// Runs a whole step like [`Program::run`], but one node at a time if there is an `observer`.
    fn run_observed(&mut self, step: &Step, observer: Option<&mut Observer>) -> Result<&[f32], Error> {
        let Some(observer) = observer else { return self.run(step) };
        for node in 0..self.graph().nodes.len() {
            self.run_nodes(step, node..node + 1)?;
            for index in 0..self.graph().nodes[node].outputs.len() {
                let value = self.graph().nodes[node].outputs[index];
                observer(value, self.read(step, value)?);
            }
        }
        self.read(step, self.graph().output)
    }
}
