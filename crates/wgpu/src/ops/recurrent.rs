//! The ops that carry a state. Kernels change one where it lies, so a span that moves on to another entry copies first.

use ingle_graph::{Convolution, Delta, Value};

use super::Run;
use crate::{
    device::View,
    params::{ConvolutionParams, DeltaParams},
    shaders::Kernel,
    stores::LayerStore,
};

/// The most rows of a span that one dispatch of the delta rule takes.
const DELTA_ROWS: usize = 512;

impl<'a> Run<'a> {
    pub(super) fn convolution(&mut self, op: &Convolution, taps: View, output: Value) {
        let width = self.graph.width(output);
        let spans = self.step.spans().len();
        for (entries, states) in self.moved_states(op.state).segments() {
            let params = ConvolutionParams {
                spans: self.metadata.spans.start as u32,
                first_state: entries.start as u32,
                states: entries.len() as u32,
                width: width as u32,
                kept: (op.taps.len() / width - 1) as u32,
            };
            let reads = [self.value(op.input), taps];
            let writes = [states, self.value(output)];
            self.dispatch(Kernel::Convolution, &reads, &writes, &params, [width.div_ceil(64), spans, 1]);
        }
    }

    pub(super) fn delta(&mut self, op: &Delta, rates: View, output: Value) {
        let spans = self.step.spans();
        let heads = op.rates.len();
        let longest = spans.iter().map(|span| span.rows.len()).max().unwrap_or(0);
        let reads = [self.value(op.heads), self.value(op.decay), self.value(op.beta), rates];
        for (entries, states) in self.moved_states(op.state).segments() {
            for skipped in (0..longest).step_by(DELTA_ROWS) {
                let params = DeltaParams {
                    spans: self.metadata.spans.start as u32,
                    first_state: entries.start as u32,
                    states: entries.len() as u32,
                    skipped: skipped as u32,
                    taken: DELTA_ROWS as u32,
                    key_heads: op.key_heads as u32,
                    key_size: op.key_size as u32,
                    value_heads: heads as u32,
                    value_size: op.value_size as u32,
                    epsilon: Delta::EPSILON,
                };
                let grid = [op.value_size.div_ceil(16), heads, spans.len()];
                self.dispatch(Kernel::Delta, &reads, &[states, self.value(output)], &params, grid);
            }
        }
    }

    fn moved_states(&mut self, layer: usize) -> &'a LayerStore {
        let layer_store = self.stores.state(layer);
        for span in self.step.spans().iter().filter(|span| span.state_before != span.state_after) {
            self.stores.copy_within(self.commands, layer_store, span.state_before, span.state_after);
        }
        layer_store
    }
}
