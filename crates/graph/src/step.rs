//! One batch of work: runs of tokens from any number of sequences.

use std::ops::Range;

use crate::{Index, Rows, Store};

/// Positions in a page of the KV cache.
pub const PAGE_TOKENS: usize = 16;

/// Consecutive tokens of one sequence.
#[derive(Clone, Debug, Default)]
pub struct Span {
    /// The span's rows in the step.
    pub rows: Range<usize>,
    /// The recurrent state that the span starts from, unless it starts at position 0, where that is all zeros.
    pub state_before: usize,
    /// Where the recurrent state after the span goes. No other span of the step names it.
    pub state_after: usize,
    /// Where the recurrent state after each of the span's first rows goes too, so that a rejected draft can be undone.
    /// They are fewer than its rows, and a span that has any leaves `state_before` as it is.
    pub snapshots: Vec<usize>,
    /// How many positions the span's cross-attention context has.
    pub context: usize,
    /// Where the sequence's pages start in the step's lists.
    first_page: usize,
    /// Where the context's pages start in the step's list.
    first_context_page: usize,
}

impl Span {
    /// Each recurrent state that the span writes, after how many of its rows it does so. Its own comes last.
    pub fn written_states(&self) -> impl Iterator<Item = (usize, usize)> {
        (1..).zip(self.snapshots.iter().copied()).chain([(self.rows.len(), self.state_after)])
    }
}

/// The input of [`Program::submit`](crate::Program::submit). It keeps its capacity when cleared.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<u32>,
    positions: Vec<usize>,
    coordinates: Vec<[usize; 3]>,
    block_starts: Vec<usize>,
    mask_ends: Vec<usize>,
    in_second_segment: Vec<bool>,
    generated: Vec<bool>,
    outputs: Vec<usize>,
    spans: Vec<Span>,
    pages: Vec<u32>,
    window_pages: Vec<u32>,
    context_pages: Vec<u32>,
}

impl Step {
    /// Empties the step.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.positions.clear();
        self.coordinates.clear();
        self.block_starts.clear();
        self.mask_ends.clear();
        self.in_second_segment.clear();
        self.outputs.clear();
        self.spans.clear();
        self.pages.clear();
        self.window_pages.clear();
        self.generated.clear();
        self.context_pages.clear();
    }

    /// Adds `tokens`, the first of them at `position`, and asks for the results of the last `wanted`.
    ///
    /// `pages` are the sequence's pages from position 0 on. Those that the tokens fall in must be its alone.
    /// Until told otherwise, its window pages have the same numbers, and its state has that of its first page.
    pub fn push(&mut self, tokens: &[u32], position: usize, pages: &[u32], wanted: usize) {
        assert!(wanted <= tokens.len());
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        self.tokens.extend(tokens);
        self.positions.extend(position..position + tokens.len());
        self.coordinates.extend((position..position + tokens.len()).map(|position| [position; 3]));
        self.block_starts.extend(position..position + tokens.len());
        self.mask_ends.extend(position + 1..=position + tokens.len());
        self.in_second_segment.resize(rows.end, false);
        self.outputs.extend(rows.end - wanted..rows.end);
        self.generated.resize(rows.end, false);
        let state = pages[0] as usize;
        let pages = &pages[..(position + tokens.len()).div_ceil(PAGE_TOKENS)];
        let first_page = self.pages.len();
        self.spans.push(Span { rows, state_before: state, state_after: state, first_page, ..Span::default() });
        self.pages.extend(pages);
        self.window_pages.extend(pages);
    }

    /// Adds a whole input of an encoder, which keeps nothing between steps and so needs no pages from the caller.
    pub fn push_uncached(&mut self, tokens: &[u32], wanted: usize) {
        let pages = self.pages.len() as u32..(self.pages.len() + tokens.len().div_ceil(PAGE_TOKENS)) as u32;
        self.push(tokens, 0, &Vec::from_iter(pages), wanted);
    }

    /// Gives the last span's window pages, from position 0 on. Those that no token sees are not touched, and may be 0.
    pub fn set_window_pages(&mut self, pages: &[u32]) {
        let own = &mut self.window_pages[self.spans.last().expect("there is a span").first_page..];
        own.copy_from_slice(&pages[..own.len()]);
    }

    /// Gives the last span's [`Span::state_before`] and [`Span::state_after`], which may be the same.
    pub fn set_states(&mut self, before: u32, after: u32) {
        let span = self.spans.last_mut().expect("there is a span");
        span.state_before = before as usize;
        span.state_after = after as usize;
    }

    /// Gives the last span's [`Span::snapshots`].
    pub fn set_snapshots(&mut self, states: &[u32]) {
        let span = self.spans.last_mut().expect("there is a span");
        assert!(states.is_empty() || (states.len() < span.rows.len() && span.state_before != span.state_after));
        span.snapshots = states.iter().map(|&state| state as usize).collect();
    }

    /// Gives the last span's cross-attention context: its `pages` of [`Store::Context`], which hold `positions`.
    pub fn set_context(&mut self, pages: &[u32], positions: usize) {
        let span = self.spans.last_mut().expect("there is a span");
        span.context = positions;
        span.first_context_page = self.context_pages.len();
        self.context_pages.extend(&pages[..positions.div_ceil(PAGE_TOKENS)]);
    }

    /// Sets a row's M-RoPE time, height and width, which are its position until told otherwise.
    pub fn set_coordinates(&mut self, row: usize, coordinates: [usize; 3]) {
        self.coordinates[row] = coordinates;
    }

    /// Lets some `rows` of one span, such as an image's, all see one another under a causal [`Mask`](crate::Mask).
    /// Under [`Mask::Block`](crate::Mask::Block), they see nothing else.
    pub fn bidirectional_rows(&mut self, rows: Range<usize>) {
        let end = self.positions[rows.end - 1] + 1;
        self.block_starts[rows.clone()].fill(self.positions[rows.start]);
        self.mask_ends[rows].fill(end);
    }

    /// For each row, the first position of its block of [`Step::bidirectional_rows`], or else its own.
    pub(crate) fn block_starts(&self) -> &[usize] {
        &self.block_starts
    }

    /// Says that the last `count` tokens were generated or drafted, and so are no part of a prompt.
    pub fn mark_generated(&mut self, count: usize) {
        self.generated[self.tokens.len() - count..].fill(true);
    }

    /// Says that the last `count` tokens are the second text of a pair.
    pub fn mark_second_segment(&mut self, count: usize) {
        self.in_second_segment[self.tokens.len() - count..].fill(true);
    }

    /// The row of a table that a row of the step takes.
    #[inline]
    pub fn index(&self, by: Index, row: usize) -> usize {
        match by {
            Index::Token => self.tokens[row] as usize,
            Index::Position => self.positions[row],
            Index::Segment => self.in_second_segment[row].into(),
            Index::Constant => 0,
        }
    }

    /// The token of each row.
    #[inline]
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The position of each row in its sequence.
    #[inline]
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// Each row's M-RoPE time, height and width. See [`Step::set_coordinates`].
    #[inline]
    pub fn coordinates(&self) -> &[[usize; 3]] {
        &self.coordinates
    }

    /// Where each row's causal mask ends: after its own position, or after the last of its
    /// [`Step::bidirectional_rows`].
    #[inline]
    pub fn mask_ends(&self) -> &[usize] {
        &self.mask_ends
    }

    /// The rows whose results are wanted, in order.
    #[inline]
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// The sequences, in the order of their rows.
    #[inline]
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// Whether each row's token was generated. On a GPU that picks its arithmetic, which the step's size never does.
    pub fn generated(&self) -> &[bool] {
        &self.generated
    }

    /// How many positions a span has in a paged store once the step has run.
    #[inline]
    pub fn len_in(&self, store: Store, span: &Span) -> usize {
        if store == Store::Context { span.context } else { self.positions[span.rows.end - 1] + 1 }
    }

    /// The page of a store that holds `position` of a span's sequence.
    #[inline]
    pub fn page(&self, store: Store, span: &Span, position: usize) -> usize {
        let place = position / PAGE_TOKENS;
        match store {
            Store::Context => self.context_pages[span.first_context_page + place] as usize,
            Store::Scratch => span.first_page + place,
            Store::WindowPages => self.window_pages[span.first_page + place] as usize,
            Store::Pages | Store::States => self.pages[span.first_page + place] as usize,
        }
    }

    /// One more than the highest entry of a store that the step names.
    pub fn needed(&self, store: Store) -> usize {
        let highest = match store {
            Store::Scratch => return self.pages.len(),
            Store::Context => self.context_pages.iter().max().map(|&page| page as usize),
            Store::Pages => self.pages.iter().max().map(|&page| page as usize),
            Store::WindowPages => self.window_pages.iter().max().map(|&page| page as usize),
            Store::States => {
                let highest =
                    |span: &Span| span.written_states().map(|(_, state)| state).fold(span.state_before, usize::max);
                self.spans.iter().map(highest).max()
            }
        };
        highest.map_or(0, |highest| highest + 1)
    }

    /// How many rows a value has in this step.
    #[inline]
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens.len(),
            Rows::Outputs => self.outputs.len(),
            Rows::Ratio { .. } => self.spans.iter().map(|span| rows.for_tokens(span.rows.len())).sum(),
        }
    }
}
