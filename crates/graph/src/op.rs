//! The graph and its ops. [`Builder`](crate::Builder) leaves every option of an op empty; fusion fills them in.

use std::{ops::Range, sync::Arc};

use crate::{Attention, CacheShape, Convolution, Delta, Step, Weight};

/// An index into [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub usize);

/// An index into [`Graph::weights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightId(pub usize);

/// A norm's gain or a bias.
pub type Vector = Arc<[f32]>;

/// Which of a step's tokens a value has rows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// All of them.
    Tokens,
    /// Those whose result is wanted.
    Outputs,
}

/// A value's name and shape.
#[derive(Clone, Debug)]
pub struct ValueInfo {
    /// For traces and profiles.
    pub name: String,
    /// The dynamic dimension.
    pub rows: Rows,
    /// Numbers in a row.
    pub width: usize,
}

/// Division by the root mean square, then multiplication by a gain, in each part of a row that is as long as the gain.
#[derive(Clone, Debug)]
pub struct Norm {
    /// One factor for each column of a part.
    pub gain: Vector,
    /// Added to the mean square.
    pub epsilon: f32,
    /// Whether the part's mean is taken from it first, which makes a layer norm.
    pub centered: bool,
}

/// What picks a token's row of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// Its id.
    Token,
    /// Its position in its sequence.
    Position,
    /// 1 in the second text of a pair, otherwise 0.
    Segment,
    /// Nothing: every token takes the first.
    Constant,
}

/// A function of each number alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `x` times the standard normal distribution's share below `x`.
    Gelu,
    /// `x × sigmoid(√(8/π) × (x + 0.044715 x³))`, which is near [`Activation::Gelu`].
    GeluTanh,
    /// `x × sigmoid(x)`.
    Silu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x`, brought to within this much of zero.
    Clamp(f32),
}

/// How a gate acts on the number beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// `activation(gate) × up`.
    By(Activation),
    /// `gate × sigmoid(1.702 × gate) × (up + 1)`, with `gate` at most this and `up` within this of zero.
    Limited(f32),
}

/// How experts are chosen and weighted. The default is a softmax over the chosen.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// An expert's share is the sigmoid of its score, in place of its part of a softmax over all.
    pub sigmoid: bool,
    /// The chosen shares are not divided by their sum.
    pub unnormalized: bool,
    /// Experts are ranked by their share plus this. Without it or `groups`, they are ranked by their score.
    pub bias: Option<Vector>,
    /// Narrows the choice to the best groups.
    pub groups: Option<ExpertGroups>,
    /// Multiplies each expert's share, last of all.
    pub gains: Option<Vector>,
}

/// Equal runs of neighbouring experts.
#[derive(Clone, Copy, Debug)]
pub struct ExpertGroups {
    /// How many there are.
    pub count: usize,
    /// How many are kept: the best, and the lowest on a tie.
    pub kept: usize,
    /// Whether a group is ranked by the sum of its best two experts, or by its best alone.
    pub by_two: bool,
}

/// Which two numbers of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopeLayout {
    /// `2i` and `2i + 1`.
    Adjacent,
    /// `i` and `i + pairs`.
    Halves,
}

/// Rotation of each head's leading pairs by an angle of position × frequency.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Numbers in a head.
    pub head_size: usize,
    /// How they pair up.
    pub layout: RopeLayout,
    /// Radians per position, for each pair.
    pub frequencies: Vector,
    /// Multiplies the rotated pairs.
    pub magnitude: f32,
    /// For each pair, which of a row's [`Step::coordinates`] stands in for its position.
    pub axes: Option<Arc<[u8]>>,
}

impl Rope {
    /// The radians that a pair turns by in one of a step's rows.
    #[inline]
    pub fn angle(&self, step: &Step, row: usize, pair: usize) -> f32 {
        let along = |axes: &Arc<[u8]>| step.coordinates()[row][usize::from(axes[pair])];
        self.axes.as_ref().map_or(step.positions()[row], along) as f32 * self.frequencies[pair]
    }

    /// The places of a pair's two numbers in a head.
    pub fn pair(&self, index: usize) -> (usize, usize) {
        match self.layout {
            RopeLayout::Adjacent => (2 * index, 2 * index + 1),
            RopeLayout::Halves => (index, index + self.frequencies.len()),
        }
    }
}

/// One weight of a [`MatMul`].
#[derive(Clone, Debug)]
pub struct Projection {
    /// The matrix, or the experts' matrices.
    pub weight: WeightId,
    /// Added to the product.
    pub bias: Option<Vector>,
}

/// What becomes of a [`MatMul`]'s products.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Epilogue {
    /// Each is an output.
    Separate,
    /// The two of them go through [`Op::Gated`].
    Gated(Gating),
    /// The one product is the `right` of an [`Op::Add`].
    Add {
        /// The residual.
        left: Value,
        /// Multiplies the product.
        scale: f32,
    },
}

/// Products of one input with one or more weights.
#[derive(Clone, Debug)]
pub struct MatMul {
    /// With `routes`, a row is either shared by the token's experts or has one part for each.
    pub input: Value,
    /// Applied to the input first. Its gain is as long as a whole row.
    pub norm: Option<Norm>,
    /// The output of an [`Op::Route`]. A product's row then has one part for each chosen expert.
    pub routes: Option<Value>,
    /// The weights.
    pub projections: Vec<Projection>,
    /// Applied to the products.
    pub epilogue: Epilogue,
}

/// One operation on whole rows.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Op {
    /// Rows that come from outside, by [`Program::write`](crate::Program::write).
    Input,
    /// Keeps `input` readable up to here, for [`Program::read`](crate::Program::read). It has no outputs.
    Output { input: Value },
    /// Each token's row of `table`.
    Embed { table: WeightId, by: Index },
    /// The rows of `input` whose result is wanted.
    Select { input: Value },
    /// `input × factor`.
    Scale { input: Value, factor: f32 },
    /// `input + bias`. With `routes`, `bias` has a part for each expert, and `input` one for each that was chosen.
    Bias { input: Value, bias: Vector, routes: Option<Value> },
    /// `left + right × scale`.
    Add { left: Value, right: Value, scale: f32 },
    /// `left × right`. If `right` is narrower, each of its numbers multiplies an equal run of `left`'s.
    Multiply { left: Value, right: Value },
    /// These `runs` of the columns of `input`, one after another.
    Slice { input: Value, runs: Arc<[Range<usize>]> },
    /// The columns of `left`, then those of `right`.
    Concat { left: Value, right: Value },
    /// `gating` of `gate` and `up`.
    Gated { gate: Value, up: Value, gating: Gating },
    /// `activation` of `input`.
    Activate { input: Value, activation: Activation },
    /// `norm` of `input`.
    Norm { input: Value, norm: Norm },
    /// `rope` of `input`.
    Rope { input: Value, rope: Rope },
    /// The indices of the `used` best experts, best first and lowest index on a tie, then their shares.
    Route { scores: Value, used: usize, routing: Routing },
    /// The sum of the parts of `experts`, weighted as `routes` says.
    Combine { experts: Value, routes: Value },
    /// See [`MatMul`].
    MatMul(MatMul),
    /// See [`Attention`].
    Attention(Attention),
    /// See [`Convolution`].
    Convolution(Convolution),
    /// See [`Delta`].
    Delta(Delta),
}

impl Op {
    /// The values that the op reads.
    pub fn inputs(&self) -> Vec<Value> {
        match *self {
            Op::Input | Op::Embed { .. } => vec![],
            Op::Bias { input, routes, .. } => [Some(input), routes].into_iter().flatten().collect(),
            Op::Select { input }
            | Op::Output { input }
            | Op::Slice { input, .. }
            | Op::Convolution(Convolution { input, .. })
            | Op::Scale { input, .. }
            | Op::Activate { input, .. }
            | Op::Norm { input, .. }
            | Op::Rope { input, .. }
            | Op::Route { scores: input, .. } => vec![input],
            Op::Add { left, right, .. }
            | Op::Multiply { left, right }
            | Op::Concat { left, right }
            | Op::Gated { gate: left, up: right, .. }
            | Op::Combine { experts: left, routes: right } => vec![left, right],
            Op::MatMul(MatMul { input, routes, epilogue, .. }) => {
                let residual = if let Epilogue::Add { left, .. } = epilogue { Some(left) } else { None };
                [Some(input), routes, residual].into_iter().flatten().collect()
            }
            Op::Attention(Attention { query, new_kv, .. }) => {
                [query].into_iter().chain(new_kv.into_iter().flatten()).collect()
            }
            Op::Delta(Delta { heads, decay, beta, .. }) => vec![heads, decay, beta],
        }
    }
}

/// An op and the values that it writes.
#[derive(Clone, Debug)]
pub struct Node {
    /// The op.
    pub op: Op,
    /// One value, except from an [`Op::Output`], or a [`MatMul`] with several separate products.
    pub outputs: Vec<Value>,
}

/// A model's forward pass.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Every matrix that the nodes use.
    pub weights: Vec<Weight>,
    /// The shape of each value.
    pub values: Vec<ValueInfo>,
    /// What attention layers keep in pages.
    pub caches: Vec<CacheShape>,
    /// How many numbers each recurrent layer keeps for a sequence.
    pub states: Vec<usize>,
    /// In running order.
    pub nodes: Vec<Node>,
    /// The result: for a language model, its logits.
    pub output: Value,
}

impl Graph {
    /// Numbers in a row of `value`.
    #[inline]
    pub fn width(&self, value: Value) -> usize {
        self.values[value.0].width
    }

    /// A copy that does not keep the model's file open.
    pub fn without_weights(&self) -> Self {
        Self { weights: Vec::new(), ..self.clone() }
    }

    /// How many experts each token goes to in `matmul`; 1 for a plain product.
    pub fn experts_used(&self, matmul: &MatMul) -> usize {
        matmul.routes.map_or(1, |routes| self.width(routes) / 2)
    }
}
