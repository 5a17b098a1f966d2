//! One batch of work: runs of tokens from any number of sequences.

use std::ops::Range;

use crate::{Index, Rows};

/// Positions in a page of the cache.
pub const PAGE_TOKENS: usize = 16;

/// Consecutive tokens of one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    /// Their rows in the step.
    pub rows: Range<usize>,
    /// Where the sequence's pages start in the step's list.
    first_page: usize,
}

/// The input of [`Program::run`](crate::Program::run). It keeps its capacity when cleared.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<u32>,
    positions: Vec<usize>,
    in_second_segment: Vec<bool>,
    outputs: Vec<usize>,
    spans: Vec<Span>,
    pages: Vec<u32>,
}

impl Step {
    /// Empties the step.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.positions.clear();
        self.in_second_segment.clear();
        self.outputs.clear();
        self.spans.clear();
        self.pages.clear();
    }

    /// Adds `tokens`, the first of them at `position`, and asks for the results of the last `wanted`.
    ///
    /// `pages` are the sequence's pages from position 0 on. Those that the tokens fall in must be its alone.
    pub fn push(&mut self, tokens: &[u32], position: usize, pages: &[u32], wanted: usize) {
        assert!(wanted <= tokens.len());
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        self.tokens.extend(tokens);
        self.positions.extend(position..position + tokens.len());
        self.in_second_segment.resize(rows.end, false);
        self.outputs.extend(rows.end - wanted..rows.end);
        self.spans.push(Span { rows, first_page: self.pages.len() });
        self.pages.extend(&pages[..(position + tokens.len()).div_ceil(PAGE_TOKENS)]);
    }

    /// Says that the last `count` tokens are the second text of a pair.
    pub fn mark_second_segment(&mut self, count: usize) {
        self.in_second_segment[self.tokens.len() - count..].fill(true);
    }

    /// The row of a table that a row of the step takes.
    pub fn index(&self, by: Index, row: usize) -> usize {
        match by {
            Index::Token => self.tokens[row] as usize,
            Index::Position => self.positions[row],
            Index::Segment => self.in_second_segment[row].into(),
        }
    }

    /// The token of each row.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The position of each row in its sequence.
    #[inline]
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// The rows whose results are wanted, in order.
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// The sequences, in the order of their rows.
    #[inline]
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The page that holds `position` of a span's sequence.
    #[inline]
    pub fn page(&self, span: &Span, position: usize) -> usize {
        self.pages[span.first_page + position / PAGE_TOKENS] as usize
    }

    /// One more than the highest page that the step names.
    pub fn pages_needed(&self) -> usize {
        self.pages.iter().max().map_or(0, |&page| page as usize + 1)
    }

    /// How many rows a value has in this step.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens.len(),
            Rows::Outputs => self.outputs.len(),
        }
    }
}
