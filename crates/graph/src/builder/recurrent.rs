//! Builds recurrent nodes, and declares their states.

use super::Builder;
use crate::{Convolution, Delta, Op, Rows, Value, Vector};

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

    /// The gated [`Delta`] rule on its `heads`, `decay` and `beta`. The value heads' size follows from the rest.
    pub fn delta(
        &mut self,
        [heads, decay, beta]: [Value; 3],
        rates: Vector,
        key_heads: usize,
        key_size: usize,
    ) -> Value {
        let width = self.width(heads) - 2 * key_heads * key_size;
        let value_heads = rates.len();
        assert!(width > 0 && width.is_multiple_of(value_heads) && value_heads.is_multiple_of(key_heads));
        assert!(self.width(decay) == value_heads && self.width(beta) == value_heads && key_size <= Delta::MAX_KEY_SIZE);
        let state = self.declare_state(heads, key_size * width);
        let value_size = width / value_heads;
        self.push(
            "delta",
            width,
            Op::Delta(Delta { heads, decay, beta, rates, key_heads, key_size, value_size, state }),
        )
    }

    fn declare_state(&mut self, input: Value, len: usize) -> usize {
        assert_eq!(self.rows_of(input), Rows::Tokens);
        self.graph.states.push(len);
        self.graph.states.len() - 1
    }
}
