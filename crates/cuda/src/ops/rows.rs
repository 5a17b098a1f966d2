//! The ops that take one launch: element-wise ops, embedding, routing and the recurrent ops.

use ingle_graph::{Convolution, Delta, Error, Index, Op, Routing, Value};
use ingle_lowering::{ElementwiseOp, index_field, route_params, words};

use super::{Run, threads};
use crate::{Module, device::Address, launches::Params, sources::DELTA_LANES, weights::PackedWeights};

impl Run<'_> {
    pub(super) fn elementwise(&mut self, op: &Op, constants: Address, output: Value) -> Result<(), Error> {
        let ElementwiseOp { left, right, words } = ElementwiseOp::of(self.graph, self.metadata, op, output);
        let params = Params::new(&[self.device_metadata.at(0), constants])
            .addresses(&[left, right, output].map(|own| self.value(own)));
        let width = self.graph.width(output);
        let grid = [self.rows(output), width.div_ceil(256), 1];
        self.stream.launch((Module::Rows, c"elementwise"), grid, threads(width, 256), params.words(&words))
    }

    pub(super) fn embed(&mut self, table: &PackedWeights, by: Index, output: Value) -> Result<(), Error> {
        let params = table.params().addresses(&[self.device_metadata.at(0), self.value(output)]);
        let params = params.words(&words![index_field(by), table.columns]);
        let runs = table.columns.div_ceil(16);
        let grid = [self.rows(output), runs.div_ceil(128), 1];
        self.stream.launch((Module::Weights(table.format), c"embed"), grid, threads(runs, 128), params)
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
        let params = Params::new(&[self.value(scores), constants, self.value(output)]);
        let params = params.words(&route_params(experts, top_k, routing));
        self.stream.launch((Module::Rows, c"route"), [self.rows(output), 1, 1], threads(experts, 256), params)
    }

    pub(super) fn convolve(&mut self, op: &Convolution, taps: Address, output: Value) -> Result<(), Error> {
        let width = self.graph.width(output);
        let params =
            Params::new(&[self.device_metadata.at(0), self.list(&self.metadata.spans), self.value(op.input), taps])
                .addresses(&[self.stores.states(op.state), self.value(output)])
                .words(&words![width, op.taps.len() / width - 1]);
        let grid = [self.step.spans().len(), width.div_ceil(128), 1];
        self.stream.launch((Module::Rows, c"convolve"), grid, threads(width, 128), params)
    }

    pub(super) fn delta(&mut self, op: &Delta, rates: Address, output: Value) -> Result<(), Error> {
        let heads = op.rates.len();
        let lanes = DELTA_LANES * op.value_size;
        let params = Params::new(&[self.device_metadata.at(0), self.list(&self.metadata.spans)])
            .addresses(&[op.heads, op.decay, op.beta].map(|value| self.value(value)))
            .addresses(&[rates, self.stores.states(op.state), self.value(output)])
            .words(&words![op.key_heads, op.key_size, heads, op.value_size, Delta::EPSILON]);
        let grid = [self.step.spans().len(), heads, lanes.div_ceil(128)];
        self.stream.launch((Module::Rows, c"delta"), grid, threads(lanes, 128), params)
    }
}
