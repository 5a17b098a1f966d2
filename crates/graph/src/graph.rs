//! A model's computation: nodes in entry points, over shared weights and caches.

use std::{ops::Range, sync::Arc};

use crate::{CacheShape, MatMul, Matrices, Op, Weight};

/// An index into [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub usize);

/// An index into [`Graph::weights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightId(pub usize);

/// A norm's gain or a bias.
pub type Vector = Arc<[f32]>;

/// How many rows a value has in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for each token.
    Tokens,
    /// One for each token whose result is wanted.
    Outputs,
    /// For each span in turn, `⌊tokens × times / over⌋`: such as two mel frames to a token, or a row for each four
    /// patches. They all count as prefill. Make it with [`Rows::ratio`].
    #[expect(missing_docs, reason = "the formula names them")]
    Ratio { times: usize, over: usize },
}

impl Rows {
    /// `times` rows for each `over` tokens.
    pub fn ratio(times: usize, over: usize) -> Self {
        if times == over { Self::Tokens } else { Self::Ratio { times, over } }
    }

    /// The rows for a span of so many tokens, all of whose results are wanted.
    #[inline]
    pub fn for_tokens(self, tokens: usize) -> usize {
        match self {
            Self::Tokens | Self::Outputs => tokens,
            Self::Ratio { times, over } => tokens * times / over,
        }
    }
}

/// The largest step that an entry point must take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens in a step.
    pub tokens: usize,
    /// Tokens in a step whose results are wanted.
    pub outputs: usize,
}

impl Limits {
    /// The most rows that a value can have.
    pub fn rows(self, rows: Rows) -> usize {
        if rows == Rows::Outputs { self.outputs } else { rows.for_tokens(self.tokens) }
    }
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

/// An op and the values that it writes.
#[derive(Clone, Debug)]
pub struct Node {
    /// The op.
    pub op: Op,
    /// One value, except from an [`Op::Keep`], an [`Op::KvAppend`], or a [`MatMul`] with several separate products.
    pub outputs: Vec<Value>,
    /// The layer that the node belongs to. Layers are numbered through the whole graph, in the order in which they begin.
    pub layer: Option<usize>,
}

/// A named input or output of an [`EntryPoint`].
#[derive(Clone, Debug)]
pub struct Port {
    /// The name that a caller finds it by.
    pub name: String,
    /// The value that is written or read.
    pub value: Value,
}

/// A run of nodes that a step goes through, such as a decoder or an encoder. No value passes between entry points.
#[derive(Clone, Debug)]
pub struct EntryPoint {
    /// The name that a caller finds it by.
    pub name: String,
    /// Indices into [`Graph::nodes`]. Each entry point starts where the one before it ends.
    pub nodes: Range<usize>,
    /// The values that the caller writes before a step.
    pub inputs: Vec<Port>,
    /// The values that the caller may read after a step, until it writes the next one's inputs or submits it.
    pub outputs: Vec<Port>,
    /// The largest step, if the model fixes that, as for an encoder's window.
    pub limits: Option<Limits>,
}

impl EntryPoint {
    /// The input with this name, if there is one.
    pub fn input(&self, name: &str) -> Option<Value> {
        self.inputs.iter().find(|port| port.name == name).map(|port| port.value)
    }

    /// The output with this name, if there is one.
    pub fn output(&self, name: &str) -> Option<Value> {
        self.outputs.iter().find(|port| port.name == name).map(|port| port.value)
    }

    /// The entry point's largest step, in a program that is compiled for `compiled`.
    pub fn limits(&self, compiled: Limits) -> Limits {
        self.limits.unwrap_or(compiled)
    }
}

/// A model's computation.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Every matrix that the nodes use.
    pub weights: Vec<Weight>,
    /// The shape of each value.
    pub values: Vec<ValueInfo>,
    /// The shape of each KV cache.
    pub caches: Vec<CacheShape>,
    /// How many elements each recurrent layer keeps for a sequence.
    pub states: Vec<usize>,
    /// The nodes of all entry points, in running order.
    pub nodes: Vec<Node>,
    /// The ways to run the graph. They share its weights, caches and states.
    pub entry_points: Vec<EntryPoint>,
}

impl Graph {
    /// Elements in a row of `value`.
    #[inline]
    pub fn width(&self, value: Value) -> usize {
        self.values[value.0].width
    }

    /// The first entry point, which is most graphs' only one.
    pub fn main(&self) -> &EntryPoint {
        &self.entry_points[0]
    }

    /// The first output of [`Graph::main`]: for a language model, its logits.
    pub fn output(&self) -> Value {
        self.main().outputs[0].value
    }

    /// The entry point with this name, if there is one.
    pub fn entry_point(&self, name: &str) -> Option<&EntryPoint> {
        self.entry_points.iter().find(|entry| entry.name == name)
    }

    /// The index of the entry point that holds a node.
    #[inline]
    pub fn entry_point_of(&self, node: usize) -> usize {
        self.entry_points.partition_point(|entry| entry.nodes.end <= node)
    }

    /// Each node with the largest step that it must take, in a program that is compiled for `limits`.
    pub fn nodes_with_limits(&self, limits: Limits) -> impl Iterator<Item = (&Node, Limits)> {
        self.entry_points
            .iter()
            .flat_map(move |entry| self.nodes[entry.nodes.clone()].iter().map(move |node| (node, entry.limits(limits))))
    }

    /// A copy that does not keep the model's file open.
    pub fn without_weights(&self) -> Self {
        Self { weights: Vec::new(), ..self.clone() }
    }

    /// How many of a weight's matrices each row goes through in `matmul`.
    #[inline]
    pub fn matrices_used(&self, matmul: &MatMul) -> usize {
        match matmul.matrices {
            Matrices::One => 1,
            Matrices::Routed(routes) => self.width(routes) / 2,
            Matrices::Batched(count) => count,
        }
    }
}
