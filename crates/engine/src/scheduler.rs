//! Decides which tokens go into each step. It knows nothing of models or tensors.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, mem::take};

use ingle_graph::{Limits, PAGE_TOKENS, Step};
use ingle_text::Token;

use crate::pages::{PageId, PageTable, common_prefix};

/// How much an engine takes on. Each is at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Tokens in the cache, which all sequences share, and so the most in any one.
    pub context: usize,
    /// Tokens in a step.
    pub batch: usize,
    /// Sequences that run at once, and rows of logits in a step.
    pub sequences: usize,
}

impl Capacity {
    /// What the engine's program must be compiled for.
    pub fn limits(self) -> Limits {
        Limits { tokens: self.batch, outputs: self.sequences.min(self.batch) }
    }
}

/// Some tokens, and how far the model has got with them.
pub struct Sequence<T> {
    pub owner: T,
    /// Tokens that may come next. The next plan takes as many as it has room for, and drops the rest.
    pub guess: Vec<Token>,
    tokens: Vec<Token>,
    /// How many tokens were found in the cache when it first ran.
    reused: Option<usize>,
    /// The first position whose logits are yet to be heard. It is never before `computed`.
    wanted: usize,
    computed: usize,
    scheduled: usize,
    pages: Vec<PageId>,
    /// What [`Scheduler::sweep`] is to do.
    fate: Option<Next>,
}

impl<T> Sequence<T> {
    /// `tokens` are at least one, and no more than the context. Only the last one's logits are heard.
    pub fn new(tokens: Vec<Token>, owner: T) -> Self {
        let (wanted, guess, pages) = (tokens.len() - 1, Vec::new(), Vec::new());
        Self { owner, guess, tokens, reused: None, wanted, computed: 0, scheduled: 0, pages, fate: None }
    }

    /// Asks for the logits of every token, so none is taken from the cache.
    pub fn heard_whole(self) -> Self {
        Self { wanted: 0, ..self }
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// How many tokens are yet to be computed.
    pub fn left(&self) -> usize {
        self.tokens.len() - self.computed
    }

    /// The tokens that have been computed, and their pages.
    pub fn cached(&self) -> (&[Token], &[PageId]) {
        (&self.tokens[..self.computed], &self.pages)
    }

    /// Whether its prompt is about to fill a page that `other` could share, rather than compute as well.
    fn will_serve(&self, other: &Self) -> bool {
        let shared = || common_prefix(&self.tokens, &other.tokens[..other.wanted]);
        self.left() > 1 && shared() / PAGE_TOKENS > self.computed / PAGE_TOKENS
    }

    fn retire(&mut self, table: &mut PageTable) {
        table.retire(take(&mut self.pages), &self.tokens[..take(&mut self.computed)]);
    }
}

/// One row of a step's logits.
pub struct Row<'a, T> {
    /// Its place among the step's outputs.
    pub index: usize,
    pub owner: &'a T,
    /// The tokens that led to it.
    pub history: &'a [Token],
    /// The token that follows, if the sequence has it already.
    pub known: Option<Token>,
    /// The token that was guessed to follow, and computed in this step.
    pub guessed: Option<Token>,
    /// How many of the sequence's tokens came from the cache.
    pub reused: usize,
}

/// What follows a row.
pub enum Next {
    /// This token, which must be the known one if there is one.
    Token(Token),
    /// The sequence goes on from these tokens, in place of its own.
    Restart(Vec<Token>),
    Stop,
}

/// What a device has to do next.
#[derive(Default)]
pub struct Plan {
    /// Pages to copy, from and to, in this order and before the step.
    pub copies: Vec<(PageId, PageId)>,
    pub step: Step,
    /// How many of the step's tokens are chunks of prompts.
    pub prompted: usize,
}

pub struct Scheduler<T> {
    /// The most sequences that run at once, if the capacity allows that many.
    pub parallel: usize,
    /// The most prompt tokens in a step in which some sequence decodes.
    pub chunk: usize,
    capacity: Capacity,
    /// Pages may be borrowed from it between steps, until [`Self::clear`].
    pub table: PageTable,
    /// Oldest first. Each has pages for all its tokens once a step is planned.
    running: Vec<Sequence<T>>,
    waiting: VecDeque<Sequence<T>>,
}

impl<T> Scheduler<T> {
    pub fn new(capacity: Capacity) -> Self {
        let table = PageTable::new(capacity.context.div_ceil(PAGE_TOKENS));
        Self { parallel: usize::MAX, chunk: usize::MAX, capacity, table, running: Vec::new(), waiting: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn add(&mut self, sequence: Sequence<T>) {
        self.waiting.push_back(sequence);
    }

    /// Adds a sequence that takes over from one that was running, and so does not queue.
    pub fn add_first(&mut self, sequence: Sequence<T>) {
        self.waiting.push_front(sequence);
    }

    pub fn running(&mut self) -> &mut [Sequence<T>] {
        &mut self.running
    }

    /// Forgets every sequence, and all that the cache holds.
    pub fn clear(&mut self) {
        *self = Self { parallel: self.parallel, ..Self::new(self.capacity) };
    }

    /// Makes `tokens` findable in the cache, if there is room. `load` fills each missing page, given its place in the
    /// sequence and its id.
    pub fn restore<E>(
        &mut self,
        tokens: &[Token],
        mut load: impl FnMut(usize, PageId) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut pages = self.table.share_prefix(tokens);
        let (shared, fits) = (pages.len(), self.table.reserve(&mut pages, tokens.len()));
        let loaded = (shared..pages.len()).try_for_each(|place| load(place, pages[place]));
        let held = if fits && loaded.is_ok() { tokens } else { &tokens[..shared * PAGE_TOKENS] };
        for (place, &page) in held.as_chunks().0.iter().enumerate().skip(shared) {
            self.table.publish(&mut pages[..=place], page);
        }
        self.table.retire(pages, held);
        loaded
    }

    /// Plans a token of every sequence that is decoding, and guesses and prompt chunks for the rest of the budget.
    pub fn plan(&mut self, plan: &mut Plan) {
        let mut next = 0;
        while let Some(sequence) = self.running.get_mut(next) {
            if self.table.reserve(&mut sequence.pages, sequence.tokens.len()) {
                next += 1;
            } else if let Some(mut newest) = self.running.pop() {
                newest.retire(&mut self.table);
                newest.guess.clear();
                self.waiting.push_front(newest);
            }
        }
        plan.copies.clear();
        plan.step.clear();
        let Limits { tokens, outputs } = self.capacity.limits();
        let mut place = 0;
        while let Some(sequence) = self.waiting.get(place).filter(|_| self.running.len() < outputs.min(self.parallel)) {
            if self.running.iter().any(|running| running.will_serve(sequence)) {
                place += 1;
            } else if !self.admit(place, &mut plan.copies) {
                break;
            }
        }
        // Each beam of a search leaves a tail, which its successors need.
        self.table.most_tails = self.table.most_tails.max(self.running.len() + 2);

        let decoding = self.running.iter().filter(|sequence| sequence.left() == 1).count();
        let (mut spare_tokens, mut spare_rows) = (tokens - decoding, outputs - self.running.len());
        let budget = if decoding > 0 { self.chunk.min(spare_tokens) } else { spare_tokens };
        // Older prompts leave up to half of the budget to the shortest, which so never waits for a long one to end.
        let prompts = self.running.iter().map(Sequence::left).enumerate().filter(|&(_, left)| left > 1);
        let (shortest, kept) = prompts.min_by_key(|&(_, left)| left).unwrap_or_default();
        plan.prompted = 0;
        for (place, sequence) in self.running.iter_mut().enumerate() {
            let (length, left) = (sequence.tokens.len(), sequence.left());
            spare_tokens += usize::from(left == 1);
            let unheard = sequence.wanted - sequence.computed;
            let mut room = spare_tokens.min(unheard + 1 + spare_rows).min(self.capacity.context - sequence.computed);
            if left > 1 {
                let kept = if place < shortest { kept.min(budget / 2) } else { 0 };
                room = room.min(budget - kept - plan.prompted);
                plan.prompted += room.min(left);
            }
            sequence.guess.truncate(room.saturating_sub(left));
            while !self.table.reserve(&mut sequence.pages, length + sequence.guess.len()) {
                sequence.guess.pop();
            }
            sequence.scheduled = room.min(left + sequence.guess.len());
            let rows = sequence.scheduled.saturating_sub(unheard);
            spare_tokens -= sequence.scheduled;
            spare_rows -= rows.saturating_sub(1);
            if sequence.scheduled > 0 {
                sequence.tokens.extend(&sequence.guess);
                let tokens = &sequence.tokens[sequence.computed..][..sequence.scheduled];
                plan.step.push(tokens, sequence.computed, &sequence.pages, rows);
                sequence.tokens.truncate(length);
            }
        }
    }

    /// Starts the sequence that waits at `place`, if there are pages for all its tokens.
    fn admit(&mut self, place: usize, copies: &mut Vec<(PageId, PageId)>) -> bool {
        let Some(mut sequence) = self.waiting.remove(place) else { return false };
        // A token whose logits are wanted is always computed, because logits are not kept.
        let reusable = &sequence.tokens[..sequence.wanted];
        sequence.pages = self.table.share_prefix(reusable);
        let shared = sequence.pages.len();
        let tail = self.table.find_tail(&sequence.pages, &reusable[shared * PAGE_TOKENS..]);
        if !self.table.reserve(&mut sequence.pages, sequence.tokens.len()) {
            self.table.release(&take(&mut sequence.pages));
            self.waiting.insert(place, sequence);
            return false;
        }
        // Even if `reserve` has just handed the tail's page out, nothing is written to it before this copy.
        copies.extend(tail.map(|(page, _)| (page, sequence.pages[shared])).filter(|(from, to)| from != to));
        sequence.computed = shared * PAGE_TOKENS + tail.map_or(0, |(_, count)| count);
        sequence.reused.get_or_insert(sequence.computed);
        self.running.push(sequence);
        true
    }

    /// Records that the planned step has run, and has its rows heard in order. The rows after a wrong guess are not.
    pub fn advance(&mut self, mut hear: impl FnMut(Row<T>) -> Next) {
        let mut first_row = 0;
        for sequence in self.running.iter_mut().filter(|sequence| sequence.scheduled > 0) {
            let (before, end) = (sequence.computed, sequence.computed + take(&mut sequence.scheduled));
            let (positions, mut guess) = (sequence.wanted..end, take(&mut sequence.guess).into_iter());
            sequence.computed = end.min(sequence.tokens.len());
            for (index, position) in (first_row..).zip(positions.clone()) {
                let (history, known) = (&sequence.tokens[..=position], sequence.tokens.get(position + 1).copied());
                let (guessed, reused) = (known.map_or_else(|| guess.next(), |_| None), sequence.reused.unwrap_or(0));
                sequence.wanted += 1;
                match hear(Row { index, owner: &sequence.owner, history, known, guessed, reused }) {
                    Next::Token(_) if known.is_some() => {}
                    Next::Token(token) => {
                        sequence.tokens.push(token);
                        if guessed != Some(token) {
                            break;
                        }
                        sequence.computed += 1;
                    }
                    fate => {
                        sequence.fate = Some(fate);
                        break;
                    }
                }
            }
            first_row += positions.len();
            for page in before / PAGE_TOKENS..sequence.computed / PAGE_TOKENS {
                self.table.publish(&mut sequence.pages[..=page], sequence.tokens.as_chunks().0[page]);
            }
            let needed = sequence.tokens.len().div_ceil(PAGE_TOKENS).min(sequence.pages.len());
            self.table.release(&sequence.pages.split_off(needed));
        }
    }

    /// Follows each [`Self::advance`]. It takes out the sequences that stopped and those whose owners `is_over` picks,
    /// and queues those that restart. Their pages stay to be found again.
    pub fn sweep(&mut self, is_over: impl Fn(&T) -> bool) {
        for mut sequence in self.running.extract_if(.., |sequence| sequence.fate.is_some() || is_over(&sequence.owner))
        {
            sequence.retire(&mut self.table);
            if let Some(Next::Restart(tokens)) = sequence.fate {
                self.waiting.push_front(Sequence::new(tokens, sequence.owner));
            }
        }
        self.waiting.retain(|sequence| !is_over(&sequence.owner));
    }
}
