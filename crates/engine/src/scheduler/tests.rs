//! The scheduler and the cache, against a stand-in for a model.

mod bench;
mod checkpoints;
mod device;
mod images;
mod memory;
mod random;

use self::bench::Bench;
use super::*;
use crate::cache::{PoolSizes, Salt};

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
    bench.scheduler.prefill_budget = 5;
    assert_eq!(bench.add(&[2], 3).add(&[1; 100], 1).drain(), [6, 6, 6, 64, 21]);
}

#[test]
fn a_short_prompt_does_not_wait_for_a_long_one_to_end() {
    let mut bench = Bench::new(256, 32, 4);
    bench.add(&[1; 200], 1).add(&[2; 10], 1).drain();
    assert_eq!(bench.processed, [10, 200]);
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
    let mut bench = Bench::new(256, 64, 4);
    let prompt = counting(48);
    for (tokens, computed) in [(prompt.clone(), 48), ([&prompt[..40], &[7; 3]].concat(), 11), (prompt.clone(), 8)] {
        assert_eq!(bench.add(&tokens, 1).drain(), [computed]);
    }
    assert_eq!(bench.add(&prompt[16..], 1).drain(), [32], "the same tokens at other positions are other pages");
}

#[test]
fn branches_of_a_sequence_share_its_pages_and_compute_one_token_each() {
    let mut bench = Bench::new(1024, 64, 8);
    let mut branches = vec![counting(100)];
    bench.add(&branches[0], 1).drain();
    for _ in 0..40 {
        branches =
            (0..6).map(|token| [&branches[token % 2 % branches.len()][..], &[token as Token]].concat()).collect();
        branches.iter().for_each(|tokens| _ = bench.add(tokens, 1));
        assert_eq!(bench.drain(), [6]);
    }
    let pages = bench.scheduler.cache.allocator.size();
    assert!(pages < 40, "six branches of nine pages each took {pages}");
}

#[test]
fn a_draft_is_accepted_as_far_as_it_is_right() {
    let mut bench = Bench::new(256, 64, 8);
    bench.draft_length = 4;
    // The steps reach the lengths 2, 7, 8, 13 and 15.
    assert_eq!(bench.add(&[1], 15).drain(), [1, 5, 5, 5, 5, 5]);
    assert_eq!(bench.processed, Vec::from_iter(1..=15));
}

#[test]
fn a_sequence_with_all_logits_takes_nothing_from_the_cache_and_keeps_to_the_rows() {
    let mut bench = Bench::new(256, 64, 16);
    bench.add(&counting(40), 1).drain();
    bench.scheduler.add(Sequence::new(counting(40), 1).with_all_logits());
    assert_eq!(bench.drain(), [16, 16, 8]);
    assert_eq!(bench.processed[1..], Vec::from_iter(1..=40));
}

#[test]
fn restored_tokens_are_reused_to_the_last_one_unless_loading_fails() {
    for (works, computed) in [(true, 3), (false, 40)] {
        let mut bench = Bench::new(48, 64, 4);
        let loaded = bench.scheduler.cache.restore(Salt::default(), &counting(37), &[37], |store, place, page| {
            bench.device.load(store, place, page, &counting(if works { 48 } else { 20 }))
        });
        assert_eq!((loaded.is_ok(), bench.add(&counting(40), 1).drain()), (works, vec![computed]));
    }
}
