//! The ops that take one launch: element-wise ops, embedding, routing and the recurrent ops.

use ingle_graph::{Convolution, Delta, Error, Index, Op, Routing, Value};
use ingle_lowering::{ElementwiseOp, RouteParams, index_field};

use super::{Run, threads};
use crate::{
    Module,
    args::{ConvolutionArgs, DeltaArgs, ElementwiseArgs, EmbedArgs, RouteArgs},
    device::Address,
    sources::DELTA_LANES,
    weights::PackedWeights,
};

impl Run<'_> {
    pub(super) fn elementwise(&mut self, op: &Op, constants: Address, output: Value) -> Result<(), Error> {
        let ElementwiseOp { left, right, params } = ElementwiseOp::of(self.graph, self.metadata, op, output);
        let args = ElementwiseArgs {
            metadata: self.device_metadata.at(0).into(),
            constants: constants.into(),
            left: self.value(left).into(),
            right: self.value(right).into(),
            output: self.value(output).into(),
            op: params,
            padding: 0,
        };
        let width = self.graph.width(output);
        let grid = [self.rows(output), width.div_ceil(256), 1];
        self.stream.launch((Module::Rows, c"elementwise"), grid, threads(width, 256), &args)
    }

    pub(super) fn embed(&mut self, table: &PackedWeights, by: Index, output: Value) -> Result<(), Error> {
        let args = EmbedArgs {
            table: table.args(),
            metadata: self.device_metadata.at(0).into(),
            output: self.value(output).into(),
            field: index_field(by) as u32,
            columns: table.columns as u32,
        };
        let runs = table.columns.div_ceil(16);
        let grid = [self.rows(output), runs.div_ceil(128), 1];
        self.stream.launch((Module::Weights(table.format), c"embed"), grid, threads(runs, 128), &args)
    }

    pub(super) fn route(
        &mut self,
        scores: Value,
        top_k: usize,
        routing: &Routing,
        constants: Address,
        output: Value,
    ) -> Result<(), Error> {
        let experts = self.graph.width(scores);
        let args = RouteArgs {
            scores: self.value(scores).into(),
            constants: constants.into(),
            output: self.value(output).into(),
            op: RouteParams::of(experts, top_k, routing),
        };
        self.stream.launch((Module::Rows, c"route"), [self.rows(output), 1, 1], threads(experts, 256), &args)
    }

    pub(super) fn convolve(&mut self, op: &Convolution, taps: Address, output: Value) -> Result<(), Error> {
        let width = self.graph.width(output);
        let args = ConvolutionArgs {
            metadata: self.device_metadata.at(0).into(),
            spans: self.list(&self.metadata.spans).into(),
            input: self.value(op.input).into(),
            taps: taps.into(),
            states: self.stores.states(op.state).into(),
            output: self.value(output).into(),
            width: width as u32,
            kept: (op.taps.len() / width - 1) as u32,
        };
        let grid = [self.step.spans().len(), width.div_ceil(128), 1];
        self.stream.launch((Module::Rows, c"convolve"), grid, threads(width, 128), &args)
    }

    pub(super) fn delta(&mut self, op: &Delta, rates: Address, output: Value) -> Result<(), Error> {
        let heads = op.rates.len();
        let lanes = DELTA_LANES * op.value_size;
        let args = DeltaArgs {
            metadata: self.device_metadata.at(0).into(),
            spans: self.list(&self.metadata.spans).into(),
            heads: self.value(op.heads).into(),
            decay: self.value(op.decay).into(),
            beta: self.value(op.beta).into(),
            rates: rates.into(),
            states: self.stores.states(op.state).into(),
            output: self.value(output).into(),
            key_heads: op.key_heads as u32,
            key_size: op.key_size as u32,
            value_heads: heads as u32,
            value_size: op.value_size as u32,
            epsilon: Delta::EPSILON,
            padding: 0,
        };
        let grid = [self.step.spans().len(), heads, lanes.div_ceil(128)];
        self.stream.launch((Module::Rows, c"delta"), grid, threads(lanes, 128), &args)
    }
}
