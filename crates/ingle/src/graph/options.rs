//! The settings of a graph's operations.

use ingle_graph::RopeLayout;

use crate::Error;

const MAX_HEAD_SIZE: usize = 1024;

/// An element-wise activation function.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// ReLU: `max(x, 0)`, for a finite `x`.
    Relu,
    /// GELU (Hendrycks and Gimpel, 2016): `x` times the standard normal distribution's CDF at `x`.
    Gelu,
    /// The usual approximation of [`Activation::Gelu`] by `tanh`.
    GeluTanh,
    /// SiLU: `x × sigmoid(x)`.
    Silu,
    /// The logistic sigmoid: `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

impl Activation {
    pub(super) fn inner(self) -> ingle_graph::Activation {
        match self {
            Self::Relu => ingle_graph::Activation::Relu,
            Self::Gelu => ingle_graph::Activation::Gelu,
            Self::GeluTanh => ingle_graph::Activation::GeluTanh,
            Self::Silu => ingle_graph::Activation::Silu,
            Self::Sigmoid => ingle_graph::Activation::Sigmoid,
            Self::Tanh => ingle_graph::Activation::Tanh,
        }
    }
}

/// Rotary position embedding (RoPE): each pair of a head's elements is rotated by position × frequency.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rope {
    /// The elements in a head.
    pub head_size: usize,
    /// Radians for each position, for each pair. With fewer than half a head's, the head's last elements are not
    /// rotated.
    pub frequencies: Vec<f32>,
    /// Pairs element `i` with `i + frequencies.len()`, as GPT-NeoX does. By default, `2i` goes with `2i + 1`, as in a
    /// Llama's GGUF file.
    pub halves: bool,
}

impl Rope {
    /// RoPE that rotates whole heads, with the frequency `base^(-2i / head_size)` for pair `i`.
    pub fn new(head_size: usize, base: f32) -> Self {
        let frequency = |pair| libm::pow(base.into(), -2.0 * pair as f64 / head_size as f64) as f32;
        Self { head_size, frequencies: (0..head_size.min(MAX_HEAD_SIZE) / 2).map(frequency).collect(), halves: false }
    }

    pub(super) fn checked(&self, width: usize) -> Result<ingle_graph::Rope, Error> {
        let head_size = self.head_size;
        let pairs = self.frequencies.len();
        check_heads(width, head_size)?;
        ensure!((1..=head_size / 2).contains(&pairs), "A head of {head_size} cannot take {pairs} frequencies.");
        ensure!(self.frequencies.iter().all(|frequency| frequency.is_finite()), "A frequency is NaN or infinite.");
        let layout = if self.halves { RopeLayout::Halves } else { RopeLayout::Adjacent };
        Ok(ingle_graph::Rope {
            head_size,
            layout,
            frequencies: self.frequencies[..].into(),
            magnitude: 1.0,
            axes: None,
        })
    }
}

/// How [`Graph::attention`](super::Graph::attention) attends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attention {
    /// The elements in a head of the queries, the keys and the values.
    pub head_size: usize,
    /// Multiplies each product of a query and a key, before the softmax.
    pub scale: f32,
    /// Whether the mask is causal. Otherwise it is bidirectional, as in an encoder: a row attends to the rest of its
    /// run too.
    pub causal: bool,
    /// The sliding window of causal attention: how many positions a row attends to, its own included. By default, all.
    pub window: Option<usize>,
}

impl Attention {
    /// Causal attention with a scale of `1 / √head_size`.
    pub fn new(head_size: usize) -> Self {
        Self { head_size, scale: (head_size as f32).sqrt().recip(), causal: true, window: None }
    }

    pub(super) fn check(&self, queries: usize, keys: usize, values: usize) -> Result<(), Error> {
        check_heads(keys, self.head_size)?;
        ensure!(keys == values, "Keys of {keys} need values of as many elements, not {values}.");
        ensure!(queries.is_multiple_of(keys), "Queries of {queries} cannot share keys of {keys} equally.");
        ensure!(self.window != Some(0), "A window needs at least one position.");
        ensure!(self.causal || self.window.is_none(), "Only causal attention can have a window.");
        Ok(())
    }
}

fn check_heads(width: usize, size: usize) -> Result<(), Error> {
    ensure!((2..=MAX_HEAD_SIZE).contains(&size), "A head has from 2 to {MAX_HEAD_SIZE} elements, not {size}.");
    ensure!(width.is_multiple_of(size), "Rows of {width} do not divide into heads of {size}.");
    Ok(())
}
