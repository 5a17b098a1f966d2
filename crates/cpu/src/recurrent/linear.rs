//! Runs a node of a gated linear recurrence. No column of a state affects another, so each strip is a task.

use ingle_graph::{LinearRecurrence, Span, Update, Value};

use super::Recurrence;
use crate::{
    memory::Disjoint,
    pool::Pool,
    rows,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// Mamba-2's output is the sum of this many partial sums, so that an FMA need not wait for the one before.
const PARTIAL_SUMS: usize = 4;

/// The elements that are prepared for one key head of one token: the query, the key, then each value head's alpha
/// (its decay factor) and beta (the factor of its update).
pub fn prepared_len(op: &LinearRecurrence) -> usize {
    2 * (op.key_size + op.rates.len() / op.key_heads)
}

impl Recurrence {
    pub fn recur<S: Simd>(&mut self, s: S, pool: &mut Pool, op: &LinearRecurrence, output: Value, values: &Values) {
        let tokens = values.rows(output);
        let len = prepared_len(op);
        let prepared = Disjoint::new(&mut self.prepared);
        pool.share(op.key_heads * tokens, |tasks| {
            for task in tasks {
                // SAFETY: each task has a place of its own.
                let out = unsafe { prepared.part(task * len, len) };
                vectorized!(s, prepare(s, op, task / tokens, task % tokens, values, out));
            }
        });
        let spans = values.step.spans();
        let strips = self.layers[op.state].strips();
        pool.share(strips * spans.len(), |tasks| {
            for task in tasks {
                let span = &spans[task % spans.len()];
                let strip = task / spans.len();
                match op.update {
                    Update::Delta { .. } => vectorized!(s, self.advance::<S, true>(s, op, span, strip, output, values)),
                    Update::Mamba2 { .. } => {
                        vectorized!(s, self.advance::<S, false>(s, op, span, strip, output, values))
                    }
                }
            }
        });
    }

    /// Takes one strip through a span's tokens. Under the delta rule, the pass that updates it also multiplies it by
    /// the next token's key.
    #[inline(always)]
    fn advance<S: Simd, const IS_DELTA: bool>(
        &self,
        s: S,
        op: &LinearRecurrence,
        span: &Span,
        strip: usize,
        output: Value,
        values: &Values,
    ) {
        let layer = self.layers[op.state];
        let size = op.key_size;
        let len = prepared_len(op);
        let (head, columns) = layer.place(strip);
        let tokens = values.rows(output);
        let width = values.width(output);
        let column = head * op.value_size + columns.start;
        let key_head = op.key_head(head);
        let gates = 2 * size + 2 * place_in_group(op, head);
        let first_value = op.starts().values + column;
        let prepared = |row: usize| &self.prepared[(key_head * tokens + row) * len..][..len];
        let inputs = values.read(op.heads);
        let input_width = values.width(op.heads);
        let out = values.output(output);
        let position = values.step.positions()[span.rows.start];
        let mut before = self.strip_before(span.state_before, position, layer, strip);

        let mut recalled = s.splat(0.0);
        if IS_DELTA {
            for (index, &key) in prepared(span.rows.start)[size..2 * size].iter().enumerate() {
                s.prefetch(before.wrapping_add(index + 16).cast());
                // SAFETY: the strip has a line for each element of a key, and this task has it.
                recalled = s.fma(s.load(unsafe { &*before.add(index) }), s.splat(key), recalled);
            }
        }
        for row in span.rows.clone() {
            let entry = span.snapshots.get(row - span.rows.start).copied().unwrap_or(span.state_after);
            let after = self.strip(entry, layer, strip);
            let this = prepared(row);
            let next = prepared((row + 1).min(span.rows.end - 1));
            let query = &this[..size];
            let key = &this[size..][..size];
            let next_key = &next[size..][..size];
            let [alpha, beta] = this[gates..].as_chunks().0[0];
            let value = row * input_width + first_value;
            s.prefetch(inputs.as_ptr().wrapping_add(value + input_width).cast());
            s.prefetch(out.address(row * width + column).cast());

            let value = s.load_some(&inputs[value..][..columns.len()]);
            let alpha = s.splat(alpha);
            let change = s.mul(if IS_DELTA { s.fnma(recalled, alpha, value) } else { value }, s.splat(beta));
            let mut sums = [s.splat(0.0); PARTIAL_SUMS];
            recalled = s.splat(0.0);
            // Updates one line, and adds its part of the output to one of the sums.
            macro_rules! update {
                ($index:expr, $sum:expr) => {
                    // SAFETY: the strip has a line for each element of a key, and this task has it.
                    let decayed = s.mul(s.load(unsafe { &*before.add($index) }), alpha);
                    let line = s.fma(change, s.splat(key[$index]), decayed);
                    // SAFETY: as above.
                    unsafe { after.add($index).write(s.to_array(line)) };
                    $sum = s.fma(line, s.splat(query[$index]), $sum);
                    if IS_DELTA {
                        recalled = s.fma(line, s.splat(next_key[$index]), recalled);
                    }
                };
            }
            let rounds = if IS_DELTA { 0 } else { size / PARTIAL_SUMS };
            for round in 0..rounds {
                for (part, sum) in sums.iter_mut().enumerate() {
                    update!(round * PARTIAL_SUMS + part, *sum);
                }
            }
            let mut sum = s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3]));
            for index in rounds * PARTIAL_SUMS..size {
                update!(index, sum);
            }
            if let Update::Mamba2 { skips } = &op.update {
                sum = s.fma(value, s.splat(skips[head]), sum);
            }
            before = after;
            // SAFETY: this task has these columns of these rows.
            s.store_some(sum, unsafe { out.part(row * width + column, columns.len()) });
        }
    }
}

/// A value head's place among those that go with its key head.
#[inline(always)]
fn place_in_group(op: &LinearRecurrence, head: usize) -> usize {
    head / (op.run() * op.key_heads) * op.run() + head % op.run()
}

#[inline(always)]
fn prepare<S: Simd>(s: S, op: &LinearRecurrence, key_head: usize, row: usize, values: &Values, out: &mut [f32]) {
    let size = op.key_size;
    let starts = op.starts();
    let (sides, gates) = out.split_at_mut(2 * size);
    let lengths = [(starts.queries, 1.0 / (size as f32).sqrt()), (starts.keys, 1.0)];
    for (out, (start, length)) in sides.chunks_mut(size).zip(lengths) {
        let head = &values.row(op.heads, row)[start + key_head * size..][..size];
        match op.update {
            Update::Delta { .. } => normalize(s, head, length, out),
            Update::Mamba2 { .. } => out.copy_from_slice(head),
        }
    }
    let runs = (key_head * op.run()..).step_by(op.run() * op.key_heads);
    let heads = runs.flat_map(|first| first..first + op.run());
    for (gates, head) in gates.as_chunks_mut().0.iter_mut().zip(heads) {
        let decay = values.row(op.decay, row)[head];
        let time_step = decay.max(0.0) + libm::log1pf(libm::expf(-decay.abs()));
        let beta = match op.update {
            Update::Delta { beta } => 1.0 / (1.0 + libm::expf(-values.row(beta, row)[head])),
            Update::Mamba2 { .. } => time_step,
        };
        *gates = [libm::expf(op.rates[head] * time_step), beta];
    }
}

/// Scales `head` to this Euclidean `length`.
#[inline(always)]
fn normalize<S: Simd>(s: S, head: &[f32], length: f32, out: &mut [f32]) {
    let mut squares = s.splat(0.0);
    for elements in head.chunks(LANES) {
        squares = s.fma(s.load_some(elements), s.load_some(elements), squares);
    }
    rows::scale(s, head, length / (s.sum_across(squares) + LinearRecurrence::EPSILON).sqrt(), out);
}
