//! The frame of a pre-norm decoder: token embeddings, layers that add to the residual stream, and the LM head.

use std::ops::Range;

use ingle_graph::{Activation, Index, Value, WeightId};

use super::{
    media::MediaInputs,
    outputs::{Head, Outputs},
};
use crate::{
    ModelError,
    net::{Net, NormKind},
    ports,
};

/// The token embedding table, which is also the LM head of a model with tied embeddings.
pub struct Embeddings {
    table: WeightId,
    vocabulary: usize,
}

impl Embeddings {
    pub fn load(net: &mut Net) -> Result<Self, ModelError> {
        let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
        Ok(Self { table: net.matrix("token_embd", &[net.size("embedding_length")?, vocabulary])?, vocabulary })
    }

    pub fn embed(&self, net: &mut Net) -> Value {
        net.embed(self.table)
    }

    /// Applies the LM head to the last hidden state `input`.
    pub fn logits(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        if net.has("output.weight") {
            net.linear("output", input, self.vocabulary)
        } else {
            Ok(net.matmul(input, self.table, None))
        }
    }
}

/// A decoder under construction. Each layer is a [token mixer](Self::token_mixer) and then an [FFN](Self::ffn).
///
/// After the last layer's token mixer, the hidden state keeps only the rows whose outputs are wanted. An architecture's
/// MTP head is built by the same code as its model, as a decoder of one layer with another start and no LM head.
pub struct Decoder {
    /// The residual stream.
    pub hidden: Value,
    pub norm_kind: NormKind,
    /// Multiplies each sublayer's output before it is added to the residual stream.
    pub residual_scale: f32,
    /// Whether sublayers' outputs go through `post_attention_norm` and `post_ffw_norm`, as Gemma's do.
    pub post_norms: bool,
    /// The embeddings, unless the decoder is an MTP head.
    embeddings: Option<Embeddings>,
    media: Option<MediaInputs>,
    learned_positions: Option<usize>,
    layers: Range<usize>,
}

impl Decoder {
    /// Starts a decoder whose hidden state is each token's embedding.
    pub fn embed(net: &mut Net, norm_kind: NormKind) -> Result<Self, ModelError> {
        let layers = 0..net.layer_count()?;
        if let Some(table) = net.options.head_of {
            return Self::mtp_head(net, table, layers.end);
        }
        let media = net.options.media_width.map(|width| MediaInputs::declare(net, width));
        let embeddings = Embeddings::load(net)?;
        let hidden = embeddings.embed(net);
        Ok(Self { norm_kind, embeddings: Some(embeddings), media, ..Self::from_hidden(hidden, layers) })
    }

    /// Starts a decoder with RMSNorms and no embeddings of its own, whose `layers` go on from `hidden`.
    pub fn from_hidden(hidden: Value, layers: Range<usize>) -> Self {
        Self {
            hidden,
            norm_kind: NormKind::RmsNorm,
            residual_scale: 1.0,
            post_norms: false,
            embeddings: None,
            media: None,
            learned_positions: None,
            layers,
        }
    }

    /// Starts an MTP head (DeepSeek-V3, 2024), whose one `layer` takes a projection of each token's row of `table` and of
    /// the hidden state that the token was sampled from.
    fn mtp_head(net: &mut Net, table: WeightId, layer: usize) -> Result<Self, ModelError> {
        let embedded = net.embed(table);
        let width = net.width(embedded);
        let previous = net.input(ports::PREVIOUS_HIDDEN, width);
        net.layer(Some(layer));
        let embedded = net.rms_norm("nextn.enorm", embedded)?;
        let previous = net.rms_norm("nextn.hnorm", previous)?;
        let both = net.concat(embedded, previous);
        Ok(Self::from_hidden(net.linear("nextn.eh_proj", both, width)?, layer..layer + 1))
    }

    /// Adds learned position embeddings, and refuses a context that is longer than their table.
    pub fn add_positions(&mut self, net: &mut Net) -> Result<(), ModelError> {
        let positions = net.size("context_length")?;
        if let Some(wanted) = net.options.context
            && wanted > positions
        {
            return Err(ModelError::TooFewPositions { positions, wanted });
        }
        self.learned_positions = Some(positions);
        self.hidden = add_positions(net, self.hidden, positions)?;
        Ok(())
    }

    /// Puts media among the embeddings now, and not at the first layer, for a model that computes more from them.
    pub fn merge_media(&mut self, net: &mut Net) {
        if let Some(media) = self.media.take() {
            self.hidden = media.merge(net, 0, self.hidden);
        }
    }

    /// Enters the next layer and returns its index, or leaves the last and returns `None`.
    pub fn next_layer(&mut self, net: &mut Net) -> Option<usize> {
        let layer = self.layers.next();
        net.layer(layer);
        if let (Some(layer), Some(media)) = (layer, self.media) {
            self.hidden = media.merge(net, layer, self.hidden);
        }
        layer
    }

    /// Applies the decoder's kind of norm to `input`, with the weights called `name`.
    pub fn norm(&self, net: &mut Net, name: &str, input: Value) -> Result<Value, ModelError> {
        net.norm_parts(self.norm_kind, name, input, net.width(input))
    }

    /// Adds a token-mixing sublayer: `attn_norm`, then `mixer` (attention, a recurrence or a convolution), then the
    /// projection called `output`, then the residual sum.
    pub fn token_mixer(
        &mut self,
        net: &mut Net,
        output: &str,
        mixer: impl FnOnce(&mut Net, Value) -> Result<Value, ModelError>,
    ) -> Result<(), ModelError> {
        let normed = self.norm(net, "attn_norm", self.hidden)?;
        let mixed = mixer(net, normed)?;
        self.add_mixer_output(net, output, mixed)
    }

    /// Applies the projection called `output` to a token mixer's result, and adds that to the residual stream.
    pub fn add_mixer_output(&mut self, net: &mut Net, output: &str, mixed: Value) -> Result<(), ModelError> {
        let mixed = self.select_outputs(net, mixed);
        self.hidden = self.select_outputs(net, self.hidden);
        let update = net.linear(output, mixed, net.width(self.hidden))?;
        self.add_residual(net, "post_attention_norm", update)
    }

    /// Adds an FFN sublayer: the norm called `norm`, then `block` (a dense FFN or an MoE), then the residual sum.
    pub fn ffn(
        &mut self,
        net: &mut Net,
        norm: &str,
        block: impl FnOnce(&mut Net, Value) -> Result<Value, ModelError>,
    ) -> Result<(), ModelError> {
        let normed = self.norm(net, norm, self.hidden)?;
        let update = block(net, normed)?;
        self.add_residual(net, "post_ffw_norm", update)
    }

    /// Adds `update` to the residual stream, through the norm `post_norm` if the model has post-norms.
    pub fn add_residual(&mut self, net: &mut Net, post_norm: &str, update: Value) -> Result<(), ModelError> {
        let update = if self.post_norms { self.norm(net, post_norm, update)? } else { update };
        self.hidden = net.add(self.hidden, update, self.residual_scale);
        Ok(())
    }

    /// In the last layer, keeps only the rows of `value` whose outputs are wanted. In any other, returns it as it is.
    pub fn select_outputs(&self, net: &mut Net, value: Value) -> Value {
        if self.layers.is_empty() && !net.options.all_hidden { net.select(value) } else { value }
    }

    /// Applies `output_norm`, and then the LM head.
    pub fn finish(self, net: &mut Net) -> Result<Outputs, ModelError> {
        self.finish_with_norm(net, "output_norm")
    }

    /// Applies `output_norm`, and ends an encoder that has a decoder's frame.
    pub fn finish_without_head(self, net: &mut Net) -> Result<Outputs, ModelError> {
        let hidden = self.norm(net, "output_norm", self.hidden)?;
        Ok(Outputs { hidden, all_hidden: None, head: None, learned_positions: None })
    }

    /// Applies the last `norm`, and then the LM head. A reranker has a classifier instead, and a model that only embeds
    /// has neither.
    pub fn finish_with_norm(self, net: &mut Net, norm: &str) -> Result<Outputs, ModelError> {
        let normed = self.norm(net, norm, self.hidden)?;
        let all_hidden = net.options.all_hidden.then_some(normed);
        let hidden = if all_hidden.is_some() { net.select(normed) } else { normed };
        let head = if let Some(labels) = net.rows("cls.output.weight") {
            net.ignore("output.weight");
            Some(Head::Scores(net.linear("cls.output", hidden, labels)?))
        } else if let Some(embeddings) = &self.embeddings
            && (net.has("output.weight") || net.optional_size("pooling_type")?.is_none())
        {
            Some(Head::Logits(embeddings.logits(net, hidden)?))
        } else {
            None
        };
        Ok(Outputs { hidden, all_hidden, head, learned_positions: self.learned_positions })
    }
}

/// Adds each row's learned position embedding to `hidden`, from the `positions` rows of `position_embd`.
pub fn add_positions(net: &mut Net, hidden: Value, positions: usize) -> Result<Value, ModelError> {
    let table = net.matrix("position_embd", &[net.width(hidden), positions])?;
    let learned = net.embed_by(table, Index::Position);
    Ok(net.add(hidden, learned, 1.0))
}

/// Soft-caps `input` to `cap × tanh(input / cap)`, as Gemma 2 does its logits. With no cap, returns it as it is.
pub fn soft_cap(net: &mut Net, input: Value, cap: Option<f32>) -> Value {
    let Some(cap) = cap else { return input };
    let scaled = net.scale(input, cap.recip());
    let bounded = net.activate(scaled, Activation::Tanh);
    net.scale(bounded, cap)
}
