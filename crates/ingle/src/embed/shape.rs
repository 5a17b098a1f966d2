//! What a model's vectors are made of, and what it needs of the engine to make them.

use ingle_engine::{Capacity, Pooling};
use ingle_graph::{Graph, PAGE_TOKENS, Value};
use ingle_models::Source;

use crate::{Error, ErrorKind, LoadOptions};

/// In the order of GGUF's `pooling_type`.
const POOLINGS: [Pooling; 5] = [Pooling::None, Pooling::Mean, Pooling::Cls, Pooling::Last, Pooling::Rank];

pub struct Shape {
    pub pooling: Pooling,
    /// The value whose rows are pooled, and its width.
    pub value: Value,
    pub width: usize,
    pub is_encoder: bool,
    /// The most tokens in an input.
    pub context: usize,
    /// The most that the context could be raised to.
    positions: Option<usize>,
    vocabulary: usize,
}

impl Shape {
    pub fn new(source: &Source, model: &ingle_models::Model, options: &LoadOptions) -> Result<Self, Error> {
        let refusal = |problem: String| Error::new(format!("{}: {problem}", source.path.display()));
        let (graph, positions) = (&model.graph, model.encoder_positions);
        let has_classifier = positions.is_some() && graph.output != model.hidden;
        let pooling = match (options.pooling, model.pooling_type) {
            (Some(chosen), _) => chosen,
            (None, Some(code)) => *POOLINGS
                .get(code as usize)
                .ok_or_else(|| refusal(format!("its pooling_type is {code}, but must be from 0 to 4.")))?,
            (None, None) if has_classifier => Pooling::Rank,
            (None, None) => positions.map_or(Pooling::Last, |_| Pooling::Mean),
        };
        if pooling == Pooling::Rank && !has_classifier {
            return Err(refusal("it has no classifier to rank with. Choose another pooling or model.".into()));
        }
        let value = if pooling == Pooling::Rank { graph.output } else { model.hidden };
        Ok(Self {
            pooling,
            value,
            width: graph.width(value),
            is_encoder: positions.is_some(),
            context: options.context.unwrap_or(model.context).min(positions.unwrap_or(usize::MAX)),
            positions,
            vocabulary: model.vocabulary(),
        })
    }

    /// An encoder's step holds its longest input, with every row wanted, and may be all one-token inputs on a page each.
    pub fn capacity(&self, batch: usize, sequences: usize) -> Capacity {
        let (context, whole) = (self.context, batch.max(self.context));
        match self.is_encoder {
            true => Capacity { context: whole * PAGE_TOKENS, batch: whole, sequences: whole },
            false => Capacity { context, batch: batch.min(context), sequences },
        }
    }

    /// Fuses all but the pooled value, which fusion spares as it does an output.
    pub fn fuse(&self, graph: Graph) -> Graph {
        Graph { output: graph.output, ..Graph { output: self.value, ..graph }.fused() }
    }

    /// What is wrong with an input, as the rest of a sentence about it.
    pub fn fault(&self, tokens: &[u32]) -> Option<(ErrorKind, String)> {
        let (count, Self { context, vocabulary, .. }) = (tokens.len(), self);
        if count > *context {
            let advice = match self.positions {
                Some(positions) if count > positions => "Split it.".into(),
                Some(positions) => format!("Split it, or raise the context size, up to {positions}."),
                None => "Split it, or raise the context size.".into(),
            };
            let kind = ErrorKind::TooLong { tokens: count, context: *context };
            Some((kind, format!("has {count} tokens, but the context holds {context}. {advice}")))
        } else if let Some(token) = tokens.iter().find(|&&token| token as usize >= *vocabulary) {
            let fault = format!("has the token {token}, but the model knows only {vocabulary}. Give it as text.");
            Some((ErrorKind::Input, fault))
        } else {
            tokens.is_empty().then(|| (ErrorKind::Input, "is empty. Give it some text.".into()))
        }
    }
}
