//! A program and its scheduler: runs what is planned.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ingle_graph::Program;

use crate::{
    Capacity, Error,
    scheduler::{Next, Plan, Row, Scheduler},
};

/// A model on a device.
pub struct Compiled {
    /// Compiled for [`Capacity::limits`].
    pub program: Box<dyn Program>,
    /// How many logits it gives for a token.
    pub vocabulary: usize,
}

pub struct Runner<T> {
    pub model: Compiled,
    pub scheduler: Scheduler<T>,
    pub plan: Plan,
}

impl<T> Runner<T> {
    pub fn new(model: Compiled, capacity: Capacity) -> Self {
        Self { model, scheduler: Scheduler::new(capacity), plan: Plan::default() }
    }

    pub fn plan(&mut self) {
        self.scheduler.plan(&mut self.plan);
    }

    /// Runs the plan, has each row heard, and gives the time that the device took. A failure ends every sequence.
    pub fn run(&mut self, mut hear: impl FnMut(Row<T>, &[f32]) -> Next) -> Result<Duration, Error> {
        let (Compiled { program, vocabulary }, start) = (&mut self.model, Instant::now());
        let copied = self.plan.copies.iter().try_for_each(|&(from, to)| program.copy_page(from, to));
        match copied.and_then(|()| program.run(&self.plan.step)) {
            Ok(logits) => {
                let time = start.elapsed();
                self.scheduler.advance(|row| {
                    let logits = &logits[row.index * *vocabulary..][..*vocabulary];
                    hear(row, logits)
                });
                Ok(time)
            }
            Err(error) => {
                self.scheduler.clear();
                Err(Error::Device(Arc::new(error)))
            }
        }
    }
}
