//! The attention op and its options.

use std::ops::Range;

use crate::{Rope, Span, Step, Value, Vector};

/// Attention within each sequence. The step's keys and values are cached first, then all are read as cached.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The query heads: a whole multiple of the KV heads. Neighbouring ones share a KV head, as in GQA
    /// (Ainslie et al., 2023).
    pub query: Value,
    /// This step's keys and values, unless the cache is an earlier layer's or an encoder's.
    pub new_kv: Option<NewKv>,
    /// RoPE, applied to the query and the new keys first.
    pub rope: Option<Rope>,
    /// An index into [`Graph::caches`](crate::Graph::caches).
    pub cache: usize,
    /// How the scores that go into the softmax are computed.
    pub scoring: Scoring,
    /// Which positions each token attends to.
    pub mask: Mask,
}

/// A step's keys and values, on their way into a KV cache.
#[derive(Clone, Copy, Debug)]
pub struct NewKv {
    /// The key heads.
    pub key: Value,
    /// The value heads, unless the cache has [`CacheShape::values_in_keys`](crate::CacheShape::values_in_keys).
    pub value: Option<Value>,
}

impl NewKv {
    /// The keys, and then the values if there are any.
    pub fn inputs(self) -> impl Iterator<Item = Value> {
        [self.key].into_iter().chain(self.value)
    }
}

/// Caches keys and values at the step's positions without attending, as an encoder does for cross-attention.
#[derive(Clone, Copy, Debug)]
pub struct KvAppend {
    /// The keys and values.
    pub new_kv: NewKv,
    /// An index into [`Graph::caches`](crate::Graph::caches).
    pub cache: usize,
}

/// Which positions a token attends to. Kernels see only the ranges that [`Mask::visible`] gives, so a new mask needs no
/// new kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// The token itself and its past, and the rest of its block if it is among [`Step::bidirectional_rows`].
    Causal,
    /// The token itself and its past, even among [`Step::bidirectional_rows`].
    StrictlyCausal,
    /// Causal, within a sliding window of so many positions, the token's own included.
    Sliding(usize),
    /// Causal, within the token's chunk of so many positions.
    Chunked(usize),
    /// The sequence's past, and all of the token's span.
    Bidirectional,
    /// Bidirectional, up to so many positions to either side.
    Local(usize),
    /// Bidirectional, within the token's block of [`Step::bidirectional_rows`]. A token in none sees only itself.
    Block,
    /// Cross-attention: all of the span's [context](Step::set_context).
    Cross,
}

impl Mask {
    /// The positions that one of a span's rows attends to. The range is never empty, and neither of its ends moves back
    /// from one row of the span to the next.
    #[inline]
    pub fn visible(self, step: &Step, span: &Span, row: usize) -> Range<usize> {
        let position = step.positions()[row];
        let causal_end = step.mask_ends()[row];
        let span_end = step.positions()[span.rows.end - 1] + 1;
        match self {
            Self::Causal => 0..causal_end,
            Self::StrictlyCausal => 0..position + 1,
            Self::Sliding(window) => (position + 1).saturating_sub(window)..causal_end,
            Self::Chunked(chunk) => position / chunk * chunk..causal_end,
            Self::Bidirectional => 0..span_end,
            Self::Local(reach) => position.saturating_sub(reach)..span_end.min(position + reach + 1),
            Self::Block => step.block_starts()[row]..causal_end,
            Self::Cross => 0..span.context,
        }
    }

    /// How many of a sequence's latest positions a causal mask can need, if it forgets the others.
    pub fn window(self) -> Option<usize> {
        match self {
            Self::Sliding(window) | Self::Chunked(window) => Some(window),
            Self::Causal | Self::StrictlyCausal | Self::Bidirectional | Self::Local(_) | Self::Block | Self::Cross => {
                None
            }
        }
    }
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

#[test]
fn each_mask_gives_the_positions_of_its_definition() {
    let mut step = Step::default();
    step.push(&[0; 6], 3, &[0], 0);
    step.set_context(&[0, 1], 20);
    step.bidirectional_rows(0..2);
    let masks = [Mask::Causal, Mask::Sliding(2), Mask::Chunked(4), Mask::Bidirectional, Mask::Local(2), Mask::Cross];
    let visible = |row| masks.map(|mask| mask.visible(&step, &step.spans()[0], row));
    assert_eq!(visible(0), [0..5, 2..5, 0..5, 0..9, 1..6, 0..20]);
    assert_eq!(visible(4), [0..8, 6..8, 4..8, 0..9, 5..9, 0..20]);
    assert_eq!([0, 1, 4].map(|row| Mask::Block.visible(&step, &step.spans()[0], row)), [3..5, 3..5, 7..8]);
    assert_eq!(Mask::StrictlyCausal.visible(&step, &step.spans()[0], 0), 0..4);
}
