//! Builds a graph op by op and works out the shapes.

use crate::{
    Activation, Attention, CacheShape, CacheTypes, Finish, Graph, Index, MatMul, Node, Norm, Op, Projection, Rope,
    Rows, Value, ValueInfo, Vector, Weight, WeightId,
};

/// A graph under construction.
///
/// Shapes that do not fit are a mistake in the calling architecture, and panic: a file's tensors are checked
/// against the expected shapes before they get here.
#[derive(Default)]
pub struct Builder {
    weights: Vec<Weight>,
    values: Vec<ValueInfo>,
    caches: Vec<CacheShape>,
    nodes: Vec<Node>,
    scope: String,
}

impl Builder {
    /// Starts the names of the following values with `scope`, such as `blk.3.`.
    pub fn scope(&mut self, scope: impl Into<String>) {
        self.scope = scope.into();
    }

    /// Numbers in a row of `value`.
    pub fn width(&self, value: Value) -> usize {
        self.values[value.0].width
    }

    /// Adds a weight, which any number of ops may use.
    pub fn weight(&mut self, weight: Weight) -> WeightId {
        self.weights.push(weight);
        WeightId(self.weights.len() - 1)
    }

    /// See [`Op::Embed`].
    pub fn embed(&mut self, table: WeightId) -> Value {
        self.embed_by(table, Index::Token)
    }

    /// See [`Op::Embed`].
    pub fn embed_by(&mut self, table: WeightId, by: Index) -> Value {
        self.push("embed", self.weights[table.0].columns, Op::Embed { table, by })
    }

    /// See [`Op::Activate`].
    pub fn activate(&mut self, input: Value, activation: Activation) -> Value {
        self.push("activate", self.width(input), Op::Activate { input, activation })
    }

    /// See [`Op::Select`].
    pub fn select(&mut self, input: Value) -> Value {
        assert_eq!(self.values[input.0].rows, Rows::Tokens);
        self.push("select", self.width(input), Op::Select { input })
    }

    /// See [`Op::Scale`].
    pub fn scale(&mut self, input: Value, factor: f32) -> Value {
        if factor == 1.0 { input } else { self.push("scale", self.width(input), Op::Scale { input, factor }) }
    }

    /// See [`Op::Bias`].
    pub fn bias(&mut self, input: Value, bias: Vector) -> Value {
        assert_eq!(self.width(input), bias.len());
        self.push("bias", bias.len(), Op::Bias { input, bias })
    }

    /// See [`Op::Add`].
    pub fn add(&mut self, left: Value, right: Value, scale: f32) -> Value {
        assert_eq!(self.width(left), self.width(right));
        self.push("add", self.width(left), Op::Add { left, right, scale })
    }

    /// See [`Op::Gated`].
    pub fn gated(&mut self, gate: Value, up: Value) -> Value {
        assert_eq!(self.width(gate), self.width(up));
        self.push("gated", self.width(up), Op::Gated { gate, up })
    }

    /// See [`Op::Norm`].
    pub fn norm(&mut self, input: Value, norm: Norm) -> Value {
        assert_eq!(self.width(input), norm.gain.len());
        self.push("norm", self.width(input), Op::Norm { input, norm })
    }

    /// See [`Op::Rope`].
    pub fn rope(&mut self, input: Value, rope: &Rope) -> Value {
        assert!(self.width(input).is_multiple_of(rope.head_size) && 2 * rope.frequencies.len() <= rope.head_size);
        assert_eq!(self.values[input.0].rows, Rows::Tokens);
        self.push("rope", self.width(input), Op::Rope { input, rope: rope.clone() })
    }

    /// See [`Op::Route`].
    pub fn route(&mut self, scores: Value, used: usize) -> Value {
        assert!((1..=self.width(scores)).contains(&used));
        self.push("route", 2 * used, Op::Route { scores, used })
    }

    /// See [`Op::Combine`].
    pub fn combine(&mut self, experts: Value, routes: Value) -> Value {
        self.push("combine", self.width(experts) / (self.width(routes) / 2), Op::Combine { experts, routes })
    }

    /// The product with `weight` or, given `routes`, with each chosen expert's matrix.
    pub fn matmul(&mut self, input: Value, weight: WeightId, routes: Option<Value>) -> Value {
        let Weight { name, rows, columns, .. } = &self.weights[weight.0];
        let used = routes.map_or(1, |routes| self.width(routes) / 2);
        assert!([*columns, used * columns].contains(&self.width(input)));
        let name = name.trim_start_matches(&self.scope).trim_end_matches(".weight").to_owned();
        let projections = vec![Projection { weight, bias: None }];
        let matmul = MatMul { input, norm: None, routes, projections, finish: Finish::Separate };
        self.push(&name, used * rows, Op::MatMul(matmul))
    }

    /// See [`Attention`]. Each call declares a cache of its own.
    pub fn attention(&mut self, inputs: [Value; 3], head_size: usize, scale: f32, window: Option<usize>) -> Value {
        self.attend(inputs, head_size, scale, window, true)
    }

    /// [`Attention`] that is not causal.
    pub fn open_attention(&mut self, inputs: [Value; 3], head_size: usize, scale: f32) -> Value {
        self.attend(inputs, head_size, scale, None, false)
    }

    fn attend(
        &mut self,
        inputs: [Value; 3],
        head_size: usize,
        scale: f32,
        window: Option<usize>,
        causal: bool,
    ) -> Value {
        let [query, key, value] = inputs;
        assert!(self.width(key) == self.width(value) && self.width(query).is_multiple_of(self.width(key)));
        assert!(self.width(key).is_multiple_of(head_size) && window != Some(0));
        assert_eq!(self.values[query.0].rows, Rows::Tokens);
        self.caches.push(CacheShape { heads: self.width(key) / head_size, head_size, types: CacheTypes::default() });
        let attention =
            Attention { query, key, value, rope: None, cache: self.caches.len() - 1, scale, window, causal };
        self.push("attention", self.width(query), Op::Attention(attention))
    }

    /// The graph whose result is `output`.
    pub fn finish(self, output: Value) -> Graph {
        Graph { weights: self.weights, values: self.values, caches: self.caches, nodes: self.nodes, output }
    }

    fn push(&mut self, name: &str, width: usize, op: Op) -> Value {
        let inputs: Vec<_> = op.inputs().iter().map(|input| self.values[input.0].rows).collect();
        assert!(inputs.windows(2).all(|pair| pair[0] == pair[1]));
        let rows = if let Op::Select { .. } = op { Rows::Outputs } else { *inputs.first().unwrap_or(&Rows::Tokens) };
        let value = Value(self.values.len());
        self.values.push(ValueInfo { name: format!("{}{name}", self.scope), rows, width });
        self.nodes.push(Node { op, outputs: vec![value] });
        value
    }
}
