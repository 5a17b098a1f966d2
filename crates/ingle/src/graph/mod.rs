//! Builds a computation of one's own, and runs it on any device with the kernels that models use.
//!
//! Every [`Value`] is a matrix of `f32`. Its width is fixed when the graph is built, and each run says how many rows it
//! has: one for each token, or for each item of a batch. Weights are [`Tensor`]s in any format, and stay in it.
//!
//! ```
//! use ingle::graph::{Activation, Graph};
//! use ingle::{Format, LoadOptions, gguf::Tensor};
//!
//! let mut graph = Graph::new();
//! let input = graph.input(2)?;
//! let product = graph.matmul(input, &Tensor::matrix(&[1.0, 1.0, 1.0, -1.0], 2, Format::F32)?)?;
//! let biased = graph.bias(product, &[0.5, 0.0])?;
//! let output = graph.activate(biased, Activation::Relu)?;
//!
//! let mut program = graph.compile(&[output], &LoadOptions::default())?;
//! let results = program.run(&[&[1.0, 2.0, 5.0, 3.0]])?;
//! assert_eq!(results[0], [3.5, 0.0, 8.5, 2.0]);
//! # Ok::<(), ingle::Error>(())
//! ```

mod options;
mod program;
#[cfg(test)]
mod tests;

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use ingle_graph::{self as inner, Builder, Index, Mask, Norm, Qkv, Rows, Weight, WeightId};
pub use options::{Activation, Attention, Rope};
pub use program::Program;

use crate::{Error, gguf::Tensor, model::MAX_CONTEXT};

/// The most elements in a row.
const MAX_WIDTH: usize = 1 << 24;

/// The result of one operation in a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    graph: u64,
    inner: inner::Value,
    width: usize,
}

impl Value {
    /// The elements in a row.
    pub fn width(self) -> usize {
        self.width
    }
}

/// A computation under construction. An operation whose shapes do not fit is refused, and leaves it usable.
pub struct Graph {
    /// Tells this graph's values from those of other graphs.
    id: u64,
    /// The builder that models use. It panics at shapes that do not fit, so each method here checks them first.
    builder: Builder,
}

opaque_debug!(Graph);

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { id: MADE.fetch_add(1, Ordering::Relaxed), builder: Builder::default() }
    }

    /// Rows that each run supplies. A run takes its inputs in the order in which they were made.
    pub fn input(&mut self, width: usize) -> Result<Value, Error> {
        check_width(width)?;
        let input = self.builder.input("input", width);
        Ok(self.value(input))
    }

    /// The same elements in every row.
    pub fn constant(&mut self, row: &[f32]) -> Result<Value, Error> {
        self.look_up(&Tensor::matrix(row, row.len(), crate::Format::F32)?, Index::Constant)
    }

    /// For each token that is given to [`Program::run_at`], the row of `table` at its id.
    pub fn embed(&mut self, table: &Tensor) -> Result<Value, Error> {
        self.look_up(table, Index::Token)
    }

    /// For each row, the row of `table` at its position.
    pub fn embed_positions(&mut self, table: &Tensor) -> Result<Value, Error> {
        self.look_up(table, Index::Position)
    }

    /// Each row's dot product with every row of `weight`, as in a linear layer.
    ///
    /// With a quantized weight, the CPU first quantizes the input's rows to eight bits, block by block.
    pub fn matmul(&mut self, input: Value, weight: &Tensor) -> Result<Value, Error> {
        let columns = MatrixShape::of(weight)?.columns;
        let width = input.width;
        ensure!(width == columns, "Rows of {width} cannot be multiplied by {weight:?}, whose rows have {columns}.");
        let input = self.own(input)?;
        let weight = self.weight(weight)?;
        let product = self.builder.matmul(input, weight, None);
        Ok(self.value(product))
    }

    /// Adds `bias` to each row.
    pub fn bias(&mut self, input: Value, bias: &[f32]) -> Result<Value, Error> {
        ensure!(bias.len() == input.width, "A bias of {} does not fit rows of {}.", bias.len(), input.width);
        self.apply(input, |builder, input| builder.bias(input, bias.into()))
    }

    /// Multiplies each element by `factor`.
    pub fn scale(&mut self, input: Value, factor: f32) -> Result<Value, Error> {
        self.apply(input, |builder, input| builder.scale(input, factor))
    }

    /// The sum of two values, element by element.
    pub fn add(&mut self, left: Value, right: Value) -> Result<Value, Error> {
        ensure!(left.width == right.width, "Rows of {} and of {} cannot be added.", left.width, right.width);
        self.combine("add", left, right, |builder, left, right| builder.add(left, right, 1.0))
    }

    /// The product of two values, element by element. If `right` is narrower, each of its elements multiplies an equal
    /// run of `left`'s.
    pub fn multiply(&mut self, left: Value, right: Value) -> Result<Value, Error> {
        let width = left.width;
        let factors = right.width;
        ensure!(width.is_multiple_of(factors), "Rows of {width} do not divide into runs for {factors} factors.");
        self.combine("multiply", left, right, Builder::multiply)
    }

    /// Applies an activation function to each element.
    pub fn activate(&mut self, input: Value, activation: Activation) -> Result<Value, Error> {
        self.apply(input, |builder, input| builder.activate(input, activation.inner()))
    }

    /// RMSNorm (Zhang and Sennrich, 2019): divides by `√(mean square + epsilon)` and multiplies by `gain`, in each part
    /// of a row that is as long as `gain`.
    pub fn rms_norm(&mut self, input: Value, gain: &[f32], epsilon: f32) -> Result<Value, Error> {
        self.norm(input, Norm { gain: gain.into(), epsilon, centered: false })
    }

    /// LayerNorm (Ba et al., 2016) without a bias: [`Graph::rms_norm`] after each part's mean is subtracted.
    pub fn layer_norm(&mut self, input: Value, gain: &[f32], epsilon: f32) -> Result<Value, Error> {
        self.norm(input, Norm { gain: gain.into(), epsilon, centered: true })
    }

    /// Applies RoPE: rotates each head by its row's position (Su et al., 2021, "RoFormer").
    pub fn rope(&mut self, input: Value, rope: &Rope) -> Result<Value, Error> {
        let rope = rope.checked(input.width)?;
        self.every_row("rope", input)?;
        self.apply(input, |builder, input| builder.rope(input, &rope))
    }

    /// Scaled dot-product attention (Vaswani et al., 2017). The keys and values go into a KV cache for later runs.
    ///
    /// With fewer KV heads than query heads it is GQA (Ainslie et al., 2023): neighbouring query heads share one.
    ///
    /// ```
    /// use ingle::graph::{Attention, Graph};
    ///
    /// // With keys of zero, each row becomes the mean of those so far.
    /// let mut graph = Graph::new();
    /// let rows = graph.input(2)?;
    /// let keys = graph.constant(&[0.0, 0.0])?;
    /// let means = graph.attention(rows, keys, rows, &Attention::new(2))?;
    ///
    /// let mut program = graph.compile(&[means], &Default::default())?;
    /// assert_eq!(program.run(&[&[2.0, 0.0]])?[0], [2.0, 0.0]);
    /// assert_eq!(program.run_at(1, &[], &[&[4.0, 8.0]])?[0], [3.0, 4.0]);
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn attention(&mut self, query: Value, key: Value, value: Value, settings: &Attention) -> Result<Value, Error> {
        settings.check(query.width, key.width, value.width)?;
        let [query, key, value] = [query, key, value].map(|input| self.every_row("attention", input));
        let qkv = Qkv { query: query?, key: key?, value: value? };
        let mask = match settings.window {
            Some(window) if window < MAX_CONTEXT => Mask::Sliding(window),
            _ if settings.causal => Mask::Causal,
            _ => Mask::Bidirectional,
        };
        let attended = self.builder.attention(qkv, settings.head_size, settings.scale, mask);
        Ok(self.value(attended))
    }

    /// A slice of each row's columns.
    pub fn columns(&mut self, input: Value, range: Range<usize>) -> Result<Value, Error> {
        ensure!(!range.is_empty() && range.end <= input.width, "Rows of {} have no columns {range:?}.", input.width);
        self.apply(input, |builder, input| builder.slice(input, [range]))
    }

    /// Concatenates the columns of `left` and those of `right`.
    pub fn join(&mut self, left: Value, right: Value) -> Result<Value, Error> {
        check_width(left.width + right.width)?;
        self.combine("join", left, right, Builder::concat)
    }

    /// Only a run's last row, which spares what follows the work for the others, such as their logits.
    ///
    /// It can meet only other last rows in an operation, and cannot go into RoPE or attention.
    pub fn last_row(&mut self, input: Value) -> Result<Value, Error> {
        self.every_row("last_row", input)?;
        self.apply(input, Builder::select)
    }

    fn norm(&mut self, input: Value, norm: Norm) -> Result<Value, Error> {
        let width = input.width;
        let part = norm.gain.len();
        ensure!(width.is_multiple_of(part), "Rows of {width} do not divide into parts for a gain of {part}.");
        self.apply(input, |builder, input| builder.norm(input, norm))
    }

    fn look_up(&mut self, table: &Tensor, by: Index) -> Result<Value, Error> {
        let table = self.weight(table)?;
        let rows = self.builder.embed_by(table, by);
        Ok(self.value(rows))
    }

    /// Adds `tensor` to the weights. One that is used twice, as tied embeddings are, is on the device once.
    fn weight(&mut self, tensor: &Tensor) -> Result<WeightId, Error> {
        let MatrixShape { columns, rows } = MatrixShape::of(tensor)?;
        let weights = &self.builder.graph().weights;
        if let Some(index) = weights.iter().position(|weight| std::ptr::eq(&*weight.matrices[0], tensor.bytes())) {
            return Ok(WeightId(index));
        }
        Ok(self.builder.weight(Weight::new(tensor.name(), tensor.format().0, [1, rows, columns], &tensor.0.data)))
    }

    fn own(&self, value: Value) -> Result<inner::Value, Error> {
        ensure!(value.graph == self.id, "The value belongs to another graph.");
        Ok(value.inner)
    }

    /// An input of the operation `name`, which cannot take last rows.
    fn every_row(&self, name: &str, input: Value) -> Result<inner::Value, Error> {
        let input = self.own(input)?;
        ensure!(self.builder.rows_of(input) == Rows::Tokens, "`{name}` needs every row, and was given only the last.");
        Ok(input)
    }

    fn value(&self, inner: inner::Value) -> Value {
        Value { graph: self.id, inner, width: self.builder.width(inner) }
    }

    /// Builds an operation on one value.
    fn apply(
        &mut self,
        input: Value,
        build: impl FnOnce(&mut Builder, inner::Value) -> inner::Value,
    ) -> Result<Value, Error> {
        let input = self.own(input)?;
        let result = build(&mut self.builder, input);
        Ok(self.value(result))
    }

    /// Builds the operation `name` on two values with the same rows.
    fn combine(
        &mut self,
        name: &str,
        left: Value,
        right: Value,
        build: impl FnOnce(&mut Builder, inner::Value, inner::Value) -> inner::Value,
    ) -> Result<Value, Error> {
        let right = self.own(right)?;
        let is_alike = self.builder.rows_of(self.own(left)?) == self.builder.rows_of(right);
        ensure!(is_alike, "`{name}` was given one last row and one value with every row.");
        self.apply(left, |builder, left| build(builder, left, right))
    }
}

fn check_width(width: usize) -> Result<(), Error> {
    ensure!((1..=MAX_WIDTH).contains(&width), "A row has from 1 to {MAX_WIDTH} elements, not {width}.");
    Ok(())
}

/// A matrix's columns and rows. A vector is one row.
struct MatrixShape {
    columns: usize,
    rows: usize,
}

impl MatrixShape {
    fn of(tensor: &Tensor) -> Result<Self, Error> {
        let columns = tensor.shape().first().copied().unwrap_or(1);
        let rows = tensor.shape().get(1).copied().unwrap_or(1);
        let is_flat = tensor.shape().iter().skip(2).all(|&len| len == 1);
        let fits = (1..=MAX_WIDTH).contains(&columns) && (1..=MAX_WIDTH).contains(&rows);
        ensure!(is_flat && fits, "{tensor:?} is not a matrix with sides from 1 to {MAX_WIDTH}.");
        Ok(Self { columns, rows })
    }
}
