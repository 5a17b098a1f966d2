//! The attention op and its options.

use std::ops::Range;

use crate::{Rope, Span, Step, Store, Value, Vector};

/// Attention within each sequence. The step's keys and values are cached first, then all are read as cached.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The query heads: a whole multiple of the KV heads. Neighbouring ones share a KV head, as in GQA
    /// (Ainslie et al., 2023).
    pub query: Value,
    /// This step's keys and values, unless the cache is an earlier layer's or an encoder's.
    pub new_kv: Option<[Value; 2]>,
    /// RoPE, applied to the query and the new keys first.
    pub rope: Option<Rope>,
    /// An index into [`Graph::caches`](crate::Graph::caches).
    pub cache: usize,
    /// How the scores that go into the softmax are computed.
    pub scoring: Scoring,
    /// The sliding window: how many positions a token attends to, its own included.
    pub window: Option<usize>,
    /// The attention mask, which says where the visible positions end.
    pub mask: Mask,
}

/// What a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// Each token attends to those before its entry of [`Step::mask_ends`]: usually itself and its past.
    Causal,
    /// Each token attends to its sequence's past and to all of its span.
    Bidirectional,
    /// Cross-attention: each token attends to all of [`Store::Context`].
    Cross,
}

/// How the product of a query and a key becomes an attention score. The fields apply in this order.
#[derive(Clone, Debug)]
pub struct Scoring {
    /// Multiplies the product; usually `1 / √head_size`.
    pub scale: f32,
    /// Multiplies the scaled product by a factor that grows with the query's position.
    pub temperature: Option<Temperature>,
    /// Soft-capping: a score becomes `cap × tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// ALiBi (Press et al., 2022): what each query head's score loses per position between query and key.
    pub slopes: Option<Vector>,
    /// Attention sinks: for each query head, one more score in the softmax, whose value is zero.
    pub sinks: Option<Vector>,
}

/// Attention temperature: scores are multiplied by `1 + beta × ln(1 + ⌊position / period⌋)`, at the query's position.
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
    /// The scale times the attention temperature, for a query at `position`.
    #[inline]
    pub fn scale_at(&self, position: usize) -> f32 {
        let factor = |Temperature { period, beta }| 1.0 + beta * libm::logf((1 + position / period) as f32);
        self.scale * self.temperature.map_or(1.0, factor)
    }
}

impl Attention {
    /// The store that holds this layer's KV cache.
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
