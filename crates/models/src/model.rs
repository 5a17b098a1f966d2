//! A text model's source, built into a graph by its architecture.

use ingle_graph::{Graph, Op};

use crate::{
    Adapter, Error, MediaEncoder, ModelError, MtpHead, Projector, Source,
    architectures::{self, Kind},
    blocks::{Head, Outputs, PooledLayers, dense},
    net::{BuildOptions, INPUT_LENGTH, Net, WeightUses},
    ports, rope,
};

/// What is stored apart from a text model, and runs with it.
#[derive(Clone, Copy, Default)]
pub struct Companions<'a> {
    /// The projector whose image embeddings the model gets inputs for.
    pub projector: Option<&'a Projector>,
    /// The head that drafts for the model. Adapters do not change it.
    pub mtp_head: Option<&'a MtpHead>,
}

impl<'a> From<&'a Projector> for Companions<'a> {
    fn from(projector: &'a Projector) -> Self {
        Self { projector: Some(projector), mtp_head: None }
    }
}

impl<'a> From<&'a MtpHead> for Companions<'a> {
    fn from(head: &'a MtpHead) -> Self {
        Self { projector: None, mtp_head: Some(head) }
    }
}

/// A text model, ready for a back end.
pub struct Model {
    /// The forward pass, not yet fused, whose entry points are [`ports::TEXT`] and perhaps [`ports::MTP`] or
    /// [`ports::POOLED`].
    ///
    /// The first's outputs are [`ports::LOGITS`] or [`ports::SCORES`] if the model has either, and then [`ports::HIDDEN`]. With
    /// a projector, its inputs are [`ports::TEXT_MASK`] and [`ports::MEDIA_EMBEDDINGS`].
    pub graph: Graph,
    /// The context length that the model was trained for, which is the default.
    pub context: usize,
    /// For an encoder, how many positions it has. It takes each input whole, in one step.
    pub encoder_positions: Option<usize>,
    /// The longest sequence that the model can run at all, if there is such a limit.
    pub positions: Option<usize>,
    /// Whether the model has the output [`ports::LOGITS`].
    pub generates: bool,
    /// Whether one of the entry points has the output [`ports::SCORES`].
    pub has_classifier: bool,
    /// How hidden states are pooled into an embedding, as GGUF's `pooling_type` codes it.
    pub pooling_type: Option<u32>,
    vocabulary: usize,
    weight_uses: WeightUses,
}

impl Model {
    /// Builds the model for its default context. Every setting and tensor is checked, and an unused one is an error.
    pub fn build(source: &Source) -> Result<Self, Error> {
        Self::build_with(source, &[], None)
    }

    /// Builds the model with the updates of `adapters` added up, for sequences of up to `context` tokens.
    pub fn build_with(source: &Source, adapters: &[Adapter], context: Option<usize>) -> Result<Self, Error> {
        Self::build_with_companions(source, adapters, context, Companions::default())
    }

    /// Builds the model as [`Model::build_with`] does, with its `companions`.
    pub fn build_with_companions(
        source: &Source,
        adapters: &[Adapter],
        context: Option<usize>,
        Companions { projector, mtp_head }: Companions,
    ) -> Result<Self, Error> {
        let options = BuildOptions {
            context,
            media_width: projector.map(Projector::embedding_width),
            all_hidden: mtp_head.is_some_and(MtpHead::has_cache),
            head_of: None,
        };
        let mut model = Self::try_build(source, options, projector).map_err(|error| error.at(&source.path))?;
        for adapter in adapters {
            adapter.apply(source, &mut model.graph, &model.weight_uses)?;
        }
        if let Some(head) = mtp_head {
            model.check_generates(source)?;
            model.graph = head.add_to(model.graph, source, options).map_err(|error| error.at(&head.source().path))?;
            head.source().check_unchanged()?;
        }
        source.check_unchanged()?;
        Ok(model)
    }

    fn try_build(source: &Source, options: BuildOptions, projector: Option<&Projector>) -> Result<Self, ModelError> {
        const CAUSAL: &str = "attention.causal";
        source.check_is_model()?;
        let architecture = architectures::named(source.metadata.require("general.architecture")?)?;
        let (Kind::Decoder(build) | Kind::Encoder(build)) = architecture.kind else { return Err(ModelError::IsSpeech) };
        let mut net = Net::new(source, architecture.name, options);
        if let Some(projector) = projector {
            projector.check_fits(&net)?;
        }
        if !architecture.is_encoder() && net.optional(CAUSAL)? == Some(false) {
            return Err(ModelError::Unsupported(format!("{} = false", net.full_key(CAUSAL))));
        }
        let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
        let short_context = rope::short_context(&net)?;

        let Outputs { hidden, all_hidden, head, learned_positions } = build(&mut net)?;
        match head {
            Some(Head::Logits(logits)) => net.output(ports::LOGITS, logits),
            Some(Head::Scores(scores)) => net.output(ports::SCORES, scores),
            Some(Head::ScoresOfMean(_)) | None => {}
        }
        net.output(ports::HIDDEN, hidden);
        if let Some(all_hidden) = all_hidden {
            net.output(ports::ALL_HIDDEN, all_hidden);
        }
        net.end_entry_point(ports::TEXT, None);
        let width = net.width(hidden);
        match head {
            Some(Head::ScoresOfMean(classifier)) => add_pooled(&mut net, width, classifier, ports::SCORES)?,
            None if architecture.is_encoder() && dense::is_present(&net) => {
                add_pooled(&mut net, width, dense::apply, ports::EMBEDDINGS)?;
            }
            _ => {}
        }

        let has_rope = net.graph().nodes.iter().any(|node| matches!(node.op, Op::Rope { .. }));
        let stretched_context = if has_rope { rope::stretched_context(&net)? } else { None };
        let positions = net.size("context_length")?.max(stretched_context.unwrap_or(0));
        let limits = [net.optional_size(INPUT_LENGTH)?, short_context];
        let encoder_positions = architecture.is_encoder().then_some(positions);
        let pooling_type = net.optional("pooling_type")?;
        let (graph, weight_uses) = net.finish()?;
        Ok(Self {
            graph,
            context: limits.into_iter().flatten().fold(positions, usize::min),
            encoder_positions,
            positions: learned_positions.or(encoder_positions),
            generates: matches!(head, Some(Head::Logits(_))),
            has_classifier: matches!(head, Some(Head::Scores(_) | Head::ScoresOfMean(_))),
            pooling_type,
            vocabulary,
            weight_uses,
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

/// Adds the entry point [`ports::POOLED`], whose `layers` turn rows of this `width` into its `output`.
fn add_pooled(net: &mut Net, width: usize, layers: PooledLayers, output: &str) -> Result<(), ModelError> {
    let pooled = net.input(ports::HIDDEN, width);
    let result = layers(net, pooled)?;
    net.output(output, result);
    net.end_entry_point(ports::POOLED, None);
    Ok(())
}
