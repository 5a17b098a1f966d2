//! Takes requests, and runs steps until they are over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
};

use ingle_text::{Token, Tokenizer};

use crate::{
    Activity, Capacity, Compiled, EmbedRequest, Ending, Event, Request, Usage,
    embedder::Embedder,
    encoder_cache::EncoderCache,
    generation::{Generation, SequenceId},
    logits_processor::Scratch,
    prefill_budget::PrefillBudget,
    runner::Runner,
    scheduler::Next,
    speculation::{DraftModel, NgramProposer, Proposer, Sampled, Speculator},
};

/// A model's program and everything that is running on it.
pub struct Engine {
    runner: Runner<SequenceId>,
    capacity: Capacity,
    scratch: Scratch,
    speculator: Speculator,
    prefill_budget: PrefillBudget,
    embedder: Embedder,
    encoder_cache: EncoderCache,
    generations: BTreeMap<u64, Generation>,
    submitted: u64,
}

impl Engine {
    /// Starts an engine on `model`. `draft` is a smaller model with the same tokens, for speculative decoding.
    pub fn new(model: Compiled, draft: Option<Compiled>, tokenizer: Arc<Tokenizer>, capacity: Capacity) -> Self {
        let mut runner = Runner::new(model, capacity);
        runner.scheduler.control_tokens =
            (0..tokenizer.len() as Token).filter(|&token| tokenizer.is_control(token)).collect();
        let mut proposers: Vec<Box<dyn Proposer>> = vec![Box::new(NgramProposer::default())];
        if let Some(draft) = draft {
            proposers.push(Box::new(DraftModel::new(draft, capacity, runner.scheduler.control_tokens.clone())));
        }
        let speculator = Speculator::new(proposers, runner.scheduler.cache.pools.layers.is_recurrent());
        let scratch = Scratch::new(tokenizer, runner.model.vocabulary);
        Self {
            runner,
            capacity,
            scratch,
            speculator,
            prefill_budget: PrefillBudget::default(),
            embedder: Embedder::default(),
            encoder_cache: EncoderCache::default(),
            generations: BTreeMap::new(),
            submitted: 0,
        }
    }

    /// Keeps later requests from generating any of `tokens`, whatever their biases and constraints.
    pub fn suppress(&mut self, mut tokens: Vec<Token>) {
        tokens.retain(|&token| (token as usize) < self.scratch.logits.len());
        tokens.sort_unstable();
        self.scratch.suppressed = tokens.into();
    }

    /// Runs at most this many sequences at once, though a step has rows for more.
    pub fn limit_parallel(&mut self, sequences: usize) {
        self.runner.scheduler.parallel = sequences.max(1);
    }

    /// Keeps this many checkpoints of a windowed or recurrent model, in place of as many as suit their size.
    pub fn limit_checkpoints(&mut self, most: usize) {
        self.runner.scheduler.limit_checkpoints(most);
        self.speculator.limit_checkpoints(most);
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
            pages_in_use: self.runner.scheduler.cache.allocator.in_use(),
        }
    }

    /// Queues a request. One that fails [`Request::check`] gets its failure at once.
    pub fn submit(&mut self, mut request: Request) {
        if let Err(error) = request.check(self.capacity.context, self.runner.model.vocabulary) {
            return (request.on_event)(Event::Failed(error));
        } else if request.max_tokens == Some(0) && request.prompt_logprobs.is_none() && request.saved.is_none() {
            let usage = Usage { prompt_tokens: request.prompt.len(), ..Usage::default() };
            return (request.on_event)(Event::End(Ending::MaxTokens, usage));
        }
        self.submitted += 1;
        let (mut generation, mut sequence) =
            Generation::new(request, self.submitted, self.capacity.context, &self.scratch);
        let request = &mut generation.output.request;
        if let Some(saved) = &mut request.saved
            && let Err(error) = saved.restore(&mut sequence, &mut self.runner)
        {
            return (request.on_event)(Event::Failed(error));
        }
        self.speculator.start(self.submitted, &request.speculation);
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
        self.encode_images();
        let Runner { model, scheduler, .. } = &mut self.runner;
        let is_alone = self.generations.is_empty();
        self.embedder.step(model, &mut scheduler.cache, self.capacity.limits(), is_alone);
        if is_alone {
            return;
        }
        self.propose();
        self.runner.scheduler.prefill_budget = self.prefill_budget.chunk();
        self.runner.plan();
        if self.runner.plan.step.tokens().is_empty() && self.runner.plan.copies.is_empty() {
            // The embedder has the pages that are needed, or an image is not ready.
            return;
        }
        let Self { runner, generations, scratch, speculator, prefill_budget, .. } = self;
        for sequence in runner.scheduler.running() {
            let usage = &mut owner(generations, &sequence.owner).output.usage;
            usage.drafted_tokens += sequence.draft.len();
            usage.computed_tokens += sequence.scheduled();
        }
        let ran = runner.run(|row, logits| {
            let next = owner(generations, row.owner).process_logits(&row, logits, scratch);
            if let Next::Token(token) = next
                && row.known.is_none()
            {
                speculator.observe(&Sampled { request: row.owner.request, history: row.history, token }, row.drafted);
            }
            next
        });
        match ran {
            Ok(time) => {
                let step = &runner.plan.step;
                let tokens = step.tokens().len();
                prefill_budget.learn(tokens - runner.plan.prefill_tokens, runner.plan.prefill_tokens, time);
                if step.spans().len() == 1 && step.outputs().len() == tokens {
                    speculator.learn_cost(tokens, time);
                }
            }
            Err(error) => {
                self.embedder.fail(&error);
                for generation in generations.values_mut() {
                    generation.outcome = Some(Err(error.clone()));
                }
            }
        }
        self.settle();
    }

    /// Works a little on an image that a running sequence needs. A failure ends the requests that need it.
    fn encode_images(&mut self) {
        let running = &*self.runner.scheduler.running();
        let Err((key, error)) = self.encoder_cache.work(running.iter().flat_map(|sequence| sequence.images_left()))
        else {
            return;
        };
        for sequence in running.iter().filter(|sequence| sequence.images_left().any(|image| image.key == key)) {
            owner(&mut self.generations, &sequence.owner).outcome = Some(Err(error.clone()));
        }
        self.settle();
    }

    /// Gives each decoding sequence its draft.
    fn propose(&mut self) {
        let running = self.runner.scheduler.running();
        let mut indices = Vec::new();
        let mut batch = Vec::new();
        for (index, sequence) in running.iter().enumerate() {
            if let Some(decoding) = self.generations[&sequence.owner.request].decoding(sequence) {
                indices.push(index);
                batch.push(decoding);
            }
        }
        if batch.is_empty() {
            return;
        }
        let step_tokens = running.iter().map(|sequence| sequence.uncomputed()).sum();
        let drafts = self.speculator.propose(&batch, step_tokens, self.capacity.batch, &mut self.scratch);
        for (index, draft) in indices.into_iter().zip(drafts) {
            running[index].draft = draft;
        }
    }

    /// Writes the files that are due, swaps sequences for their successors, and ends what is over.
    fn settle(&mut self) {
        let Runner { scheduler, model, .. } = &mut self.runner;
        let (running, cache) = scheduler.cached();
        for sequence in running {
            let Generation { output, outcome, is_prefilled, .. } = owner(&mut self.generations, &sequence.owner);
            let Some(saved) = &mut output.request.saved else { continue };
            let (tokens, page_table) = sequence.cached();
            let is_over = matches!(outcome, Some(Ok(_)));
            if *is_prefilled
                && !matches!(outcome, Some(Err(_)))
                && let Err(error) = saved.save_if_due(tokens, page_table, cache, is_over, &mut *model.program)
            {
                *outcome = Some(Err(error));
            }
        }
        scheduler.sweep(|id| self.generations[&id.request].outcome.is_some());
        self.generations.retain(|&request, Generation { output, successors, outcome, .. }| {
            match outcome.take() {
                Some(Ok(ending)) => (output.request.on_event)(Event::End(ending, output.usage)),
                Some(Err(error)) => (output.request.on_event)(Event::Failed(error)),
                None => {
                    for sequence in successors.drain(..).rev() {
                        scheduler.add_first(sequence);
                    }
                    return true;
                }
            }
            scheduler.cache.end_group(request);
            self.speculator.finish(request);
            false
        });
    }
}

fn owner<'a>(generations: &'a mut BTreeMap<u64, Generation>, id: &SequenceId) -> &'a mut Generation {
    generations.get_mut(&id.request).expect("a request outlives its sequences")
}
