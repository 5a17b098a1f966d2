//! The free thinking before a constraint starts.

use std::sync::Arc;

use foldhash::HashMap;
use ingle_text::{Thinking, Token};
use llguidance::toktrie::SimpleVob;

use crate::Vocabulary;

/// How much white space may follow the closing tag. It is bounded, or a model could pad for ever.
const MAX_SPACES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Phase {
    /// This many bytes of the opening tag have come.
    Before(usize),
    /// The text ends in this many bytes of the closing tag.
    Inside(usize),
    /// This much white space has followed the closing tag.
    After(usize),
}

/// Follows the tags, whether they come as text or as control tokens.
#[derive(Clone)]
pub struct Thought {
    tags: Thinking,
    pub phase: Phase,
    masks: HashMap<Phase, Arc<SimpleVob>>,
}

impl Thought {
    pub fn new(tags: Thinking) -> Self {
        Self { tags, phase: if tags.is_open { Phase::Inside(0) } else { Phase::Before(0) }, masks: HashMap::default() }
    }

    /// The tokens that begin the thinking, are within it, or pad its end.
    pub fn mask(&mut self, vocabulary: &Vocabulary) -> SimpleVob {
        if let Some(mask) = self.masks.get(&self.phase) {
            return SimpleVob::clone(mask);
        }
        let mut mask = vocabulary.trie().alloc_token_set();
        for token in 0..vocabulary.choices() as Token {
            mask.set(token as usize, self.after(token, vocabulary).is_some_and(|phase| phase != Phase::Before(0)));
        }
        self.masks.insert(self.phase, Arc::new(mask.clone()));
        mask
    }

    /// The phase that `token` leads to, unless it is no part of the thinking.
    pub fn after(&self, token: Token, vocabulary: &Vocabulary) -> Option<Phase> {
        let piece = vocabulary.piece(token);
        let is_in = |tag: &str| !piece.is_empty() && tag.as_bytes().windows(piece.len()).any(|part| part == piece);
        if vocabulary.text(token).is_empty() && !is_in(self.tags.open) && !is_in(self.tags.close) {
            let is_free = matches!(self.phase, Phase::Inside(_)) && !vocabulary.ends().contains(&token);
            return is_free.then_some(self.phase);
        }
        piece.iter().try_fold(self.phase, |phase, &byte| self.step(phase, byte))
    }

    fn step(&self, phase: Phase, byte: u8) -> Option<Phase> {
        use Phase::{After, Before, Inside};
        let open = self.tags.open.as_bytes();
        let close = self.tags.close.as_bytes();
        Some(match phase {
            Before(0) if byte.is_ascii_whitespace() => phase,
            Before(seen) if open[seen..] == [byte] => Inside(0),
            Before(seen) if open[seen] == byte => Before(seen + 1),
            Inside(seen) if close[seen..] == [byte] => After(0),
            Inside(seen) if close[seen] == byte => Inside(seen + 1),
            Inside(seen) => {
                let restarts = |kept: &usize| close[*kept] == byte && close[..seen].ends_with(&close[..*kept]);
                Inside((0..seen).rev().find(restarts).map_or(0, |kept| kept + 1))
            }
            After(spaces)
                if spaces < MAX_SPACES && self.tags.answer_header.is_empty() && byte.is_ascii_whitespace() =>
            {
                After(spaces + 1)
            }
            Before(_) | After(_) => return None,
        })
    }
}
