//! A source built into a graph by its architecture.

use ingle_graph::{Graph, Value};

use crate::{
    Adapter, Error, Fault, ImageInputs, Projector, Source,
    net::{INPUT_LENGTH, Net, Parts, Scaled},
};

/// A model, ready for a back end.
pub struct Model {
    /// The forward pass, not yet fused. Its output is the logits, a classifier's scores, or an encoder's hidden states.
    pub graph: Graph,
    /// The context length that it was trained for, and the default one.
    pub context: usize,
    /// The last hidden state of each wanted token.
    pub hidden: Value,
    /// For an encoder, how many positions it has. It takes each input whole, in one step.
    pub encoder_positions: Option<usize>,
    /// The longest sequence that it can run at all, if there is such a limit.
    pub positions: Option<usize>,
    /// Whether the output is logits.
    pub generates: bool,
    /// Whether the output is a classifier's scores.
    pub has_classifier: bool,
    /// GGUF's `pooling_type`.
    pub pooling_type: Option<u32>,
    /// Where a picture's rows go, if it was built with a projector.
    pub image_inputs: Option<ImageInputs>,
    vocabulary: usize,
    parts: Parts,
    scaled: Scaled,
}

impl Model {
    /// Builds it for its default context. Every setting and tensor is checked, and one that has no use is an error.
    pub fn build(source: &Source) -> Result<Self, Error> {
        Self::build_with(source, &[], None)
    }

    /// As [`Model::build`], with the updates of `adapters` added up, and for sequences of up to `context` tokens.
    pub fn build_with(source: &Source, adapters: &[Adapter], context: Option<usize>) -> Result<Self, Error> {
        Self::build_seeing(source, adapters, context, None)
    }

    /// As [`Model::build_with`], so that it takes the rows of `projector`'s pictures among its tokens.
    pub fn build_seeing(
        source: &Source,
        adapters: &[Adapter],
        context: Option<usize>,
        projector: Option<&Projector>,
    ) -> Result<Self, Error> {
        let mut model = Self::try_build(source, context, projector).map_err(|fault| fault.at(&source.path))?;
        adapters.iter().try_for_each(|adapter| adapter.apply(source, &mut model.graph, &model.parts, &model.scaled))?;
        source.check_unchanged()?;
        Ok(model)
    }

    fn try_build(source: &Source, context: Option<usize>, projector: Option<&Projector>) -> Result<Self, Fault> {
        let mut net = Net::new(source)?;
        net.context = context;
        net.images = projector.map(|projector| ImageInputs::declare(&mut net, projector)).transpose()?;
        let (architecture, vocabulary) = (net.architecture, net.rows("token_embd.weight").unwrap_or(1));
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

    /// How many tokens it knows.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// Refuses a model that only embeds or ranks, where logits are needed.
    pub fn check_generates(&self, source: &Source) -> Result<(), Error> {
        let fault = if self.encoder_positions.is_some() { Fault::IsEncoder } else { Fault::NoLogits };
        if self.generates { Ok(()) } else { Err(fault.at(&source.path)) }
    }
}
