//! Ops' options and small vectors, as the 32-bit words that kernels read. Kinds are numbered in the order written here.

use ingle_graph::{Activation, Attention, Convolution, Gating, Graph, Mask, MatMul, Op, Routing, Step, Value, Vector};

use crate::Tables;

/// Some of a kernel's parameters, field by field.
#[macro_export]
macro_rules! words {
    ($($field:expr),* $(,)?) => {
        [$($crate::Word::word($field)),*]
    };
}

/// A field of [`words!`].
pub trait Word {
    /// Its bits. A count that is too large becomes the largest.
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
pub fn function_words(gating: Gating) -> (usize, f32) {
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

/// One of the ops whose every number is worked out alone.
pub struct RowOp {
    /// Its first input.
    pub left: Value,
    /// Its second, or the first again.
    pub right: Value,
    /// The kind, three widths, a factor, a function and its limit, a head's size, and a RoPE.
    pub words: [u32; 11],
}

impl RowOp {
    /// `op` must be one of them.
    pub fn of(graph: &Graph, tables: &Tables, op: &Op, output: Value) -> Self {
        let (mut factor, mut function, mut rope) = (1.0, (0, 0.0), None);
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
                function = function_words(gating);
                (Kind::Gated, gate, up)
            }
            Op::Activate { input, activation } => {
                function = function_words(Gating::By(activation));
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
        let ([angles, pairs, halves], head_size) = (tables.rope_words(rope), rope.map_or(1, |own| own.head_size));
        let (kind, (function, limit)) = (kind as usize, function);
        let words =
            words![kind, width, left_width, right_width, factor, function, limit, head_size, angles, pairs, halves];
        Self { left, right, words }
    }
}

/// The options of an [`Op::Route`].
pub fn route_words(experts: usize, used: usize, routing: &Routing) -> [u32; 8] {
    let Routing { sigmoid, unnormalized, ref bias, groups, .. } = *routing;
    let by_share = bias.is_some() || groups.is_some();
    let (groups, kept, by_two) = groups.map_or((0, 0, false), |groups| (groups.count, groups.kept, groups.by_two));
    words![experts, used, sigmoid, unnormalized, by_share, groups, kept, by_two]
}

/// What attention sees, and how it scores that.
pub fn scoring_words(op: &Attention, step: &Step) -> [u32; 8] {
    let mask: usize = match op.mask {
        Mask::Causal => 0,
        Mask::Bidirectional => 1,
        Mask::Cross => 2,
    };
    let (window, scoring) = (op.window.unwrap_or(usize::MAX), &op.scoring);
    let (period, beta) = scoring.temperature.map_or((usize::MAX, 0.0), |own| (own.period.max(1), own.beta));
    let (soft_cap, has_sinks) = (scoring.soft_cap.unwrap_or(0.0), scoring.sinks.is_some());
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
            let (width, most) = (graph.width(*input), Convolution::MAX_LENGTH);
            let tap = |index: usize| {
                let row = (index % most + taps.len() / width).checked_sub(most);
                row.map_or(0, |row| taps[row * width + index / most].to_bits())
            };
            (0..most * width).map(tap).collect()
        }
        _ => Vec::new(),
    }
}
