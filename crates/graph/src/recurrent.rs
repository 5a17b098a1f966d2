//! The ops that carry a state from token to token. Prefill and decode alike go through them one token at a time.

use crate::{Value, Vector};

/// A causal depthwise convolution: each column's weighted sum over a sequence's last few rows. The state is the rows
/// before the next, oldest first.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// The rows to convolve.
    pub input: Value,
    /// The kernel: a row of weights for each row in a sum, oldest first.
    pub taps: Vector,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

impl Convolution {
    /// The longest kernel, in rows.
    pub const MAX_LENGTH: usize = 8;
}

/// The gated delta rule (Gated DeltaNet, Yang et al., 2024). Each value head's state `S` has a row for each element of
/// a key, and is stored row after row.
///
/// A token's query `q` and key `k` are each divided by the root of their sum of squares plus [`Delta::EPSILON`]. Then
/// `S ← S × e^(rate × softplus(decay))`, `S ← S + k ⊗ (v − kS) × sigmoid(beta)`, and the output is `qS / √key_size`.
#[derive(Clone, Debug)]
pub struct Delta {
    /// All queries, then all keys, then all values. Value head `h` goes with key head `h % key_heads`.
    pub heads: Value,
    /// The input of each value head's decay gate.
    pub decay: Value,
    /// Each value head's beta, before its sigmoid.
    pub beta: Value,
    /// Each value head's rate of decay, which is negative.
    pub rates: Vector,
    /// How many query heads, and key heads, a token has.
    pub key_heads: usize,
    /// Elements in a query or key head.
    pub key_size: usize,
    /// Elements in a value head.
    pub value_size: usize,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

impl Delta {
    /// Keeps a query or key of zeros finite.
    pub const EPSILON: f32 = 1e-6;
    /// The most elements in a key.
    pub const MAX_KEY_SIZE: usize = 256;
}
