//! Takes tensors by name and shape, and builds the linear layers, convolutions and norms that use them.

use ingle_graph::{Convolution, Norm, Operand, Stage, Value, Vector, Weight, WeightId};
use ingle_quant::Format;

use super::Net;
use crate::{
    ModelError, Stored,
    rearrange::{self, Runs},
};

/// A kind of norm.
#[derive(Clone, Copy, PartialEq)]
pub enum NormKind {
    /// RMSNorm (Zhang and Sennrich, 2019).
    RmsNorm,
    /// LayerNorm (Ba et al., 2016), with a bias.
    LayerNorm,
    /// LayerNorm, with a bias only if the model has one.
    LayerNormOptionalBias,
}

impl<'a> Net<'a> {
    /// The shape of a tensor that is there and not yet taken.
    pub fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.unused.get(format!("{}{name}", self.scope).as_str()).map(|tensor| &tensor.shape[..])
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    /// The row count of a tensor that is there and not yet taken.
    pub fn rows(&self, name: &str) -> Option<usize> {
        self.shape(name).map(|shape| shape.get(1).map_or(1, |&rows| rows.max(1)))
    }

    /// Skips a tensor that files may hold and that plays no part.
    pub fn ignore(&mut self, name: &str) {
        self.unused.remove(format!("{}{name}", self.scope).as_str());
    }

    /// Skips every tensor whose name starts with one of `prefixes`.
    pub fn ignore_all(&mut self, prefixes: &[&str]) {
        self.unused.retain(|name, _| !prefixes.iter().any(|prefix| name.starts_with(prefix)));
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<&'a Stored, ModelError> {
        let name = format!("{}{name}", self.scope);
        let Some(tensor) = self.unused.remove(name.as_str()) else { return Err(ModelError::MissingTensor(name)) };
        let axis = |shape: &[usize], axis: usize| shape.get(axis).copied().unwrap_or(1);
        if (0..tensor.shape.len().max(shape.len())).any(|index| axis(&tensor.shape, index) != axis(shape, index)) {
            return Err(ModelError::MisshapenTensor { name, found: tensor.shape.clone(), expected: shape.to_vec() });
        }
        Ok(tensor)
    }

    /// Takes `name.weight` into the graph. Its `shape` is columns, rows, and then experts if it has any.
    pub fn matrix(&mut self, name: &str, shape: &[usize]) -> Result<WeightId, ModelError> {
        let weight = self.take(&format!("{name}.weight"), shape)?.weight.clone();
        Ok(self.graph.weight(weight))
    }

    /// Takes `name.weight` into the graph as a weight for each of `parts`. A part that is one run of rows needs no
    /// copy.
    pub fn matrix_parts<const N: usize>(
        &mut self,
        name: &str,
        shape: &[usize],
        parts: &[Runs; N],
    ) -> Result<[WeightId; N], ModelError> {
        let whole = &self.take(&format!("{name}.weight"), shape)?.weight;
        Ok(parts.each_ref().map(|runs| {
            let part = self.graph.weight(rearrange::rows(whole, runs));
            self.weight_uses.parts.insert(part.0, runs.clone());
            part
        }))
    }

    /// Adds a matrix of so many `rows` to the graph, whose `elements` were computed from the source.
    pub fn computed_matrix(&mut self, name: &str, elements: &[f32], rows: usize) -> WeightId {
        let bytes = Vec::from_iter(elements.iter().flat_map(|element| element.to_le_bytes()));
        self.graph.weight(Weight::new(name, Format::F32, [1, rows, elements.len() / rows], &bytes.into()))
    }

    /// Takes a small tensor, and decodes all its elements.
    pub fn elements(&mut self, name: &str, shape: &[usize]) -> Result<Vector, ModelError> {
        Ok(rearrange::decoded(&self.take(name, shape)?.weight).into())
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vector, ModelError> {
        self.elements(name, &[len])
    }

    pub fn optional_vector(&mut self, name: &str, len: usize) -> Result<Option<Vector>, ModelError> {
        if self.has(name) { self.vector(name, len).map(Some) } else { Ok(None) }
    }

    /// `name.scale`: a factor for each of the `matrices` of `name.weight`, as NVFP4 has beside its blocks' scales.
    pub fn weight_scales(&mut self, name: &str, matrices: usize) -> Result<Option<Vector>, ModelError> {
        // This one is for rounding activations to FP4, and they keep their precision here.
        self.ignore(&format!("{name}.input_scale"));
        self.optional_vector(&format!("{name}.scale"), matrices)
    }

    /// The product with one matrix, times its scale if it has one.
    fn scaled_product(&mut self, input: Value, weight: WeightId, scale: Option<&Vector>) -> Value {
        let product = self.matmul(input, weight, None);
        let scaled = self.scale(product, scale.map_or(1.0, |scale| scale[0]));
        if scaled != product {
            self.weight_uses.scaled.insert(product, scaled);
        }
        scaled
    }

    /// The products with the experts that `routes` chose, each times its entry of `scales` if there are any.
    pub fn routed_product(&mut self, input: Value, weight: WeightId, routes: Value, scales: Option<&Vector>) -> Value {
        let product = self.matmul(input, weight, Some(routes));
        let Some(scales) = scales else { return product };
        let rows = self.graph.graph().weights[weight.0].rows;
        let vectors = scales.iter().flat_map(|&scale| std::iter::repeat_n(scale, rows)).collect();
        let scaled = self.stage("scale", product, Stage::Multiply(Operand::PerExpert { vectors, routes }));
        self.weight_uses.scaled.insert(product, scaled);
        scaled
    }

    /// A linear layer with `rows` outputs: the product with `name.weight`, plus `name.bias` if the model has one.
    pub fn linear(&mut self, name: &str, input: Value, rows: usize) -> Result<Value, ModelError> {
        let weight = self.matrix(name, &[self.width(input), rows])?;
        let scale = self.weight_scales(name, 1)?;
        let product = self.scaled_product(input, weight, scale.as_ref());
        self.optional_bias(name, product)
    }

    /// Adds `name.bias` to `input`, if the model has that tensor.
    pub fn optional_bias(&mut self, name: &str, input: Value) -> Result<Value, ModelError> {
        Ok(match self.optional_vector(&format!("{name}.bias"), self.width(input))? {
            Some(bias) => self.bias(input, bias),
            None => input,
        })
    }

    /// A fused linear layer, such as QKV, whose output is split into consecutive values of the widths `rows`.
    pub fn split_linear<const N: usize>(
        &mut self,
        name: &str,
        input: Value,
        rows: [usize; N],
    ) -> Result<[Value; N], ModelError> {
        self.split_linear_by_head(name, input, rows, 1)
    }

    /// A fused linear layer whose output is split head by head: each of the `heads` has `rows[i]` rows for value `i`.
    pub fn split_linear_by_head<const N: usize>(
        &mut self,
        name: &str,
        input: Value,
        rows: [usize; N],
        heads: usize,
    ) -> Result<[Value; N], ModelError> {
        self.linear_parts(name, input, rearrange::split_runs(rows, heads))
    }

    /// A fused linear layer with a value for each of `parts`, which have all its rows between them.
    pub fn linear_parts<const N: usize>(
        &mut self,
        name: &str,
        input: Value,
        parts: [Runs; N],
    ) -> Result<[Value; N], ModelError> {
        let total = parts.iter().flatten().map(|run| run.len()).sum();
        let weights = self.matrix_parts(name, &[self.width(input), total], &parts)?;
        let bias = self.optional_vector(&format!("{name}.bias"), total)?;
        let scale = self.weight_scales(name, 1)?;
        Ok(std::array::from_fn(|part| {
            let product = self.scaled_product(input, weights[part], scale.as_ref());
            let Some(bias) = &bias else { return product };
            let part_bias = parts[part].iter().flat_map(|run| &bias[run.clone()]).copied().collect();
            self.bias(product, part_bias)
        }))
    }

    /// A causal depthwise convolution with `name.weight`, plus `name.bias` if the model has one. `key` gives its kernel
    /// size.
    pub fn convolve(&mut self, name: &str, input: Value, key: &str) -> Result<Value, ModelError> {
        let length = self.size(key)?;
        let width = self.width(input);
        if !(2..=Convolution::MAX_LENGTH).contains(&length) {
            return Err(self.bad_value(key, length, format!("from 2 to {}", Convolution::MAX_LENGTH)));
        }
        let kernel = self.elements(&format!("{name}.weight"), &[length, width])?;
        let convolved = self.convolution(input, &kernel);
        self.optional_bias(name, convolved)
    }

    pub fn rms_norm(&mut self, name: &str, input: Value) -> Result<Value, ModelError> {
        self.norm_parts(NormKind::RmsNorm, name, input, self.width(input))
    }

    /// An RMSNorm of each part of a row that is as long as `gain`, for a gain that is not a tensor as it is stored.
    pub fn rms_norm_with(&mut self, gain: Vector, input: Value) -> Result<Value, ModelError> {
        let epsilon = self.epsilon(NormKind::RmsNorm)?;
        Ok(self.norm(input, Norm { gain, epsilon, centered: false }))
    }

    pub fn layer_norm(&mut self, name: &str, input: Value) -> Result<Value, ModelError> {
        self.norm_parts(NormKind::LayerNorm, name, input, self.width(input))
    }

    /// Norms each `part` columns, such as a head, with the same `name.weight` and `name.bias`.
    pub fn norm_parts(&mut self, kind: NormKind, name: &str, input: Value, part: usize) -> Result<Value, ModelError> {
        let epsilon = self.epsilon(kind)?;
        let gain = self.vector(&format!("{name}.weight"), part)?;
        let normed = self.norm(input, Norm { gain, epsilon, centered: kind != NormKind::RmsNorm });
        let name = format!("{name}.bias");
        if kind == NormKind::RmsNorm || kind == NormKind::LayerNormOptionalBias && !self.has(&name) {
            return Ok(normed);
        }
        let bias = self.vector(&name, part)?.repeat(self.width(input) / part);
        Ok(self.bias(normed, bias.into()))
    }

    pub fn epsilon(&self, kind: NormKind) -> Result<f32, ModelError> {
        // A vision tower has one key for both kinds.
        let has_own_key = kind == NormKind::RmsNorm && !self.architecture.starts_with("clip");
        let key = if has_own_key { "attention.layer_norm_rms_epsilon" } else { "attention.layer_norm_epsilon" };
        self.factor(key)?.ok_or_else(|| self.bad_value(key, "missing or 0", "a positive number"))
    }
}
