//! The cache under a memory budget: what it keeps, whom it lets wait, and whom it keeps apart.

use ingle_graph::{Footprint, PAGE_TOKENS};
use ingle_memory::Budget;

use super::{
    bench::{Bench, CONTROL, layers},
    *,
};

const CAPACITY: Capacity = Capacity { context: 100_000, batch: 256, sequences: 64 };
const UNBOUNDED: CacheLimits = CacheLimits { running_tokens: None, idle_bytes: usize::MAX };

/// A plain, a windowed and a recurrent model.
fn kinds() -> [Layers; 3] {
    [layers(None, false), layers(Some(40), false), layers(None, true)]
}

/// A bench whose budget has `bytes`, of which a token's page takes one.
fn within(bytes: usize, layers: Layers, limits: CacheLimits) -> Bench {
    let quota = Quota::new(&[Footprint::with_sizes(Budget::new(bytes), |store| layers.bytes(store))]);
    let mut bench = Bench::within(CAPACITY, layers, quota);
    bench.scheduler.limit_cache(limits);
    bench
}

/// A message that no other `name` has, with the opening of a reply.
fn message(name: Token, length: usize) -> Vec<Token> {
    [vec![100 + name; length], vec![CONTROL, 5, 5]].concat()
}

/// Answers `prompt` with a few tokens, and says how many of the prompt's were computed.
fn answer(bench: &mut Bench, prompt: &[Token]) -> usize {
    bench.add(prompt, prompt.len() + 5).work() - 5
}

#[test]
fn eight_users_and_a_long_side_request_all_keep_their_prefixes_while_there_is_memory() {
    for layers in kinds() {
        let mut bench = within(1 << 30, layers, UNBOUNDED);
        (0..8).for_each(|user| _ = answer(&mut bench, &message(user, 1000)));
        answer(&mut bench, &message(9, 5000));
        for user in 0..8 {
            assert!(
                answer(&mut bench, &[message(user, 1000), message(20, 7)].concat()) <= 10 + PAGE_TOKENS,
                "{layers:?}"
            );
        }
    }
}

#[test]
fn idle_prefixes_grow_the_cache_only_to_their_limit_or_to_the_given_context() {
    let idle_bytes = 50 * 4096;
    for (running_tokens, pages) in [(None, 50 + 7), (Some(100 * PAGE_TOKENS), 150)] {
        let mut bench = within(1 << 30, layers(None, false), CacheLimits { running_tokens, idle_bytes });
        (0..100).for_each(|user| _ = answer(&mut bench, &message(user, 100)));
        assert_eq!(bench.scheduler.cache.allocator.size(), pages);
    }
}

#[test]
fn one_off_requests_do_not_push_out_a_conversation() {
    for layers in kinds() {
        let mut bench = within(3000, layers, UNBOUNDED);
        bench.scheduler.limit_checkpoints(6);
        let mut history = message(0, 1000);
        answer(&mut bench, &history);
        for turn in 1..10 {
            history.extend(message(turn, 40));
            assert!(answer(&mut bench, &history) <= 43 + 3 + PAGE_TOKENS, "{layers:?} in turn {turn}");
            (0..20).for_each(|other| _ = answer(&mut bench, &message(100 * turn + other, 500)));
        }
    }
}

#[test]
fn more_requests_than_fit_take_turns_and_all_finish() {
    for layers in kinds() {
        let mut bench = within(1500, layers, UNBOUNDED);
        (0..64).for_each(|user| _ = bench.add(&message(user, 50), 300));
        bench.drain();
        assert_eq!(bench.finished.iter().filter(|text| text.len() == 300).count(), 64);
    }
}

#[test]
fn short_requests_pass_one_that_does_not_fit_yet_and_do_not_delay_it() {
    let mut bench = within(1024, layers(None, false), UNBOUNDED);
    bench.add(&message(0, 500), 600).add(&message(1, 900), 0).add(&message(2, 2), 8);
    // New requests keep coming, each of which runs for longer than the first.
    let mut steps = 0;
    while !bench.finished.iter().any(|text| text.len() == 903) {
        bench.add(&message(3 + steps, 2), 150).step(usize::MAX);
        steps += 1;
    }
    assert_eq!(Vec::from_iter(bench.finished.iter().map(Vec::len)), [8, 600, 903]);
    assert!(steps < 110, "{steps}");
}

#[test]
fn a_request_that_does_not_fit_alone_is_named() {
    let mut bench = within(1024, layers(None, false), UNBOUNDED);
    bench.add(&message(0, 1100), 7).add(&message(1, 10), 8).scheduler.plan(&mut Plan::default());
    assert_eq!(bench.scheduler.starved().map(|sequence| sequence.owner), Some(7));
}

#[test]
fn a_prefix_serves_only_its_own_salt() {
    for layers in kinds() {
        let mut bench = within(1 << 30, layers, UNBOUNDED);
        let mut work = |salts: &[u128]| {
            for &salt in salts {
                let mut sequence = Sequence::new(message(0, 100), 0);
                sequence.salt = Salt::Shared(salt);
                bench.submit(sequence);
            }
            bench.work()
        };
        assert_eq!([work(&[1]), work(&[2, 3]), work(&[1]), work(&[3])], [103, 206, 1, 1], "{layers:?}");
    }
}

#[test]
fn shrinking_keeps_the_prefixes_that_would_be_evicted_last() {
    for layers in kinds() {
        let mut bench = within(1 << 30, layers, UNBOUNDED);
        (0..4).for_each(|user| _ = answer(&mut bench, &message(user, 1000)));
        let before = bench.scheduler.cache.granted_bytes();
        bench.shrink(2500);
        assert!(bench.scheduler.cache.granted_bytes() <= before - 2500);
        let [kept, evicted] = [3, 0].map(|user| answer(&mut bench, &message(user, 1000)));
        assert!(kept <= PAGE_TOKENS && evicted == 1003, "{layers:?}: {kept} and {evicted}");
    }
}

#[test]
fn a_long_tool_loop_leaves_checkpoints_all_along_its_history() {
    for layers in &kinds()[1..] {
        let mut bench = within(1 << 30, *layers, UNBOUNDED);
        bench.scheduler.limit_checkpoints(8);
        let start = message(0, 2000);
        let mut history = start.clone();
        for call in 1..40 {
            answer(&mut bench, &history);
            history.extend(message(call, 60));
        }
        // Four of the eight are for its next turn.
        assert!(answer(&mut bench, &[start, message(99, 60)].concat()) <= 63 + history.len() / 4, "{layers:?}");
    }
}
