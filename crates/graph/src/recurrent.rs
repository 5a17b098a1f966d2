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

/// A gated linear recurrence, which is linear attention whose state decays. Each value head's state `S` has a row for
/// each element of a key, and is stored row after row.
///
/// A token has a query `q`, a key `k`, a value `v` and a time step `Δ = softplus(decay)`. It makes
/// `S ← S × e^(rate × Δ)`, and then its [`Update`] adds to `S` and gives the output.
#[derive(Clone, Debug)]
pub struct LinearRecurrence {
    /// The queries, keys and values, where [`LinearRecurrence::starts`] says.
    pub heads: Value,
    /// The input of each value head's decay gate.
    pub decay: Value,
    /// Each value head's rate of decay, which is negative.
    pub rates: Vector,
    /// How a token changes the decayed state, and reads it.
    pub update: Update,
    /// How many query heads, and key heads, a token has.
    pub key_heads: usize,
    /// Elements in a query or key head.
    pub key_size: usize,
    /// Elements in a value head.
    pub value_size: usize,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

/// The update rule of a [`LinearRecurrence`].
#[derive(Clone, Debug)]
pub enum Update {
    /// The delta rule (Gated DeltaNet; Yang et al., 2024): `S ← S + k ⊗ (v − kS) × sigmoid(beta)`, and the output is
    /// `qS / √key_size`. First `q` and `k` are each divided by the root of their sum of squares plus
    /// [`LinearRecurrence::EPSILON`].
    ///
    /// A row has all queries, then all keys, then all values. The value heads take the key heads in turn.
    Delta {
        /// Each value head's beta, before its sigmoid.
        beta: Value,
    },
    /// Mamba-2's (Dao and Gu, 2024): `S ← S + k ⊗ v × Δ`, and the output is `qS + v × skip`.
    ///
    /// A row has all values, then all keys, then all queries, which are the paper's `x`, `B` and `C`. Each key head goes
    /// with an equal run of neighbouring value heads.
    Mamba2 {
        /// Each value head's skip connection, which is the paper's `D`.
        skips: Vector,
    },
}

/// The first column of each part of [`LinearRecurrence::heads`].
#[derive(Clone, Copy, Debug)]
pub struct HeadStarts {
    /// The first query's.
    pub queries: usize,
    /// The first key's.
    pub keys: usize,
    /// The first value's.
    pub values: usize,
}

impl LinearRecurrence {
    /// Keeps a query or key of zeros finite under the delta rule.
    pub const EPSILON: f32 = 1e-6;
    /// The most elements in a key.
    pub const MAX_KEY_SIZE: usize = 256;

    /// Where a row has its queries, keys and values.
    #[inline]
    pub fn starts(&self) -> HeadStarts {
        let keys_width = self.key_heads * self.key_size;
        let values_width = self.rates.len() * self.value_size;
        match self.update {
            Update::Delta { .. } => HeadStarts { queries: 0, keys: keys_width, values: 2 * keys_width },
            Update::Mamba2 { .. } => HeadStarts { values: 0, keys: values_width, queries: values_width + keys_width },
        }
    }

    /// How many neighbouring value heads go with one key head, before the next takes its turn.
    #[inline]
    pub fn run(&self) -> usize {
        match self.update {
            Update::Delta { .. } => 1,
            Update::Mamba2 { .. } => self.rates.len() / self.key_heads,
        }
    }

    /// The query head, and key head, that a `value_head` goes with.
    #[inline]
    pub fn key_head(&self, value_head: usize) -> usize {
        value_head / self.run() % self.key_heads
    }

    /// The delta rule's betas.
    pub fn beta(&self) -> Option<Value> {
        if let Update::Delta { beta } = self.update { Some(beta) } else { None }
    }
}
