//! A model under measurement, and the running of a text through it in chunks that each start afresh.

use std::{ops::Range, sync::Arc};

use ingle_graph::{Backend, CacheTypes, Graph, Limits, Observer, Program, Step, Task};
use ingle_models::{Model, Source};
use ingle_text::{EncodeOptions, Tokenizer};

use crate::{Error, pages::Pages};

/// The shortest chunk that has a token to score.
pub const MIN_CHUNK: usize = 3;
const AS_TEXT: EncodeOptions = EncodeOptions { add_special: true, parse_special: false };

/// Where and in what steps a model runs. Only the KV cache's type changes a result.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    /// The device.
    pub backend: &'a dyn Backend,
    /// The most tokens in a step.
    pub batch: usize,
    /// Threads for the work on the device's results.
    pub threads: usize,
    /// How keys and values are stored.
    pub cache: CacheTypes,
}

/// A model with its tokenizer, not yet on a device.
pub struct Subject {
    /// The model as it is stored.
    pub source: Source,
    pub(crate) model: Model,
    pub(crate) tokenizer: Arc<Tokenizer>,
}

impl Subject {
    /// A `model` that was built from `source`.
    pub fn new(source: Source, model: Model, tokenizer: Arc<Tokenizer>) -> Self {
        Self { source, model, tokenizer }
    }

    /// Cuts `text` into at most `most` chunks of `size` tokens, as llama.cpp does: one last line break is dropped,
    /// and so are the tokens left over.
    pub fn chunks(&self, text: &str, parse_special: bool, size: usize, most: Option<usize>) -> Result<Chunks, Error> {
        let options = EncodeOptions { parse_special, ..AS_TEXT };
        Chunks::new(self.tokenizer.encode(text.strip_suffix('\n').unwrap_or(text), options), size, most)
    }

    pub(crate) fn check_length(&self, tokens: usize) -> Result<(), Error> {
        match self.model.positions {
            Some(positions) if tokens > positions => Err(Error::PastPositions { tokens, positions }),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        let vocabulary = self.model.vocabulary();
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(&token) => Err(Error::UnknownToken { path: self.source.path.clone(), token, vocabulary }),
            None => Ok(()),
        }
    }
}

/// One or more runs of tokens, all of one length.
#[derive(Clone, Debug)]
pub struct Chunks {
    pub(crate) tokens: Vec<u32>,
    size: usize,
}

impl Chunks {
    pub(crate) fn new(mut tokens: Vec<u32>, size: usize, most: Option<usize>) -> Result<Self, Error> {
        if size < MIN_CHUNK {
            return Err(Error::ShortChunk(size));
        } else if tokens.len() < size {
            return Err(Error::ShortText { tokens: tokens.len(), size });
        }
        tokens.truncate((tokens.len() / size).min(most.unwrap_or(usize::MAX).max(1)) * size);
        Ok(Self { tokens, size })
    }

    /// The number of tokens in each chunk.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The number of chunks.
    pub fn count(&self) -> usize {
        self.tokens.len() / self.size
    }
}

/// One step's part of a chunk.
pub struct Batch {
    /// The batch's place among all the chunks' tokens.
    tokens: Range<usize>,
    /// The end of the batch, whose results are wanted.
    pub wanted: Range<usize>,
    /// Tokens that were run before the batch.
    pub done: u64,
    /// Tokens in all batches.
    pub total: u64,
}

pub struct Runner {
    program: Box<dyn Program>,
    /// The chunks, each with its first token replaced by BOS if the model's texts begin with it.
    chunks: Chunks,
    wanted: Range<usize>,
    batch: usize,
    pages: Pages,
}

impl Runner {
    /// Compiles `graph` to give the results at the `wanted` positions of each chunk. Later positions are not run.
    pub fn new(
        subject: &Subject,
        graph: &Graph,
        machine: Machine,
        chunks: &Chunks,
        wanted: Range<usize>,
    ) -> Result<Self, Error> {
        subject.check_length(chunks.size)?;
        let batch = if subject.model.encoder_positions.is_some() { wanted.end } else { machine.batch };
        let mut chunks = chunks.clone();
        let batch = batch.clamp(1, wanted.end);
        if let Some(bos) = subject.tokenizer.bos()
            && subject.tokenizer.encode("", AS_TEXT).first() == Some(&bos)
        {
            chunks.tokens.iter_mut().step_by(chunks.size).for_each(|first| *first = bos);
        }
        subject.check_tokens(&chunks.tokens)?;
        if chunks.size > subject.model.context {
            tracing::warn!("The model was trained on {} tokens, and does badly past that many.", subject.model.context);
        }
        let limits = Limits { tokens: batch, outputs: batch.min(wanted.len()) };
        let program = machine.backend.compile(&graph.clone().with_cache(machine.cache)?, limits)?;
        let pages = Pages::new(graph, 0, wanted.end, batch);
        Ok(Self { program, chunks, wanted, batch, pages })
    }

    /// The batches, which must be run in order.
    pub fn batches(&self) -> impl Iterator<Item = Batch> + use<> {
        let Range { start: first, end: len } = self.wanted.clone();
        let batch = self.batch;
        let size = self.chunks.size;
        let count = self.chunks.count();
        (0..count).flat_map(move |chunk| {
            (0..len).step_by(batch).map(move |start| {
                let offset = chunk * size;
                let end = len.min(start + batch);
                let done = (chunk * len + start) as u64;
                let total = (count * len) as u64;
                Batch {
                    tokens: offset + start..offset + end,
                    wanted: offset + first.clamp(start, end)..offset + end,
                    done,
                    total,
                }
            })
        })
    }

    /// Runs a batch, and gives the rows of the graph's output.
    pub fn run(&mut self, batch: &Batch) -> Result<&[f32], Error> {
        Ok(self.program.run(&self.step(batch))?)
    }

    /// Runs a batch, and shows `observer` each value.
    pub fn observe(&mut self, batch: &Batch, observer: &mut Observer) -> Result<(), Error> {
        let step = self.step(batch);
        let program = &mut *self.program;
        let entry_point = program.graph().main().name.clone();
        Ok(Task::start(program, &entry_point, step, &[])?.observe(program, observer)?)
    }

    fn step(&self, batch: &Batch) -> Step {
        let position = batch.tokens.start % self.chunks.size;
        let mut step = Step::default();
        self.pages.push(&mut step, &self.chunks.tokens[batch.tokens.clone()], position, batch.wanted.len());
        step
    }
}
