//! Takes tensors by name and shape, and the products and norms that use them.

use ingle_graph::{Convolution, Norm, Value, Vector, WeightId};

use super::Net;
use crate::{
    Fault, Stored,
    rearrange::{self, Runs},
};

/// A kind of norm.
#[derive(Clone, Copy, PartialEq)]
pub enum Norming {
    Rms,
    Layer,
    /// A layer norm whose bias a model may do without.
    BareLayer,
}

impl<'a> Net<'a> {
    /// The shape of a tensor that is there and not yet taken.
    pub fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.unused.get(format!("{}{name}", self.scope).as_str()).map(|tensor| &tensor.shape[..])
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    /// How many rows such a tensor has.
    pub fn rows(&self, name: &str) -> Option<usize> {
        self.shape(name).map(|shape| shape.get(1).map_or(1, |&rows| rows.max(1)))
    }

    /// Passes over a tensor that files may hold and that plays no part.
    pub fn ignore(&mut self, name: &str) {
        self.unused.remove(format!("{}{name}", self.scope).as_str());
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<&'a Stored, Fault> {
        let name = format!("{}{name}", self.scope);
        let Some(tensor) = self.unused.remove(name.as_str()) else { return Err(Fault::MissingTensor(name)) };
        let axis = |shape: &[usize], axis: usize| shape.get(axis).copied().unwrap_or(1);
        if (0..tensor.shape.len().max(shape.len())).any(|index| axis(&tensor.shape, index) != axis(shape, index)) {
            return Err(Fault::MisshapenTensor { name, found: tensor.shape.clone(), expected: shape.to_vec() });
        }
        Ok(tensor)
    }

    /// `name.weight`. Its shape is columns, rows, and then experts if it has any.
    pub fn matrix(&mut self, name: &str, shape: &[usize]) -> Result<WeightId, Fault> {
        let weight = self.take(&format!("{name}.weight"), shape)?.weight.clone();
        Ok(self.graph.weight(weight))
    }

    /// As [`Net::matrix`], as a weight for each of `parts`. One that is a single run of rows is no copy.
    pub fn matrix_parts<const N: usize>(
        &mut self,
        name: &str,
        shape: &[usize],
        parts: &[Runs; N],
    ) -> Result<[WeightId; N], Fault> {
        let whole = &self.take(&format!("{name}.weight"), shape)?.weight;
        Ok(parts.each_ref().map(|runs| {
            let part = self.graph.weight(rearrange::rows(whole, runs));
            self.parts.insert(part.0, runs.clone());
            part
        }))
    }

    /// All the numbers of a small tensor.
    pub fn numbers(&mut self, name: &str, shape: &[usize]) -> Result<Vector, Fault> {
        Ok(rearrange::decoded(&self.take(name, shape)?.weight).into())
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vector, Fault> {
        self.numbers(name, &[len])
    }

    pub fn optional_vector(&mut self, name: &str, len: usize) -> Result<Option<Vector>, Fault> {
        self.shape(name).map(|_| self.vector(name, len)).transpose()
    }

    /// `name.scale`: a factor for each of the `matrices` of `name.weight`, as NVFP4 has beside its blocks' scales.
    pub fn weight_scales(&mut self, name: &str, matrices: usize) -> Result<Option<Vector>, Fault> {
        // This one is for rounding activations to FP4, and they keep their precision here.
        self.ignore(&format!("{name}.input_scale"));
        self.optional_vector(&format!("{name}.scale"), matrices)
    }

    /// The product with one matrix, times its scale if it has one.
    fn scaled_product(&mut self, input: Value, weight: WeightId, scale: Option<&Vector>) -> Value {
        let product = self.matmul(input, weight, None);
        let scaled = self.scale(product, scale.map_or(1.0, |scale| scale[0]));
        if scaled != product {
            self.scaled.insert(product, scaled);
        }
        scaled
    }

    /// The product with `name.weight`, plus `name.bias` if the model has one.
    pub fn linear(&mut self, name: &str, input: Value, rows: usize) -> Result<Value, Fault> {
        let weight = self.matrix(name, &[self.width(input), rows])?;
        let scale = self.weight_scales(name, 1)?;
        let product = self.scaled_product(input, weight, scale.as_ref());
        Ok(self.optional_vector(&format!("{name}.bias"), rows)?.map_or(product, |bias| self.bias(product, bias)))
    }

    /// As [`Net::linear`], cut into consecutive values of these widths.
    pub fn linears<const N: usize>(&mut self, name: &str, input: Value, rows: [usize; N]) -> Result<[Value; N], Fault> {
        self.dealt_linears(name, input, rows, 1)
    }

    /// As [`Net::linears`], where the rows are dealt to the values `times` times over, as for each head.
    pub fn dealt_linears<const N: usize>(
        &mut self,
        name: &str,
        input: Value,
        rows: [usize; N],
        times: usize,
    ) -> Result<[Value; N], Fault> {
        self.linear_parts(name, input, rearrange::dealt(rows, times))
    }

    /// As [`Net::linear`], as a value for each of `parts`, which have all its rows between them.
    pub fn linear_parts<const N: usize>(
        &mut self,
        name: &str,
        input: Value,
        parts: [Runs; N],
    ) -> Result<[Value; N], Fault> {
        let total = parts.iter().flatten().map(|run| run.len()).sum();
        let weights = self.matrix_parts(name, &[self.width(input), total], &parts)?;
        let bias = self.optional_vector(&format!("{name}.bias"), total)?;
        let scale = self.weight_scales(name, 1)?;
        Ok(std::array::from_fn(|part| {
            let product = self.scaled_product(input, weights[part], scale.as_ref());
            let own = |bias: &Vector| parts[part].iter().flat_map(|run| &bias[run.clone()]).copied().collect();
            bias.as_ref().map_or(product, |bias| self.bias(product, own(bias)))
        }))
    }

    /// Each column's convolution with `name.weight`, plus `name.bias` if the model has one. `key` gives its length.
    pub fn convolve(&mut self, name: &str, input: Value, key: &str) -> Result<Value, Fault> {
        let (length, width) = (self.size(key)?, self.width(input));
        if !(2..=Convolution::MAX_LENGTH).contains(&length) {
            return Err(self.bad_value(key, length, format!("from 2 to {}", Convolution::MAX_LENGTH)));
        }
        let taps = self.numbers(&format!("{name}.weight"), &[length, width])?;
        let mixed = self.convolution(input, &taps);
        Ok(self.optional_vector(&format!("{name}.bias"), width)?.map_or(mixed, |bias| self.bias(mixed, bias)))
    }

    pub fn rms_norm(&mut self, name: &str, input: Value) -> Result<Value, Fault> {
        self.norm_parts(Norming::Rms, name, input, self.width(input))
    }

    pub fn layer_norm(&mut self, name: &str, input: Value) -> Result<Value, Fault> {
        self.norm_parts(Norming::Layer, name, input, self.width(input))
    }

    /// Norms each `part` columns, such as a head, with the same `name.weight` and `name.bias`.
    pub fn norm_parts(&mut self, kind: Norming, name: &str, input: Value, part: usize) -> Result<Value, Fault> {
        let (epsilon, gain) = (self.epsilon(kind)?, self.vector(&format!("{name}.weight"), part)?);
        let normed = self.norm(input, Norm { gain, epsilon, centered: kind != Norming::Rms });
        let name = format!("{name}.bias");
        if kind == Norming::Rms || kind == Norming::BareLayer && !self.has(&name) {
            return Ok(normed);
        }
        let bias = self.vector(&name, part)?.repeat(self.width(input) / part);
        Ok(self.bias(normed, bias.into()))
    }

    pub fn epsilon(&self, kind: Norming) -> Result<f32, Fault> {
        let key =
            if kind == Norming::Rms { "attention.layer_norm_rms_epsilon" } else { "attention.layer_norm_epsilon" };
        self.factor(key)?.ok_or_else(|| self.bad_value(key, "missing or 0", "a positive number"))
    }
}
