//! llama.cpp's file of a base model's log-probabilities.
//!
//! After `_logits_` come the chunk size, the vocabulary size, the count of chunks and all their tokens, 32 bits each.
//! Each scored position then has a record: a step and a floor as F32, and for each token 16 bits that count steps
//! above the floor, padded to an even number of tokens.

use std::path::{Path, PathBuf};

use ingle_gguf::Bytes;

use super::{
    scored,
    softmax::{Distribution, MIN_LOG_PROB},
};
use crate::{Chunks, Error, subject::MIN_CHUNK};

const MAGIC: &[u8] = b"_logits_";

fn record_bytes(vocabulary: usize) -> usize {
    8 + 2 * vocabulary.next_multiple_of(2)
}

pub fn header(chunks: &Chunks, vocabulary: usize) -> Vec<u8> {
    let sizes = [chunks.size(), vocabulary, chunks.count()].map(|size| size as u32);
    MAGIC.iter().copied().chain(sizes.iter().chain(&chunks.tokens).flat_map(|number| number.to_le_bytes())).collect()
}

pub fn record(distribution: &Distribution) -> Vec<u8> {
    let logits = distribution.logits;
    let peak = distribution.logits[distribution.top];
    let lowest = logits.iter().copied().fold(peak, f32::min).max(peak + MIN_LOG_PROB);
    let step = (peak - lowest) / f32::from(u16::MAX);
    let floor = distribution.log_prob(distribution.top) - (peak - lowest);
    let mut record = [step.to_le_bytes(), floor.to_le_bytes()].concat();
    let per_step = step.recip();
    record.resize(record_bytes(logits.len()), 0);
    for (out, logit) in record[8..].as_chunks_mut().0.iter_mut().zip(logits) {
        *out = (((logit - lowest) * per_step + 0.5) as u16).to_le_bytes();
    }
    record
}

/// A file of a base model's log-probabilities.
pub struct Saved {
    /// The text that the log-probabilities are for.
    pub chunks: Chunks,
    pub(super) path: PathBuf,
    pub(super) vocabulary: usize,
    records: Bytes,
}

impl Saved {
    /// Maps the file, to use at most `most` of its chunks. Those must be of `size` tokens, if that is given.
    pub fn open(path: &Path, size: Option<usize>, most: Option<usize>) -> Result<Self, Error> {
        let refusal = |problem: &str| Error::SavedLogits { path: path.into(), problem: problem.into() };
        let file = Bytes::map(path)?;
        let rest = file.strip_prefix(MAGIC).ok_or_else(|| refusal("this is not a file of saved logits"))?;
        let mut numbers = rest.as_chunks().0.iter().map(|&number| u32::from_le_bytes(number));
        let [stored_size, vocabulary, count] = [(); 3].map(|()| numbers.next().unwrap_or(0) as usize);
        let start = MAGIC.len() as u128 + 4 * (3 + count as u128 * stored_size as u128);
        let records = count as u128 * scored(stored_size).len() as u128 * record_bytes(vocabulary) as u128;
        if stored_size < MIN_CHUNK || vocabulary == 0 || count == 0 || start + records > file.len() as u128 {
            return Err(refusal("the file is truncated or damaged"));
        } else if let Some(size) = size
            && size != stored_size
        {
            return Err(refusal(&format!("it has chunks of {stored_size} tokens, not {size}")));
        }
        let tokens: Vec<_> = numbers.take(count * stored_size).collect();
        if tokens.iter().any(|&token| token as usize >= vocabulary) {
            return Err(refusal("it has tokens beyond its own vocabulary"));
        }
        let records = file.slice(start as usize..file.len());
        Ok(Self { chunks: Chunks::new(tokens, stored_size, most)?, path: path.into(), vocabulary, records })
    }

    /// The log-probabilities at the scored position of this number.
    pub(super) fn log_probs(&self, number: usize) -> Result<Vec<f32>, Error> {
        let record = &self.records[number * record_bytes(self.vocabulary)..];
        let [step, floor] = [0, 1].map(|index| f32::from_le_bytes(record.as_chunks().0[index]));
        // The likeliest token's probability cannot be much above 1. This also catches NaN.
        if !(step >= 0.0 && floor.is_finite() && floor + step * f32::from(u16::MAX) < 1.0) {
            return Err(Error::SavedLogits { path: self.path.clone(), problem: "the file is damaged".into() });
        }
        let steps = &record[8..].as_chunks().0[..self.vocabulary];
        let log_probs = steps.iter().map(|&steps| floor + step * f32::from(u16::from_le_bytes(steps))).collect();
        self.records.check_unchanged()?;
        Ok(log_probs)
    }

    /// Lets the system take back the memory behind the records read so far.
    pub(super) fn release(&self) {
        self.records.release();
    }
}
