//! The ops that carry a state from token to token. Prompts and replies alike go through them one token at a time.

use crate::{Value, Vector};

/// Each column's weighted sum over a sequence's last few rows. The state is the rows before the next, oldest first.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// The rows.
    pub input: Value,
    /// A row of weights for each of them, oldest first.
    pub taps: Vector,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

impl Convolution {
    /// The most rows in a sum.
    pub const MAX_LENGTH: usize = 8;
}

/// The gated delta rule. Each value head's state `S` has a row for each number of a key, and is stored row after row.
///
/// A token's query `q` and key `k` are each divided by the root of their sum of squares plus [`Delta::EPSILON`]. Then
/// `S ← S × e^(rate × softplus(decay))`, `S ← S + k ⊗ (v − kS) × sigmoid(beta)`, and the output is `qS / √key_size`.
#[derive(Clone, Debug)]
pub struct Delta {
    /// All queries, then all keys, then all values. Value head `h` goes with key head `h % key_heads`.
    pub heads: Value,
    /// One number for each value head.
    pub decay: Value,
    /// One number for each value head.
    pub beta: Value,
    /// One negative number for each value head.
    pub rates: Vector,
    /// How many queries and keys a token has.
    pub key_heads: usize,
    /// Numbers in each.
    pub key_size: usize,
    /// Numbers in a value.
    pub value_size: usize,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

impl Delta {
    /// Keeps a query or key of zeros finite.
    pub const EPSILON: f32 = 1e-6;
    /// The most numbers in a key.
    pub const MAX_KEY_SIZE: usize = 256;
}
