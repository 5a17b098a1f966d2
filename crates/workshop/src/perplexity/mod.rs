//! Perplexity by llama.cpp's method, and how far a model's predictions lie from a base model's.

mod saved;
mod softmax;

use std::{io::Write, ops::Range, path::Path};

use ingle_gguf::OutputFile;
pub use saved::Saved;
use softmax::Distribution;

use crate::{Chunks, Error, Machine, Progress, Subject, parallel, subject::Runner};

/// The positions of a chunk whose predictions count: those with half a chunk before them and a token after.
fn scored(size: usize) -> Range<usize> {
    size / 2..size.saturating_sub(1)
}

/// What a model is compared with.
#[derive(Clone, Copy)]
pub enum Base<'a> {
    /// Another model, which runs beside it.
    Model(&'a Subject),
    /// What another model predicted for the same chunks.
    Saved(&'a Saved),
}

/// A mean over the scored tokens, or something computed from one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The estimate itself.
    pub value: f64,
    /// The estimate's standard error, taking tokens as independent.
    pub error: f64,
}

impl Estimate {
    fn mean(samples: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = samples.len() as f64;
        let value = samples.clone().sum::<f64>() / count;
        let variance = samples.map(|sample| (sample - value).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { value, error: (variance / count).sqrt() }
    }

    fn exp(self) -> Self {
        Self { value: self.value.exp(), error: self.value.exp() * self.error }
    }
}

/// The result of a measurement.
#[derive(Clone, Debug)]
pub struct Report {
    /// The model's perplexity.
    pub perplexity: Estimate,
    /// How the model differs from its base, if there was one.
    pub comparison: Option<Comparison>,
}

/// How a model differs from its base.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The base's perplexity.
    pub base_perplexity: Estimate,
    /// The model's perplexity over the base's.
    pub ratio: Estimate,
    /// The mean KL divergence from the base, in nats.
    pub divergence: Estimate,
    /// The fraction of positions at which both find the same token likeliest.
    pub same_top: Estimate,
    sorted_divergences: Vec<f64>,
}

impl Comparison {
    fn new(contrasts: &[Contrast]) -> Self {
        let mean = |of: fn(&Contrast) -> f64| Estimate::mean(contrasts.iter().map(of));
        let mut sorted_divergences: Vec<_> = contrasts.iter().map(|contrast| contrast.divergence).collect();
        sorted_divergences.sort_by(f64::total_cmp);
        Self {
            base_perplexity: mean(|contrast| contrast.base_loss).exp(),
            ratio: mean(|contrast| contrast.extra_loss).exp(),
            divergence: mean(|contrast| contrast.divergence),
            same_top: mean(|contrast| contrast.same_top.into()),
            sorted_divergences,
        }
    }

    /// The divergence that this `fraction` of the positions stay within: a quantile.
    pub fn divergence_within(&self, fraction: f64) -> f64 {
        let place = fraction.clamp(0.0, 1.0) * (self.sorted_divergences.len() - 1) as f64;
        let [below, above] = [place.floor(), place.ceil()].map(|index| self.sorted_divergences[index as usize]);
        below + (above - below) * place.fract()
    }
}

/// One position, against the base. A loss is the negated log-probability of the token that came next.
struct Contrast {
    base_loss: f64,
    extra_loss: f64,
    divergence: f64,
    same_top: bool,
}

impl Contrast {
    fn new(ours: &Distribution, base: &Distribution, next: usize) -> Self {
        let base_loss = -f64::from(base.log_prob(next));
        let same_top = ours.top == base.top;
        Self {
            base_loss,
            extra_loss: -f64::from(ours.log_prob(next)) - base_loss,
            divergence: ours.divergence(base),
            same_top,
        }
    }
}

/// The results for one scored position.
struct Score {
    loss: f64,
    contrast: Option<Contrast>,
    /// The position's record for a file of saved log-probabilities, or nothing if none is written.
    record: Vec<u8>,
}

impl Subject {
    fn distribution<'a>(&self, logits: &'a [f32], row: usize) -> Result<Distribution<'a>, Error> {
        let vocabulary = self.model.vocabulary();
        Distribution::of_logits(&logits[row * vocabulary..][..vocabulary])
            .ok_or_else(|| Error::Diverged { path: self.source.path.clone(), what: "the logits".into() })
    }

    fn check_base(&self, base: Base) -> Result<(), Error> {
        let (path, vocabulary, same_tokens) = match base {
            Base::Saved(saved) => (&saved.path, saved.vocabulary, true),
            Base::Model(base) => {
                let mut known = 0..self.tokenizer.len().min(base.tokenizer.len()) as u32;
                let same = known.all(|token| self.tokenizer.piece(token) == base.tokenizer.piece(token));
                (&base.source.path, base.model.vocabulary(), same)
            }
        };
        if !same_tokens || vocabulary != self.model.vocabulary() {
            return Err(Error::OtherVocabulary { model: self.source.path.clone(), base: path.clone() });
        }
        Ok(())
    }
}

/// Scores the second half of each chunk. With a [`Base::Saved`], `chunks` must be its own. The log-probabilities go
/// to the file `save`, if there is one, to be the base of later runs. `progress` counts tokens.
pub fn measure(
    subject: &Subject,
    chunks: &Chunks,
    base: Option<Base>,
    save: Option<&Path>,
    machine: Machine,
    progress: Progress,
) -> Result<Report, Error> {
    if let Some(base) = base {
        subject.check_base(base)?;
    }
    let mut file = match save {
        Some(path) => Some((OutputFile::create(path)?, path)),
        None => None,
    };
    let mut write = |bytes: &[u8]| match &mut file {
        Some((file, path)) => file.write_all(bytes).map_err(|error| ingle_gguf::Error::Write(error).in_file(path)),
        None => Ok(()),
    };
    write(&saved::header(chunks, subject.model.vocabulary()))?;

    let compile = |subject: &Subject| {
        subject.model.check_generates(&subject.source)?;
        Runner::new(subject, &subject.model.graph.clone().fused(), machine, chunks, scored(chunks.size()))
    };
    let mut runner = compile(subject)?;
    let mut base_runner = if let Some(Base::Model(base)) = base { Some(compile(base)?) } else { None };
    let mut losses = Vec::new();
    let mut contrasts = Vec::new();
    for batch in runner.batches() {
        progress(batch.done, batch.total);
        let logits = runner.run(&batch)?;
        let earlier = losses.len();
        let base_logits = match &mut base_runner {
            Some(runner) => runner.run(&batch)?,
            None => &[],
        };
        let score = |(row, position): (usize, usize)| {
            let ours = subject.distribution(logits, row)?;
            let next = chunks.tokens[position + 1] as usize;
            let contrast = match base {
                Some(Base::Model(base)) => Some(Contrast::new(&ours, &base.distribution(base_logits, row)?, next)),
                Some(Base::Saved(saved)) => {
                    Some(Contrast::new(&ours, &Distribution::of_log_probs(&saved.log_probs(earlier + row)?), next))
                }
                None => None,
            };
            let record = if save.is_some() { saved::record(&ours) } else { Vec::new() };
            Ok::<_, Error>(Score { loss: -f64::from(ours.log_prob(next)), contrast, record })
        };
        parallel::in_order(machine.threads, batch.wanted.clone().enumerate(), score, |score| {
            let Score { loss, contrast, record } = score?;
            losses.push(loss);
            contrasts.extend(contrast);
            Ok(write(&record)?)
        })?;
        if let Some(Base::Saved(saved)) = base {
            saved.release();
        }
    }
    if let Some((file, _)) = file {
        file.commit()?;
    }
    let perplexity = Estimate::mean(losses.iter().copied()).exp();
    let comparison = if base.is_some() { Some(Comparison::new(&contrasts)) } else { None };
    Ok(Report { perplexity, comparison })
}
