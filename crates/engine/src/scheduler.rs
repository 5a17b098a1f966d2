//! Decides which tokens go into each step. It knows nothing of models or tensors.

mod checkpoint_lengths;
mod plan;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use ingle_graph::Limits;
use ingle_text::Token;

pub use self::{
    plan::Plan,
    sequence::{Next, Row, Sequence},
};
use crate::cache::{Cache, Layers, common_prefix};

/// How much an engine takes on. Each is at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The tokens in the KV cache, which all sequences share, and so the most in any one.
    pub context: usize,
    /// The token budget of a step.
    pub batch: usize,
    /// The most sequences that run at once, and rows of logits in a step.
    pub sequences: usize,
}

impl Capacity {
    /// What the engine's program must be compiled for.
    pub fn limits(self) -> Limits {
        Limits { tokens: self.batch, outputs: self.sequences.min(self.batch) }
    }
}

/// What a step being planned may still take.
struct Budget {
    /// The tokens left, besides one that is reserved for each decoding sequence.
    tokens: usize,
    /// The rows of logits left, besides one that is reserved for each running sequence.
    logit_rows: usize,
}

/// Continuous batching with chunked prefill over a paged KV cache. `T` names each sequence's owner.
pub struct Scheduler<T> {
    /// The most sequences that run at once, if the capacity allows that many.
    pub parallel: usize,
    /// The chunked-prefill budget: the most prefill tokens in a step in which some sequence decodes.
    pub prefill_budget: usize,
    /// The control tokens in order, which tell where a prompt's messages lie.
    pub control_tokens: Vec<Token>,
    /// The most sequences outside sequence groups that have run at once, unless the number of checkpoints is fixed.
    /// Each after the first adds one to that number.
    busiest: usize,
    capacity: Capacity,
    /// The KV cache. Its pages may be borrowed between steps, until [`Self::clear`].
    pub cache: Cache,
    /// The admitted sequences, oldest first. Each has pages for all its tokens once a step is planned.
    running: Vec<Sequence<T>>,
    waiting: VecDeque<Sequence<T>>,
}

impl<T> Scheduler<T> {
    pub fn new(capacity: Capacity, layers: Layers) -> Self {
        Self {
            parallel: usize::MAX,
            prefill_budget: usize::MAX,
            control_tokens: Vec::new(),
            busiest: 1,
            capacity,
            cache: Cache::new(layers, capacity.context),
            running: Vec::new(),
            waiting: VecDeque::new(),
        }
    }

    /// Keeps this many checkpoints, however many sequences run. Call it before any is added.
    pub fn limit_checkpoints(&mut self, most: usize) {
        self.cache.checkpoints.most = most;
        self.busiest = usize::MAX;
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn add(&mut self, sequence: Sequence<T>) {
        self.waiting.push_back(sequence);
    }

    /// Adds a sequence that takes over from one that was running, and so does not queue.
    pub fn add_first(&mut self, sequence: Sequence<T>) {
        self.waiting.push_front(sequence);
    }

    pub fn running(&mut self) -> &mut [Sequence<T>] {
        &mut self.running
    }

    /// The running sequences, and where their tokens lie.
    pub fn cached(&self) -> (&[Sequence<T>], &Cache) {
        (&self.running, &self.cache)
    }

    /// Forgets every sequence, and all that the cache holds.
    pub fn clear(&mut self) {
        let most = self.cache.checkpoints.most;
        self.cache = Cache::new(self.cache.pools.layers, self.capacity.context);
        self.cache.checkpoints.most = most;
        self.running.clear();
        self.waiting.clear();
    }

    /// Plans the next step: a token of every decoding sequence, and drafts and prefill chunks for the rest of the
    /// budget.
    pub fn plan(&mut self, plan: &mut Plan) {
        self.preempt();
        self.admit();
        self.grow_cache_limits();
        self.allocate(plan);
    }

    /// Reserves pages for every running sequence's tokens, and preempts the newest sequences while there are too few.
    /// A preempted sequence waits, and recomputes whatever of it has been evicted by then.
    fn preempt(&mut self) {
        let mut next = 0;
        while let Some(sequence) = self.running.get_mut(next) {
            if self.cache.allocator.reserve(&mut sequence.page_table.pages, sequence.tokens.len()) {
                next += 1;
            } else if let Some(mut newest) = self.running.pop() {
                newest.free(&mut self.cache);
                self.waiting.push_front(newest);
            }
        }
    }

    /// Starts waiting sequences in order, while there are pages for them. One is passed over if a running sequence is
    /// about to compute a prefix that it could reuse.
    fn admit(&mut self) {
        let max_running = self.capacity.limits().outputs.min(self.parallel);
        let is_full_attention = self.cache.pools.layers.is_full_attention();
        let mut index = 0;
        while self.running.len() < max_running
            && let Some(sequence) = self.waiting.get(index)
        {
            if self.running.iter_mut().any(|running| running.will_serve(sequence, is_full_attention)) {
                index += 1;
            } else if !self.try_start(index) {
                break;
            }
        }
    }

    /// Divides the step's token budget among the running sequences, oldest first, and writes the step into `plan`.
    fn allocate(&mut self, plan: &mut Plan) {
        plan.copies.clear();
        plan.copies.append(&mut self.cache.copies);
        plan.step.clear();
        plan.image_rows.clear();
        plan.prefill_tokens = 0;

        let limits = self.capacity.limits();
        let decoding = self.running.iter().filter(|sequence| sequence.is_decoding()).count();
        let mut budget = Budget { tokens: limits.tokens - decoding, logit_rows: limits.outputs - self.running.len() };
        let prefill_budget = if decoding > 0 { self.prefill_budget.min(budget.tokens) } else { budget.tokens };
        // Older prefills leave up to half of the budget to the shortest, which so never waits for a long one to end.
        let prefills = self.running.iter().enumerate().filter(|(_, sequence)| !sequence.is_decoding());
        let lengths = prefills.map(|(index, sequence)| (index, sequence.uncomputed()));
        let (shortest, shortest_length) = lengths.min_by_key(|&(_, length)| length).unwrap_or_default();

        for (index, sequence) in self.running.iter_mut().enumerate() {
            budget.tokens += usize::from(sequence.is_decoding());
            let without_logits = sequence.next_logits - sequence.computed;
            // Only the recurrent state at the end of a span is kept, so a span ends where a checkpoint is due.
            let end = match sequence.checkpoint_lengths.first() {
                Some(&length) if self.cache.pools.layers.is_recurrent() => length,
                _ => self.capacity.context,
            };
            let mut max_tokens = budget.tokens.min(without_logits + 1 + budget.logit_rows).min(end - sequence.computed);
            if !sequence.is_decoding() {
                let reserved = if index < shortest { shortest_length.min(prefill_budget / 2) } else { 0 };
                max_tokens = max_tokens.min(prefill_budget.saturating_sub(reserved + plan.prefill_tokens));
                max_tokens = sequence.placeholders.fit(sequence.computed, max_tokens, budget.tokens);
                plan.prefill_tokens += max_tokens.min(sequence.uncomputed());
            }
            sequence.schedule(max_tokens, &mut self.cache);
            let logit_rows = sequence.scheduled.saturating_sub(without_logits);
            budget.tokens -= sequence.scheduled;
            budget.logit_rows -= logit_rows.saturating_sub(1);
            if sequence.scheduled > 0 {
                sequence.push(logit_rows, &mut self.cache, plan);
            }
        }
    }

    /// Starts the sequence that waits at `index`, if there are pages for all its tokens.
    fn try_start(&mut self, index: usize) -> bool {
        let waiting = &self.waiting[index];
        let reusable = waiting.reusable(&self.cache);
        let Some((page_table, computed)) = self.cache.resume(waiting.salt(), reusable, waiting.tokens.len()) else {
            return false;
        };
        let mut sequence = self.waiting.remove(index).expect("it is there");
        sequence.page_table = page_table;
        sequence.computed = computed;
        sequence.reused.get_or_insert(sequence.computed);
        if !self.cache.pools.layers.is_full_attention() {
            let prompt = &sequence.tokens[..sequence.prompt];
            let running = self.running.iter().map(|other| common_prefix(&other.tokens, prompt));
            let divergences = [sequence.divergence, running.fold(self.cache.checkpoints.agreement(prompt), usize::max)];
            sequence.checkpoint_lengths =
                checkpoint_lengths::checkpoint_lengths(prompt, sequence.computed, &divergences, &self.control_tokens);
            sequence.checkpoint_lengths.retain(|&length| sequence.placeholders.resumable(length) == length);
            if let Some(group) = sequence.group {
                sequence.checkpoint_lengths.push(sequence.tokens.len());
                self.cache.advance_group(group, sequence.tokens.len());
            }
        }
        self.running.push(sequence);
        true
    }

    /// Lets the cache remember more, as more sequences run at once.
    fn grow_cache_limits(&mut self) {
        let Cache { allocator, checkpoints, .. } = &mut self.cache;
        // Each beam of a search leaves a tail, which its successors need.
        allocator.max_tails = allocator.max_tails.max(self.running.len() + 2);
        let busy = self.running.iter().filter(|sequence| sequence.group.is_none()).count();
        checkpoints.most += busy.saturating_sub(self.busiest);
        self.busiest = self.busiest.max(busy);
    }

    /// The sequences of the planned step.
    pub fn scheduled(&mut self) -> impl Iterator<Item = &mut Sequence<T>> {
        self.running.iter_mut().filter(|sequence| sequence.scheduled > 0)
    }

    /// Records that the planned step has run. Each of its sequences has been through [`Sequence::process_rows`].
    pub fn commit(&mut self) {
        for sequence in self.running.iter_mut().filter(|sequence| sequence.scheduled > 0) {
            sequence.commit(&mut self.cache);
        }
    }

    /// Processes all of the planned step's rows in order, and commits it.
    pub fn advance(&mut self, mut process_logits: impl FnMut(Row<T>) -> Next) {
        for sequence in self.scheduled() {
            sequence.process_rows(&mut process_logits);
        }
        self.commit();
    }

    /// Frees the sequences that stopped and those whose owners `is_over` picks, and queues those that restart. Their
    /// pages stay in the prefix cache. Call it after each [`Self::commit`].
    pub fn sweep(&mut self, is_over: impl Fn(&T) -> bool) {
        for mut sequence in
            self.running.extract_if(.., |sequence| sequence.outcome.is_some() || is_over(&sequence.owner))
        {
            sequence.free(&mut self.cache);
            if let Some(Next::Restart(tokens)) = sequence.outcome {
                let images = Vec::from_iter(sequence.placeholders.images(0).cloned());
                let mut restarted = Sequence::new(tokens, sequence.owner).with_images(&images);
                restarted.cross_pages = sequence.cross_pages;
                self.waiting.push_front(restarted);
            }
        }
        self.waiting.retain(|sequence| !is_over(&sequence.owner));
    }
}
