//! Runs inputs that are wanted for their vectors, many to a step, and pools each one's rows.

use std::{
    collections::VecDeque,
    mem::take,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ingle_graph::{Limits, Step, Store, Task};
use ingle_models::ports;
use ingle_text::Token;

use crate::{
    Compiled, Error,
    cache::{Cache, Headroom, Need, PageTable},
};

/// The most tokens in a step while replies are under way, each of which pauses for it.
const BESIDE_REPLIES: usize = 16;
/// The most passages in a step of a recurrent model, since each takes a state.
const STATES: usize = 8;

/// How the vectors of an input's tokens become the input's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The tokens' vectors are all kept, one after another.
    None,
    /// The mean of the tokens' vectors.
    Mean,
    /// The first token's vector.
    Cls,
    /// The last token's vector.
    Last,
    /// The scores that the model's classifier gives the first token's vector.
    Rank,
}

/// One text, or a pair of them. It has at least one token, and no more than the context.
pub struct Passage {
    /// The tokens of both texts.
    pub tokens: Vec<Token>,
    /// How many of the tokens belong to the second text.
    pub second: usize,
}

/// Receives each passage's vector in order, or an error, after which nothing more may come.
type OnVector = Box<dyn FnMut(Result<Vec<f32>, Error>) + Send>;

/// Passages to embed. All requests to one engine have the same `pooling` and `output`.
pub struct EmbedRequest {
    /// The passages that are not done.
    pub passages: VecDeque<Passage>,
    /// How a passage's rows become its vector.
    pub pooling: Pooling,
    /// The name of the model's output whose rows are pooled. If it is one of [`ports::POOLED`], the hidden states are
    /// pooled and then go through that entry point.
    pub output: &'static str,
    /// Once this is set, the request is dropped without a word.
    pub cancelled: Arc<AtomicBool>,
    /// Receives the vectors, on the engine's thread.
    pub on_event: OnVector,
}

/// A request, and how far its first passage has got.
struct Job {
    request: EmbedRequest,
    computed: usize,
    /// A decoder's pages for the first passage. They are never published, so that nothing takes them for a prefix.
    page_table: PageTable,
    pooled: Vec<f32>,
    /// The vectors of the first passages, from the end of their step until they are delivered.
    finished: Vec<Vec<f32>>,
    /// The tokens and the wanted rows that its passages have in the planned step.
    planned: Vec<Planned>,
    /// Whether there is no memory for the first passage, even alone.
    is_starved: bool,
}

/// One passage's part of a step.
struct Planned {
    tokens: usize,
    output_rows: usize,
}

/// Batches the passages of all embedding requests.
#[derive(Default)]
pub struct Embedder {
    /// The requests, which take turns to fill a step first.
    jobs: VecDeque<Job>,
    step: Step,
    /// The page tables of the passages that end in the planned step.
    spent: Vec<PageTable>,
}

impl Embedder {
    pub fn add(&mut self, request: EmbedRequest) {
        self.jobs.push_back(Job {
            request,
            computed: 0,
            page_table: PageTable::default(),
            pooled: Vec::new(),
            finished: Vec::new(),
            planned: Vec::new(),
            is_starved: false,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Ends every request. Their pages are not given back.
    pub fn fail(&mut self, error: &Error) {
        self.jobs.drain(..).for_each(|mut job| (job.request.on_event)(Err(error.clone())));
    }

    /// Has each request start its first passage again, with no pages and no step planned.
    pub fn restart(&mut self) {
        self.spent.clear();
        for Job { request, .. } in take(&mut self.jobs) {
            self.add(request);
        }
    }

    /// Runs a step within `budget`. An encoder takes each passage whole, on scratch pages, so its steps must be long
    /// enough. A decoder borrows pages from `cache`, and does nothing while those are all in use.
    ///
    /// The error is the loss of a device, after which it must be [restarted](Self::restart). Any other ends every
    /// request.
    pub fn step(
        &mut self,
        model: &mut Compiled,
        cache: &mut Cache,
        mut budget: Limits,
        is_alone: bool,
    ) -> Result<(), Error> {
        if !is_alone {
            budget.tokens = budget.tokens.min(BESIDE_REPLIES);
        }
        self.sweep(cache, |job| job.request.cancelled.load(Ordering::Relaxed));
        let Some(output) = self.jobs.front().map(|job| job.request.output) else { return Ok(()) };
        let graph = model.program.graph();
        let is_encoder = graph.stores(&model.text).contains(&Store::Scratch);
        self.step.clear();
        for job in &mut self.jobs {
            if is_encoder {
                job.plan_whole(&mut self.step, &mut budget);
            } else {
                job.plan_in_chunks(&mut self.step, &mut budget, cache, &mut self.spent);
            }
        }
        if self.step.tokens().is_empty() {
            for Job { request, .. } in self.jobs.iter_mut().filter(|job| job.is_starved) {
                (request.on_event)(Err(cache.no_memory(request.passages[0].tokens.len())));
            }
            self.sweep(cache, |job| job.is_starved);
            return Ok(());
        }
        let wanted = model.text.output(output).or(model.text.output(ports::HIDDEN)).expect("the model has the output");
        let width = graph.width(wanted);
        // Whatever follows the wanted value, such as logits, leaves nothing in the cache.
        let writer = graph.nodes.iter().position(|node| node.outputs.contains(&wanted)).expect("a node writes it");
        let submitted = model.submit(&self.step, &[], model.text.nodes.start..writer + 1);
        let rows = submitted.and_then(|()| model.program.read(&self.step, wanted));
        self.spent.drain(..).for_each(|page_table| cache.release(page_table));
        let mut rows = match rows.map_err(Error::from) {
            Ok(rows) => rows.chunks(width),
            Err(error) => return self.end_step_with(error, cache),
        };
        for job in &mut self.jobs {
            job.advance(&mut rows);
            cache.pools.settle(&mut job.page_table.hybrid);
            cache.pools.trim(&mut job.page_table.hybrid, job.computed);
        }
        if let Err(error) = self.jobs.iter_mut().try_for_each(|job| job.deliver(model)) {
            return self.end_step_with(error.into(), cache);
        }
        self.jobs.rotate_left(1);
        self.sweep(cache, |job| job.request.passages.is_empty());
        Ok(())
    }

    /// Passes on the loss of a device. Any other `error` ends every request.
    fn end_step_with(&mut self, error: Error, cache: &mut Cache) -> Result<(), Error> {
        if let Error::DeviceLost(_) = error {
            return Err(error);
        }
        self.jobs.iter_mut().for_each(|job| cache.release(take(&mut job.page_table)));
        self.fail(&error);
        Ok(())
    }

    fn sweep(&mut self, cache: &mut Cache, is_over: impl Fn(&Job) -> bool) {
        self.jobs.retain_mut(|job| {
            let is_over = is_over(job);
            if is_over {
                cache.release(take(&mut job.page_table));
            }
            !is_over
        });
    }
}

impl Job {
    /// Adds whole passages to an encoder's `step`, while they fit in `budget`.
    fn plan_whole(&mut self, step: &mut Step, budget: &mut Limits) {
        for Passage { tokens, second } in &self.request.passages {
            let wanted = if self.request.pooling == Pooling::Last { 1 } else { tokens.len() };
            if tokens.len() > budget.tokens || wanted > budget.outputs {
                return;
            }
            step.push_uncached(tokens, wanted);
            step.mark_second_segment(*second);
            budget.tokens -= tokens.len();
            budget.outputs -= wanted;
            self.planned.push(Planned { tokens: tokens.len(), output_rows: wanted });
        }
    }

    /// Adds passages to a decoder's `step` while there are pages and `budget`. The last may be cut.
    fn plan_in_chunks(&mut self, step: &mut Step, budget: &mut Limits, cache: &mut Cache, spent: &mut Vec<PageTable>) {
        let EmbedRequest { passages, pooling, .. } = &self.request;
        let mut start = self.computed;
        let wants_all = *pooling != Pooling::Last;
        for Passage { tokens, second } in passages {
            let left = tokens.len() - start;
            let count = left.min(if wants_all { budget.tokens.min(budget.outputs) } else { budget.tokens });
            let fits = count > 0 && budget.outputs > 0;
            let has_state = !cache.pools.layers.is_recurrent() || step.spans().len() < STATES;
            if !fits || !has_state {
                return;
            }
            let need = if cache.allocator.in_use() == self.page_table.pages.len() { Need::Alone } else { Need::Shared };
            let headroom = Headroom { sequences: 1, tokens: count };
            if !cache.reserve(&mut self.page_table.pages, tokens.len(), need) || !cache.provide(headroom, need) {
                self.is_starved = need == Need::Alone && !cache.may_get_room;
                return;
            }
            let wanted = if wants_all { count } else { usize::from(count == left) };
            step.push(&tokens[start..][..count], start, &self.page_table.pages, wanted);
            cache.pools.plan(&mut self.page_table.hybrid, start + count, false, step);
            step.mark_second_segment(second.saturating_sub(left - count).min(count));
            budget.tokens -= count;
            budget.outputs -= wanted;
            self.planned.push(Planned { tokens: count, output_rows: wanted });
            if count < left {
                return;
            }
            spent.push(take(&mut self.page_table));
            start = 0;
        }
    }

    /// Takes its rows of the step that has run. They are added in the order of their positions, whatever the steps.
    fn advance<'a>(&mut self, rows: &mut impl Iterator<Item = &'a [f32]>) {
        let EmbedRequest { passages, pooling, .. } = &self.request;
        for Planned { tokens, output_rows } in self.planned.drain(..) {
            for row in rows.by_ref().take(output_rows) {
                if self.pooled.is_empty() || *pooling == Pooling::None {
                    self.pooled.extend(row);
                } else if *pooling == Pooling::Mean {
                    self.pooled.iter_mut().zip(row).for_each(|(sum, element)| *sum += element);
                }
            }
            self.computed += tokens;
            if passages[self.finished.len()].tokens.len() == self.computed {
                let length = take(&mut self.computed);
                let mut vector = take(&mut self.pooled);
                if *pooling == Pooling::Mean {
                    vector.iter_mut().for_each(|sum| *sum /= length as f32);
                }
                self.finished.push(vector);
            }
        }
    }

    /// Hands over the finished vectors, after any layers that follow pooling. If those fail, the passages stay to do.
    fn deliver(&mut self, model: &mut Compiled) -> Result<(), ingle_graph::Error> {
        let mut vectors = take(&mut self.finished);
        let count = vectors.len();
        let output = self.request.output;
        if count > 0 && model.text.output(output).is_none() {
            let mut step = Step::default();
            step.push_uncached(&vec![0; count], count);
            let program = &mut *model.program;
            let mut task = Task::start(program, ports::POOLED, step, &[(ports::HIDDEN, &vectors.concat())])?;
            let rows = task.read(program, output)?;
            vectors = rows.chunks(rows.len() / count).map(Vec::from).collect();
        }
        self.request.passages.drain(..count);
        for vector in vectors {
            let is_finite = vector.iter().all(|element| element.is_finite());
            (self.request.on_event)(if is_finite { Ok(vector) } else { Err(Error::NotANumber) });
        }
        Ok(())
    }
}
