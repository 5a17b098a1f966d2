//! Decides which sequences run: preempts the paused and the newest when memory is short, and admits those that fit.

use std::collections::HashSet;

use ingle_graph::PAGE_TOKENS;

use super::{Scheduler, checkpoint_lengths::checkpoint_lengths};
use crate::cache::{Headroom, Need, common_prefix};

impl<T> Scheduler<T> {
    /// Reserves memory for every running sequence's tokens, and preempts sequences while there is too little.
    /// A preempted sequence waits, and recomputes whatever of it has been evicted by then.
    pub(super) fn preempt(&mut self) {
        let mut next = 0;
        while next < self.running.len() {
            let need = if self.running.len() == 1 { Need::Alone } else { Need::Shared };
            let sequence = &mut self.running[next];
            if self.cache.reserve(&mut sequence.page_table.pages, sequence.tokens.len(), need) {
                next += 1;
            } else {
                self.preempt_one();
                // The one that went may have come before this.
                next = next.saturating_sub(1);
            }
        }
        while !self.running.is_empty() && !self.provide_for_step() {
            self.preempt_one();
        }
    }

    /// Starts waiting sequences in order. One is passed over if a running sequence is about to compute a prefix that it
    /// could reuse, or if it does not fit yet. Those that pass it are preempted as soon as that makes it fit.
    ///
    /// Paused sequences give way to any other, and take their slots back from later ones when they go on.
    pub(super) fn admit(&mut self) {
        let max_running = self.capacity.limits().outputs.min(self.parallel);
        let is_full_attention = self.cache.pools.layers.is_full_attention();
        self.is_starved = false;
        let mut is_blocked = false;
        let mut paused = self.running.iter().filter(|sequence| sequence.is_paused).count();
        let mut index = 0;
        while let Some(sequence) = self.waiting.get(index) {
            let has_slot = self.running.len() < max_running;
            let outranks_newest = self.running.last().is_some_and(|newest| sequence.arrival < newest.arrival);
            let can_take_slot = paused > 0 || (sequence.gave_way && outranks_newest);
            if sequence.is_paused || !(has_slot || can_take_slot) {
                index += 1;
                continue;
            }
            // Looking for a prefix is too slow to do for a whole queue in every step.
            let is_too_long = is_blocked && sequence.tokens.len().div_ceil(PAGE_TOKENS) > self.cache.free_pages();
            if is_too_long || self.running.iter_mut().any(|running| running.will_serve(sequence, is_full_attention)) {
                index += 1;
            } else if has_slot && self.try_start(index) {
                continue;
            } else if self.running.is_empty() {
                self.is_starved = true;
                return;
            } else if !has_slot || paused > 0 || self.fits_without_later(index) {
                paused = paused.saturating_sub(1);
                // If that queues a sequence before this one, the loop only looks again at one that it has passed.
                self.preempt_one();
            } else {
                is_blocked = true;
                index += 1;
            }
        }
    }

    /// Frees the pages of all paused sequences, for something that is no sequence.
    pub fn preempt_paused(&mut self) {
        while self.running.iter().any(|sequence| sequence.is_paused) {
            self.preempt_one();
        }
    }

    /// Preempts the newest of the paused sequences, or else the newest of all.
    fn preempt_one(&mut self) {
        let paused = self.running.iter().rposition(|sequence| sequence.is_paused);
        let mut sequence = self.running.remove(paused.unwrap_or(self.running.len() - 1));
        sequence.gave_way = sequence.is_paused;
        sequence.free(&mut self.cache);
        self.add_first(sequence);
    }

    /// Makes sure of the window pages and states for a step of the running sequences.
    fn provide_for_step(&mut self) -> bool {
        let need = if self.running.len() == 1 { Need::Alone } else { Need::Shared };
        self.cache.provide(Headroom { sequences: self.running.len(), tokens: self.step_tokens(0) }, need)
    }

    /// The most tokens in the next step, if a new sequence has so many `more` to compute.
    fn step_tokens(&self, more: usize) -> usize {
        let unpaused = self.running.iter().filter(|sequence| !sequence.is_paused);
        let uncomputed = unpaused.map(|sequence| sequence.uncomputed() + sequence.draft.len());
        (uncomputed.sum::<usize>() + more).min(self.capacity.batch)
    }

    /// Whether some running sequences came after the one that waits at `index`, and it would have its pages without them.
    fn fits_without_later(&self, index: usize) -> bool {
        let waiting = &self.waiting[index];
        let (earlier, later) =
            self.running.split_at(self.running.partition_point(|other| other.arrival <= waiting.arrival));
        if later.is_empty() || earlier.is_empty() {
            return !later.is_empty();
        }
        let held = HashSet::<_>::from_iter(earlier.iter().flat_map(|sequence| &sequence.page_table.pages));
        let pages = later.iter().flat_map(|sequence| &sequence.page_table.pages);
        let freed = HashSet::<_>::from_iter(pages.filter(|page| !held.contains(page))).len();
        let prefix = self.cache.allocator.find_prefix(waiting.salt, &waiting.tokens[..waiting.next_logits]);
        let shared = prefix.iter().filter(|page| held.contains(page)).count();
        waiting.tokens.len().div_ceil(PAGE_TOKENS) - shared <= self.cache.free_pages().saturating_add(freed)
    }

    /// Starts the sequence that waits at `index`, if there is memory for all its tokens.
    fn try_start(&mut self, index: usize) -> bool {
        let waiting = &self.waiting[index];
        let need = if self.running.is_empty() { Need::Alone } else { Need::Shared };
        let running = Headroom { sequences: self.running.len(), tokens: self.step_tokens(waiting.tokens.len()) };
        let resumed =
            self.cache.resume(waiting.salt, waiting.reusable(&self.cache), waiting.tokens.len(), running, need);
        let Some((mut page_table, computed)) = resumed else { return false };
        let mut sequence = self.waiting.remove(index).expect("it is there");
        self.starts += 1;
        sequence.run = self.starts;
        sequence.gave_way = false;
        page_table.continuation = sequence.continuation;
        sequence.page_table = page_table;
        sequence.computed = computed;
        if !sequence.was_preempted {
            sequence.reused = computed;
        }
        // A beam's successors have all that came before them.
        let is_successor = sequence.group.is_some() && sequence.tokens.len() > sequence.prompt;
        sequence.is_restoring = self.cache.unsaved.is_some() && !sequence.skippable().is_empty() && !is_successor;
        if !self.cache.pools.layers.is_full_attention() {
            let prompt = &sequence.tokens[..sequence.prompt];
            if let Some(continuation) = sequence.continuation {
                self.cache.checkpoints.supersede(sequence.salt, &prompt[..continuation.shared]);
            }
            let running = self.running.iter().filter(|other| other.salt == sequence.salt);
            let running = running.map(|other| common_prefix(&other.tokens, prompt));
            let agreement = running.fold(self.cache.checkpoints.agreement(sequence.salt, prompt), usize::max);
            let mut lengths =
                checkpoint_lengths(prompt, computed, &[sequence.divergence, agreement], &self.control_tokens);
            lengths.retain(|&length| sequence.can_resume_at(length));
            if let Some(group) = sequence.group {
                lengths.push(sequence.tokens.len());
                self.cache.advance_group(group, sequence.tokens.len());
            }
            sequence.checkpoint_lengths = lengths;
        }
        self.running.insert(self.running.partition_point(|other| other.arrival <= sequence.arrival), sequence);
        true
    }
}
