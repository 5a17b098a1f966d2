//! Encodes a plan's tensors on all threads, a few megabytes at a time.

use ingle_quant::Format;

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
        |(choice, piece)| (encode(plan, choice, &piece), piece),
        |(bytes, piece)| {
            piece.release();
            piece.weight.matrices[piece.matrix].check_unchanged()?;
            write(&bytes?)
        },
    )
}

/// The largest magnitude that `format` stores with either sign: what its encoder clamps a far larger weight to.
fn limit(format: Format) -> f32 {
    let clamped = |huge: f32| {
        let mut values = vec![0.0; format.block_len()];
        let mut block = vec![0; format.block_bytes()];
        values[0] = huge;
        format.encode(&values, None, &mut block);
        format.decode(&block, &mut values);
        values[0].abs()
    };
    clamped(f32::MAX).min(clamped(f32::MIN))
}

/// Refuses a weight that is not finite, or that the new format would clamp.
fn encode(plan: &Plan, choice: &Choice, &Piece { weight, matrix, ref rows }: &Piece) -> Result<Vec<u8>, Error> {
    let format = choice.info.format;
    let columns = weight.columns;
    let row_bytes = format.row_bytes(columns);
    let together = CALL_WEIGHTS.div_ceil(columns);
    let limit = limit(format);
    let importance = choice.importance.as_ref().map(|all| all[matrix * columns..][..columns].repeat(together));
    let mut encoded = vec![0; rows.len() * row_bytes];
    let mut values = vec![0.0; together * columns];
    for (first, out) in rows.clone().step_by(together).zip(encoded.chunks_mut(together * row_bytes)) {
        let values = &mut values[..out.len() / row_bytes * columns];
        let stored = (first..).map(|row| weight.row(matrix, row));
        values.chunks_mut(columns).zip(stored.clone()).for_each(|(values, row)| weight.format.decode(row, values));
        if count_not_finite(values) > 0 {
            return Err(Error::NotFinite { path: plan.input.clone(), tensor: weight.name.clone() });
        } else if format == weight.format {
            out.chunks_mut(row_bytes).zip(stored).for_each(|(out, row)| out.copy_from_slice(row));
        } else if let Some(value) = beyond(limit, values) {
            let path = plan.input.clone();
            let tensor = weight.name.clone();
            return Err(Error::OutOfRange { path, tensor, value, format, limit });
        } else {
            format.encode(values, importance.as_ref().map(|importance| &importance[..values.len()]), out);
        }
    }
    Ok(encoded)
}

/// The largest magnitude among finite `values`, if it is above `limit`.
fn beyond(limit: f32, values: &[f32]) -> Option<f32> {
    // The bits of magnitudes are ordered as they are, and a maximum of integers is vectorized.
    let largest = f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max()?);
    (largest > limit).then_some(largest)
}

#[test]
fn a_limit_is_the_largest_scale_times_the_largest_code() {
    let limits = [Format::F16, Format::Q8_0, Format::Q4_0, Format::NVFP4].map(limit);
    assert_eq!(limits, [65_504.0, 65_504.0 * 127.0, 65_504.0 * 8.0, 448.0 * 6.0]);
    assert!(Format::ALL.iter().all(|&format| limit(format) >= limits[3]));
}
