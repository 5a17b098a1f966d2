//! A program and its scheduler: runs what is planned.

use std::time::{Duration, Instant};

use ingle_graph::{Quota, Store};

use crate::{
    Capacity, Compiled, Error, Layers,
    cache::PageCopy,
    scheduler::{Next, Plan, Row, Scheduler},
};

/// A model with its scheduler, and the step that was last planned.
pub struct Runner<T> {
    pub model: Compiled,
    pub scheduler: Scheduler<T>,
    pub plan: Plan,
}

impl<T> Runner<T> {
    pub fn new(model: Compiled, capacity: Capacity) -> Self {
        let quota = Quota::new(&model.program.residence().footprints);
        let scheduler = Scheduler::new(capacity, Layers::of(model.program.graph()), quota);
        Self { model, scheduler, plan: Plan::default() }
    }

    pub fn plan(&mut self) {
        self.scheduler.plan(&mut self.plan);
    }

    /// Gives back about `bytes` of the memory that holds idle prefixes.
    pub fn shrink(&mut self, bytes: usize) -> Result<(), Error> {
        let cache = &mut self.scheduler.cache;
        for PageCopy { store, from, to } in cache.shrink(bytes) {
            self.model.program.copy(store, from, to)?;
        }
        for store in [Store::Pages, Store::WindowPages, Store::States] {
            self.model.program.truncate(store, cache.quota.granted(store))?;
        }
        Ok(())
    }

    /// Starts the plan on the device, and says whether it has a step to wait for. A sequence that waits for an image
    /// has its copies made all the same.
    pub fn submit(&mut self) -> Result<bool, Error> {
        let Plan { copies, step, image_rows, .. } = &self.plan;
        // Pages name prefixes even where every layer has a window, but then they hold nothing.
        let layers = self.scheduler.cache.pools.layers;
        for copy in copies.iter().filter(|copy| layers.bytes(copy.store) > 0) {
            self.model.program.copy(copy.store, copy.from, copy.to)?;
        }
        if step.tokens().is_empty() {
            return Ok(false);
        }
        self.model.submit(step, image_rows, self.model.text.nodes.clone())?;
        Ok(true)
    }

    /// Runs the plan, processes each row of logits in order, and gives the time that the device took. After a failure,
    /// the scheduler must be cleared.
    pub fn run(&mut self, mut process_logits: impl FnMut(Row<T>, &[f32]) -> Next) -> Result<Duration, Error> {
        let vocabulary = self.model.vocabulary();
        let start = Instant::now();
        let logits = if self.submit()? { self.model.read_logits(&self.plan.step)? } else { &[] };
        let time = start.elapsed();
        self.scheduler.advance(|row| {
            let logits = &logits[row.index * vocabulary..][..vocabulary];
            process_logits(row, logits)
        });
        Ok(time)
    }
}
