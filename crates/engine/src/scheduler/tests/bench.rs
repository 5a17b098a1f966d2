//! Drives a scheduler as the engine does, and checks each step.

use ingle_graph::{Quota, Store};
use ingle_text::Token;

use super::device::Device;
use crate::{
    Capacity, Layers,
    cache::PoolSizes,
    scheduler::{Next, Plan, Scheduler, Sequence},
};

/// The one control token.
pub const CONTROL: Token = 9_999_999;

pub fn layers(window: Option<usize>, is_recurrent: bool) -> Layers {
    Layers { window, page_bytes: 16, window_page_bytes: 16, state_bytes: is_recurrent.into() }
}

/// Each sequence owns the length at which it stops. It goes on with ones, but for a 0 in every seventh place.
pub struct Bench {
    pub scheduler: Scheduler<usize>,
    pub device: Device,
    /// How many tokens a decoding sequence drafts. The draft is all ones.
    pub draft_length: usize,
    /// The length of the history of each row that was processed.
    pub processed: Vec<usize>,
    /// The history with which each sequence stopped.
    pub finished: Vec<Vec<Token>>,
    submitted: u64,
}

impl Bench {
    pub fn new(context: usize, batch: usize, sequences: usize) -> Self {
        Self::with(Capacity { context, batch, sequences }, layers(None, false))
    }

    pub fn with(capacity: Capacity, layers: Layers) -> Self {
        Self::within(capacity, layers, Quota::default())
    }

    pub fn within(capacity: Capacity, layers: Layers, quota: Quota) -> Self {
        let scheduler = Scheduler { control_tokens: vec![CONTROL], ..Scheduler::new(capacity, layers, quota) };
        Self {
            scheduler,
            device: Device::new(layers),
            draft_length: 0,
            processed: Vec::new(),
            finished: Vec::new(),
            submitted: 0,
        }
    }

    pub fn add(&mut self, tokens: &[Token], length: usize) -> &mut Self {
        self.submit(Sequence::new(tokens.into(), length));
        self
    }

    /// Queues the sequence of the latest request.
    pub fn submit(&mut self, mut sequence: Sequence<usize>) {
        self.submitted += 1;
        sequence.arrival = self.submitted;
        self.scheduler.add_request(sequence);
    }

    /// Gives back about `bytes`, as for another program.
    pub fn shrink(&mut self, bytes: usize) {
        let moves = self.scheduler.cache.shrink(bytes);
        self.device.shrink(&moves, &self.scheduler.cache.quota);
    }

    /// Runs a step, and gives its size. Then the sequences that are to stop at the length `cancelled` are taken out.
    pub fn step(&mut self, cancelled: usize) -> usize {
        let mut plan = Plan::default();
        let capacity = self.scheduler.capacity;
        for sequence in self.scheduler.running().iter_mut().filter(|sequence| sequence.uncomputed() == 1) {
            sequence.draft = vec![1; self.draft_length];
        }
        self.scheduler.plan(&mut plan);
        let step = &plan.step;
        assert!((1..=capacity.batch).contains(&step.tokens().len()));
        assert!(step.outputs().len() <= capacity.limits().outputs);
        assert!(step.positions().iter().all(|&position| position < capacity.context));
        let cache = &self.scheduler.cache;
        let PoolSizes { window_pages, states } = cache.pools.sizes();
        for (store, size) in
            [(Store::Pages, cache.allocator.size()), (Store::WindowPages, window_pages), (Store::States, states)]
        {
            assert!(size <= cache.quota.granted(store), "{store:?} has outgrown its quota");
        }

        let mut histories = Vec::new();
        let mut rows = Vec::new();
        let planned = self.scheduler.running.iter().filter(|sequence| sequence.scheduled > 0);
        for (sequence, span) in planned.zip(step.spans()) {
            assert!(!sequence.is_paused);
            let history = [&sequence.tokens[..], &sequence.draft].concat();
            for (row, position) in span.rows.clone().zip(sequence.computed..) {
                assert_eq!((step.positions()[row], step.generated()[row]), (position, position >= sequence.prompt));
                if step.outputs().contains(&row) {
                    rows.push(history[..=position].to_vec());
                }
            }
            histories.push(history[..sequence.computed + sequence.scheduled].to_vec());
        }
        self.device.run(&plan, &histories);
        self.scheduler.advance(|row| {
            assert_eq!(rows[row.index], row.history);
            self.processed.push(row.history.len());
            match row.known {
                Some(token) => Next::Token(token),
                None if row.history.len() >= *row.owner => {
                    self.finished.push(row.history.into());
                    Next::Stop
                }
                None => Next::Token((row.history.len() % 7 != 0).into()),
            }
        });
        self.scheduler.sweep(|&length| length == cancelled);
        step.tokens().len()
    }

    /// Runs every sequence to its end, and gives the size of each step.
    pub fn drain(&mut self) -> Vec<usize> {
        let mut sizes = Vec::new();
        while !self.scheduler.is_idle() {
            sizes.push(self.step(usize::MAX));
        }
        sizes
    }

    /// Runs every sequence to its end, and says how many tokens that took.
    pub fn work(&mut self) -> usize {
        self.drain().iter().sum()
    }

    /// Has `count` beams branch from two of `parents` by one token each, and gives them.
    pub fn branch(&mut self, parents: &[Vec<Token>], count: usize, prompt: usize) -> Vec<Vec<Token>> {
        let branch = |beam: usize| [&parents[beam % 2 % parents.len()][..], &[beam as Token]].concat();
        let beams = Vec::from_iter((0..count).map(branch));
        for beam in &beams {
            self.scheduler.add_first(Sequence::new(beam.clone(), 0).with_prompt(prompt).in_group(1));
        }
        beams
    }
}
