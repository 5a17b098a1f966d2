//! Turns nodes into launches.

mod attention;
mod matmul;
mod resident;
mod rows;

use ingle_graph::{Error, Graph, Op, Step, Value};
use ingle_lowering::{List, StepMetadata};
pub use resident::{Resident, Scratch};

use crate::{
    device::{Address, Buffer},
    stores::Stores,
    stream::Stream,
};

/// A step on its way through a program.
pub struct Run<'a> {
    pub graph: &'a Graph,
    pub step: &'a Step,
    pub resident: &'a Resident,
    pub scratch: &'a mut Scratch,
    pub stores: &'a Stores,
    pub metadata: &'a StepMetadata,
    /// The metadata on the GPU.
    pub device_metadata: &'a Buffer,
    pub stream: &'a mut Stream,
    /// The routes, and the number of experts, that the prefill items were last sorted by.
    pub grouped: Option<(Value, usize)>,
}

impl Run<'_> {
    pub fn node(&mut self, place: usize) -> Result<(), Error> {
        let node = &self.graph.nodes[place];
        let plan = &self.resident.plans[place];
        let Some(&output) = node.outputs.first() else { return Ok(()) };
        if self.rows(output) == 0 {
            return Ok(());
        }
        let constants = address_of(plan.constants.as_ref());
        match &node.op {
            Op::Input | Op::Output { .. } => Ok(()),
            Op::Embed { by, .. } => self.embed(&self.resident.stacks[plan.matmuls[0].stack], *by, output),
            Op::Norm { input, norm } => self.norm(*input, norm, constants, output),
            Op::Route { scores, used: top_k, routing } => self.route(*scores, *top_k, routing, constants, output),
            Op::MatMul(matmul) => self.matmul(matmul, &plan.matmuls, constants, &node.outputs),
            Op::Attention(attention) => self.attention(attention, constants, output),
            Op::Convolution(convolution) => self.convolve(convolution, constants, output),
            Op::Delta(delta) => self.delta(delta, constants, output),
            op => self.elementwise(op, constants, output),
        }
    }

    fn rows(&self, value: Value) -> usize {
        self.step.count(self.graph.values[value.0].rows)
    }

    fn value(&self, value: Value) -> Address {
        let (buffer, start) = self.resident.place(value);
        buffer.at(start)
    }

    fn list(&self, list: &List) -> Address {
        self.device_metadata.at(size_of::<u32>() * list.start)
    }
}

fn address_of(buffer: Option<&Buffer>) -> Address {
    buffer.map_or(0, |buffer| buffer.at(0))
}

/// A block's threads, if there is work for `wanted` and its kernel takes at most `most`.
fn threads(wanted: usize, most: usize) -> usize {
    wanted.next_multiple_of(32).min(most)
}
