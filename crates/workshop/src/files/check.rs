//! Walks a model's weights in pieces, and counts those that are not finite.

use std::{ops::Range, path::Path};

use ingle_graph::Weight;
use ingle_models::Source;

use crate::{Error, Progress, parallel};

/// Weights in one thread's task.
const PIECE_WEIGHTS: usize = 1 << 19;

/// Some rows of one matrix.
pub struct Piece<'a> {
    pub weight: &'a Weight,
    pub matrix: usize,
    pub rows: Range<usize>,
}

impl<'a> Piece<'a> {
    /// The pieces of `weight`, in the order of the file.
    pub fn all(weight: &'a Weight) -> impl Iterator<Item = Self> + Send {
        let step = PIECE_WEIGHTS.div_ceil(weight.columns.max(1));
        (0..weight.matrices.len()).flat_map(move |matrix| {
            (0..weight.rows).step_by(step).map(move |row| Self {
                weight,
                matrix,
                rows: row..weight.rows.min(row + step),
            })
        })
    }

    /// Gives back the memory of these rows and of those before them, which reading these may have mapped again.
    pub fn release(&self) {
        self.weight.release(self.matrix, 0..self.rows.end);
    }
}

pub fn count_not_finite(values: &[f32]) -> usize {
    // Narrow sums keep the vectors full.
    let count = |values: &[f32]| values.iter().map(|value| u32::from(!value.is_finite())).sum::<u32>() as usize;
    values.chunks(1 << 30).map(count).sum()
}

/// Checks a file's structure, and gives each tensor's name with its count of NaN and infinite values.
/// `progress` counts bytes.
pub fn check(path: &Path, threads: usize, progress: Progress) -> Result<Vec<(String, usize)>, Error> {
    let source = Source::open(path)?;
    let weights = || source.tensors.iter().map(|tensor| &tensor.weight);
    let mut counts: Vec<_> = weights().map(|weight| (weight.name.clone(), 0)).collect();
    let mut done = 0;
    let total = weights().flat_map(|weight| &weight.matrices).map(|matrix| matrix.len() as u64).sum();
    let pieces = weights().enumerate().flat_map(|(index, weight)| Piece::all(weight).map(move |piece| (index, piece)));
    let count = |(index, piece): (usize, _)| {
        let Piece { weight, matrix, ref rows } = piece;
        (index, rows.clone().map(|row| count_not_finite(&weight.decode_row(matrix, row))).sum::<usize>(), piece)
    };
    parallel::in_order(threads, pieces, count, |(index, count, piece)| {
        counts[index].1 += count;
        piece.release();
        done += (piece.rows.len() * piece.weight.format.row_bytes(piece.weight.columns)) as u64;
        progress(done, total);
        Ok(())
    })?;
    source.check_unchanged()?;
    Ok(counts)
}
