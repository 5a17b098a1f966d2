//! The ops that carry a state. A grid's first axis runs over the step's spans and their snapshots.

use ingle_graph::{Convolution, Error, LinearRecurrence, Value};

use crate::{
    dispatcher::Dispatcher,
    kernel::Kernel,
    kernel_args, kernel_types,
    queue::{Grid, Queue},
    view::View,
};

/// The most rows of a span that one launch of a linear recurrence takes, so that none runs for long.
const LAUNCH_ROWS: usize = 512;

kernel_types! {
    /// The spans and the states that one launch takes.
    pub struct SpanParams {
        /// Where the metadata lists the step's spans.
        pub spans: u32,
        /// The first state in the given segment.
        pub first_state: u32,
        /// How many states the given segment holds.
        pub bound_states: u32,
        /// Whether each span's state is already where it is to end up.
        pub is_in_place: u32,
    }
}

kernel_args! {
    /// What `convolution` takes.
    pub struct ConvolutionArgs {
        reads {
            metadata: u32,
            input: f32,
            /// Eight taps for each column, oldest first, of which the leading ones may be zero.
            taps: f32,
        }
        writes { states: f32, output: f32 }
        params {
            base: SpanParams,
            width: u32,
            /// The rows in a state.
            kept: u32,
        }
    }

    /// What `linear_recurrence` takes.
    pub struct LinearRecurrenceArgs {
        reads {
            metadata: u32,
            heads: f32,
            decay: f32,
            /// Only the delta rule reads this.
            beta: f32,
            /// Each value head's rate, and for Mamba-2 then each one's skip.
            rates: f32,
        }
        writes { states: f32, output: f32 }
        params {
            base: SpanParams,
            /// The rows of each span that earlier launches took.
            skipped: u32,
            /// The most rows of each span that this launch takes.
            taken: u32,
            key_heads: u32,
            key_size: u32,
            value_heads: u32,
            value_size: u32,
            /// How many neighbouring value heads go with one key head.
            run: u32,
            first_query: u32,
            first_key: u32,
            first_value: u32,
            /// Whether the update is the delta rule, and not Mamba-2's.
            is_delta: u32,
            epsilon: f32,
        }
    }
}

impl<Q: Queue> Dispatcher<'_, Q> {
    pub(super) fn convolution(&mut self, op: &Convolution, taps: View, output: Value) -> Result<(), Error> {
        let width = self.graph.width(output);
        self.for_each_segment(op.state, |own, states, base| {
            let args = ConvolutionArgs {
                metadata: own.device_metadata,
                input: own.view(op.input),
                taps,
                states,
                output: own.view(output),
                base,
                width: width as u32,
                kept: (op.taps.len() / width - 1) as u32,
            };
            own.queue.launch(Kernel::plain("convolution"), Grid::over(own.written_states(), width, 128), &args)
        })
    }

    pub(super) fn linear_recurrence(&mut self, op: &LinearRecurrence, rates: View, output: Value) -> Result<(), Error> {
        let starts = op.starts();
        let longest = self.step.spans().iter().map(|span| span.rows.len()).max().unwrap_or(0);
        // A block takes 16 columns of a head's state. Under CUDA, each has eight threads.
        let grid =
            Grid::new([self.written_states(), op.rates.len(), op.value_size.div_ceil(16)], 8 * op.value_size, 128);
        self.for_each_segment(op.state, |own, states, base| {
            for skipped in (0..longest).step_by(LAUNCH_ROWS) {
                let args = LinearRecurrenceArgs {
                    metadata: own.device_metadata,
                    heads: own.view(op.heads),
                    decay: own.view(op.decay),
                    beta: own.view(op.beta().unwrap_or(op.decay)),
                    rates,
                    states,
                    output: own.view(output),
                    base: if skipped == 0 { base } else { SpanParams { is_in_place: 1, ..base } },
                    skipped: skipped as u32,
                    taken: LAUNCH_ROWS as u32,
                    key_heads: op.key_heads as u32,
                    key_size: op.key_size as u32,
                    value_heads: op.rates.len() as u32,
                    value_size: op.value_size as u32,
                    run: op.run() as u32,
                    first_query: starts.queries as u32,
                    first_key: starts.keys as u32,
                    first_value: starts.values as u32,
                    is_delta: op.beta().is_some().into(),
                    epsilon: LinearRecurrence::EPSILON,
                };
                own.queue.launch(Kernel::plain("linear_recurrence"), grid, &args)?;
            }
            Ok(())
        })
    }

    fn written_states(&self) -> usize {
        self.step.spans().iter().map(|span| span.written_states().count()).sum()
    }

    /// Calls `launch` for each segment of a layer's states. A kernel cannot move a state from one segment to another,
    /// so if there are several, states are copied to their new entries first.
    fn for_each_segment(
        &mut self,
        layer: usize,
        mut launch: impl FnMut(&mut Self, View, SpanParams) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let states = &self.stores.states[layer];
        let is_in_place = states.segments.len() > 1;
        for span in self.step.spans() {
            for (_, state) in span.written_states() {
                if is_in_place && span.state_before != state {
                    self.queue.copy(states.entry(span.state_before), states.entry(state))?;
                }
            }
        }
        for segment in &states.segments {
            let params = SpanParams {
                spans: self.metadata.spans.start as u32,
                first_state: segment.entries.start as u32,
                bound_states: segment.entries.len() as u32,
                is_in_place: is_in_place.into(),
            };
            launch(self, segment.buffer, params)?;
        }
        Ok(())
    }
}
