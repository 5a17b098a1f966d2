//! A matrix of weights, or a stack of them, as it lies in a model file.

use ingle_gguf::{Bytes, MappedFiles};
use ingle_quant::Format;

/// Rows of encoded weights. Each row gives one output.
#[derive(Clone, Debug)]
pub struct Weight {
    /// The tensor's name in a GGUF file.
    pub name: String,
    /// How a row is encoded.
    pub format: Format,
    /// Rows in each matrix.
    pub rows: usize,
    /// Weights in each row.
    pub columns: usize,
    /// One matrix, or one for each expert.
    pub matrices: Vec<Bytes>,
    /// When set, each run of this many rows is stored with its even rows first, then its odd ones.
    pub deinterleaved: Option<usize>,
}

impl Weight {
    /// Cuts `data` into `matrices` equal matrices, with rows in stored order.
    pub fn new(name: impl Into<String>, format: Format, [matrices, rows, columns]: [usize; 3], data: &Bytes) -> Self {
        let size = rows * format.row_bytes(columns);
        let matrices = (0..matrices).map(|index| data.slice(index * size..(index + 1) * size)).collect();
        Self { name: name.into(), format, rows, columns, matrices, deinterleaved: None }
    }

    /// The files that `weights` lie in.
    pub fn files<'a>(weights: impl IntoIterator<Item = &'a Self>) -> MappedFiles {
        weights.into_iter().flat_map(|weight| &weight.matrices).collect()
    }

    /// The encoded bytes of one row.
    #[inline]
    pub fn row(&self, matrix: usize, row: usize) -> &[u8] {
        let stored = match self.deinterleaved {
            Some(run) => row / run * run + row % 2 * (run / 2) + row % run / 2,
            None => row,
        };
        let size = self.format.row_bytes(self.columns);
        &self.matrices[matrix][stored * size..][..size]
    }

    /// The values of one row.
    pub fn decode_row(&self, matrix: usize, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; self.columns];
        self.format.decode(self.row(matrix, row), &mut values);
        values
    }

    /// Lets the system take back the memory behind some rows. They stay readable.
    pub fn release(&self, matrix: usize, rows: std::ops::Range<usize>) {
        let size = self.format.row_bytes(self.columns);
        self.matrices[matrix].slice(rows.start * size..rows.end * size).release();
    }
}
