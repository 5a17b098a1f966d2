//! Times a model on random tokens, as `llama-bench` does: no tokenizer, sampler or prefix reuse.

mod profile;
mod random;
mod shapes;
mod work;

use std::time::Instant;

use ingle_engine::Random;
use ingle_graph::{Backend, Error, Graph, Limits, Program, Step};
pub use profile::OpTime;
use profile::Profile;
pub use random::RandomModel;
pub use shapes::Shape;
pub use work::{LeastTime, Work};

use crate::pages::Pages;

/// One measurement. Every sequence does the same.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// Tokens already in the context when the clock starts.
    pub depth: usize,
    /// Tokens that are prefilled, in batches.
    pub prompt: usize,
    /// Tokens that are decoded, one at a time.
    pub generated: usize,
    /// Sequences that decode side by side.
    pub sequences: usize,
}

impl Test {
    /// The tokens that are timed, over all sequences.
    pub fn tokens(self) -> usize {
        self.sequences * (self.prompt + self.generated)
    }
}

/// A model compiled for measuring.
pub struct Bench<'a> {
    graph: &'a Graph,
    program: Box<dyn Program>,
    steps: Steps,
}

impl<'a> Bench<'a> {
    /// Compiles `graph` for steps of `batch` tokens and for tests of up to `sequences`.
    pub fn new(backend: &dyn Backend, graph: &'a Graph, batch: usize, sequences: usize) -> Result<Self, Error> {
        let program = backend.compile(graph, Limits { tokens: batch.max(sequences), outputs: sequences })?;
        let vocabulary = graph.width(graph.output());
        Ok(Self { graph, program, steps: Steps { batch, vocabulary, random: Random::new(0), step: Step::default() } })
    }

    /// Tokens a second over all sequences, for each repetition, after a short warm-up.
    pub fn run(&mut self, test: Test, repetitions: usize) -> Result<Vec<f64>, Error> {
        let pages = self.pages(test);
        let mut run = |step: &Step| self.program.run(step).map(drop);
        let prompt = test.depth + test.prompt.min(64);
        let generated = test.generated.min(1);
        self.steps.each(Test { depth: 0, prompt, generated, ..test }, &pages, &mut run)?;
        let mut sample = || {
            let start = Instant::now();
            self.steps.each(test, &pages, &mut run)?;
            Ok(test.tokens() as f64 / start.elapsed().as_secs_f64())
        };
        (0..repetitions).map(|_| sample()).collect()
    }

    /// Repeats the test that was just run once more, and times each op. The slowest comes first.
    pub fn profile(&mut self, test: Test) -> Result<Vec<OpTime>, Error> {
        let mut profile = Profile::new(self.graph);
        self.steps.each(test, &self.pages(test), |step| profile.run(&mut *self.program, step))?;
        Ok(profile.finish())
    }

    /// The roofline time of one repetition, on a machine that does `ceilings` in a second. Nothing is run.
    pub fn least_time(&mut self, test: Test, ceilings: Work) -> Result<LeastTime, Error> {
        let mut least = LeastTime::default();
        self.steps.each(test, &self.pages(test), |step| {
            least.add(self.graph.nodes.iter().map(|node| Work::of(self.graph, node, step)).sum(), ceilings);
            Ok(())
        })?;
        Ok(least)
    }

    fn pages(&self, Test { depth, prompt, generated, sequences }: Test) -> Vec<Pages> {
        let pages = |sequence| Pages::new(self.graph, sequence, depth + prompt + generated, self.steps.batch);
        (0..sequences as u32).map(pages).collect()
    }
}

/// Makes steps of random tokens.
struct Steps {
    batch: usize,
    vocabulary: usize,
    random: Random,
    step: Step,
}

impl Steps {
    /// Hands over the steps of a test: each sequence's prefill in turn, then decode steps for all at once.
    fn each(
        &mut self,
        Test { depth, prompt, generated, .. }: Test,
        sequences: &[Pages],
        mut take: impl FnMut(&Step) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for sequence in sequences {
            for done in (0..prompt).step_by(self.batch) {
                self.step.clear();
                self.push(self.batch.min(prompt - done), depth + done, sequence, done + self.batch >= prompt);
                take(&self.step)?;
            }
        }
        for position in depth + prompt..depth + prompt + generated {
            self.step.clear();
            for sequence in sequences {
                self.push(1, position, sequence, true);
            }
            self.step.mark_generated(sequences.len());
            take(&self.step)?;
        }
        Ok(())
    }

    fn push(&mut self, count: usize, position: usize, pages: &Pages, wanted: bool) {
        let tokens: Vec<_> = (0..count).map(|_| self.random.below(self.vocabulary) as u32).collect();
        pages.push(&mut self.step, &tokens, position, usize::from(wanted));
    }
}
