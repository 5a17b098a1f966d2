//! How a decoder takes media embeddings among its tokens.

use ingle_graph::Value;

use crate::{net::Net, ports};

/// A decoder's inputs [`ports::TEXT_MASK`] and [`ports::MEDIA_EMBEDDINGS`].
#[derive(Clone, Copy)]
pub struct MediaInputs {
    text_mask: Value,
    embeddings: Value,
}

impl MediaInputs {
    /// Declares the inputs, for embeddings of `width` elements with their DeepStack parts.
    pub fn declare(net: &mut Net, width: usize) -> Self {
        Self { text_mask: net.input(ports::TEXT_MASK, 1), embeddings: net.input(ports::MEDIA_EMBEDDINGS, width) }
    }

    /// The hidden state that `layer` starts from. A media embedding's first part replaces the token embedding, and each
    /// part after it is added at its layer (DeepStack; Meng et al., 2024).
    pub fn merge(self, net: &mut Net, layer: usize, hidden: Value) -> Value {
        let width = net.width(hidden);
        let parts = net.width(self.embeddings) / width;
        if layer >= parts {
            return hidden;
        }
        let hidden = if layer == 0 { net.multiply(hidden, self.text_mask) } else { hidden };
        let columns = layer * width..(layer + 1) * width;
        let part = if parts == 1 { self.embeddings } else { net.slice(self.embeddings, [columns]) };
        net.add(hidden, part, 1.0)
    }
}
