//! Decides which tokens go into each step. It knows nothing of models or tensors.

use std::collections::VecDeque;

use ingle_graph::{PAGE_TOKENS, Step};
use ingle_text::Token;

use crate::{
    Capacity,
    pages::{PageId, PageTable},
};

/// A request's tokens, and how far the model has got with them.
pub struct Sequence<T> {
    /// The prompt and all that was generated.
    pub tokens: Vec<Token>,
    /// How many tokens were found in the cache when it first ran.
    pub reused: Option<usize>,
    pub owner: T,
    computed: usize,
    scheduled: usize,
    pages: Vec<PageId>,
}

pub struct Scheduler<T> {
    capacity: Capacity,
    table: PageTable,
    /// Oldest first. Each has pages for all its tokens once a step is planned.
    running: Vec<Sequence<T>>,
    waiting: VecDeque<Sequence<T>>,
}

impl<T> Scheduler<T> {
    pub fn new(capacity: Capacity) -> Self {
        let table = PageTable::new(capacity.context.div_ceil(PAGE_TOKENS));
        Self { capacity, table, running: Vec::new(), waiting: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// `tokens` are at least one, and no more than the context.
    pub fn add(&mut self, tokens: Vec<Token>, owner: T) {
        self.waiting.push_back(Sequence { tokens, reused: None, owner, computed: 0, scheduled: 0, pages: Vec::new() });
    }

    /// Takes out the sequences whose owners `pick` chooses. Their full pages stay to be found again.
    pub fn remove(&mut self, pick: impl Fn(&T) -> bool) -> Vec<T> {
        let mut removed: Vec<_> = self.running.extract_if(.., |sequence| pick(&sequence.owner)).collect();
        while let Some(place) = self.waiting.iter().position(|sequence| pick(&sequence.owner)) {
            removed.extend(self.waiting.remove(place));
        }
        removed.iter().for_each(|sequence| self.table.release(&sequence.pages));
        removed.into_iter().map(|sequence| sequence.owner).collect()
    }

    /// Fills `step` with a token of every sequence that is decoding, and prompt chunks for the rest of the budget.
    pub fn plan(&mut self, step: &mut Step) {
        let mut next = 0;
        while let Some(sequence) = self.running.get_mut(next) {
            if self.table.reserve(&mut sequence.pages, sequence.tokens.len()) {
                next += 1;
            } else if let Some(mut newest) = self.running.pop() {
                self.table.release(&std::mem::take(&mut newest.pages));
                self.waiting.push_front(newest);
            }
        }
        while self.running.len() < self.capacity.limits().outputs && self.admit() {}

        step.clear();
        let left = |sequence: &Sequence<T>| sequence.tokens.len() - sequence.computed;
        let mut spare = self.capacity.batch - self.running.iter().filter(|sequence| left(sequence) == 1).count();
        for sequence in &mut self.running {
            let left = left(sequence);
            sequence.scheduled = if left == 1 { 1 } else { left.min(spare) };
            spare -= if left == 1 { 0 } else { sequence.scheduled };
            if sequence.scheduled > 0 {
                let tokens = &sequence.tokens[sequence.computed..][..sequence.scheduled];
                step.push(tokens, sequence.computed, &sequence.pages, usize::from(sequence.scheduled == left));
            }
        }
    }

    /// Starts the first waiting sequence, if there are pages for all its tokens.
    fn admit(&mut self) -> bool {
        let Some(mut sequence) = self.waiting.pop_front() else { return false };
        // The last token is always computed, because its logits are not kept.
        sequence.pages = self.table.share_prefix(&sequence.tokens[..sequence.tokens.len() - 1]);
        sequence.computed = sequence.pages.len() * PAGE_TOKENS;
        if !self.table.reserve(&mut sequence.pages, sequence.tokens.len()) {
            self.table.release(&std::mem::take(&mut sequence.pages));
            self.waiting.push_front(sequence);
            return false;
        }
        sequence.reused.get_or_insert(sequence.computed);
        self.running.push(sequence);
        true
    }

    /// Records that the planned step has run, and calls `extend` for each of its outputs in order.
    ///
    /// `extend` adds a token, or has the sequence removed before the next plan. If it also changed earlier tokens,
    /// it returns true and the sequence is computed afresh.
    pub fn advance(&mut self, mut extend: impl FnMut(&mut Sequence<T>) -> bool) {
        let mut rewritten = Vec::new();
        for (place, sequence) in self.running.iter_mut().enumerate().filter(|(_, sequence)| sequence.scheduled > 0) {
            let before = sequence.computed;
            sequence.computed += std::mem::take(&mut sequence.scheduled);
            for page in before / PAGE_TOKENS..sequence.computed / PAGE_TOKENS {
                self.table.publish(&mut sequence.pages[..=page], sequence.tokens.as_chunks().0[page]);
            }
            if sequence.computed == sequence.tokens.len() && extend(sequence) {
                rewritten.push(place);
            }
        }
        for place in rewritten.into_iter().rev() {
            let mut sequence = self.running.remove(place);
            self.table.release(&std::mem::take(&mut sequence.pages));
            self.waiting.push_front(sequence);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Stands in for a model: checks that each token finds its own history in its pages, and gives that history.
    fn run(step: &Step, cache: &mut HashMap<(usize, usize), Token>) -> Vec<Vec<Token>> {
        let mut histories = Vec::new();
        for span in step.spans() {
            let slot = |position: usize| (step.page(span, position), position % PAGE_TOKENS);
            cache.extend(span.rows.clone().map(|row| (slot(step.positions()[row]), step.tokens()[row])));
            let wanted = span.rows.clone().filter(|row| step.outputs().contains(row));
            histories.extend(wanted.map(|row| (0..=step.positions()[row]).map(|at| cache[&slot(at)]).collect()));
        }
        histories
    }

    /// Runs sequences, each owning its final length, to the end. Returns the tokens in each step.
    fn drain(scheduler: &mut Scheduler<usize>, cache: &mut HashMap<(usize, usize), Token>) -> Vec<usize> {
        let (mut step, mut sizes) = (Step::default(), Vec::new());
        while !scheduler.is_idle() {
            scheduler.plan(&mut step);
            assert!((1..=scheduler.capacity.batch).contains(&step.tokens().len()));
            assert!(step.pages_needed() <= scheduler.capacity.context.div_ceil(PAGE_TOKENS));
            sizes.push(step.tokens().len());
            let mut histories = run(&step, cache).into_iter();
            scheduler.advance(|sequence| {
                assert_eq!(histories.next().as_ref(), Some(&sequence.tokens));
                match sequence.tokens.len() < sequence.owner {
                    true => sequence.tokens.push(sequence.tokens.iter().sum::<Token>() % 2),
                    false => sequence.owner = 0,
                }
                false
            });
            assert_eq!(histories.next(), None);
            scheduler.remove(|&length| length == 0);
        }
        sizes
    }

    #[test]
    fn a_long_prompt_goes_in_chunks_beside_a_decoding_sequence() {
        let mut scheduler = Scheduler::new(Capacity { context: 256, batch: 8, sequences: 4 });
        scheduler.add(vec![1; 20], 21);
        scheduler.add(vec![2], 5);
        assert_eq!(drain(&mut scheduler, &mut HashMap::new()), [8, 8, 7, 2, 1]);
    }

    #[test]
    fn a_later_request_computes_only_what_follows_the_shared_pages() {
        let mut scheduler = Scheduler::new(Capacity { context: 256, batch: 64, sequences: 4 });
        let (prompt, cache): (Vec<Token>, _) = ((0..48).collect(), &mut HashMap::new());
        for (tokens, computed) in [(prompt.clone(), 48), ([&prompt[..40], &[7; 3]].concat(), 11), (prompt.clone(), 16)]
        {
            scheduler.add(tokens, 1);
            assert_eq!(drain(&mut scheduler, cache), [computed]);
        }
        scheduler.add(prompt[16..].to_vec(), 1);
        assert_eq!(drain(&mut scheduler, cache), [32], "the same tokens at other positions are not the same pages");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_sequence_finishes_and_sees_only_its_own_tokens_when_pages_are_short(
            batch in 1..40_usize,
            sequences in 1..6_usize,
            requests in vec((0..60_usize, vec(0..2_u32, 1..30), 1..=96_usize), 1..10),
        ) {
            let mut scheduler = Scheduler::new(Capacity { context: 96, batch, sequences });
            for (shared, own, length) in requests {
                scheduler.add([vec![1; shared], own].concat(), length);
            }
            drain(&mut scheduler, &mut HashMap::new());
            prop_assert!(scheduler.table.reserve(&mut Vec::new(), 96), "a page was never given back");
        }
    }
}
