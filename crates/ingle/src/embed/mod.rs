//! Embedding of texts, and reranking of pairs of them.

mod config;
mod passage;
mod vectors;

use std::sync::{Arc, mpsc};

pub(crate) use config::EmbedConfig;
use ingle_engine::{EmbedRequest, Pooling};
use passage::{PassageBuilder, SpecialTokens};
pub use vectors::{EmbedOptions, Normalization, Vectors};

use crate::{Error, ErrorKind, Model};

/// Something to embed or to score.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum EmbedInput<'a> {
    /// A text, which gets the model's special tokens around it. The name of a control token in it stays text.
    Text(&'a str),
    /// Tokens, which are taken as they are.
    Tokens(&'a [u32]),
    /// A query and a document, which are read together.
    Pair(&'a str, &'a str),
}

impl Model {
    /// A vector of length 1 for each text. Each has the same bits as it would have alone.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["embedder.gguf"]);
    /// let model = ingle::Model::load("embedder.gguf")?;
    /// let vectors = model.embed(&["A cat sleeps.", "A kitten naps."])?;
    /// let cosine: f32 = vectors[0].iter().zip(&vectors[1]).map(|(a, b)| a * b).sum();
    /// assert!(vectors[0].len() == model.embedding_size() && cosine < 1.0);
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>, Error> {
        self.check_embeds()?;
        let inputs: Vec<_> = texts.iter().map(|text| EmbedInput::Text(text.as_ref())).collect();
        self.vectors(&inputs, &EmbedOptions::default())?.collect()
    }

    /// How well each document answers `query`, as a reranking model's logit: the higher, the better.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["reranker.gguf"]);
    /// let model = ingle::Model::load("reranker.gguf")?;
    /// let documents = ["Paris is in France.", "Cats sleep a lot."];
    /// let mut ranked = Vec::from_iter(model.rerank("Where is Paris?", &documents)?.into_iter().zip(documents));
    /// ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    /// assert_eq!(ranked.len(), 2);
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<f32>, Error> {
        self.check_reranks()?;
        let inputs: Vec<_> = documents.iter().map(|document| EmbedInput::Pair(query, document.as_ref())).collect();
        self.vectors(&inputs, &EmbedOptions::default())?.map(|scores| Ok(scores?[0])).collect()
    }

    /// Starts to embed or score `inputs`, with the model's pooling, whichever it is. An invalid input is refused before
    /// any is run.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["embedder.gguf"]);
    /// use ingle::{EmbedInput, EmbedOptions};
    ///
    /// # let model = ingle::Model::load("embedder.gguf")?;
    /// let mut options = EmbedOptions::default();
    /// options.dimensions = Some(16);
    /// for vector in model.vectors(&[EmbedInput::Text("A cat sleeps."), EmbedInput::Tokens(&[72, 105])], &options)? {
    ///     assert_eq!(vector?.len(), 16);
    /// }
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn vectors(&self, inputs: &[EmbedInput], options: &EmbedOptions) -> Result<Vectors, Error> {
        let embed_config = &self.0.embed_config;
        let options = options.clone().checked(embed_config)?;
        let builder = PassageBuilder::new(&self.0.tokenizer.0, embed_config, &options);
        let mut passages = Vec::with_capacity(inputs.len());
        for (index, input) in inputs.iter().enumerate() {
            let passage = builder.passage(input);
            let name = || if inputs.len() == 1 { "The input".into() } else { format!("The input at index {index}") };
            if let Some((kind, problem)) = embed_config.input_error(&passage.tokens) {
                return Err(Error::of_kind(kind, format!("{} {problem}", name())));
            }
            if let Some(problem) = builder.truncation_error(input) {
                return Err(Error::of_kind(ErrorKind::Input, format!("{} {problem}", name())));
            }
            passages.push(passage);
        }
        let (sender, receiver) = mpsc::channel();
        let cancelled = Arc::default();
        let vectors = Vectors::new(self.clone(), &passages, options, receiver, Arc::clone(&cancelled));
        let request = EmbedRequest {
            passages: passages.into(),
            pooling: embed_config.row_pooling,
            output: embed_config.output,
            cancelled,
            on_event: Box::new(move |vector| _ = sender.send(vector)),
        };
        self.send(|engine| engine.embed(request))?;
        Ok(vectors)
    }

    /// The model's pooling: the one that it was loaded with, or else the one in its files, or else [`Pooling::Mean`]
    /// for an encoder and [`Pooling::Last`] for a model that generates.
    pub fn pooling(&self) -> Pooling {
        self.0.embed_config.pooling
    }

    /// The elements in one of the model's vectors. With [`Pooling::Rank`], they are the scores of the model's labels.
    pub fn embedding_size(&self) -> usize {
        self.0.embed_config.size()
    }

    /// Whether the model only embeds or ranks, and cannot generate.
    pub fn is_encoder(&self) -> bool {
        !self.0.embed_config.generates
    }

    /// Says why [`Model::embed`] cannot work with this model, if it cannot.
    #[doc(hidden)]
    pub fn check_embeds(&self) -> Result<(), Error> {
        let message = match self.pooling() {
            Pooling::None => "With pooling \"none\" there is a vector for each token, not each text. Choose another.",
            Pooling::Rank => "This model ranks texts, and does not embed them. Use an embedding model.",
            _ => return Ok(()),
        };
        Err(Error::of_kind(ErrorKind::Input, message))
    }

    /// Says why [`Model::rerank`] cannot work with this model, if it cannot.
    #[doc(hidden)]
    pub fn check_reranks(&self) -> Result<(), Error> {
        let problem = match (self.pooling(), self.embedding_size()) {
            (Pooling::Rank, 1) => return Ok(()),
            (Pooling::Rank, labels) => format!("scores {labels} labels, but ranking needs one score"),
            _ => "does not rank texts".into(),
        };
        Err(Error::of_kind(ErrorKind::Input, format!("This model {problem}. Use a reranking model.")))
    }

    /// Refuses tokens that lack the special token which marks every input of this model, as another tokenizer's do.
    #[doc(hidden)]
    pub fn check_special_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        let SpecialTokens { prefix, suffix } = SpecialTokens::of(&self.0.tokenizer.0);
        // A model that generates may be given any stretch of a text, unless it was tuned to embed at a closing token.
        let (place, expected, found) = match (prefix.first(), suffix.last()) {
            (Some(first), _) if self.is_encoder() || !suffix.is_empty() => ("begin", first, tokens.first()),
            (_, Some(last)) => ("end", last, tokens.last()),
            _ => return Ok(()),
        };
        if found.is_none_or(|found| found == expected) {
            return Ok(());
        }
        let name = self.tokenizer().decode(&[*expected]);
        let message = format!("The tokens do not {place} with {expected} ({name}), so they are not this model's own.");
        Err(Error::of_kind(ErrorKind::Input, message))
    }
}
