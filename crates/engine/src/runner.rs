//! A program and its scheduler: runs what is planned.

use std::time::{Duration, Instant};

use ingle_graph::{Program, Step, Value};

use crate::{
    Capacity, Error, Layers,
    images::ImageRows,
    scheduler::{Next, Plan, Row, Scheduler},
};

/// A model on a device.
pub struct Compiled {
    /// The model's program, compiled for [`Capacity::limits`].
    pub program: Box<dyn Program>,
    /// How many logits the model gives for a token.
    pub vocabulary: usize,
    /// The inputs of a vision model: one that is 1 for a token and 0 for an image's row, and one for those rows.
    pub image_inputs: Option<[Value; 2]>,
}

impl Compiled {
    /// Writes the image inputs. Call it before each step, even one without images.
    pub(crate) fn write_images(&mut self, step: &Step, image_rows: &[ImageRows]) -> Result<(), ingle_graph::Error> {
        let Some([mask_input, row_input]) = self.image_inputs else { return Ok(()) };
        let count = step.tokens().len();
        let width = self.program.graph().width(row_input);
        let mut mask = vec![1.0; count];
        let mut all = vec![0.0; count * width];
        for ImageRows { rows, embeddings, first } in image_rows {
            mask[rows.clone()].fill(0.0);
            all[rows.start * width..rows.end * width]
                .copy_from_slice(&embeddings[first * width..][..rows.len() * width]);
        }
        self.program.write(mask_input, &mask)?;
        self.program.write(row_input, &all)
    }
}

/// A model with its scheduler, and the step that was last planned.
pub struct Runner<T> {
    pub model: Compiled,
    pub scheduler: Scheduler<T>,
    pub plan: Plan,
}

impl<T> Runner<T> {
    pub fn new(model: Compiled, capacity: Capacity) -> Self {
        let scheduler = Scheduler::new(capacity, Layers::of(model.program.graph()));
        Self { model, scheduler, plan: Plan::default() }
    }

    pub fn plan(&mut self) {
        self.scheduler.plan(&mut self.plan);
    }

    /// Runs the plan, processes each row of logits, and gives the time that the device took.
    /// A failure ends every sequence.
    pub fn run(&mut self, mut process_logits: impl FnMut(Row<T>, &[f32]) -> Next) -> Result<Duration, Error> {
        let Plan { copies, step, image_rows, .. } = &self.plan;
        let vocabulary = self.model.vocabulary;
        let start = Instant::now();
        // Pages name prefixes even where every layer has a window, but then they hold nothing.
        let layers = self.scheduler.cache.pools.layers;
        let mut copies = copies.iter().filter(|copy| layers.bytes(copy.store) > 0);
        let copied = copies.try_for_each(|copy| self.model.program.copy(copy.store, copy.from, copy.to));
        let ran = match copied {
            // A sequence that waits for an image has its copies made all the same.
            Ok(()) if step.tokens().is_empty() => Ok(&[][..]),
            Ok(()) => self.model.write_images(step, image_rows).and_then(|()| self.model.program.run(step)),
            Err(error) => Err(error),
        };
        match ran {
            Ok(logits) => {
                let time = start.elapsed();
                self.scheduler.advance(|row| {
                    let logits = &logits[row.index * vocabulary..][..vocabulary];
                    process_logits(row, logits)
                });
                Ok(time)
            }
            Err(error) => {
                self.scheduler.clear();
                Err(error.into())
            }
        }
    }
}
