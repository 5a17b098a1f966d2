//! The free text before a lazy constraint starts.

use std::sync::Arc;

use foldhash::HashMap;
use ingle_text::Token;
use llguidance::toktrie::SimpleVob;

use crate::cursor::Cursor;
use crate::{Error, Vocabulary};

/// Watches the text for triggers.
#[derive(Clone)]
pub struct Watch {
    triggers: Arc<[String]>,
    /// The tokens that hold the last byte of some trigger.
    suspects: Arc<[Token]>,
    /// The longest end of the text that begins a trigger.
    held: Vec<u8>,
    /// The mask for each `held` so far.
    masks: HashMap<Vec<u8>, Arc<SimpleVob>>,
}

impl Watch {
    /// `start` is the start of the constraint, here and below.
    pub fn new(triggers: &[String], start: &Cursor, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let mut last_bytes = [false; 256];
        for trigger in triggers {
            let bytes = trigger.as_bytes();
            if bytes.is_empty() || !start.clone().advance(bytes, vocabulary.named(trigger), vocabulary)? {
                return Err(Error::Trigger(trigger.clone()));
            }
            last_bytes[usize::from(bytes[bytes.len() - 1])] = true;
        }
        let suspect = |token: &Token| vocabulary.piece(*token).iter().any(|&byte| last_bytes[usize::from(byte)]);
        let suspects = (0..vocabulary.choices() as Token).filter(suspect).collect();
        Ok(Self { triggers: triggers.into(), suspects, held: Vec::new(), masks: HashMap::default() })
    }

    /// Every token but those that would complete a trigger and break the constraint.
    pub fn mask(&mut self, start: &Cursor, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
        if let Some(mask) = self.masks.get(&self.held) {
            return Ok(SimpleVob::clone(mask));
        }
        let mut mask = SimpleVob::alloc_ones(vocabulary.choices());
        for &token in self.suspects.iter() {
            if let Some((bytes, whole)) = self.triggered(token, vocabulary) {
                mask.set(token as usize, start.clone().advance(&bytes, whole, vocabulary)?);
            }
        }
        self.masks.insert(self.held.clone(), Arc::new(mask.clone()));
        Ok(mask)
    }

    /// If `token` completes a trigger: the text from the trigger's start, and the token if that is the same text.
    pub fn triggered(&self, token: Token, vocabulary: &Vocabulary) -> Option<(Vec<u8>, Option<Token>)> {
        let piece = vocabulary.piece(token);
        if vocabulary.text(token).is_empty() {
            // A control token counts only by its whole name.
            let named = self.triggers.iter().any(|trigger| trigger.as_bytes() == piece);
            return named.then(|| (piece.to_vec(), Some(token)));
        }
        let mut text = [&self.held, piece].concat();
        let find = |trigger: &String| {
            let from = text.windows(trigger.len()).position(|window| window == trigger.as_bytes())?;
            Some((from + trigger.len(), from))
        };
        // The trigger that ends first counts, however the text is cut into tokens. Of those, the longest.
        let (_, from) = self.triggers.iter().filter_map(find).min()?;
        Some((text.split_off(from), (from == self.held.len()).then_some(token)))
    }

    /// Notes a token that completes no trigger.
    pub fn pass(&mut self, token: Token, vocabulary: &Vocabulary) {
        match vocabulary.text(token) {
            [] => self.held.clear(),
            text => self.held.extend(text),
        }
        let begins = |end: &[u8]| self.triggers.iter().any(|trigger| trigger.as_bytes().starts_with(end));
        let free = (0..self.held.len()).take_while(|&from| !begins(&self.held[from..])).count();
        self.held.drain(..free);
    }
}
