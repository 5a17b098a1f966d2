//! A weight's elements in another order. Only a single run of rows is a view; the rest are copies.

use std::ops::Range;

use ingle_gguf::Bytes;
use ingle_graph::Weight;
use ingle_quant::Format;

/// Some rows or columns, in their new order.
pub type Runs = Vec<Range<usize>>;

/// Splits `repeats` repeats of `N` consecutive parts, which have these `lengths`, into the runs of each part.
pub fn split_runs<const N: usize>(lengths: [usize; N], repeats: usize) -> [Runs; N] {
    let period: usize = lengths.iter().sum();
    std::array::from_fn(|part| {
        let before: usize = lengths[..part].iter().sum();
        (0..repeats).map(|repeat| repeat * period + before).map(|start| start..start + lengths[part]).collect()
    })
}

/// A weight like `weight`, whose matrices `make` gives from the index of each old one.
fn remade(weight: &Weight, rows: usize, columns: usize, make: impl Fn(usize) -> Bytes) -> Weight {
    let matrices = (0..weight.matrices.len()).map(make).collect();
    Weight { name: weight.name.clone(), format: weight.format, rows, columns, matrices, deinterleaved: None }
}

/// Selects the rows in `runs` from each of a weight's matrices.
pub fn rows(weight: &Weight, runs: &[Range<usize>]) -> Weight {
    let count = runs.iter().map(Range::len).sum();
    let size = weight.format.row_bytes(weight.columns);
    remade(weight, count, weight.columns, |matrix| match (runs, weight.deinterleaved) {
        ([run], None) => weight.matrices[matrix].slice(run.start * size..run.end * size),
        _ => runs.iter().cloned().flatten().map(|row| weight.row(matrix, row)).collect::<Vec<_>>().concat().into(),
    })
}

/// Selects the columns in `runs` from each of a weight's rows. The runs are of whole blocks.
pub fn columns(weight: &Weight, runs: &[Range<usize>]) -> Weight {
    let bytes = |columns: usize| weight.format.row_bytes(columns);
    let count = runs.iter().map(Range::len).sum();
    remade(weight, weight.rows, count, |matrix| {
        let mut picked = Vec::with_capacity(weight.rows * bytes(count));
        for row in (0..weight.rows).map(|row| weight.row(matrix, row)) {
            runs.iter().for_each(|run| picked.extend_from_slice(&row[bytes(run.start)..bytes(run.end)]));
        }
        picked.into()
    })
}

/// Transposes each of a weight's matrices. Blocks lie along rows, so a quantized weight becomes F16.
pub fn transposed(weight: &Weight) -> Weight {
    let format = if weight.format.is_float() { weight.format } else { Format::F16 };
    let rows = weight.rows;
    let columns = weight.columns;
    let transpose = |matrix: usize| {
        let mut elements = vec![0.0; rows * columns];
        let mut bytes = vec![0; format.row_bytes(rows * columns)];
        // A band of rows at a time, so that whole cache lines are written.
        for first in (0..rows).step_by(16) {
            let band: Vec<_> = (first..rows.min(first + 16)).map(|row| weight.decode_row(matrix, row)).collect();
            for (column, line) in elements.chunks_mut(rows).enumerate() {
                line[first..].iter_mut().zip(&band).for_each(|(element, row)| *element = row[column]);
            }
        }
        format.encode(&elements, None, &mut bytes);
        bytes.into()
    };
    Weight { format, ..remade(weight, columns, rows, transpose) }
}

/// Cuts one matrix into a stack of `count`, with no copy.
pub fn stack(weight: &Weight, count: usize) -> Weight {
    let plain = rows(weight, std::slice::from_ref(&(0..weight.rows)));
    Weight::new(&weight.name, weight.format, [count, weight.rows / count, weight.columns], &plain.matrices[0])
}

/// Decodes all of a weight's elements, row after row.
pub fn decoded(weight: &Weight) -> Vec<f32> {
    let rows = 0..weight.matrices.len() * weight.rows;
    rows.flat_map(|row| weight.decode_row(row / weight.rows, row % weight.rows)).collect()
}

/// Applies `change` to each of a weight's elements, giving an F32 weight.
pub fn mapped(weight: &Weight, change: impl Fn(f32) -> f32) -> Weight {
    let bytes: Vec<u8> = decoded(weight).into_iter().flat_map(|element| change(element).to_le_bytes()).collect();
    Weight::new(&weight.name, Format::F32, [weight.matrices.len(), weight.rows, weight.columns], &bytes.into())
}
