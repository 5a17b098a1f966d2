//! Takes requests, and runs steps until they are over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
};

use ingle_text::{Token, Tokenizer};

use crate::{
    Activity, Capacity, Compiled, EmbedRequest, Ending, Event, Request, Usage,
    choice::Choices,
    embedder::Embedder,
    generation::{Generation, Seat},
    pace::Pace,
    runner::Runner,
    speculation::{Costs, Drafter, Means},
    viewer::Viewer,
};

/// A model's program and everything that is running on it.
pub struct Engine {
    runner: Runner<Seat>,
    capacity: Capacity,
    choices: Choices,
    means: Means,
    pace: Pace,
    embedder: Embedder,
    viewer: Viewer,
    generations: BTreeMap<u64, Generation>,
    submitted: u64,
}

impl Engine {
    /// `draft` is a smaller model with the same tokens, which guesses ahead.
    pub fn new(model: Compiled, draft: Option<Compiled>, tokenizer: Arc<Tokenizer>, capacity: Capacity) -> Self {
        let mut runner = Runner::new(model, capacity);
        runner.scheduler.controls =
            (0..tokenizer.len() as Token).filter(|&token| tokenizer.is_control(token)).collect();
        let drafter = draft.map(|draft| Drafter::new(draft, capacity, runner.scheduler.controls.clone()));
        let means = Means { costs: Costs::new(runner.scheduler.cache.pools.layers.is_recurrent()), drafter };
        let choices = Choices::new(tokenizer, runner.model.vocabulary);
        Self {
            runner,
            capacity,
            choices,
            means,
            pace: Pace::default(),
            embedder: Embedder::default(),
            viewer: Viewer::default(),
            generations: BTreeMap::new(),
            submitted: 0,
        }
    }

    /// Keeps later requests from generating any of `tokens`, whatever their biases and constraints.
    pub fn suppress(&mut self, mut tokens: Vec<Token>) {
        tokens.retain(|&token| (token as usize) < self.choices.logits.len());
        tokens.sort_unstable();
        self.choices.suppressed = tokens.into();
    }

    /// Runs at most this many sequences at once, though a step has rows for more.
    pub fn limit_parallel(&mut self, sequences: usize) {
        self.runner.scheduler.parallel = sequences.max(1);
    }

    /// Keeps this many checkpoints of a windowed or recurrent model, in place of as many as suit their size.
    pub fn limit_checkpoints(&mut self, most: usize) {
        self.runner.scheduler.limit_checkpoints(most);
        self.means.drafter.iter_mut().for_each(|drafter| drafter.runner.scheduler.limit_checkpoints(most));
    }

    /// What is running and waiting.
    pub fn activity(&mut self) -> Activity {
        let requests =
            BTreeSet::from_iter(self.runner.scheduler.running().iter().map(|sequence| sequence.owner.request));
        let running = Vec::from_iter(requests.iter().map(|request| self.generations[request].output.usage));
        Activity {
            waiting: self.generations.len() - running.len(),
            running,
            cache_bytes: self.runner.scheduler.cache.bytes(),
            pages_in_use: self.runner.scheduler.cache.table.in_use(),
        }
    }

    /// Queues a request. One that fails [`Request::check`] hears that at once.
    pub fn submit(&mut self, mut request: Request) {
        if let Err(error) = request.check(self.capacity.context, self.runner.model.vocabulary) {
            return (request.listener)(Event::Failed(error));
        } else if request.max_tokens == Some(0) && request.prompt_logprobs.is_none() && request.saved.is_none() {
            let usage = Usage { prompt_tokens: request.prompt.len(), ..Usage::default() };
            return (request.listener)(Event::End(Ending::MaxTokens, usage));
        }
        self.submitted += 1;
        let (mut generation, mut sequence) =
            Generation::new(request, self.submitted, self.capacity.context, &self.choices);
        let request = &mut generation.output.request;
        if let Some(Err(error)) = request.saved.as_mut().map(|saved| saved.restore(&mut sequence, &mut self.runner)) {
            return (request.listener)(Event::Failed(error));
        }
        self.runner.scheduler.add(sequence);
        self.generations.insert(self.submitted, generation);
    }

    /// Queues passages to embed. Their steps take turns with those of replies.
    pub fn embed(&mut self, request: EmbedRequest) {
        self.embedder.add(request);
    }

    /// Whether every request has ended.
    pub fn is_idle(&self) -> bool {
        self.generations.is_empty() && self.embedder.is_idle()
    }

    /// Runs one step, if there is anything to run.
    pub fn step(&mut self) {
        for generation in self.generations.values_mut() {
            if generation.output.request.cancelled.load(Ordering::Relaxed) {
                generation.outcome = Some(Ok(Ending::Cancelled));
            }
        }
        self.settle();
        self.encode();
        let (Runner { model, scheduler, .. }, is_alone) = (&mut self.runner, self.generations.is_empty());
        self.embedder.step(model, &mut scheduler.cache, self.capacity.limits(), is_alone);
        if is_alone {
            return;
        }
        self.guess();
        self.runner.scheduler.chunk = self.pace.chunk();
        self.runner.plan();
        if self.runner.plan.step.tokens().is_empty() && self.runner.plan.copies.is_empty() {
            // The embedder has the pages that are needed, or an image is not ready.
            return;
        }
        let Self { runner, generations, choices, means, pace, .. } = self;
        for sequence in runner.scheduler.running() {
            let usage = &mut owner(generations, &sequence.owner).output.usage;
            usage.drafted_tokens += sequence.guess.len();
            usage.computed_tokens += sequence.scheduled();
        }
        let ran = runner.run(|row, logits| owner(generations, row.owner).hear(row, logits, choices));
        let step = &runner.plan.step;
        if let Ok(time) = ran {
            pace.learn(step.tokens().len() - runner.plan.prompted, runner.plan.prompted, time);
        }
        match ran {
            Ok(time) if step.spans().len() == 1 && step.outputs().len() == step.tokens().len() => {
                means.costs.learn(step.tokens().len(), time);
            }
            Ok(_) => {}
            Err(error) => {
                self.embedder.fail(&error);
                generations.values_mut().for_each(|generation| generation.outcome = Some(Err(error.clone())));
            }
        }
        self.settle();
    }

    /// Works a little on an image that a running sequence needs. A failure ends the requests that need it.
    fn encode(&mut self) {
        let running = &*self.runner.scheduler.running();
        let Err((key, error)) = self.viewer.work(running.iter().flat_map(|sequence| sequence.images_left())) else {
            return;
        };
        for sequence in running.iter().filter(|sequence| sequence.images_left().any(|image| image.key == key)) {
            owner(&mut self.generations, &sequence.owner).outcome = Some(Err(error.clone()));
        }
        self.settle();
    }

    /// Gives each decoding sequence its guess.
    fn guess(&mut self) {
        let running = self.runner.scheduler.running();
        let mut base = running.iter().map(|sequence| sequence.left()).sum();
        for sequence in running.iter_mut().filter(|sequence| sequence.left() == 1) {
            if base < self.capacity.batch {
                let generation = owner(&mut self.generations, &sequence.owner);
                sequence.guess = generation.guess(sequence, base, &mut self.means, &mut self.choices);
                base += sequence.guess.len();
            }
        }
    }

    /// Writes the files that are due, swaps sequences for their successors, and ends what is over.
    fn settle(&mut self) {
        let Runner { scheduler, model, .. } = &mut self.runner;
        let (running, cache) = scheduler.cached();
        for sequence in running {
            let Generation { output, outcome, has_started, .. } = owner(&mut self.generations, &sequence.owner);
            let Some(saved) = output.request.saved.as_mut().filter(|_| *has_started) else { continue };
            let is_over = matches!(outcome, Some(Ok(_)));
            if !matches!(outcome, Some(Err(_)))
                && let Err(error) = saved.save_if_due(sequence.cached(), cache, is_over, &mut *model.program)
            {
                *outcome = Some(Err(error));
            }
        }
        scheduler.sweep(|seat| self.generations[&seat.request].outcome.is_some());
        self.generations.retain(|&request, Generation { output, successors, outcome, .. }| {
            match outcome.take() {
                Some(Ok(ending)) => (output.request.listener)(Event::End(ending, output.usage)),
                Some(Err(error)) => (output.request.listener)(Event::Failed(error)),
                None => {
                    successors.drain(..).rev().for_each(|sequence| scheduler.add_first(sequence));
                    return true;
                }
            }
            scheduler.cache.end_lineage(request);
            self.means.drafter.iter_mut().for_each(|drafter| drafter.runner.scheduler.cache.end_lineage(request));
            false
        });
    }
}

fn owner<'a>(generations: &'a mut BTreeMap<u64, Generation>, seat: &Seat) -> &'a mut Generation {
    generations.get_mut(&seat.request).expect("a request outlives its sequences")
}
