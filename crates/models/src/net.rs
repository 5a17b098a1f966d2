//! What an architecture builds with: checked access to a source's settings and tensors, and the growing graph.

use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
};

use ingle_gguf::{FromValue, Metadata};
use ingle_graph::{Builder, Graph, Norm, Value, Vector, WeightId};

use crate::{Adapter, Error, Fault, Source, Stored, architectures};

/// The most that any width, count or length in a model's settings may be.
pub const MAX_SIZE: usize = 1 << 24;
/// The key for the longest input that an encoder was tuned on, which standard GGUF has no place for.
pub const INPUT_LENGTH: &str = "ingle.input_length";

/// A model, ready for a back end.
pub struct Model {
    /// The forward pass, not yet fused. Its output is the logits, or an encoder's scores or hidden states.
    pub graph: Graph,
    /// The context length that it was trained for.
    pub context: usize,
    /// The last hidden state of each wanted token.
    pub hidden: Value,
    /// For an encoder, how many positions it has. It takes each input whole, in one step.
    pub encoder_positions: Option<usize>,
    /// GGUF's `pooling_type`.
    pub pooling_type: Option<u32>,
    vocabulary: usize,
}

impl Model {
    /// Checks every setting and tensor on the way. A tensor that the architecture has no use for is an error too.
    pub fn build(source: &Source) -> Result<Self, Error> {
        Self::try_build(source).map_err(|fault| fault.at(&source.path))
    }

    /// As [`Model::build`], with the updates of `adapters` added up. One that does not fit the model is an error.
    pub fn build_with(source: &Source, adapters: &[Adapter]) -> Result<Self, Error> {
        let mut model = Self::build(source)?;
        adapters.iter().try_for_each(|adapter| adapter.apply(source, &mut model.graph))?;
        Ok(model)
    }

    fn try_build(source: &Source) -> Result<Self, Fault> {
        if source.tensors.is_empty() {
            return Err(Fault::NoWeights);
        } else if source.metadata.get("adapter.type").is_some() {
            return Err(Fault::IsAdapter);
        }
        let architecture = architectures::named(source.metadata.require("general.architecture")?)?;
        let mut net = Net {
            metadata: &source.metadata,
            prefix: architecture.name,
            unused: source.tensors.iter().map(|tensor| (tensor.weight.name.as_str(), tensor)).collect(),
            scope: String::new(),
            graph: Builder::default(),
            hidden: None,
        };
        let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
        let output = (architecture.build)(&mut net)?;
        if let Some(name) = net.unused.keys().min() {
            return Err(Fault::Unsupported(format!("the tensor {name}")));
        }
        let positions = net.size("context_length")?;
        Ok(Self {
            context: net.optional_size(INPUT_LENGTH)?.map_or(positions, |length| length.min(positions)),
            hidden: net.hidden.expect("every architecture sets it"),
            encoder_positions: architecture.is_encoder.then_some(positions),
            pooling_type: net.optional("pooling_type")?,
            vocabulary,
            graph: net.graph.finish(output),
        })
    }

    /// How many tokens it knows.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// Refuses an encoder, where logits are needed.
    pub fn check_generates(&self, source: &Source) -> Result<(), Error> {
        self.encoder_positions.map_or(Ok(()), |_| Err(Fault::IsEncoder.at(&source.path)))
    }
}

/// Keys are named without their architecture, and tensors without their layer. It derefs to the graph's builder.
pub struct Net<'a> {
    metadata: &'a Metadata,
    prefix: &'static str,
    unused: HashMap<&'a str, &'a Stored>,
    scope: String,
    graph: Builder,
    /// See [`Model::hidden`].
    pub hidden: Option<Value>,
}

impl<'a> Net<'a> {
    pub fn optional<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Fault> {
        Ok(self.metadata.optional(&format!("{}.{key}", self.prefix))?)
    }

    pub fn bad_value(&self, key: &str, value: impl ToString, expected: impl ToString) -> Fault {
        Fault::bad_value(format!("{}.{key}", self.prefix), value, expected)
    }

    /// A width, count or length. Files write 0 for one that does not apply.
    pub fn optional_size(&self, key: &str) -> Result<Option<usize>, Fault> {
        match self.optional::<usize>(key)? {
            Some(size) if size > MAX_SIZE => Err(self.bad_value(key, size, format!("at most {MAX_SIZE}"))),
            size => Ok(size.filter(|&size| size > 0)),
        }
    }

    pub fn size(&self, key: &str) -> Result<usize, Fault> {
        self.optional_size(key)?.ok_or_else(|| self.bad_value(key, "missing or 0", "a positive number"))
    }

    /// A positive number. Files write 0 for one that does not apply.
    pub fn factor(&self, key: &str) -> Result<Option<f32>, Fault> {
        match self.optional::<f32>(key)? {
            Some(factor) if !factor.is_finite() || factor < 0.0 => {
                Err(self.bad_value(key, factor, "a positive number"))
            }
            factor => Ok(factor.filter(|&factor| factor > 0.0)),
        }
    }

    /// Enters a layer, or leaves them all.
    pub fn layer(&mut self, layer: Option<usize>) {
        self.scope = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
        self.graph.scope(&self.scope);
    }

    /// The shape of a tensor that is there and not yet taken.
    pub fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.unused.get(format!("{}{name}", self.scope).as_str()).map(|tensor| &tensor.shape[..])
    }

    /// How many rows such a tensor has.
    pub fn rows(&self, name: &str) -> Option<usize> {
        self.shape(name).map(|shape| shape.get(1).map_or(1, |&rows| rows.max(1)))
    }

    fn take(&mut self, name: &str, shape: &[usize]) -> Result<&'a Stored, Fault> {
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

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vector, Fault> {
        Ok(self.take(name, &[len])?.weight.decode_row(0, 0).into())
    }

    pub fn optional_vector(&mut self, name: &str, len: usize) -> Result<Option<Vector>, Fault> {
        self.shape(name).map(|_| self.vector(name, len)).transpose()
    }

    /// The product with `name.weight`, plus `name.bias` if the model has one.
    pub fn linear(&mut self, name: &str, input: Value, rows: usize) -> Result<Value, Fault> {
        let weight = self.matrix(name, &[self.width(input), rows])?;
        let product = self.matmul(input, weight, None);
        Ok(self.optional_vector(&format!("{name}.bias"), rows)?.map_or(product, |bias| self.bias(product, bias)))
    }

    pub fn rms_norm(&mut self, name: &str, input: Value) -> Result<Value, Fault> {
        self.normalize(name, input, "attention.layer_norm_rms_epsilon", false)
    }

    pub fn layer_norm(&mut self, name: &str, input: Value) -> Result<Value, Fault> {
        let normed = self.normalize(name, input, "attention.layer_norm_epsilon", true)?;
        let bias = self.vector(&format!("{name}.bias"), self.width(input))?;
        Ok(self.bias(normed, bias))
    }

    /// `key` is that of the epsilon.
    fn normalize(&mut self, name: &str, input: Value, key: &str, centered: bool) -> Result<Value, Fault> {
        let epsilon = self.factor(key)?.ok_or_else(|| self.bad_value(key, "missing or 0", "a positive number"))?;
        let gain = self.vector(&format!("{name}.weight"), self.width(input))?;
        Ok(self.norm(input, Norm { gain, epsilon, centered }))
    }
}

impl Deref for Net<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.graph
    }
}

impl DerefMut for Net<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.graph
    }
}
