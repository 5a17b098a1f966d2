//! The ops that take one launch: those that make a row from one or two others or from a table, and the recurrent ones.

use ingle_graph::{Convolution, Delta, Error, Index, Op, Routing, Value};
use ingle_lowering::{RowOp, index_field, route_words, words};

use super::{Run, threads};
use crate::{Module, device::Address, launches::Params, sources::DELTA_LANES, weights::Stack};

impl Run<'_> {
    pub(super) fn number_by_number(&mut self, op: &Op, constants: Address, output: Value) -> Result<(), Error> {
        let RowOp { left, right, words } = RowOp::of(self.graph, self.tables, op, output);
        let params =
            Params::new(&[self.sent.at(0), constants]).addresses(&[left, right, output].map(|own| self.value(own)));
        let width = self.graph.width(output);
        let grid = [self.rows(output), width.div_ceil(256), 1];
        self.stream.launch((Module::Rows, c"number_by_number"), grid, threads(width, 256), params.words(&words))
    }

    pub(super) fn embed(&mut self, table: &Stack, by: Index, output: Value) -> Result<(), Error> {
        let params = table.params().addresses(&[self.sent.at(0), self.value(output)]);
        let (params, runs) = (params.words(&words![index_field(by), table.columns]), table.columns.div_ceil(16));
        let grid = [self.rows(output), runs.div_ceil(128), 1];
        self.stream.launch((Module::Weights(table.format), c"embed"), grid, threads(runs, 128), params)
    }

    pub(super) fn route(
        &mut self,
        scores: Value,
        used: usize,
        routing: &Routing,
        constants: Address,
        output: Value,
    ) -> Result<(), Error> {
        let (experts, params) =
            (self.graph.width(scores), Params::new(&[self.value(scores), constants, self.value(output)]));
        let params = params.words(&route_words(experts, used, routing));
        self.stream.launch((Module::Rows, c"route"), [self.rows(output), 1, 1], threads(experts, 256), params)
    }

    pub(super) fn convolve(&mut self, op: &Convolution, taps: Address, output: Value) -> Result<(), Error> {
        let width = self.graph.width(output);
        let params = Params::new(&[self.sent.at(0), self.list(&self.tables.spans), self.value(op.input), taps])
            .addresses(&[self.stores.states(op.state), self.value(output)])
            .words(&words![width, op.taps.len() / width - 1]);
        let grid = [self.step.spans().len(), width.div_ceil(128), 1];
        self.stream.launch((Module::Rows, c"convolve"), grid, threads(width, 128), params)
    }

    pub(super) fn delta(&mut self, op: &Delta, rates: Address, output: Value) -> Result<(), Error> {
        let (heads, lanes) = (op.rates.len(), DELTA_LANES * op.value_size);
        let params = Params::new(&[self.sent.at(0), self.list(&self.tables.spans)])
            .addresses(&[op.heads, op.decay, op.beta].map(|value| self.value(value)))
            .addresses(&[rates, self.stores.states(op.state), self.value(output)])
            .words(&words![op.key_heads, op.key_size, heads, op.value_size, Delta::EPSILON]);
        let grid = [self.step.spans().len(), heads, lanes.div_ceil(128)];
        self.stream.launch((Module::Rows, c"delta"), grid, threads(lanes, 128), params)
    }
}
