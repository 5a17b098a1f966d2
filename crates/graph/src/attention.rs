//! The attention op and its options.

use std::ops::Range;

use crate::{Rope, Span, Step, Store, Value, Vector};

/// Attention within each sequence. The step's keys and values are cached first, then all are read as cached.
#[derive(Clone, Debug)]
pub struct Attention {
    /// A whole multiple of the cache's heads; neighbouring heads share a key head.
    pub query: Value,
    /// This step's keys and values, unless the cache is an earlier layer's or an encoder's.
    pub new_kv: Option<[Value; 2]>,
    /// Applied to the query and the new_kv keys first.
    pub rope: Option<Rope>,
    /// An index into [`Graph::caches`](crate::Graph::caches).
    pub cache: usize,
    /// What goes into the softmax.
    pub scoring: Scoring,
    /// How many positions a token sees, its own included.
    pub window: Option<usize>,
    /// Where the positions that it sees end.
    pub mask: Mask,
}

/// What a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// The tokens up to its [horizon](Step::mask_ends).
    Causal,
    /// Those, and the rest of its span.
    Bidirectional,
    /// All of [`Store::Context`].
    Cross,
}

/// What becomes of the product of a query and a key, in this order.
#[derive(Clone, Debug)]
pub struct Scoring {
    /// Multiplies it.
    pub scale: f32,
    /// Multiplies it further.
    pub temperature: Option<Temperature>,
    /// It becomes `cap × tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// For each query head, what it loses for each position between the two (ALiBi).
    pub slopes: Option<Vector>,
    /// For each query head, one more score, whose value is zero.
    pub sinks: Option<Vector>,
}

/// A factor of `1 + beta × ln(1 + ⌊position / period⌋)`, by the query's position.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the formula names them")]
pub struct Temperature {
    pub period: usize,
    pub beta: f32,
}

impl From<f32> for Scoring {
    fn from(scale: f32) -> Self {
        Self { scale, temperature: None, soft_cap: None, slopes: None, sinks: None }
    }
}

impl Scoring {
    /// The scale and the temperature together.
    #[inline]
    pub fn scale_at(&self, position: usize) -> f32 {
        let warmth = |Temperature { period, beta }| 1.0 + beta * libm::logf((1 + position / period) as f32);
        self.scale * self.temperature.map_or(1.0, warmth)
    }
}

impl Attention {
    /// Where its cache lies.
    #[inline]
    pub fn store(&self) -> Store {
        match (self.mask, self.window) {
            (Mask::Cross, _) => Store::Context,
            (_, Some(_)) => Store::WindowPages,
            (_, None) => Store::Pages,
        }
    }

    /// The positions that one of a span's rows attends to.
    #[inline]
    pub fn visible(&self, step: &Step, span: &Span, row: usize) -> Range<usize> {
        let after = |row: usize| step.positions()[row] + 1;
        let end = match self.mask {
            Mask::Causal => step.mask_ends()[row],
            Mask::Bidirectional => after(span.rows.end - 1),
            Mask::Cross => step.context(),
        };
        self.window.map_or(0, |window| after(row).saturating_sub(window))..end
    }
}
