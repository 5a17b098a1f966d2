//! The ops that carry a state, which is kept as it is saved.

use super::{
    Interpreter, Row,
    rows::{add, dot, sigmoid, weighted_sum},
};
use crate::{Convolution, LinearRecurrence, Step, Store, Update};

impl Interpreter {
    /// The rows that `advance` gives, as it takes each span's state of one layer through that span's rows.
    pub(super) fn scan(
        &mut self,
        layer: usize,
        step: &Step,
        advance: impl Fn(&Self, &mut Row, usize) -> Row,
    ) -> Vec<Row> {
        let start = self.graph.states[..layer].iter().sum::<usize>();
        let place = start..start + self.graph.states[layer];
        let mut rows = Vec::new();
        for span in step.spans() {
            let is_first = step.positions()[span.rows.start] == 0;
            let stored = &self.entry(Store::States, span.state_before).as_chunks().0[place.clone()];
            let mut state =
                stored.iter().map(|&bytes| if is_first { 0.0 } else { f32::from_le_bytes(bytes) }).collect();
            let mut next = span.rows.start;
            for (length, entry) in span.written_states() {
                let end = span.rows.start + length;
                rows.extend((next..end).map(|row| advance(self, &mut state, row)));
                next = end;
                let stored = &mut self.entry(Store::States, entry).as_chunks_mut().0[place.clone()];
                stored.iter_mut().zip(&state).for_each(|(bytes, element)| *bytes = element.to_le_bytes());
            }
        }
        rows
    }

    pub(super) fn convolve(&self, op: &Convolution, state: &mut Row, row: usize) -> Row {
        let input = &self.values[op.input.0][row];
        state.extend(input);
        let sum = |column: usize| (column..state.len()).step_by(input.len()).map(|at| state[at] * op.taps[at]).sum();
        let output = (0..input.len()).map(sum).collect();
        state.drain(..input.len());
        output
    }

    pub(super) fn recur(&self, op: &LinearRecurrence, state: &mut Row, row: usize) -> Row {
        let &LinearRecurrence { key_size, value_size, .. } = op;
        let [heads, decay] = [op.heads, op.decay].map(|value| &self.values[value.0][row]);
        let starts = op.starts();
        let mut output = Vec::new();
        for (head, state) in state.chunks_mut(key_size * value_size).enumerate() {
            let query = &heads[starts.queries + op.key_head(head) * key_size..][..key_size];
            let key = &heads[starts.keys + op.key_head(head) * key_size..][..key_size];
            let value = &heads[starts.values + head * value_size..][..value_size];
            let time_step = softplus(decay[head].into());
            let alpha = (f64::from(op.rates[head]) * time_step).exp() as f32;
            state.iter_mut().for_each(|element| *element *= alpha);
            match &op.update {
                Update::Delta { beta } => {
                    let key = unit(key);
                    let error = add(value, &weighted_sum(&key, state.chunks(value_size)), -1.0);
                    add_outer_product(state, &key, &error, sigmoid(self.values[beta.0][row][head].into()) as f32);
                    let recalled = weighted_sum(&unit(query), state.chunks(value_size));
                    output.extend(recalled.iter().map(|x| x / (key_size as f32).sqrt()));
                }
                Update::Mamba2 { skips } => {
                    add_outer_product(state, key, value, time_step as f32);
                    output.extend(add(&weighted_sum(query, state.chunks(value_size)), value, skips[head]));
                }
            }
        }
        output
    }
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

fn unit(head: &[f32]) -> Row {
    head.iter().map(|x| x / (dot(head, head) as f32 + LinearRecurrence::EPSILON).sqrt()).collect()
}

/// `state ← state + key ⊗ value × scale`.
fn add_outer_product(state: &mut [f32], key: &[f32], value: &[f32], scale: f32) {
    for (line, factor) in state.chunks_mut(value.len()).zip(key) {
        line.copy_from_slice(&add(line, value, factor * scale));
    }
}
