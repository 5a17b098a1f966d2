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
    /// Every token of the step.
    Tokens,
    /// Only the tokens whose result is wanted.
    Outputs,
}

/// A value's name and shape.
#[derive(Clone, Debug)]
pub struct ValueInfo {
    /// The value's name in traces and profiles.
    pub name: String,
    /// The dynamic dimension.
    pub rows: Rows,
    /// Elements in a row.
    pub width: usize,
}

/// RMSNorm (Zhang and Sennrich, 2019) or LayerNorm (Ba et al., 2016) of each part of a row that is as long as the gain.
#[derive(Clone, Debug)]
pub struct Norm {
    /// One factor for each column of a part.
    pub gain: Vector,
    /// Added to the mean square.
    pub epsilon: f32,
    /// Whether the part's mean is subtracted first, which makes it a LayerNorm.
    pub centered: bool,
}

/// What picks a token's row of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// The token's id.
    Token,
    /// The token's position in its sequence.
    Position,
    /// The token's type: 1 in the second text of a pair, otherwise 0.
    Segment,
    /// Every token takes the first row.
    Constant,
}

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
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

/// The kind of a gated linear unit (Shazeer, 2020).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// `activation(gate) × up`: SwiGLU with SiLU, and GeGLU with GELU.
    By(Activation),
    /// gpt-oss's clamped SwiGLU: `gate × sigmoid(1.702 × gate) × (up + 1)`, with `gate` at most this and `up` within
    /// this of zero.
    ClampedSwiGlu(f32),
}

/// How an MoE router chooses and weights experts. The default is a softmax over the top k.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// Whether an expert's routing weight is the sigmoid of its score, in place of a softmax over all experts.
    pub sigmoid: bool,
    /// Whether the chosen experts' routing weights are left as they are, and not divided by their sum.
    pub unnormalized: bool,
    /// Added to the routing weights for ranking only. Without it or `groups`, experts are ranked by their score.
    pub bias: Option<Vector>,
    /// Narrows the choice to the best groups.
    pub groups: Option<ExpertGroups>,
    /// Multiplies each expert's routing weight, last of all.
    pub gains: Option<Vector>,
}

/// Group-limited routing (DeepSeek-V2, 2024), where a group is an equal run of neighbouring experts.
#[derive(Clone, Copy, Debug)]
pub struct ExpertGroups {
    /// The number of groups.
    pub count: usize,
    /// How many groups are kept: the best, and the lowest on a tie.
    pub kept: usize,
    /// Whether a group is ranked by the sum of its best two experts, or by its best alone.
    pub by_top_two: bool,
}

/// Which two elements of a head RoPE rotates together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopeLayout {
    /// Elements `2i` and `2i + 1`, as in GPT-J.
    Adjacent,
    /// Elements `i` and `i + pairs`, as in GPT-NeoX.
    Halves,
}

/// RoPE (Su et al., 2021): rotation of each head's leading pairs by an angle of position × frequency.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Elements in a head.
    pub head_size: usize,
    /// How a head's elements pair up.
    pub layout: RopeLayout,
    /// Radians per position, for each pair.
    pub frequencies: Vector,
    /// Multiplies the rotated pairs.
    pub magnitude: f32,
    /// M-RoPE: for each pair, which of a row's [`Step::coordinates`] stands in for its position.
    pub axes: Option<Arc<[u8]>>,
}

impl Rope {
    /// The radians that a pair is rotated by in one of a step's rows.
    #[inline]
    pub fn angle(&self, step: &Step, row: usize, pair: usize) -> f32 {
        let along = |axes: &Arc<[u8]>| step.coordinates()[row][usize::from(axes[pair])];
        self.axes.as_ref().map_or(step.positions()[row], along) as f32 * self.frequencies[pair]
    }

    /// The indices of a pair's two elements in a head.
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
    /// Each product is an output.
    Separate,
    /// The two products go through [`Op::Gated`].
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
    /// A norm that is applied to the input first. Its gain is as long as a whole row.
    pub norm: Option<Norm>,
    /// The output of an [`Op::Route`]. A product's row then has one part for each chosen expert.
    pub routes: Option<Value>,
    /// The weights.
    pub projections: Vec<Projection>,
    /// The epilogue, which is applied to the products.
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
    /// `left × right`. If `right` is narrower, each of its elements multiplies an equal run of `left`'s.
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
    /// An MoE router: the indices of the top `used` experts, best first and lowest index on a tie, then their routing
    /// weights.
    Route { scores: Value, used: usize, routing: Routing },
    /// The sum of the parts of `experts`, weighted as `routes` says.
    Combine { experts: Value, routes: Value },
    /// Products with weights: see [`MatMul`].
    MatMul(MatMul),
    /// Attention over the KV cache: see [`Attention`].
    Attention(Attention),
    /// A causal depthwise convolution: see [`Convolution`].
    Convolution(Convolution),
    /// The gated delta rule: see [`Delta`].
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
    /// The shape of each KV cache.
    pub caches: Vec<CacheShape>,
    /// How many elements each recurrent layer keeps for a sequence.
    pub states: Vec<usize>,
    /// The nodes, in running order.
    pub nodes: Vec<Node>,
    /// The result: for a language model, its logits.
    pub output: Value,
}

impl Graph {
    /// Elements in a row of `value`.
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
