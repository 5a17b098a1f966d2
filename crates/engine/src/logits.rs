//! Rows of logits as they come from a device: whole, or only their highest.

use ingle_graph::Ranked;

/// One row of logits.
#[derive(Clone, Copy)]
pub enum Logits<'a> {
    /// A logit for each token.
    All(&'a [f32]),
    /// The highest logits, which are known to be all that the row's sampler needs.
    Top(&'a [Ranked]),
}

impl<'a> Logits<'a> {
    /// The whole row, for a request that needs it and so never gets less.
    pub fn all(self) -> &'a [f32] {
        match self {
            Self::All(row) => row,
            Self::Top(_) => unreachable!("the request has no top k"),
        }
    }
}

/// All the rows of a step, one after another.
#[derive(Clone, Copy)]
pub struct StepLogits<'a> {
    pub rows: Logits<'a>,
    /// How many logits a row has.
    pub width: usize,
}

impl<'a> StepLogits<'a> {
    pub fn row(self, index: usize) -> Logits<'a> {
        let range = index * self.width..(index + 1) * self.width;
        match self.rows {
            Logits::All(rows) => Logits::All(&rows[range]),
            Logits::Top(rows) => Logits::Top(&rows[range]),
        }
    }
}
