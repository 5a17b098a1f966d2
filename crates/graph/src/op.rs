//! The ops. [`Builder`](crate::Builder) leaves every option of an op empty; fusion fills them in.

use std::{ops::Range, sync::Arc};

use crate::{
    Attention, Convolution, Elementwise, Gating, KvAppend, LinearRecurrence, Selection, Step, Value, Vector, WeightId,
};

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
    /// The two products are the gate and `up` of a [`Stage::Gate`](crate::Stage::Gate).
    Gated(Gating),
    /// The one product is scaled and added to a residual, as by [`Stage::Add`](crate::Stage::Add).
    Add {
        /// The residual.
        residual: Value,
        /// Multiplies the product.
        scale: f32,
    },
}

/// Which of a weight's matrices a row is multiplied by. A product's row has a part for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrices {
    /// The weight's only matrix.
    One,
    /// The experts that an [`Op::Route`], whose output this is, chose for the row.
    Routed(Value),
    /// All of so many matrices, in order: a batched matmul, such as one within each head.
    Batched(usize),
}

impl Matrices {
    /// The router's output, if the matrices are experts.
    #[inline]
    pub fn routes(self) -> Option<Value> {
        if let Self::Routed(routes) = self { Some(routes) } else { None }
    }
}

/// Products of one input with one or more weights.
#[derive(Clone, Debug)]
pub struct MatMul {
    /// A row is either shared by all the matrices that it goes through, or has a part for each.
    pub input: Value,
    /// A norm that is applied to the input first. Its gain is as long as a whole row.
    pub norm: Option<Norm>,
    /// Which of each weight's matrices a row goes through.
    pub matrices: Matrices,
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
    Keep { input: Value },
    /// Each token's row of `table`.
    Embed { table: WeightId, by: Index },
    /// The rows of `input` that `selection` lists.
    Gather { input: Value, selection: Selection },
    /// These `runs` of the columns of `input`, one after another.
    Slice { input: Value, runs: Arc<[Range<usize>]> },
    /// The columns of `left`, then those of `right`.
    Concat { left: Value, right: Value },
    /// Scales, biases, sums, products and activations: see [`Elementwise`].
    Elementwise(Elementwise),
    /// `norm` of `input`.
    Norm { input: Value, norm: Norm },
    /// `rope` of `input`.
    Rope { input: Value, rope: Rope },
    /// An MoE router: the indices of the top `used` experts, best first and lowest index on a tie, then their routing
    /// weights.
    Route { scores: Value, used: usize, routing: Routing },
    /// The sum, in order, of a row's parts, each as wide as the result. With `routes` they are experts' outputs, and are
    /// multiplied by their routing weights.
    Sum { input: Value, routes: Option<Value> },
    /// Products with weights: see [`MatMul`].
    MatMul(MatMul),
    /// Attention over the KV cache: see [`Attention`].
    Attention(Attention),
    /// Keys and values for another entry point's attention: see [`KvAppend`]. It has no outputs.
    KvAppend(KvAppend),
    /// A causal depthwise convolution: see [`Convolution`].
    Convolution(Convolution),
    /// The gated delta rule or Mamba-2: see [`LinearRecurrence`].
    LinearRecurrence(LinearRecurrence),
}

impl Op {
    /// The values that the op reads.
    pub fn inputs(&self) -> Vec<Value> {
        match *self {
            Op::Input | Op::Embed { .. } => vec![],
            Op::Keep { input }
            | Op::Gather { input, .. }
            | Op::Slice { input, .. }
            | Op::Norm { input, .. }
            | Op::Rope { input, .. }
            | Op::Route { scores: input, .. }
            | Op::Convolution(Convolution { input, .. }) => vec![input],
            Op::Concat { left, right } => vec![left, right],
            Op::Elementwise(ref elementwise) => elementwise.inputs(),
            Op::Sum { input, routes } => [input].into_iter().chain(routes).collect(),
            Op::MatMul(MatMul { input, matrices, epilogue, .. }) => {
                let residual = if let Epilogue::Add { residual, .. } = epilogue { Some(residual) } else { None };
                [input].into_iter().chain(matrices.routes()).chain(residual).collect()
            }
            Op::Attention(Attention { query, new_kv, .. }) => {
                [query].into_iter().chain(new_kv.into_iter().flat_map(|kv| kv.inputs())).collect()
            }
            Op::KvAppend(KvAppend { new_kv, .. }) => new_kv.inputs().collect(),
            Op::LinearRecurrence(ref op) => [op.heads, op.decay].into_iter().chain(op.beta()).collect(),
        }
    }

    /// The weights that the op reads.
    pub fn weights(&self) -> Vec<WeightId> {
        match self {
            Op::Embed { table, .. } => vec![*table],
            Op::MatMul(matmul) => matmul.projections.iter().map(|projection| projection.weight).collect(),
            _ => Vec::new(),
        }
    }

    /// The KV cache that the op uses, as an index into [`Graph::caches`](crate::Graph::caches).
    pub fn cache(&self) -> Option<usize> {
        match *self {
            Op::Attention(Attention { cache, .. }) | Op::KvAppend(KvAppend { cache, .. }) => Some(cache),
            _ => None,
        }
    }

    /// The recurrent state that the op uses, as an index into [`Graph::states`](crate::Graph::states).
    pub fn state(&self) -> Option<usize> {
        match *self {
            Op::Convolution(Convolution { state, .. }) | Op::LinearRecurrence(LinearRecurrence { state, .. }) => {
                Some(state)
            }
            _ => None,
        }
    }
}
