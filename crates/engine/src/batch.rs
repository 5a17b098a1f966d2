//! One step of all generating requests: submits it, prepares their masks meanwhile, and has each sample its rows.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use ingle_graph::Ranked;
use ingle_text::Token;

use crate::{
    Error,
    generation::{Generation, SequenceId},
    logits::{Logits, StepLogits},
    runner::Runner,
    sampling_threads::SamplingThreads,
    scheduler::{Next, Scheduler, Sequence},
    scratch::Scratch,
    speculation::{Sampled, Speculator},
};

/// How many more than the top k are read, since a few may be padding or suppressed.
const SPARE_LOGITS: usize = 8;

/// One request's part of a step.
struct Part<'a> {
    generation: &'a mut Generation,
    sequences: Vec<&'a mut Sequence<SequenceId>>,
    /// The tokens that were sampled, for the proposers to learn from.
    observations: Vec<Observation>,
}

/// A token that a request sampled, which is now among its sequence's tokens.
struct Observation {
    position: usize,
    /// The draft token in its place, if there was one.
    drafted: Option<Token>,
}

/// Runs the planned step, and gives the time that the device took. After a failure, the scheduler must be cleared.
pub fn run(
    runner: &mut Runner<SequenceId>,
    generations: &mut BTreeMap<u64, Generation>,
    threads: &mut SamplingThreads,
    speculator: &mut Speculator,
) -> Result<Duration, Error> {
    let start = Instant::now();
    if !runner.submit()? {
        return Ok(start.elapsed());
    }
    let Runner { model, scheduler, plan } = runner;
    let vocabulary = model.vocabulary();
    let mut parts = by_request(scheduler, generations);

    // The device works on the step meanwhile.
    let masks: usize = parts.iter().map(|part| part.generation.unprepared_masks()).sum();
    if masks > 0 {
        threads.for_each(&mut parts, masks * vocabulary, |part, _| part.generation.prepare_masks());
    }

    let mut top = Vec::new();
    let mut top_logits = None;
    if let Some(k) = top_k(&parts).filter(|&k| k <= Ranked::MAX_K.min(vocabulary)) {
        model.read_top_k(&plan.step, k, &mut top)?;
        top_logits = Some(StepLogits { rows: Logits::Top(&top), width: k });
    }
    let logits = match top_logits {
        Some(logits) if parts.iter().all(|part| part.can_sample_from(logits, &threads.scratch)) => logits,
        _ => StepLogits { rows: Logits::All(model.read_logits(&plan.step)?), width: vocabulary },
    };
    let time = start.elapsed();

    threads
        .for_each(&mut parts, plan.step.outputs().len() * logits.width, |part, scratch| part.sample(logits, scratch));
    for part in &parts {
        part.tell_proposers(speculator);
    }
    scheduler.commit();
    Ok(time)
}

/// The planned step's sequences, with the requests that own them.
fn by_request<'a>(
    scheduler: &'a mut Scheduler<SequenceId>,
    generations: &'a mut BTreeMap<u64, Generation>,
) -> Vec<Part<'a>> {
    let mut sequences = BTreeMap::<u64, Vec<_>>::new();
    for sequence in scheduler.scheduled() {
        sequences.entry(sequence.owner.request).or_default().push(sequence);
    }
    let mut parts = Vec::new();
    for (request, generation) in generations {
        if let Some(sequences) = sequences.remove(request) {
            parts.push(Part { generation, sequences, observations: Vec::new() });
        }
    }
    parts
}

/// How many of each row's highest logits to read, if the step has rows and no request needs all.
fn top_k(parts: &[Part]) -> Option<usize> {
    let mut most = None;
    for part in parts.iter().filter(|part| part.rows().next().is_some()) {
        most = most.max(Some(part.generation.top_k()?));
    }
    Some(most?.saturating_add(SPARE_LOGITS))
}

impl Part<'_> {
    /// The indices of the request's rows among the step's logits.
    fn rows(&self) -> impl Iterator<Item = usize> {
        self.sequences.iter().flat_map(|sequence| sequence.logit_rows())
    }

    fn can_sample_from(&self, logits: StepLogits, scratch: &Scratch) -> bool {
        self.rows().all(|row| self.generation.can_sample_from(logits.row(row), scratch))
    }

    fn sample(&mut self, logits: StepLogits, scratch: &mut Scratch) {
        for sequence in &mut self.sequences {
            sequence.process_rows(|row| {
                let next = self.generation.process_logits(&row, logits.row(row.index), scratch);
                if matches!(next, Next::Token(_)) && row.known.is_none() {
                    self.observations.push(Observation { position: row.history.len(), drafted: row.drafted });
                }
                next
            });
        }
    }

    /// Shows the proposers the sampled tokens. A request that samples has one sequence.
    fn tell_proposers(&self, speculator: &mut Speculator) {
        let sequence = &self.sequences[0];
        for &Observation { position, drafted } in &self.observations {
            let tokens = sequence.tokens();
            let request = sequence.owner.request;
            speculator.observe(&Sampled { request, history: &tokens[..position], token: tokens[position] }, drafted);
        }
    }
}
