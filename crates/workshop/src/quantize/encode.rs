//! Encodes a plan's tensors on all threads, a few megabytes at a time.

use super::{Choice, Plan};
use crate::{
    Error,
    files::{Piece, count_not_finite},
    parallel,
};

/// Weights in one call to an encoder: enough to repay its set-up, and few enough to stay in the cache.
const CALL_WEIGHTS: usize = 1 << 15;

/// Hands the data of every tensor to `write`, in order.
pub fn all(plan: &Plan, threads: usize, mut write: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
    let pieces =
        plan.choices.iter().flat_map(|choice| Piece::all(&choice.stored.weight).map(move |piece| (choice, piece)));
    parallel::in_order(
        threads,
        pieces,
        |(choice, piece)| (encode(choice, &piece), piece),
        |(bytes, piece)| {
            piece.release();
            write(
                &bytes
                    .ok_or_else(|| Error::NotFinite { path: plan.input.clone(), tensor: piece.weight.name.clone() })?,
            )
        },
    )
}

/// `None` if a weight is not finite.
fn encode(choice: &Choice, &Piece { weight, matrix, ref rows }: &Piece) -> Option<Vec<u8>> {
    let (format, columns) = (choice.info.format, weight.columns);
    let (row_bytes, together) = (format.row_bytes(columns), CALL_WEIGHTS.div_ceil(columns));
    let importance = choice.importance.as_ref().map(|all| all[matrix * columns..][..columns].repeat(together));
    let (mut encoded, mut values) = (vec![0; rows.len() * row_bytes], vec![0.0; together * columns]);
    for (first, out) in rows.clone().step_by(together).zip(encoded.chunks_mut(together * row_bytes)) {
        let (values, stored) =
            (&mut values[..out.len() / row_bytes * columns], (first..).map(|row| weight.row(matrix, row)));
        values.chunks_mut(columns).zip(stored.clone()).for_each(|(values, row)| weight.format.decode(row, values));
        if count_not_finite(values) > 0 {
            return None;
        } else if format == weight.format {
            out.chunks_mut(row_bytes).zip(stored).for_each(|(out, row)| out.copy_from_slice(row));
        } else {
            format.encode(values, importance.as_ref().map(|importance| &importance[..values.len()]), out);
        }
    }
    Some(encoded)
}
