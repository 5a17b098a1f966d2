//! Ends a model's thinking when its budget of tokens is spent.

use std::collections::VecDeque;

use ingle_text::{Thinking, Token};
use llguidance::toktrie::SimpleVob;

use crate::Vocabulary;
use crate::thought::Phase;

/// How many tokens past the budget may go to finishing a character, or a closing tag that the model has begun.
const GRACE: usize = 3;

#[derive(Clone)]
pub struct Budget {
    tags: Thinking,
    tokens: usize,
    spent: usize,
    /// The bytes that the last character still lacks.
    missing_bytes: u32,
    /// Set once the budget is spent: what is left of the tokens that close the thinking.
    closing: Option<VecDeque<Token>>,
}

impl Budget {
    pub fn new(tags: Thinking, tokens: usize, vocabulary: &Vocabulary) -> Self {
        let mut budget = Self { tags, tokens, spent: 0, missing_bytes: 0, closing: None };
        if tags.is_open {
            budget.close_if_spent(0, vocabulary);
        }
        budget
    }

    /// The tokens that must come next.
    pub fn forced(&self) -> impl Iterator<Item = Token> {
        self.closing.iter().flatten().copied()
    }

    /// Leaves in `mask` only the next token of the closing. After that, a new message may not be more thinking.
    pub fn restrict(&self, mask: &mut SimpleVob, vocabulary: &Vocabulary) {
        let Some(closing) = &self.closing else { return };
        if let Some(&next) = closing.front() {
            mask.set_all(false);
            mask.allow_token(next);
        } else if !self.tags.answer_header.is_empty() {
            let thinking_channel = self.tags.open.as_bytes().get(self.shared_header().len());
            let tokens = 0..vocabulary.choices() as Token;
            tokens
                .filter(|&token| vocabulary.text(token).first() == thinking_channel)
                .for_each(|token| mask.disallow_token(token));
        }
    }

    /// Notes `token`, which led from the phase `before` to `after`. Tells whether the budget still has a part to play.
    pub fn advance(
        &mut self,
        token: Token,
        before: Option<Phase>,
        after: Option<Phase>,
        vocabulary: &Vocabulary,
    ) -> bool {
        if let Some(closing) = &mut self.closing {
            return closing.pop_front().is_some();
        }
        self.spent += usize::from(matches!(before, Some(Phase::Inside(_))));
        for byte in vocabulary.text(token) {
            self.missing_bytes = match byte.leading_ones() {
                1 => self.missing_bytes.saturating_sub(1),
                length => length.saturating_sub(1),
            };
        }
        if let Some(Phase::Inside(seen)) = after {
            self.close_if_spent(seen, vocabulary);
        }
        matches!(after, Some(Phase::Before(_) | Phase::Inside(_)))
    }

    /// `seen` bytes of the closing tag have been written.
    fn close_if_spent(&mut self, seen: usize, vocabulary: &Vocabulary) {
        let grace = if seen > 0 || self.missing_bytes > 0 { GRACE } else { 0 };
        if self.spent >= self.tokens.saturating_add(grace) {
            let closing = [self.tags.spacing[1], self.tags.close, self.shared_header()].concat();
            self.closing = Some(vocabulary.encode_with_controls(&closing).into());
        }
    }

    /// What the header of an answer has in common with that of more thinking.
    fn shared_header(&self) -> &'static str {
        let Thinking { open, answer_header, .. } = self.tags;
        &open[..open.bytes().zip(answer_header.bytes()).take_while(|(one, other)| one == other).count()]
    }
}
