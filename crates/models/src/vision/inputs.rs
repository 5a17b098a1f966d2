//! How a text model takes a picture's rows.

use ingle_graph::Value;

use super::Projector;
use crate::{Fault, net::Net};

/// A text model's first two nodes. Every step writes both.
#[derive(Clone, Copy, Debug)]
pub struct ImageInputs {
    /// One number for each row: 1 for a token, and 0 for a picture's row.
    pub mask: Value,
    /// [`Projector::row_width`] numbers for each row, which are 0 for a token.
    pub rows: Value,
}

impl ImageInputs {
    /// Refuses a projector that was not made for the model.
    pub(crate) fn declare(net: &mut Net, projector: &Projector) -> Result<Self, Fault> {
        let (built, name) = (&projector.built, net.architecture.name);
        let other = |reason: String| Err(Fault::OtherProjector { path: projector.path().into(), reason });
        let (width, given) = (net.size("embedding_length")?, projector.row_width() / (1 + built.deep_layers));
        let deep_layers = net.optional_size("n_deepstack_layers")?.unwrap_or(0);
        if !built.kind.architectures.contains(&name) {
            return other(format!("it is of the type {}, which no {name} model takes", built.kind.name));
        } else if given != width {
            return other(format!("its rows have {given} numbers, and the model's have {width}"));
        } else if built.deep_layers != deep_layers {
            return other(format!(
                "it feeds {} further layers, and the model expects {deep_layers}",
                built.deep_layers
            ));
        } else if deep_layers >= net.size("block_count")? {
            return Err(net.bad_value("n_deepstack_layers", deep_layers, "fewer than the layers"));
        }
        Ok(Self { mask: net.input(1), rows: net.input(projector.row_width()) })
    }

    /// The state that a layer starts from. A row's first part replaces the embedding, and each later one is added.
    pub(crate) fn enter(self, net: &mut Net, layer: usize, state: Value) -> Value {
        let (width, all) = (net.width(state), net.width(self.rows));
        if layer * width >= all {
            return state;
        }
        let state = if layer == 0 { net.multiply(state, self.mask) } else { state };
        let part =
            if all == width { self.rows } else { net.slice(self.rows, Some(layer * width..(layer + 1) * width)) };
        net.add(state, part, 1.0)
    }
}
