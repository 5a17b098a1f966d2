//! A source built into a graph by its architecture.

use ingle_graph::{Graph, Value};

use crate::{
    Adapter, Error, ImageInputs, ModelError, Projector, Source,
    net::{INPUT_LENGTH, Net, Parts, Scaled},
};

/// A model, ready for a back end.
pub struct Model {
    /// The forward pass, not yet fused. Its output is the logits, a classifier's scores, or an encoder's hidden states.
    pub graph: Graph,
    /// The context length that the model was trained for, which is the default.
    pub context: usize,
    /// The last hidden state of each wanted token.
    pub hidden: Value,
    /// For an encoder, how many positions it has. It takes each input whole, in one step.
    pub encoder_positions: Option<usize>,
    /// The longest sequence that the model can run at all, if there is such a limit.
    pub positions: Option<usize>,
    /// Whether the output is logits.
    pub generates: bool,
    /// Whether the output is a classifier's scores.
    pub has_classifier: bool,
    /// How hidden states are pooled into an embedding, as GGUF's `pooling_type` codes it.
    pub pooling_type: Option<u32>,
    /// The inputs for image embeddings, if the model was built with a projector.
    pub image_inputs: Option<ImageInputs>,
    vocabulary: usize,
    parts: Parts,
    scaled: Scaled,
}

impl Model {
    /// Builds the model for its default context. Every setting and tensor is checked, and an unused one is an error.
    pub fn build(source: &Source) -> Result<Self, Error> {
        Self::build_with(source, &[], None)
    }

    /// Builds the model with the updates of `adapters` added up, for sequences of up to `context` tokens.
    pub fn build_with(source: &Source, adapters: &[Adapter], context: Option<usize>) -> Result<Self, Error> {
        Self::build_with_projector(source, adapters, context, None)
    }

    /// Builds the model as [`Model::build_with`] does, with inputs for the image embeddings that `projector` makes.
    pub fn build_with_projector(
        source: &Source,
        adapters: &[Adapter],
        context: Option<usize>,
        projector: Option<&Projector>,
    ) -> Result<Self, Error> {
        let mut model = Self::try_build(source, context, projector).map_err(|error| error.at(&source.path))?;
        for adapter in adapters {
            adapter.apply(source, &mut model.graph, &model.parts, &model.scaled)?;
        }
        source.check_unchanged()?;
        Ok(model)
    }

    fn try_build(source: &Source, context: Option<usize>, projector: Option<&Projector>) -> Result<Self, ModelError> {
        let mut net = Net::new(source)?;
        net.context = context;
        if let Some(projector) = projector {
            net.images = Some(ImageInputs::declare(&mut net, projector)?);
        }
        let architecture = net.architecture;
        let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
        let has_classifier = net.has("cls.output.weight");
        let output = (architecture.build)(&mut net)?;
        net.check_all_used()?;
        let positions = net.size("context_length")?.max(net.stretched_context.unwrap_or(0));
        let limits = [net.optional_size(INPUT_LENGTH)?, net.short_context];
        Ok(Self {
            context: limits.into_iter().flatten().fold(positions, usize::min),
            hidden: net.hidden.expect("every architecture sets it"),
            encoder_positions: architecture.is_encoder.then_some(positions),
            positions: net.learned_positions.or(architecture.is_encoder.then_some(positions)),
            generates: net.has_logits,
            has_classifier,
            pooling_type: net.optional("pooling_type")?,
            image_inputs: net.images,
            vocabulary,
            parts: std::mem::take(&mut net.parts),
            scaled: std::mem::take(&mut net.scaled),
            graph: net.finish(output),
        })
    }

    /// The size of the model's vocabulary.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// Refuses a model that only embeds or ranks, where logits are needed.
    pub fn check_generates(&self, source: &Source) -> Result<(), Error> {
        let error = if self.encoder_positions.is_some() { ModelError::IsEncoder } else { ModelError::NoLogits };
        if self.generates { Ok(()) } else { Err(error.at(&source.path)) }
    }
}
