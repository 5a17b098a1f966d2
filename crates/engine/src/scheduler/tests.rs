//! The scheduler and the page table, against a stand-in for a model.

use std::collections::HashMap;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

/// The token in each place of each page.
type Cache = HashMap<PageId, [Token; PAGE_TOKENS]>;

/// Each sequence owns the length at which it stops.
struct Bench {
    scheduler: Scheduler<usize>,
    cache: Cache,
    /// How many tokens a decoding sequence guesses. The guess is all ones.
    guesses: usize,
    /// The length of the history of each row that was heard.
    heard: Vec<usize>,
}

impl Bench {
    fn new(context: usize, batch: usize, sequences: usize) -> Self {
        let scheduler = Scheduler::new(Capacity { context, batch, sequences });
        Self { scheduler, cache: Cache::new(), guesses: 0, heard: Vec::new() }
    }

    fn add(&mut self, tokens: &[Token], length: usize) -> &mut Self {
        self.scheduler.add(Sequence::new(tokens.into(), length));
        self
    }

    /// The history that each output finds in its pages.
    fn run(&mut self, Plan { copies, step, .. }: &Plan) -> Vec<Vec<Token>> {
        for (from, to) in copies {
            self.cache.insert(*to, self.cache[from]);
        }
        let mut histories = Vec::new();
        for span in step.spans() {
            let page = |position: usize| step.page(span, position) as PageId;
            for (&position, &token) in
                step.positions().iter().zip(step.tokens()).take(span.rows.end).skip(span.rows.start)
            {
                self.cache.entry(page(position)).or_default()[position % PAGE_TOKENS] = token;
            }
            let history = |row: usize| (0..=step.positions()[row]).map(|at| self.cache[&page(at)][at % PAGE_TOKENS]);
            let wanted = span.rows.clone().filter(|row| step.outputs().contains(row));
            histories.extend(wanted.map(|row| history(row).collect()));
        }
        histories
    }

    /// Runs every sequence to its end, on with ones but for a 0 in every seventh place. Gives the size of each step.
    fn drain(&mut self) -> Vec<usize> {
        let (mut plan, mut sizes, capacity) = (Plan::default(), Vec::new(), self.scheduler.capacity);
        while !self.scheduler.is_idle() {
            for sequence in self.scheduler.running().iter_mut().filter(|sequence| sequence.left() == 1) {
                sequence.guess = vec![1; self.guesses];
            }
            self.scheduler.plan(&mut plan);
            assert!((1..=capacity.batch).contains(&plan.step.tokens().len()));
            assert!(plan.step.outputs().len() <= capacity.limits().outputs);
            assert!(plan.step.positions().iter().all(|&position| position < capacity.context));
            assert!(plan.step.pages_needed() <= capacity.context.div_ceil(PAGE_TOKENS));
            sizes.push(plan.step.tokens().len());
            let histories = self.run(&plan);
            self.scheduler.advance(|row| {
                assert_eq!(histories[row.index], row.history);
                self.heard.push(row.history.len());
                match row.known {
                    Some(token) => Next::Token(token),
                    None if row.history.len() >= *row.owner => Next::Stop,
                    None => Next::Token((row.history.len() % 7 != 0).into()),
                }
            });
            self.scheduler.sweep(|_| false);
        }
        sizes
    }
}

fn counting(length: Token) -> Vec<Token> {
    (0..length).collect()
}

#[test]
fn a_long_prompt_goes_in_chunks_beside_a_decoding_sequence() {
    assert_eq!(Bench::new(256, 8, 4).add(&[1; 20], 21).add(&[2], 5).drain(), [8, 8, 7, 2, 1]);
}

#[test]
fn a_prompt_keeps_to_the_chunk_only_while_another_sequence_decodes() {
    let mut bench = Bench::new(256, 64, 4);
    bench.scheduler.chunk = 5;
    assert_eq!(bench.add(&[2], 3).add(&[1; 100], 1).drain(), [6, 6, 6, 64, 21]);
}

#[test]
fn a_short_prompt_does_not_wait_for_a_long_one_to_end() {
    let mut bench = Bench::new(256, 32, 4);
    bench.add(&[1; 200], 1).add(&[2; 10], 1).drain();
    assert_eq!(bench.heard, [10, 200]);
}

#[test]
fn more_copies_of_a_prompt_than_may_run_compute_its_full_pages_once() {
    let mut bench = Bench::new(1024, 64, 8);
    bench.scheduler.parallel = 2;
    (0..5).for_each(|_| _ = bench.add(&counting(161), 163));
    let sizes = bench.drain();
    assert_eq!(sizes.iter().sum::<usize>(), 160 + 5 * 3);
    assert!(sizes[3..].iter().all(|&size| size <= 2), "{sizes:?}");
}

#[test]
fn a_later_request_computes_only_what_follows_the_shared_pages() {
    let (mut bench, prompt) = (Bench::new(256, 64, 4), counting(48));
    for (tokens, computed) in [(prompt.clone(), 48), ([&prompt[..40], &[7; 3]].concat(), 11), (prompt.clone(), 8)] {
        assert_eq!(bench.add(&tokens, 1).drain(), [computed]);
    }
    assert_eq!(bench.add(&prompt[16..], 1).drain(), [32], "the same tokens at other positions are other pages");
}

#[test]
fn branches_of_a_sequence_share_its_pages_and_compute_one_token_each() {
    let (mut bench, mut branches) = (Bench::new(1024, 64, 8), vec![counting(100)]);
    bench.add(&branches[0], 1).drain();
    for _ in 0..40 {
        branches =
            (0..6).map(|token| [&branches[token % 2 % branches.len()][..], &[token as Token]].concat()).collect();
        branches.iter().for_each(|tokens| _ = bench.add(tokens, 1));
        assert_eq!(bench.drain(), [6]);
    }
    assert!(bench.cache.len() < 40, "six branches of nine pages each took {}", bench.cache.len());
}

#[test]
fn a_guess_is_kept_as_far_as_it_is_right() {
    let mut bench = Bench::new(256, 64, 8);
    bench.guesses = 4;
    // The steps reach the lengths 2, 7, 8, 13 and 15.
    assert_eq!(bench.add(&[1], 15).drain(), [1, 5, 5, 5, 5, 5]);
    assert_eq!(bench.heard, Vec::from_iter(1..=15));
}

#[test]
fn a_sequence_heard_whole_takes_nothing_from_the_cache_and_keeps_to_the_rows() {
    let mut bench = Bench::new(256, 64, 16);
    bench.add(&counting(40), 1).drain();
    bench.scheduler.add(Sequence::new(counting(40), 1).heard_whole());
    assert_eq!(bench.drain(), [16, 16, 8]);
    assert_eq!(bench.heard[1..], Vec::from_iter(1..=40));
}

#[test]
fn restored_tokens_are_reused_to_the_last_one_unless_loading_fails() {
    for (works, computed) in [(true, 3), (false, 40)] {
        let mut bench = Bench::new(48, 64, 4);
        let loaded = bench.scheduler.restore(&counting(37), |place, page| {
            bench.cache.insert(page, counting(48).as_chunks().0[place]);
            if works { Ok(()) } else { Err(()) }
        });
        assert_eq!((loaded.is_ok(), bench.add(&counting(40), 1).drain()), (works, vec![computed]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_sequence_finishes_and_sees_only_its_own_tokens_when_pages_are_short(
        batch in 1..40_usize,
        sequences in 1..12_usize,
        guesses in 0..20_usize,
        chunk in 1..50_usize,
        requests in vec((0..60_usize, vec(0..2_u32, 1..30), 1..=90_usize, any::<bool>()), 1..10),
    ) {
        let (mut bench, mut rows) = (Bench { guesses, ..Bench::new(90, batch, sequences) }, 0);
        bench.scheduler.chunk = chunk;
        for (shared, own, length, whole) in requests {
            let sequence = Sequence::new([vec![1; shared], own].concat(), length);
            rows += length.max(sequence.tokens.len()) + 1 - if whole { 1 } else { sequence.tokens.len() };
            bench.scheduler.add(if whole { sequence.heard_whole() } else { sequence });
        }
        bench.drain();
        prop_assert_eq!(bench.heard.len(), rows);
        prop_assert!(bench.scheduler.table.reserve(&mut Vec::new(), 90), "a page was never given back");
    }
}
