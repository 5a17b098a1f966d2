//! Builds recurrent nodes, and declares their states.

use super::Builder;
use crate::{Convolution, LinearRecurrence, Op, Rows, Update, Value, Vector};

impl Builder {
    /// A causal depthwise [`Convolution`]. `taps` are column after column, as files have them, each oldest first.
    pub fn convolution(&mut self, input: Value, taps: &[f32]) -> Value {
        let width = self.width(input);
        let length = taps.len() / self.width(input);
        assert!(taps.len() == width * length && (2..=Convolution::MAX_LENGTH).contains(&length));
        let taps = (0..taps.len()).map(|index| taps[index % width * length + index / width]).collect();
        let state = self.declare_state(input, (length - 1) * width);
        self.push("convolution", width, Op::Convolution(Convolution { input, taps, state }))
    }

    /// A [`LinearRecurrence`] by the delta rule, on its `heads`, `decay` and `beta`.
    pub fn delta(
        &mut self,
        [heads, decay, beta]: [Value; 3],
        rates: Vector,
        key_heads: usize,
        key_size: usize,
    ) -> Value {
        self.linear_recurrence([heads, decay], Update::Delta { beta }, rates, key_heads, key_size)
    }

    /// A [`LinearRecurrence`] on its `heads` and `decay`. The value heads' size follows from the rest.
    pub fn linear_recurrence(
        &mut self,
        [heads, decay]: [Value; 2],
        update: Update,
        rates: Vector,
        key_heads: usize,
        key_size: usize,
    ) -> Value {
        let width = self.width(heads) - 2 * key_heads * key_size;
        let value_heads = rates.len();
        let (name, updated_heads) = match &update {
            Update::Delta { beta } => ("delta", self.width(*beta)),
            Update::Mamba2 { skips } => ("mamba2", skips.len()),
        };
        assert!(width > 0 && width.is_multiple_of(value_heads) && value_heads.is_multiple_of(key_heads));
        assert!(self.width(decay) == value_heads && updated_heads == value_heads);
        assert!(key_size <= LinearRecurrence::MAX_KEY_SIZE);
        let state = self.declare_state(heads, key_size * width);
        let value_size = width / value_heads;
        let op = LinearRecurrence { heads, decay, rates, update, key_heads, key_size, value_size, state };
        self.push(name, width, Op::LinearRecurrence(op))
    }

    fn declare_state(&mut self, input: Value, len: usize) -> usize {
        assert_eq!(self.rows_of(input), Rows::Tokens);
        self.graph.states.push(len);
        self.graph.states.len() - 1
    }
}
