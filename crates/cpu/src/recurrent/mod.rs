//! The states of recurrent layers.
//!
//! A layer's state is a stack of matrices. Each is kept in *strips* of 16 columns, or fewer in the last, and a strip is
//! a line of 16 elements for each row. So a task has its own columns side by side, and they stay in the L1 cache.

mod convolution;
mod linear;

use std::ops::Range;

use ingle_graph::{Error, Graph, Limits, Op};

use crate::{
    memory::{Buffer, Entries},
    simd::LANES,
};

type Line = [f32; LANES];

#[derive(Clone, Copy, Default)]
struct Layer {
    /// Its first line in an entry.
    start: usize,
    matrices: usize,
    rows: usize,
    columns: usize,
}

impl Layer {
    fn strips(self) -> usize {
        self.matrices * self.columns.div_ceil(LANES)
    }

    /// The matrix and the columns of a strip.
    #[inline(always)]
    fn place(self, strip: usize) -> (usize, Range<usize>) {
        let each = self.columns.div_ceil(LANES);
        (strip / each, strip % each * LANES..self.columns.min((strip % each + 1) * LANES))
    }
}

/// The states, and the memory that advancing them takes.
pub struct Recurrence {
    pub states: Entries,
    layers: Vec<Layer>,
    /// What a linear recurrence works out for each token before it starts.
    prepared: Buffer<f32>,
    /// The strip that a sequence starts from.
    zeros: Vec<Line>,
}

impl Recurrence {
    pub fn new(graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let mut layers = vec![Layer::default(); graph.states.len()];
        let mut lines = 0;
        let mut prepared = 0;
        for (node, limits) in graph.nodes_with_limits(limits) {
            let (state, matrices, columns) = match &node.op {
                Op::Convolution(op) => (op.state, 1, graph.width(op.input)),
                Op::LinearRecurrence(op) => {
                    prepared = prepared.max(limits.tokens * op.key_heads * linear::prepared_len(op));
                    (op.state, op.rates.len(), op.value_size)
                }
                _ => continue,
            };
            layers[state] = Layer { start: lines, matrices, rows: graph.states[state] / matrices / columns, columns };
            lines += layers[state].strips() * layers[state].rows;
        }
        Ok(Self {
            states: Entries::new(lines * size_of::<Line>(), "recurrent states"),
            prepared: Buffer::new(prepared, "a batch of tokens")?,
            zeros: vec![[0.0; LANES]; layers.iter().map(|layer| layer.rows).max().unwrap_or(0)],
            layers,
        })
    }

    /// The first line of a strip. Only the task that has the strip may use it.
    #[inline(always)]
    fn strip(&self, entry: usize, layer: Layer, strip: usize) -> *mut Line {
        assert!(strip < layer.strips());
        self.states.starts()[entry].cast::<Line>().wrapping_add(layer.start + strip * layer.rows)
    }

    /// The first line of a strip of the state that a span starts from at `position`: zeros at position 0.
    #[inline(always)]
    fn strip_before(&self, entry: usize, position: usize, layer: Layer, strip: usize) -> *const Line {
        if position == 0 { self.zeros.as_ptr() } else { self.strip(entry, layer, strip) }
    }

    /// Calls `visit` with each line of an entry, and the places of its elements in a saved one.
    fn lines(&mut self, entry: usize, mut visit: impl FnMut(&mut Line, Range<usize>)) -> Result<(), Error> {
        self.states.grow_to(entry + 1)?;
        let mut saved = 0;
        for &layer in &self.layers {
            for (strip, row) in (0..layer.strips()).flat_map(|strip| (0..layer.rows).map(move |row| (strip, row))) {
                let (matrix, columns) = layer.place(strip);
                let start = saved + (matrix * layer.rows + row) * layer.columns;
                // SAFETY: the line is in the entry, and nothing else uses the states meanwhile.
                visit(
                    unsafe { &mut *self.strip(entry, layer, strip).add(row) },
                    start + columns.start..start + columns.end,
                );
            }
            saved += layer.matrices * layer.rows * layer.columns;
        }
        Ok(())
    }

    pub fn save(&mut self, entry: usize, out: &mut [u8]) -> Result<(), Error> {
        self.lines(entry, |line, places| {
            out.as_chunks_mut().0[places].iter_mut().zip(line).for_each(|(bytes, x)| *bytes = x.to_le_bytes());
        })
    }

    pub fn load(&mut self, entry: usize, bytes: &[u8]) -> Result<(), Error> {
        self.lines(entry, |line, places| {
            line.iter_mut().zip(&bytes.as_chunks().0[places]).for_each(|(x, &bytes)| *x = f32::from_le_bytes(bytes));
        })
    }
}
