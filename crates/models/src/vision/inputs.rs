//! How a text model takes image embeddings among its tokens.

use ingle_graph::Value;

use super::Projector;
use crate::{ModelError, net::Net};

/// A text model's first two nodes. Every step writes both.
#[derive(Clone, Copy, Debug)]
pub struct ImageInputs {
    /// One element for each row: 1 for a text token, and 0 for an image token.
    pub mask: Value,
    /// The image embeddings: [`Projector::embedding_width`] elements for each row, which are 0 for a text token.
    pub rows: Value,
}

impl ImageInputs {
    /// Refuses a projector that was not made for the model.
    pub(crate) fn declare(net: &mut Net, projector: &Projector) -> Result<Self, ModelError> {
        let model = &projector.model;
        let name = net.architecture.name;
        let other = |reason: String| Err(ModelError::OtherProjector { path: projector.path().into(), reason });
        let width = net.size("embedding_length")?;
        let given = projector.embedding_width() / (1 + model.deepstack_layers);
        let deepstack_layers = net.optional_size("n_deepstack_layers")?.unwrap_or(0);
        if !model.kind.architectures.contains(&name) {
            return other(format!("it is of the type {}, which no {name} model takes", model.kind.name));
        } else if given != width {
            return other(format!("its embeddings have {given} elements, and the model's have {width}"));
        } else if model.deepstack_layers != deepstack_layers {
            return other(format!(
                "it feeds {} further layers, and the model expects {deepstack_layers}",
                model.deepstack_layers
            ));
        } else if deepstack_layers >= net.size("block_count")? {
            return Err(net.bad_value("n_deepstack_layers", deepstack_layers, "fewer than the layers"));
        }
        Ok(Self { mask: net.input(1), rows: net.input(projector.embedding_width()) })
    }

    /// The hidden state that `layer` starts from. An image embedding's first part replaces the token embedding, and
    /// each DeepStack part after it is added at its layer.
    pub(crate) fn enter(self, net: &mut Net, layer: usize, hidden: Value) -> Value {
        let width = net.width(hidden);
        let all = net.width(self.rows);
        if layer * width >= all {
            return hidden;
        }
        let hidden = if layer == 0 { net.multiply(hidden, self.mask) } else { hidden };
        let part =
            if all == width { self.rows } else { net.slice(self.rows, Some(layer * width..(layer + 1) * width)) };
        net.add(hidden, part, 1.0)
    }
}
