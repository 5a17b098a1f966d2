//! Builds a graph op by op and works out the shapes.

use std::ops::Range;

use ingle_quant::Format;

use crate::{
    Activation, Attention, CacheShape, CacheTypes, Convolution, Delta, Epilogue, Gating, Graph, Index, Mask, MatMul,
    Node, Norm, Op, Projection, Rope, Routing, Rows, Scoring, Value, ValueInfo, Vector, Weight, WeightId,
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
    states: Vec<usize>,
    nodes: Vec<Node>,
    scope: String,
}

impl Builder {
    /// Starts the names of the following values with `scope`, such as `blk.3.`.
    pub fn scope(&mut self, scope: impl Into<String>) {
        self.scope = scope.into();
    }

    /// Elements in a row of `value`.
    pub fn width(&self, value: Value) -> usize {
        self.values[value.0].width
    }

    /// Adds a weight, which any number of ops may use.
    pub fn weight(&mut self, weight: Weight) -> WeightId {
        self.weights.push(weight);
        WeightId(self.weights.len() - 1)
    }

    /// Adds an [`Op::Input`], whose rows the caller writes. A graph's inputs come before all else.
    pub fn input(&mut self, width: usize) -> Value {
        assert!(self.nodes.iter().all(|node| matches!(node.op, Op::Input)));
        self.push("input", width, Op::Input)
    }

    /// Adds an [`Op::Output`], which keeps `input` readable.
    pub fn output(&mut self, input: Value) {
        self.nodes.push(Node { op: Op::Output { input }, outputs: Vec::new() });
    }

    /// Looks up each token's embedding in `table`.
    pub fn embed(&mut self, table: WeightId) -> Value {
        self.embed_by(table, Index::Token)
    }

    /// Looks up one row of `table` for each token, chosen as `by` says.
    pub fn embed_by(&mut self, table: WeightId, by: Index) -> Value {
        self.push("embed", self.weights[table.0].columns, Op::Embed { table, by })
    }

    /// Applies `activation` to each element of `input`.
    pub fn activate(&mut self, input: Value, activation: Activation) -> Value {
        self.push("activate", self.width(input), Op::Activate { input, activation })
    }

    /// Keeps only the rows of `input` whose results the step wants.
    pub fn select(&mut self, input: Value) -> Value {
        assert_eq!(self.values[input.0].rows, Rows::Tokens);
        self.push("select", self.width(input), Op::Select { input })
    }

    /// Multiplies `input` by `factor`. A factor of 1 adds no node.
    pub fn scale(&mut self, input: Value, factor: f32) -> Value {
        if factor == 1.0 { input } else { self.push("scale", self.width(input), Op::Scale { input, factor }) }
    }

    /// Adds `bias` to each row of `input`.
    pub fn bias(&mut self, input: Value, bias: Vector) -> Value {
        assert_eq!(self.width(input), bias.len());
        self.push("bias", bias.len(), Op::Bias { input, bias, routes: None })
    }

    /// Adds each chosen expert's part of `bias` to that expert's part of `input`.
    pub fn expert_bias(&mut self, input: Value, bias: Vector, routes: Value) -> Value {
        assert!(bias.len().is_multiple_of(self.width(input) / (self.width(routes) / 2)));
        self.push("bias", self.width(input), Op::Bias { input, bias, routes: Some(routes) })
    }

    /// Multiplies element by element, broadcasting a narrower `right` as [`Op::Multiply`] describes.
    pub fn multiply(&mut self, left: Value, right: Value) -> Value {
        assert!(self.width(left).is_multiple_of(self.width(right)));
        self.push("multiply", self.width(left), Op::Multiply { left, right })
    }

    /// Keeps these `runs` of the columns of `input`, one after another.
    pub fn slice(&mut self, input: Value, runs: impl IntoIterator<Item = Range<usize>>) -> Value {
        let runs: Vec<_> = runs.into_iter().collect();
        assert!(!runs.is_empty() && runs.iter().all(|run| !run.is_empty() && run.end <= self.width(input)));
        self.push("pick", runs.iter().map(Range::len).sum(), Op::Slice { input, runs: runs.into() })
    }

    /// Keeps the same `columns` of each part of a row, such as a head, where a part has `part` columns.
    pub fn slice_in_parts(&mut self, input: Value, part: usize, columns: Range<usize>) -> Value {
        assert!(self.width(input).is_multiple_of(part) && columns.end <= part);
        self.slice(input, (0..self.width(input)).step_by(part).map(|start| start + columns.start..start + columns.end))
    }

    /// Concatenates the columns of `left` and `right`.
    pub fn concat(&mut self, left: Value, right: Value) -> Value {
        self.push("join", self.width(left) + self.width(right), Op::Concat { left, right })
    }

    /// Computes `left + right × scale`.
    pub fn add(&mut self, left: Value, right: Value, scale: f32) -> Value {
        assert_eq!(self.width(left), self.width(right));
        self.push("add", self.width(left), Op::Add { left, right, scale })
    }

    /// SwiGLU (Shazeer, 2020): `silu(gate) × up`.
    pub fn gated(&mut self, gate: Value, up: Value) -> Value {
        self.gated_by(gate, up, Gating::By(Activation::Silu))
    }

    /// A gated linear unit of `gate` and `up`, of the kind that `gating` names.
    pub fn gated_by(&mut self, gate: Value, up: Value, gating: Gating) -> Value {
        assert_eq!(self.width(gate), self.width(up));
        self.push("gated", self.width(up), Op::Gated { gate, up, gating })
    }

    /// Applies an RMSNorm or a LayerNorm to `input`.
    pub fn norm(&mut self, input: Value, norm: Norm) -> Value {
        assert!(self.width(input).is_multiple_of(norm.gain.len()));
        self.push("norm", self.width(input), Op::Norm { input, norm })
    }

    /// Applies RoPE to each head of `input`.
    pub fn rope(&mut self, input: Value, rope: &Rope) -> Value {
        assert!(self.width(input).is_multiple_of(rope.head_size) && 2 * rope.frequencies.len() <= rope.head_size);
        assert!(rope.axes.iter().all(|axes| axes.len() == rope.frequencies.len() && axes.iter().all(|&axis| axis < 3)));
        assert_eq!(self.values[input.0].rows, Rows::Tokens);
        self.push("rope", self.width(input), Op::Rope { input, rope: rope.clone() })
    }

    /// Routes each token to its top `used` experts, weighted by a softmax over the chosen.
    pub fn route(&mut self, scores: Value, used: usize) -> Value {
        self.route_by(scores, used, Routing::default())
    }

    /// Routes each token to its top `used` experts, chosen and weighted as `routing` says.
    pub fn route_by(&mut self, scores: Value, used: usize, routing: Routing) -> Value {
        let experts = self.width(scores);
        assert!((1..=experts).contains(&used));
        assert!([&routing.bias, &routing.gains].into_iter().flatten().all(|vector| vector.len() == experts));
        if let Some(groups) = routing.groups {
            assert!(experts.is_multiple_of(groups.count) && groups.kept <= groups.count);
            assert!(experts / groups.count > groups.by_top_two.into() && used <= groups.kept * experts / groups.count);
        }
        self.push("route", 2 * used, Op::Route { scores, used, routing })
    }

    /// Routes that take each of a row's `parts` through a matrix of its own, as for a product within each head.
    pub fn route_parts(&mut self, parts: usize) -> Value {
        let routes = (0..parts).map(|part| part as f32).chain(std::iter::repeat_n(1.0, parts));
        let bytes: Vec<u8> = routes.flat_map(f32::to_le_bytes).collect();
        let table = self.weight(Weight::new("parts", Format::F32, [1, 1, 2 * parts], &bytes.into()));
        self.embed_by(table, Index::Constant)
    }

    /// Sums the chosen experts' outputs under their routing weights.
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
        let matmul = MatMul { input, norm: None, routes, projections, epilogue: Epilogue::Separate };
        self.push(&name, used * rows, Op::MatMul(matmul))
    }

    /// Causal [`Attention`] with queries, keys and values. Each call declares a KV cache of its own.
    pub fn attention(
        &mut self,
        inputs: [Value; 3],
        head_size: usize,
        scoring: impl Into<Scoring>,
        window: Option<usize>,
    ) -> Value {
        self.self_attention(inputs, head_size, scoring.into(), window, Mask::Causal)
    }

    /// [`Attention`] with [`Mask::Bidirectional`].
    pub fn bidirectional_attention(
        &mut self,
        inputs: [Value; 3],
        head_size: usize,
        scoring: impl Into<Scoring>,
    ) -> Value {
        self.self_attention(inputs, head_size, scoring.into(), None, Mask::Bidirectional)
    }

    /// [`Attention`] with cross-layer KV sharing: it takes the KV cache and window of the layer that gave `earlier`.
    pub fn shared_attention(&mut self, query: Value, earlier: Value, scoring: impl Into<Scoring>) -> Value {
        let writer = self.nodes.iter().find(|node| node.outputs == [earlier]).map(|node| &node.op);
        let Some(Op::Attention(earlier)) = writer else { panic!("it is no attention's output") };
        self.attend(Attention { query, new_kv: None, scoring: scoring.into(), ..earlier.clone() })
    }

    /// [`Attention`] with [`Mask::Cross`], with as many KV heads as query heads.
    pub fn cross_attention(&mut self, query: Value, head_size: usize, scoring: impl Into<Scoring>) -> Value {
        let cache = self.caches.len();
        let scoring = scoring.into();
        let attention = Attention { query, new_kv: None, rope: None, cache, scoring, window: None, mask: Mask::Cross };
        self.declare_cache(&attention, self.width(query), head_size);
        self.attend(attention)
    }

    fn self_attention(
        &mut self,
        [query, key, value]: [Value; 3],
        head_size: usize,
        scoring: Scoring,
        window: Option<usize>,
        mask: Mask,
    ) -> Value {
        assert!(self.width(key) == self.width(value) && window != Some(0));
        let attention = Attention {
            query,
            new_kv: Some([key, value]),
            rope: None,
            cache: self.caches.len(),
            scoring,
            window,
            mask,
        };
        self.declare_cache(&attention, self.width(key), head_size);
        self.attend(attention)
    }

    fn declare_cache(&mut self, attention: &Attention, width: usize, head_size: usize) {
        assert!(width.is_multiple_of(head_size));
        self.caches.push(CacheShape {
            heads: width / head_size,
            head_size,
            types: CacheTypes::default(),
            store: attention.store(),
        });
    }

    fn attend(&mut self, attention: Attention) -> Value {
        let CacheShape { heads, head_size, .. } = self.caches[attention.cache];
        let width = self.width(attention.query);
        assert!(width.is_multiple_of(heads * head_size) && self.values[attention.query.0].rows == Rows::Tokens);
        let Scoring { slopes, sinks, .. } = &attention.scoring;
        assert!([slopes, sinks].into_iter().flatten().all(|vector| vector.len() == width / head_size));
        self.push("attention", width, Op::Attention(attention))
    }

    /// A causal depthwise [`Convolution`]. `taps` are column after column, as files have them, each oldest first.
    pub fn convolution(&mut self, input: Value, taps: &[f32]) -> Value {
        let width = self.width(input);
        let length = taps.len() / self.width(input);
        assert!(taps.len() == width * length && (2..=Convolution::MAX_LENGTH).contains(&length));
        let taps = (0..taps.len()).map(|index| taps[index % width * length + index / width]).collect();
        let state = self.declare_state(input, (length - 1) * width);
        self.push("convolution", width, Op::Convolution(Convolution { input, taps, state }))
    }

    /// The gated [`Delta`] rule on its `heads`, `decay` and `beta`. The value heads' size follows from the rest.
    pub fn delta(
        &mut self,
        [heads, decay, beta]: [Value; 3],
        rates: Vector,
        key_heads: usize,
        key_size: usize,
    ) -> Value {
        let width = self.width(heads) - 2 * key_heads * key_size;
        let value_heads = rates.len();
        assert!(width > 0 && width.is_multiple_of(value_heads) && value_heads.is_multiple_of(key_heads));
        assert!(self.width(decay) == value_heads && self.width(beta) == value_heads && key_size <= Delta::MAX_KEY_SIZE);
        let state = self.declare_state(heads, key_size * width);
        let value_size = width / value_heads;
        self.push(
            "delta",
            width,
            Op::Delta(Delta { heads, decay, beta, rates, key_heads, key_size, value_size, state }),
        )
    }

    fn declare_state(&mut self, input: Value, len: usize) -> usize {
        assert_eq!(self.values[input.0].rows, Rows::Tokens);
        self.states.push(len);
        self.states.len() - 1
    }

    /// The graph whose result is `output`.
    pub fn finish(self, output: Value) -> Graph {
        let Self { weights, values, caches, states, nodes, .. } = self;
        Graph { weights, values, caches, states, nodes, output }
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
