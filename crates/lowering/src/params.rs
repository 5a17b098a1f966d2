//! Ops' kernel parameters and constants, as 32-bit words. Kinds are numbered in the order written here.

use ingle_graph::{Activation, Attention, Convolution, Gating, Graph, Mask, MatMul, Op, Routing, Step, Value, Vector};

use crate::StepMetadata;

/// Some of a kernel's parameters, field by field.
#[macro_export]
macro_rules! words {
    ($($field:expr),* $(,)?) => {
        [$($crate::Word::word($field)),*]
    };
}

/// A field of [`words!`].
pub trait Word {
    /// The field's bits. A count that is too large becomes the largest.
    fn word(self) -> u32;
}

impl Word for u32 {
    fn word(self) -> u32 {
        self
    }
}

impl Word for usize {
    fn word(self) -> u32 {
        self.try_into().unwrap_or(u32::MAX)
    }
}

impl Word for bool {
    fn word(self) -> u32 {
        self.into()
    }
}

impl Word for f32 {
    fn word(self) -> u32 {
        self.to_bits()
    }
}

/// A function's kind and limit.
pub fn function_params(gating: Gating) -> (usize, f32) {
    match gating {
        Gating::By(Activation::Gelu) => (0, 0.0),
        Gating::By(Activation::GeluTanh) => (1, 0.0),
        Gating::By(Activation::Silu) => (2, 0.0),
        Gating::By(Activation::Sigmoid) => (3, 0.0),
        Gating::By(Activation::Tanh) => (4, 0.0),
        Gating::By(Activation::Clamp(limit)) => (5, limit),
        Gating::Limited(limit) => (6, limit),
    }
}

enum Kind {
    Select,
    Scale,
    Bias,
    ExpertBias,
    Add,
    Multiply,
    Slice,
    Concat,
    Gated,
    Activate,
    Rope,
    Combine,
}

/// An element-wise op, as its kernel takes it.
pub struct ElementwiseOp {
    /// The first input.
    pub left: Value,
    /// The second input, or the first again.
    pub right: Value,
    /// The kind, three widths, a factor, a function and its limit, a head's size, and a RoPE.
    pub words: [u32; 11],
}

impl ElementwiseOp {
    /// Lowers `op`, which must be element-wise.
    pub fn of(graph: &Graph, metadata: &StepMetadata, op: &Op, output: Value) -> Self {
        let mut factor = 1.0;
        let mut function = (0, 0.0);
        let mut rope = None;
        let (kind, left, right) = match *op {
            Op::Select { input } => (Kind::Select, input, input),
            Op::Scale { input, factor: own } => {
                factor = own;
                (Kind::Scale, input, input)
            }
            Op::Bias { input, routes: None, .. } => (Kind::Bias, input, input),
            Op::Bias { input, routes: Some(routes), .. } => (Kind::ExpertBias, input, routes),
            Op::Add { left, right, scale } => {
                factor = scale;
                (Kind::Add, left, right)
            }
            Op::Multiply { left, right } => (Kind::Multiply, left, right),
            Op::Slice { input, .. } => (Kind::Slice, input, input),
            Op::Concat { left, right } => (Kind::Concat, left, right),
            Op::Gated { gate, up, gating } => {
                function = function_params(gating);
                (Kind::Gated, gate, up)
            }
            Op::Activate { input, activation } => {
                function = function_params(Gating::By(activation));
                (Kind::Activate, input, input)
            }
            Op::Rope { input, rope: ref own } => {
                rope = Some(own);
                (Kind::Rope, input, input)
            }
            Op::Combine { experts, routes } => (Kind::Combine, experts, routes),
            _ => unreachable!("the others have kernels of their own"),
        };
        let [width, left_width, right_width] = [output, left, right].map(|value| graph.width(value));
        let [angles, pairs, halves] = metadata.rope_params(rope);
        let head_size = rope.map_or(1, |own| own.head_size);
        let kind = kind as usize;
        let (function, limit) = function;
        let words =
            words![kind, width, left_width, right_width, factor, function, limit, head_size, angles, pairs, halves];
        Self { left, right, words }
    }
}

/// The options of an [`Op::Route`].
pub fn route_params(experts: usize, top_k: usize, routing: &Routing) -> [u32; 8] {
    let Routing { sigmoid, unnormalized, ref bias, groups, .. } = *routing;
    let by_probability = bias.is_some() || groups.is_some();
    let (groups, kept, by_two) = groups.map_or((0, 0, false), |groups| (groups.count, groups.kept, groups.by_two));
    words![experts, top_k, sigmoid, unnormalized, by_probability, groups, kept, by_two]
}

/// Attention's mask, and how it scores the positions that it sees.
pub fn scoring_params(op: &Attention, step: &Step) -> [u32; 8] {
    let mask: usize = match op.mask {
        Mask::Causal => 0,
        Mask::Bidirectional => 1,
        Mask::Cross => 2,
    };
    let window = op.window.unwrap_or(usize::MAX);
    let scoring = &op.scoring;
    let (period, beta) = scoring.temperature.map_or((usize::MAX, 0.0), |own| (own.period.max(1), own.beta));
    let soft_cap = scoring.soft_cap.unwrap_or(0.0);
    let has_sinks = scoring.sinks.is_some();
    words![mask, window, step.context(), scoring.scale, period, beta, soft_cap, has_sinks]
}

/// An op's small vectors, as its kernel reads them.
pub fn constant_words(graph: &Graph, op: &Op) -> Vec<u32> {
    let side_by_side = |len: usize, vectors: [(&Option<Vector>, f32); 2]| {
        let pair = |index: usize| vectors.map(|(vector, absent)| vector.as_ref().map_or(absent, |own| own[index]));
        (0..len).flat_map(pair).map(f32::to_bits).collect()
    };
    match op {
        Op::Bias { bias, .. } => bytemuck::cast_slice(bias).to_vec(),
        Op::Norm { norm, .. } | Op::MatMul(MatMul { norm: Some(norm), .. }) => {
            bytemuck::cast_slice(&norm.gain).to_vec()
        }
        Op::Delta(delta) => bytemuck::cast_slice(&delta.rates).to_vec(),
        Op::Slice { runs, .. } => runs.iter().cloned().flatten().map(|column| column as u32).collect(),
        Op::Route { scores, routing, .. } => {
            side_by_side(graph.width(*scores), [(&routing.bias, 0.0), (&routing.gains, 1.0)])
        }
        Op::Attention(op) => {
            let heads = graph.width(op.query) / graph.caches[op.cache].head_size;
            side_by_side(heads, [(&op.scoring.slopes, 0.0), (&op.scoring.sinks, 0.0)])
        }
        Op::Convolution(Convolution { input, taps, .. }) => {
            let width = graph.width(*input);
            let most = Convolution::MAX_LENGTH;
            let tap = |index: usize| {
                let row = (index % most + taps.len() / width).checked_sub(most);
                row.map_or(0, |row| taps[row * width + index / most].to_bits())
            };
            (0..most * width).map(tap).collect()
        }
        _ => Vec::new(),
    }
}
