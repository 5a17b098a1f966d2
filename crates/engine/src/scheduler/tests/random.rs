//! Any mix of requests on any kind of model, with too few pages and checkpoints. The bench checks every read.

use ingle_graph::{Footprint, PAGE_TOKENS};
use ingle_memory::Budget;
use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};

use super::{
    bench::{Bench, CONTROL, layers},
    *,
};

const MOST_BEAMS: usize = 4;

#[derive(Clone, Debug)]
enum Kind {
    Reply,
    Scored,
    Restored(Index),
    Cancelled,
    Beams(usize),
    Drafts,
}

#[derive(Clone, Debug)]
struct Request {
    kind: Kind,
    /// It starts with so much of one of the earlier texts, and goes on with its own.
    earlier: Index,
    shared: usize,
    own: Vec<Token>,
    length: usize,
    /// How many steps come before the next request.
    steps: usize,
    /// The bytes that another program then asks for.
    pressure: Option<usize>,
    /// In those steps, the sequences are paused whose final lengths are multiples of this.
    paused: Option<usize>,
}

fn request() -> impl Strategy<Value = Request> {
    let kind = prop_oneof![
        4 => Just(Kind::Reply),
        1 => Just(Kind::Scored),
        1 => any::<Index>().prop_map(Kind::Restored),
        1 => Just(Kind::Cancelled),
        1 => (1..=MOST_BEAMS).prop_map(Kind::Beams),
        1 => Just(Kind::Drafts),
    ];
    let own = vec(prop_oneof![9 => 0..2_u32, 1 => Just(CONTROL)], 1..40);
    (
        kind,
        any::<Index>(),
        0..150_usize,
        own,
        1..120_usize,
        0..30_usize,
        option::weighted(0.2, 1..400_usize),
        option::of(1..4_usize),
    )
        .prop_map(|(kind, earlier, shared, own, length, steps, pressure, paused)| Request {
            kind,
            earlier,
            shared,
            own,
            length,
            steps,
            pressure,
            paused,
        })
}

/// Runs until the sequences of the sequence group are over.
fn finish_group(bench: &mut Bench) {
    while bench.scheduler.running.iter().chain(&bench.scheduler.waiting).any(|sequence| sequence.group.is_some()) {
        bench.step(usize::MAX);
    }
}

/// Starts a request with this prompt. A sequence group also runs to its end.
fn start(bench: &mut Bench, Request { kind, length, .. }: &Request, prompt: Vec<Token>) {
    let sequence = Sequence::new(prompt.clone(), *length);
    let context = bench.scheduler.capacity.context;
    match kind {
        Kind::Reply => bench.submit(sequence),
        Kind::Scored => bench.submit(sequence.with_all_logits()),
        Kind::Cancelled => bench.submit(Sequence::new(prompt, context)),
        Kind::Restored(first) => {
            let mut lengths = vec![first.index(prompt.len()) + 1, prompt.len()];
            lengths.dedup();
            let load = |store, place, entry| bench.device.load(store, place, entry, &prompt);
            bench.scheduler.cache.restore(Salt::default(), &prompt, &lengths, load).unwrap();
            bench.add(&[prompt, vec![1]].concat(), *length);
        }
        Kind::Beams(count) => {
            let mut beams = vec![prompt.clone()];
            bench.scheduler.add(Sequence::new(prompt.clone(), 0).in_group(1));
            for _ in 0..length % 20 {
                finish_group(bench);
                beams = bench.branch(&beams, *count, prompt.len());
            }
        }
        Kind::Drafts => {
            let mut history = prompt.clone();
            for round in 0..length % 6 {
                finish_group(bench);
                let draft = Sequence::new(history.clone(), history.len() + 3);
                bench.scheduler.add(draft.with_prompt(prompt.len()).in_group(1));
                history.extend(vec![round as Token % 2; 1 + round % 3]);
            }
        }
    }
    finish_group(bench);
    bench.scheduler.cache.end_group(1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_sequence_finishes_and_sees_only_its_own_history_in_bounded_memory(
        window in option::of(1..70_usize),
        is_recurrent in any::<bool>(),
        context in prop_oneof![Just(150_usize), 150..600_usize],
        (batch, sequences, chunk) in (1..40_usize, 1..8_usize, 1..50_usize),
        (draft_length, checkpoints) in (0..20_usize, 1..10_usize),
        (budget, idle_bytes) in (option::of(450..1500_usize), option::of(0..200_000_usize)),
        requests in vec(request(), 1..12),
    ) {
        let layers = layers(window, is_recurrent);
        let budget = Budget::new(budget.map_or(usize::MAX, |bytes| bytes + if window.is_some() { 900 } else { 0 }));
        let quota = Quota::new(&[Footprint::with_sizes(budget.clone(), |store| layers.bytes(store))]);
        let mut bench = Bench::within(Capacity { context, batch, sequences }, layers, quota);
        if let Some(idle_bytes) = idle_bytes {
            bench.scheduler.limit_cache(CacheLimits { running_tokens: Some(context), idle_bytes });
        }
        bench.draft_length = draft_length;
        bench.scheduler.prefill_budget = chunk;
        bench.scheduler.limit_checkpoints(checkpoints);
        let mut prompts = vec![vec![1; 90]];
        let mut replies = Vec::new();
        for request in &requests {
            let texts = [&prompts[..], &bench.finished].concat();
            let earlier = request.earlier.get(&texts);
            let prompt = [&earlier[..request.shared.min(earlier.len()).min(90)], &request.own].concat();
            start(&mut bench, request, prompt.clone());
            bench.scheduler.pause(|length| request.paused.is_some_and(|divisor| length % divisor == 0));
            for _ in 0..request.steps {
                // The bench checks that a step is never empty, as it would be if paused sequences held up another.
                let Scheduler { running, waiting, .. } = &bench.scheduler;
                if running.iter().chain(waiting).any(|sequence| !sequence.is_paused) { bench.step(usize::MAX); }
            }
            bench.scheduler.pause(|_| false);
            bench.scheduler.sweep(|&length| length == context);
            if let Some(bytes) = request.pressure {
                bench.shrink(bytes);
            }
            if matches!(request.kind, Kind::Reply | Kind::Scored) {
                replies.push((prompt.clone(), request.length.max(prompt.len())));
            }
            prompts.push(prompt);
        }
        bench.drain();
        for (prompt, length) in replies {
            prop_assert!(bench.finished.iter().any(|text| text.starts_with(&prompt) && text.len() == length));
        }

        // One more checkpoint is made before one goes, and a restored one is on its way.
        let cache = &mut bench.scheduler.cache;
        let kept = checkpoints + 2 + 2 * MOST_BEAMS;
        let pages = window.map_or(0, |window| window.div_ceil(PAGE_TOKENS) + 1);
        let PoolSizes { window_pages, states } = cache.pools.sizes();
        prop_assert!(window_pages <= (kept + sequences) * pages + batch.div_ceil(PAGE_TOKENS) + sequences);
        prop_assert!(states <= kept + 2 * sequences);
        cache.checkpoints.remove(&mut cache.allocator, &mut cache.pools, |_| true);
        prop_assert!(idle_bytes.is_some() || cache.allocator.size() <= context.div_ceil(PAGE_TOKENS));
        bench.shrink(usize::MAX);
        prop_assert_eq!(budget.left(), budget.total(), "a page or a state was never given back");
    }
}
