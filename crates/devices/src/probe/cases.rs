//! The kinds of work that a model has, each as a small graph in the model's own formats and widths.

use std::fmt;

use ingle_graph::{
    Builder, CacheShape, Graph, Mask, MatMul, Norm, Op, Qkv, Rope, RopeLayout, Rows, Store, Update, Value, Weight,
    WeightId,
};
use ingle_quant::Format;

use super::watched::Watched;
use crate::random::Random;

/// The rows of a matrix: more than a GEMM's tile, and no whole number of tiles.
const ROWS: usize = 140;
/// The most columns of a product that only feeds what a case is about. They are whole blocks in every format.
const FEEDING_COLUMNS: usize = 256;
const EXPERTS: usize = 4;
const MAX_QUERY_HEADS: usize = 8;
/// As many logits as a sampler usually asks for.
const TOP_K: usize = 40;

/// The largest error allowed in a row, as a fraction of the row's length. Rounding a product's input to 8 bits makes an
/// error of 0.4%.
const ONE_PRODUCT: f32 = 0.02;
/// The same for several ops in a row, whose rounding errors add up.
const SEVERAL_OPS: f32 = 0.05;
/// The same after a cache in Q4_0, where the least change in a key or a value may round it a whole step the other way.
const COARSE_CACHE: f32 = 0.15;

/// A matrix's format and width, which pick a product's kernel and the turns of its loop.
#[derive(Clone, Copy, PartialEq)]
pub struct Matrix {
    format: Format,
    columns: usize,
}

/// One kind of a model's work.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    /// A product by itself, a table, and a gated FFN with its norm and residual.
    Products(Matrix),
    /// A router, gated experts and their sum.
    Experts(Matrix),
    /// GQA or MLA with `group` query heads for each KV head, after the products that feed it.
    Attention { cache: CacheShape, group: usize, format: Format },
    /// A convolution, and then the gated delta rule or Mamba-2.
    Recurrence { is_delta: bool, key_size: usize, value_size: usize },
    /// The highest of so many logits.
    TopK { vocabulary: usize },
}

impl Case {
    /// The cases of a model. Each format has one, as wide as its widest matrix.
    pub fn all(model: &Graph) -> Vec<Self> {
        let mut cases = Vec::new();
        let mut latest_format = Format::F16;
        for node in model.nodes.iter().filter(|node| ingle_lowering::unsupported_op(model, &node.op).is_none()) {
            match &node.op {
                Op::MatMul(MatMul { projections, matrices, .. }) => {
                    let kind = if matrices.routes().is_some() { Self::Experts } else { Self::Products };
                    for &Weight { format, columns, .. } in projections.iter().map(|own| &model.weights[own.weight.0]) {
                        kind(Matrix { format, columns }).join(&mut cases);
                    }
                    latest_format = model.weights[projections[0].weight.0].format;
                }
                Op::Attention(attention) => {
                    let shape = model.caches[attention.cache];
                    let group = (model.width(attention.query) / shape.key_size / shape.heads).min(MAX_QUERY_HEADS);
                    let heads = shape.heads.min(MAX_QUERY_HEADS / group).min(2);
                    let cache = CacheShape { heads, store: Store::Pages, ..shape };
                    Self::Attention { cache, group, format: latest_format }.join(&mut cases);
                }
                Op::LinearRecurrence(op) => {
                    Self::Recurrence {
                        is_delta: op.beta().is_some(),
                        key_size: op.key_size,
                        value_size: op.value_size,
                    }
                    .join(&mut cases);
                }
                _ => {}
            }
        }
        let outputs =
            model.entry_points.iter().flat_map(|entry| &entry.outputs).map(|port| &model.values[port.value.0]);
        let vocabulary = outputs.filter(|output| output.rows == Rows::Outputs).map(|output| output.width).max();
        cases.extend(vocabulary.map(|vocabulary| Self::TopK { vocabulary }));
        cases
    }

    /// The tokens of the case's prompt.
    pub fn prompt(self) -> usize {
        match self {
            // More than a GEMM's tile.
            Self::Products(_) | Self::Experts(_) => 140,
            // The reference must compute each of these rows.
            Self::Attention { .. } | Self::Recurrence { .. } => 40,
            Self::TopK { .. } => 2,
        }
    }

    /// Adds this case to `cases`, unless one of them stands for it or can be widened to.
    fn join(self, cases: &mut Vec<Self>) {
        for case in cases.iter_mut() {
            match (case, self) {
                (Self::Products(known), Self::Products(new)) | (Self::Experts(known), Self::Experts(new))
                    if known.format == new.format =>
                {
                    known.columns = known.columns.max(new.columns);
                    return;
                }
                (Self::Attention { cache, group, .. }, Self::Attention { cache: new_cache, group: new_group, .. })
                    if *cache == new_cache && *group == new_group =>
                {
                    return;
                }
                (known, new) if *known == new => return,
                _ => {}
            }
        }
        cases.push(self);
    }

    /// The case's graph, whose outputs are the watched values.
    pub fn build(self, random: &mut Random) -> (Graph, Vec<Watched>) {
        let mut builder = CaseBuilder { graph: Builder::default(), random };
        let watched = match self {
            Self::Products(matrix) => builder.products(matrix),
            Self::Experts(matrix) => builder.experts(matrix),
            Self::Attention { cache, group, format } => builder.attention(cache, group, format),
            Self::Recurrence { is_delta, key_size, value_size } => builder.recurrence(is_delta, key_size, value_size),
            Self::TopK { vocabulary } => builder.top_k(vocabulary),
        };
        watched.iter().for_each(|watched| builder.graph.output("watched", watched.value()));
        builder.graph.end_entry_point("main", None);
        let mut graph = builder.graph.into_graph();
        if let Self::Attention { cache, .. } = self {
            graph.caches[0].types = cache.types;
        }
        (graph.fused(), watched)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Products(Matrix { format, columns }) => write!(formatter, "{format} products of {columns} columns"),
            Self::Experts(Matrix { format, columns }) => write!(formatter, "{format} experts of {columns} columns"),
            Self::Attention { cache, group, format } => {
                let CacheShape { heads, key_size, value_size, types, .. } = cache;
                let kind = if cache.values_in_keys { "MLA" } else { "attention" };
                let keys = format!("{} keys of {key_size}", types.keys);
                let values = format!("{} values of {value_size}", types.values);
                write!(formatter, "{kind} after {format} products, in {heads} × {group} heads with {keys} and {values}")
            }
            Self::Recurrence { is_delta, key_size, value_size } => {
                let kind = if *is_delta { "the delta rule" } else { "Mamba-2" };
                write!(formatter, "{kind} with keys of {key_size} and values of {value_size}")
            }
            Self::TopK { vocabulary } => write!(formatter, "the top k of {vocabulary} logits"),
        }
    }
}

struct CaseBuilder<'a> {
    graph: Builder,
    random: &'a mut Random,
}

impl CaseBuilder<'_> {
    /// A weight whose products are about as large as their input.
    fn weight(&mut self, format: Format, shape: [usize; 3]) -> WeightId {
        self.graph.weight(self.random.weight(format, shape, (3.0 / shape[2] as f32).sqrt()))
    }

    fn product(&mut self, input: Value, format: Format, rows: usize) -> Value {
        let weight = self.weight(format, [1, rows, self.graph.width(input)]);
        self.graph.matmul(input, weight, None)
    }

    fn normed_input(&mut self, width: usize) -> Value {
        let input = self.graph.input("input", width);
        let gain = self.random.elements(width, 0.5).into_iter().map(|element| 1.0 + element).collect();
        self.graph.norm(input, Norm { gain, epsilon: 1e-5, centered: false })
    }

    fn products(&mut self, Matrix { format, columns }: Matrix) -> Vec<Watched> {
        let input = self.graph.input("input", columns);
        let weight = self.weight(format, [1, ROWS, columns]);
        let product = self.graph.matmul(input, weight, None);
        let embedded = self.graph.embed(weight);

        let normed = self.normed_input(columns.min(FEEDING_COLUMNS));
        let [gate, up] = [(); 2].map(|()| self.product(normed, format, hidden_size(format)));
        let gated = self.graph.gated(gate, up);
        let down = self.product(gated, format, ROWS / 2);
        let residual = self.graph.input("residual", ROWS / 2);
        let sum = self.graph.add(residual, down, 2.0);
        vec![
            Watched::Rows { value: product, tolerance: ONE_PRODUCT },
            Watched::Rows { value: embedded, tolerance: ONE_PRODUCT },
            Watched::Rows { value: sum, tolerance: SEVERAL_OPS },
        ]
    }

    fn experts(&mut self, Matrix { format, columns }: Matrix) -> Vec<Watched> {
        // Every device has the scores exactly, so that rounding cannot change the choice of experts.
        let scores = self.graph.input("scores", EXPERTS);
        let scores = self.graph.scale(scores, 4.0);
        let routes = self.graph.route(scores, 2);
        let input = self.graph.input("input", columns);
        let wide = self.weight(format, [EXPERTS, ROWS / 2, columns]);
        let product = self.graph.matmul(input, wide, Some(routes));

        let feeding = columns.min(FEEDING_COLUMNS);
        let normed = self.normed_input(feeding);
        let [gate, up] = [(); 2].map(|()| {
            let weight = self.weight(format, [EXPERTS, hidden_size(format), feeding]);
            self.graph.matmul(normed, weight, Some(routes))
        });
        let gated = self.graph.gated(gate, up);
        let down = self.weight(format, [EXPERTS, ROWS / 2, hidden_size(format)]);
        let outputs = self.graph.matmul(gated, down, Some(routes));
        let sum = self.graph.combine(outputs, routes);
        vec![
            Watched::Rows { value: product, tolerance: ONE_PRODUCT },
            Watched::Rows { value: sum, tolerance: SEVERAL_OPS },
        ]
    }

    fn attention(&mut self, cache: CacheShape, group: usize, format: Format) -> Vec<Watched> {
        let CacheShape { heads, key_size, value_size, .. } = cache;
        let normed = self.normed_input(hidden_size(format));
        let [query, key] = [heads * group, heads].map(|heads| self.product(normed, format, heads * key_size));
        let scale = 1.0 / (key_size as f32).sqrt();
        let attended = if cache.values_in_keys {
            self.graph.latent_attention(query, key, value_size, scale)
        } else {
            let value = self.product(normed, format, heads * value_size);
            let frequencies = (0..key_size / 2).map(|pair| 0.8_f32.powi(pair as i32)).collect();
            let rope =
                Rope { head_size: key_size, layout: RopeLayout::Halves, frequencies, magnitude: 1.0, axes: None };
            let [query, key] = [query, key].map(|input| self.graph.rope(input, &rope));
            self.graph.attention(Qkv { query, key, value }, key_size, scale, Mask::Causal)
        };
        let is_whole_blocks = self.graph.width(attended).is_multiple_of(format.block_len());
        let output = self.product(attended, if is_whole_blocks { format } else { Format::F16 }, ROWS / 2);
        let is_coarse = [cache.types.keys, cache.types.values].contains(&Format::Q4_0);
        vec![Watched::Rows { value: output, tolerance: if is_coarse { COARSE_CACHE } else { SEVERAL_OPS } }]
    }

    fn recurrence(&mut self, is_delta: bool, key_size: usize, value_size: usize) -> Vec<Watched> {
        let width = 2 * key_size + 2 * value_size;
        let input = self.graph.input("input", width);
        let heads = self.graph.convolution(input, &self.random.elements(4 * width, 1.0));
        let decay = self.graph.input("decay", 2);
        let update = if is_delta {
            Update::Delta { beta: self.graph.input("beta", 2) }
        } else {
            Update::Mamba2 { skips: [0.5, -1.0].into() }
        };
        let value = self.graph.linear_recurrence([heads, decay], update, [-0.3, -0.05].into(), 1, key_size);
        vec![Watched::Rows { value, tolerance: ONE_PRODUCT }]
    }

    fn top_k(&mut self, vocabulary: usize) -> Vec<Watched> {
        let input = self.graph.input("input", vocabulary);
        vec![Watched::TopK { value: self.graph.scale(input, 16.0), k: TOP_K.min(vocabulary) }]
    }
}

/// A short row of whole blocks.
fn hidden_size(format: Format) -> usize {
    format.block_len().max(64)
}
