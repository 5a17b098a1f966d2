//! What a text architecture's `build` returns.

use ingle_graph::Value;

use crate::{ModelError, net::Net};

/// Builds the layers that follow pooling, whose input has a row for each text.
pub type PooledLayers = fn(&mut Net, Value) -> Result<Value, ModelError>;

/// The results of a text model's forward pass.
pub struct Outputs {
    /// The last hidden state of each wanted token.
    pub hidden: Value,
    /// The last hidden state of every token, if that was asked for.
    pub all_hidden: Option<Value>,
    /// What follows the hidden state, unless the model only embeds.
    pub head: Option<Head>,
    /// How many rows a decoder's table of positions has, if it has one.
    pub learned_positions: Option<usize>,
}

/// The result of a model's last linear layer.
#[derive(Clone, Copy)]
pub enum Head {
    /// The LM head's logits.
    Logits(Value),
    /// A classifier's scores.
    Scores(Value),
    /// A classifier of the mean hidden state, which is still to be built.
    ScoresOfMean(PooledLayers),
}

impl Outputs {
    /// Puts the head's result through `change`, such as a scale or a soft cap.
    pub fn map_head(mut self, change: impl FnOnce(Value) -> Value) -> Self {
        if let Some(Head::Logits(value) | Head::Scores(value)) = &mut self.head {
            *value = change(*value);
        }
        self
    }
}
