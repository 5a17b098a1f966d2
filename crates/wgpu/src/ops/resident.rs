//! What is put on the device when a graph is compiled: weights, constants, and room for values and working.

use ingle_graph::{Error, Graph, Limits, Node, Op};
use ingle_lowering::{Plan, most_rows, plans};

use super::{attention, matmul};
use crate::{
    commands::Commands,
    device::{Buffer, Device},
    shaders::CODEBOOKS,
    values::Values,
    weights::Stack,
};

pub struct Resident {
    pub values: Values,
    pub(super) stacks: Vec<Stack>,
    pub(super) plans: Vec<Plan<Buffer>>,
    pub(super) codebooks: Buffer,
    /// These four are sized by [`Needs`].
    pub(super) prepared: Buffer,
    pub(super) grouped: Buffer,
    pub(super) tallies: Buffer,
    pub(super) chunk_tallies: Buffer,
}

/// The bytes that a node works in. All nodes use the same four buffers.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// A matmul's input or attention's queries, as their kernels read them.
    pub(super) prepared: usize,
    /// A prompt's items, sorted by expert.
    pub(super) grouped: usize,
    /// Attention's running result for each row, and its results for single chunks.
    pub(super) tallies: usize,
    pub(super) chunk_tallies: usize,
}

impl Needs {
    pub fn of(graph: &Graph, node: &Node, limits: Limits, device: &Device) -> Self {
        match &node.op {
            Op::MatMul(op) => matmul::needs(graph, op, most_rows(graph, op.input, limits), device),
            Op::Attention(op) => attention::needs(graph, op, limits.tokens, device),
            _ => Self::default(),
        }
    }

    pub fn sizes(self) -> [usize; 4] {
        [self.prepared, self.grouped, self.tallies, self.chunk_tallies]
    }
}

impl Resident {
    pub fn new(commands: &mut Commands, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let device = commands.device.clone();
        let needs: Vec<_> = graph.nodes.iter().map(|node| Needs::of(graph, node, limits, &device).sizes()).collect();
        let most = |index: usize| needs.iter().map(|sizes| sizes[index]).max().unwrap_or(0);
        let [prepared, grouped, tallies, chunk_tallies] =
            std::array::from_fn(|index| device.buffer("a batch of tokens", most(index)));
        let (plans, stacks) = plans(graph, |words| filled(commands, words))?;
        Ok(Self {
            values: Values::new(&device, graph, limits)?,
            codebooks: filled(commands, &CODEBOOKS.words)?,
            prepared: prepared?,
            grouped: grouped?,
            tallies: tallies?,
            chunk_tallies: chunk_tallies?,
            stacks: stacks.into_iter().map(|members| Stack::new(commands, graph, members)).collect::<Result<_, _>>()?,
            plans,
        })
    }
}

fn filled(commands: &mut Commands, words: &[u32]) -> Result<Buffer, Error> {
    let buffer = commands.device.buffer("the weights", 4 * words.len())?;
    commands.send(buffer.all(), bytemuck::cast_slice(words))?;
    Ok(buffer)
}
