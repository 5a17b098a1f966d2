//! Which rows a gather copies. Kernels see only the list that [`Selection::sources`] makes for a step.

use crate::{Rows, Step};

/// The rows of its input that an [`Op::Gather`](crate::Op::Gather) copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// The rows of the tokens whose results are wanted.
    Outputs,
    /// Sliding windows of each span's rows, with a window's rows side by side in a row of the result.
    Windows(Windows),
}

/// Sliding windows over a span's rows, as a convolution or a pooling reads them (im2col). There is one for each `stride`
/// rows, and what lies outside the span is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    /// The rows of the input, which are not [`Rows::Outputs`].
    pub over: Rows,
    /// Rows in a window.
    pub size: usize,
    /// Rows from one window's start to the next's.
    pub stride: usize,
    /// How far before the span the first window starts: `size − 1` if it is causal, and half that if it is centred.
    pub padding: usize,
}

impl Selection {
    /// The rows of the result.
    pub fn rows(self) -> Rows {
        match self {
            Self::Outputs => Rows::Outputs,
            Self::Windows(Windows { over: Rows::Ratio { times, over }, stride, .. }) => {
                Rows::ratio(times, over * stride)
            }
            Self::Windows(Windows { stride, .. }) => Rows::ratio(1, stride),
        }
    }

    /// How many rows of the input make one of the result.
    pub fn parts(self) -> usize {
        match self {
            Self::Outputs => 1,
            Self::Windows(windows) => windows.size,
        }
    }

    /// Calls `each` with the input's row for every part of every row of the result, in order, or `None` for zeros.
    pub fn sources(self, step: &Step, mut each: impl FnMut(Option<usize>)) {
        let Self::Windows(Windows { over, size, stride, padding }) = self else {
            return step.outputs().iter().for_each(|&row| each(Some(row)));
        };
        let mut first = 0;
        for span in step.spans() {
            let rows = over.for_tokens(span.rows.len());
            for window in 0..rows / stride {
                for padded in window * stride..window * stride + size {
                    let is_inside = (padding..padding + rows).contains(&padded);
                    each(if is_inside { Some(first + padded - padding) } else { None });
                }
            }
            first += rows;
        }
    }
}

#[test]
fn windows_stay_within_their_spans() {
    let mut step = Step::default();
    step.push_uncached(&[0; 2], 0);
    step.push_uncached(&[0; 1], 0);
    let selection = Selection::Windows(Windows { over: Rows::ratio(2, 1), size: 3, stride: 2, padding: 1 });
    let mut sources = Vec::new();
    selection.sources(&step, |row| sources.push(row.map_or(-1, |row| row as i32)));
    assert_eq!(sources, [-1, 0, 1, 1, 2, 3, -1, 4, 5]);
    assert_eq!(selection.rows(), Rows::Tokens);
}
