//! Turns nodes into dispatches.

mod attention;
mod matmul;
mod recurrent;
mod resident;
mod rows;

use ingle_graph::{Error, Graph, Op, Step, Value};
use ingle_lowering::{Param, StepMetadata};
pub use resident::{Resident, ScratchSizes};

use crate::{commands::Commands, device::View, shaders::Kernel, stores::Stores};

/// A step on its way through a program.
pub struct Run<'a> {
    pub graph: &'a Graph,
    pub step: &'a Step,
    pub resident: &'a Resident,
    pub stores: &'a Stores,
    pub metadata: &'a StepMetadata,
    /// The metadata on the device.
    pub device_metadata: View<'a>,
    pub commands: &'a mut Commands,
    /// The routes, and the number of experts, that the prefill items were last sorted by.
    pub grouped: Option<(Value, usize)>,
}

impl<'a> Run<'a> {
    pub fn node(&mut self, place: usize) -> Result<(), Error> {
        let node = &self.graph.nodes[place];
        let plan = &self.resident.plans[place];
        let Some(&output) = node.outputs.first() else { return Ok(()) };
        if self.rows(output) == 0 {
            return Ok(());
        }
        let constants = self.or_nothing(plan.constants.as_ref().map(|buffer| buffer.all()));
        match &node.op {
            Op::Input | Op::Output { .. } => {}
            Op::Embed { by, .. } => self.embed(&self.resident.stacks[plan.matmuls[0].stack], *by, output),
            Op::Norm { input, norm } => self.norm(*input, norm, constants, output),
            Op::Route { scores, used: top_k, routing } => self.route(*scores, *top_k, routing, constants, output),
            Op::MatMul(matmul) => self.matmul(matmul, &plan.matmuls, constants, &node.outputs)?,
            Op::Attention(attention) => self.attention(attention, constants, output)?,
            Op::Convolution(convolution) => self.convolution(convolution, constants, output),
            Op::Delta(delta) => self.delta(delta, constants, output),
            op => self.elementwise(op, constants, output),
        }
        Ok(())
    }

    fn rows(&self, value: Value) -> usize {
        self.step.count(self.graph.values[value.0].rows)
    }

    fn value(&self, value: Value) -> View<'a> {
        self.resident.values.of(value)
    }

    /// `view`, or else a placeholder: a binding that is not read must still be given.
    fn or_nothing(&self, view: Option<View<'a>>) -> View<'a> {
        view.unwrap_or(self.resident.codebooks.all())
    }

    fn dispatch<P: Param>(&mut self, kernel: Kernel, reads: &[View], writes: &[View], params: &P, grid: [usize; 3]) {
        debug_assert_eq!(kernel.params(), Some(P::TYPE));
        self.commands.dispatch(kernel, self.device_metadata, reads, writes, bytemuck::bytes_of(params), grid);
    }

    /// Counts heavy work against the submission's budget, before its dispatch. A single token is always one submission.
    fn reserve(&mut self, rows: usize, work_per_row: usize) -> Result<(), Error> {
        if self.step.tokens().len() == 1 { Ok(()) } else { self.commands.reserve(rows as u64 * work_per_row as u64) }
    }
}
