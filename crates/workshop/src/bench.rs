//! Times a model on random tokens, as `llama-bench` does: no tokenizer, sampler or prefix reuse.

use std::time::Instant;

use ingle_engine::Random;
use ingle_graph::{Backend, Error, Graph, Limits, PAGE_TOKENS, Program, Step};

/// One measurement. Every sequence does the same.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// Tokens already in the context when the clock starts.
    pub depth: usize,
    /// Tokens taken in batches.
    pub prompt: usize,
    /// Tokens taken one at a time.
    pub generated: usize,
    /// Sequences side by side.
    pub sequences: usize,
}

/// A model compiled for measuring.
pub struct Bench {
    program: Box<dyn Program>,
    batch: usize,
    vocabulary: usize,
    random: Random,
    step: Step,
}

impl Bench {
    /// Compiles `graph` for steps of `batch` tokens and for tests of up to `sequences`.
    pub fn new(backend: &dyn Backend, graph: &Graph, batch: usize, sequences: usize) -> Result<Self, Error> {
        let program = backend.compile(graph, Limits { tokens: batch.max(sequences), outputs: sequences })?;
        Ok(Self {
            program,
            batch,
            vocabulary: graph.width(graph.output),
            random: Random::new(0),
            step: Step::default(),
        })
    }

    /// Tokens a second over all sequences, for each repetition, after a short warm-up.
    pub fn run(&mut self, test: Test, repetitions: usize) -> Result<Vec<f64>, Error> {
        let Test { depth, prompt, generated, sequences } = test;
        let each = (depth + prompt + generated).div_ceil(PAGE_TOKENS);
        let pages: Vec<u32> = (0..(sequences * each) as u32).collect();
        let pages: Vec<_> = pages.chunks(each).collect();
        self.prefill(&pages, 0, depth + prompt.min(64))?;
        self.decode(&pages, depth + prompt.min(64), generated.min(1))?;
        let mut sample = || {
            let start = Instant::now();
            self.prefill(&pages, depth, prompt)?;
            self.decode(&pages, depth + prompt, generated)?;
            Ok((sequences * (prompt + generated)) as f64 / start.elapsed().as_secs_f64())
        };
        (0..repetitions).map(|_| sample()).collect()
    }

    fn push(&mut self, count: usize, position: usize, pages: &[u32], wanted: bool) {
        let tokens: Vec<_> = (0..count).map(|_| self.random.below(self.vocabulary) as u32).collect();
        self.step.push(&tokens, position, pages, usize::from(wanted));
    }

    fn prefill(&mut self, sequences: &[&[u32]], start: usize, count: usize) -> Result<(), Error> {
        for pages in sequences {
            for done in (0..count).step_by(self.batch) {
                self.step.clear();
                self.push(self.batch.min(count - done), start + done, pages, done + self.batch >= count);
                self.program.run(&self.step)?;
            }
        }
        Ok(())
    }

    fn decode(&mut self, sequences: &[&[u32]], start: usize, count: usize) -> Result<(), Error> {
        for position in start..start + count {
            self.step.clear();
            sequences.iter().for_each(|pages| self.push(1, position, pages, true));
            self.program.run(&self.step)?;
        }
        Ok(())
    }
}
