//! The element-wise op: a chain of stages that each element goes through in one pass.

use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use crate::{Value, Vector};

/// An element-wise expression. `x` starts as an element of `input`, and each stage replaces it.
#[derive(Clone, Debug)]
pub struct Elementwise {
    /// The value that the chain starts from, which has the shape of the result.
    pub input: Value,
    /// From one to [`Elementwise::MAX_STAGES`] stages. Each rounds as it would in a node of its own.
    pub stages: Vec<Stage>,
}

impl Elementwise {
    /// The most stages in a node.
    pub const MAX_STAGES: usize = 4;

    /// The values that the op reads, `input` first.
    pub fn inputs(&self) -> Vec<Value> {
        [self.input].into_iter().chain(self.stages.iter().filter_map(Stage::value)).collect()
    }
}

/// One step of an [`Elementwise`] chain.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Stage {
    /// An activation of `x`.
    Activate(Activation),
    /// `x` times an operand.
    Multiply(Operand),
    /// `x × scale + operand`.
    Add { scale: f32, operand: Operand },
    /// `gating` of `x`, which is the gate, and `up`, which is as wide.
    Gate { gating: Gating, up: Value },
}

impl Stage {
    /// The value that the stage reads, if it reads one.
    pub fn value(&self) -> Option<Value> {
        match *self {
            Self::Activate(_) => None,
            Self::Gate { up, .. } => Some(up),
            Self::Multiply(ref operand) | Self::Add { ref operand, .. } => match *operand {
                Operand::Constant(_) | Operand::Vector(_) => None,
                Operand::PerExpert { routes: value, .. } | Operand::Value(value) => Some(value),
            },
        }
    }
}

/// What a [`Stage`] multiplies or adds.
#[derive(Clone, Debug)]
pub enum Operand {
    /// The same number for every element.
    Constant(f32),
    /// An element for each column, the same in every row.
    Vector(Vector),
    /// A vector for each expert, where a row has a part for each one that was chosen.
    PerExpert {
        /// The experts' vectors, one after another.
        vectors: Vector,
        /// The output of an [`Op::Route`](crate::Op::Route).
        routes: Value,
    },
    /// A value with the same rows. If it is narrower, each of its elements stands for an equal run of columns.
    Value(Value),
}

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Activation {
    /// ReLU: `max(x, 0)`.
    Relu,
    /// Squared ReLU (Primer; So et al., 2021): `max(x, 0)²`.
    ReluSquared,
    /// GELU (Hendrycks and Gimpel, 2016): `x` times the standard normal CDF at `x`.
    Gelu,
    /// The tanh approximation of [`Activation::Gelu`]: `x × sigmoid(√(8/π) × (x + 0.044715 x³))`.
    GeluTanh,
    /// SiLU: `x × sigmoid(x)`.
    Silu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x`, clamped to within this much of zero.
    Clamp(f32),
}

impl Activation {
    /// Every activation, with a parameter of zero. Kernels' declarations and tests are made from this list.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    /// The activation's name in snake case.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The activation's parameter, or zero if it has none.
    pub fn parameter(self) -> f32 {
        if let Self::Clamp(limit) = self { limit } else { 0.0 }
    }
}

/// The kind of a gated linear unit (Shazeer, 2020).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// `activation(gate) × up`: SwiGLU with SiLU, and GeGLU with GELU.
    By(Activation),
    /// gpt-oss's clamped SwiGLU: `gate × sigmoid(1.702 × gate) × (up + 1)`, with `gate` at most this and `up` within
    /// this of zero.
    ClampedSwiGlu(f32),
}
