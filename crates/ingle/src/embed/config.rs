//! What a model's vectors are made of, and what it needs of the engine to make them.

use ingle_engine::{Capacity, Pooling};
use ingle_models::{Source, ports};
use ingle_text::{RankPrompt, Tokenizer};

use crate::{Error, ErrorKind, LoadOptions};

/// In the order of GGUF's `pooling_type`.
const POOLINGS: [Pooling; 5] = [Pooling::None, Pooling::Mean, Pooling::Cls, Pooling::Last, Pooling::Rank];

/// The columns of a reranker's output that hold the logits of "yes" and "no", whose difference is its score.
#[derive(Clone, Copy)]
pub struct YesNo {
    pub yes: usize,
    pub no: usize,
}

/// How a model embeds or ranks.
pub struct EmbedConfig {
    pub pooling: Pooling,
    /// How the engine pools rows, which for `Rank` depends on the model.
    pub row_pooling: Pooling,
    /// The name of the output that gives the vectors.
    pub output: &'static str,
    /// The output's width.
    pub width: usize,
    pub is_encoder: bool,
    pub generates: bool,
    /// The prompt with which a decoder reranks a pair.
    pub rank_prompt: Option<RankPrompt>,
    /// Where a decoder that reranks has the logits of its answers.
    pub yes_no: Option<YesNo>,
    /// The most tokens in an input.
    pub context: usize,
    /// The most that the context could be raised to.
    positions: Option<usize>,
    vocabulary: usize,
}

impl EmbedConfig {
    pub fn new(
        source: &Source,
        model: &ingle_models::Model,
        tokenizer: &Tokenizer,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let refusal = |problem: String| Error::new(format!("{}: {problem}", source.path.display()));
        let graph = &model.graph;
        let positions = model.encoder_positions;
        let has_classifier = model.has_classifier;
        let pooling = match (options.pooling, model.pooling_type) {
            (Some(chosen), _) => chosen,
            (None, Some(code)) => *POOLINGS
                .get(code as usize)
                .ok_or_else(|| refusal(format!("its pooling_type is {code}, but must be from 0 to 4.")))?,
            (None, None) if has_classifier => Pooling::Rank,
            (None, None) if positions.is_some() => Pooling::Mean,
            (None, None) => Pooling::Last,
        };
        let is_decoder_reranker = pooling == Pooling::Rank && positions.is_none();
        let outputs = graph.width(graph.output());
        let yes_no = if !is_decoder_reranker {
            None
        } else if has_classifier && outputs == 2 {
            Some(YesNo { yes: 0, no: 1 })
        } else if !has_classifier && model.generates {
            RankPrompt::answers(tokenizer).map(|[yes, no]| YesNo { yes: yes as usize, no: no as usize })
        } else {
            None
        };
        let yes_no = yes_no.filter(|columns| columns.yes < outputs && columns.no < outputs);
        if pooling == Pooling::Rank && !has_classifier && yes_no.is_none() {
            return Err(refusal("it has no classifier to rank with. Choose another pooling or model.".into()));
        }
        let after_pooling = |name| graph.entry_point(ports::POOLED).and_then(|layers| layers.output(name));
        let output = match pooling {
            Pooling::Rank if has_classifier => ports::SCORES,
            Pooling::Rank => ports::LOGITS,
            Pooling::None => ports::HIDDEN,
            _ if after_pooling(ports::EMBEDDINGS).is_some() => ports::EMBEDDINGS,
            _ => ports::HIDDEN,
        };
        let row_pooling = match pooling {
            Pooling::Rank if is_decoder_reranker => Pooling::Last,
            Pooling::Rank if after_pooling(ports::SCORES).is_some() => Pooling::Mean,
            other => other,
        };
        Ok(Self {
            pooling,
            row_pooling,
            output,
            width: graph
                .width(graph.main().output(output).or(after_pooling(output)).expect("the model was seen to have it")),
            is_encoder: positions.is_some(),
            generates: model.generates,
            rank_prompt: if is_decoder_reranker {
                Some(RankPrompt::of(&source.metadata).map_err(Error::new)?)
            } else {
                None
            },
            yes_no,
            context: options.context.unwrap_or(model.context).min(positions.unwrap_or(usize::MAX)),
            positions,
            vocabulary: model.vocabulary(),
        })
    }

    /// The elements in a vector.
    pub fn size(&self) -> usize {
        if self.yes_no.is_some() { 1 } else { self.width }
    }

    /// The engine's capacity. An encoder's step holds its longest input, with every row wanted.
    pub fn capacity(&self, batch: usize, sequences: usize) -> Capacity {
        let context = self.context;
        let whole = batch.max(self.context);
        match self.is_encoder {
            true => Capacity { context: whole, batch: whole, sequences: whole },
            false => Capacity { context, batch: batch.min(context), sequences },
        }
    }

    /// What is wrong with an input, as the rest of a sentence about it.
    pub fn input_error(&self, tokens: &[u32]) -> Option<(ErrorKind, String)> {
        let count = tokens.len();
        let Self { context, vocabulary, .. } = self;
        if count > *context {
            let advice = match self.positions {
                Some(positions) if count > positions => "Split it.".into(),
                Some(positions) => format!("Split it, or raise the context size, up to {positions}."),
                None => "Split it, or raise the context size.".into(),
            };
            let kind = ErrorKind::TooLong { tokens: count, context: *context };
            Some((kind, format!("has {count} tokens, but the context holds {context}. {advice}")))
        } else if let Some(token) = tokens.iter().find(|&&token| token as usize >= *vocabulary) {
            let problem = format!("has the token {token}, but the model knows only {vocabulary}. Give it as text.");
            Some((ErrorKind::Input, problem))
        } else if tokens.is_empty() {
            Some((ErrorKind::Input, "is empty. Give it some text.".into()))
        } else {
            None
        }
    }
}
