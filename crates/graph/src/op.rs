//! The graph and its ops. [`Builder`](crate::Builder) leaves every option of an op empty; fusion fills them in.

use std::sync::Arc;

use crate::{CacheShape, Span, Step, Weight};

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

/// Division of a row by its root mean square, then multiplication by a gain.
#[derive(Clone, Debug)]
pub struct Norm {
    /// One factor for each column.
    pub gain: Vector,
    /// Added to the mean square.
    pub epsilon: f32,
    /// Whether the row's mean is taken from it first, which makes a layer norm.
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
}

/// A function of each number alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x` times the standard normal distribution's share below `x`.
    Gelu,
    /// The hyperbolic tangent.
    Tanh,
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
}

impl Rope {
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
pub enum Finish {
    /// Each is an output.
    Separate,
    /// The two of them go through [`Op::Gated`].
    Gated,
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
    /// Applied to the input first.
    pub norm: Option<Norm>,
    /// The output of an [`Op::Route`]. A product's row then has one part for each chosen expert.
    pub routes: Option<Value>,
    /// The weights.
    pub projections: Vec<Projection>,
    /// Applied to the products.
    pub finish: Finish,
}

/// Attention within each sequence. The step's keys and values are cached first, then all are read as cached.
#[derive(Clone, Debug)]
pub struct Attention {
    /// A whole multiple of the cache's heads; neighbouring heads share a key head.
    pub query: Value,
    /// This step's keys.
    pub key: Value,
    /// This step's values.
    pub value: Value,
    /// Applied to the query and key first.
    pub rope: Option<Rope>,
    /// An index into [`Graph::caches`].
    pub cache: usize,
    /// Multiplies the scores.
    pub scale: f32,
    /// How many positions a token sees, its own included.
    pub window: Option<usize>,
    /// If not, a token also sees the rest of its span.
    pub causal: bool,
}

impl Attention {
    /// The positions that one of a span's rows attends to.
    #[inline]
    pub fn visible(&self, step: &Step, span: &Span, row: usize) -> std::ops::Range<usize> {
        let end = |row: usize| step.positions()[row] + 1;
        self.window.map_or(0, |window| end(row).saturating_sub(window))..end(if self.causal {
            row
        } else {
            span.rows.end - 1
        })
    }
}

/// One operation on whole rows.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Op {
    /// Each token's row of `table`.
    Embed { table: WeightId, by: Index },
    /// The rows of `input` whose result is wanted.
    Select { input: Value },
    /// `input × factor`.
    Scale { input: Value, factor: f32 },
    /// `input + bias`.
    Bias { input: Value, bias: Vector },
    /// `left + right × scale`.
    Add { left: Value, right: Value, scale: f32 },
    /// `silu(gate) × up`.
    Gated { gate: Value, up: Value },
    /// `activation` of `input`.
    Activate { input: Value, activation: Activation },
    /// `norm` of `input`.
    Norm { input: Value, norm: Norm },
    /// `rope` of `input`.
    Rope { input: Value, rope: Rope },
    /// The indices of the `used` highest `scores`, highest first and lowest index on a tie, then their softmax.
    Route { scores: Value, used: usize },
    /// The sum of the parts of `experts`, weighted as `routes` says.
    Combine { experts: Value, routes: Value },
    /// See [`MatMul`].
    MatMul(MatMul),
    /// See [`Attention`].
    Attention(Attention),
}

impl Op {
    /// The values that the op reads.
    pub fn inputs(&self) -> Vec<Value> {
        match *self {
            Op::Embed { .. } => vec![],
            Op::Select { input }
            | Op::Scale { input, .. }
            | Op::Bias { input, .. }
            | Op::Activate { input, .. }
            | Op::Norm { input, .. }
            | Op::Rope { input, .. }
            | Op::Route { scores: input, .. } => vec![input],
            Op::Add { left, right, .. }
            | Op::Gated { gate: left, up: right }
            | Op::Combine { experts: left, routes: right } => vec![left, right],
            Op::MatMul(MatMul { input, routes, finish, .. }) => {
                let residual = if let Finish::Add { left, .. } = finish { Some(left) } else { None };
                [Some(input), routes, residual].into_iter().flatten().collect()
            }
            Op::Attention(Attention { query, key, value, .. }) => vec![query, key, value],
        }
    }
}

/// An op and the values that it writes.
#[derive(Clone, Debug)]
pub struct Node {
    /// The op.
    pub op: Op,
    /// One value, except from a [`MatMul`] with several separate products.
    pub outputs: Vec<Value>,
}

/// A model's forward pass.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Every matrix that the nodes use.
    pub weights: Vec<Weight>,
    /// The shape of each value.
    pub values: Vec<ValueInfo>,
    /// The state that a page holds.
    pub caches: Vec<CacheShape>,
    /// In running order.
    pub nodes: Vec<Node>,
    /// The result: for a language model, its logits.
    pub output: Value,
}

impl Graph {
    /// Numbers in a row of `value`.
    pub fn width(&self, value: Value) -> usize {
        self.values[value.0].width
    }

    /// How many experts each token goes to in `matmul`; 1 for a plain product.
    pub fn experts_used(&self, matmul: &MatMul) -> usize {
        matmul.routes.map_or(1, |routes| self.width(routes) / 2)
    }
}
