//! The free text before a lazy constraint starts.

use std::sync::Arc;

use foldhash::HashMap;
use ingle_text::{Token, TriggerScan, Triggers};
use llguidance::toktrie::SimpleVob;

use crate::cursor::Cursor;
use crate::{Error, Vocabulary};

/// Watches the tokens for triggers.
#[derive(Clone)]
pub struct Watch {
    triggers: Arc<Triggers>,
    /// The tokens that are long enough to hold a whole trigger.
    suspects: Arc<[Token]>,
    scan: TriggerScan,
    /// The mask for each `scan` so far.
    masks: HashMap<TriggerScan, Arc<SimpleVob>>,
}

/// The text from the start of a trigger to the end of the token that completes it.
pub struct Triggered {
    pub bytes: Vec<u8>,
    /// That token, if it is all of the text.
    pub token: Option<Token>,
}

impl Watch {
    /// `start` is the start of the constraint, here and below.
    pub fn new(triggers: &Arc<Triggers>, start: &Cursor, vocabulary: &Vocabulary) -> Result<Self, Error> {
        for trigger in triggers.texts() {
            let bytes = trigger.as_bytes();
            if bytes.is_empty() || !start.clone().advance(bytes, vocabulary.named(trigger), vocabulary)? {
                return Err(Error::Trigger(trigger.clone()));
            }
        }
        let tokens = 0..vocabulary.choices() as Token;
        let suspects = tokens.filter(|&token| triggers.may_be_in(vocabulary.piece(token))).collect();
        Ok(Self { triggers: triggers.clone(), suspects, scan: TriggerScan::default(), masks: HashMap::default() })
    }

    /// Every token but those that would complete a trigger and break the constraint.
    pub fn mask(&mut self, start: &Cursor, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
        if let Some(mask) = self.masks.get(&self.scan) {
            return Ok(SimpleVob::clone(mask));
        }
        let mut mask = SimpleVob::alloc_ones(vocabulary.choices());
        // A cursor stays where it is unless the text fits.
        let mut cursor = start.clone();
        for token in self.continuing(vocabulary).into_iter().chain(self.suspects.iter().copied()) {
            let Err(triggered) = self.after(token, vocabulary) else { continue };
            if cursor.advance(&triggered.bytes, triggered.token, vocabulary)? {
                cursor = start.clone();
            } else {
                mask.disallow_token(token);
            }
        }
        self.masks.insert(self.scan.clone(), Arc::new(mask.clone()));
        Ok(mask)
    }

    /// The tokens whose first byte goes on with a trigger that the text has begun.
    fn continuing(&self, vocabulary: &Vocabulary) -> Vec<Token> {
        if self.scan.held.is_empty() {
            return Vec::new();
        }
        let goes_on: [bool; 256] = std::array::from_fn(|byte| {
            let mut scan = self.scan.clone();
            self.triggers.push(&mut scan, byte as u8);
            scan.held.len() > 1
        });
        let tokens = 0..vocabulary.choices() as Token;
        tokens
            .filter(|&token| vocabulary.piece(token).first().is_some_and(|&byte| goes_on[usize::from(byte)]))
            .collect()
    }

    /// Moves past `token`, unless it completes a trigger.
    pub fn advance(&mut self, token: Token, vocabulary: &Vocabulary) -> Option<Triggered> {
        self.after(token, vocabulary).map(|scan| self.scan = scan).err()
    }

    fn after(&self, token: Token, vocabulary: &Vocabulary) -> Result<TriggerScan, Triggered> {
        let piece = vocabulary.piece(token);
        if vocabulary.text(token).is_empty() && !self.triggers.has_marker(piece) {
            // Any other control token divides the text, as between two of gpt-oss's messages.
            return Ok(TriggerScan::default());
        }
        let mut scan = self.scan.clone();
        let Some(last) = piece.iter().position(|&byte| self.triggers.push(&mut scan, byte) && !scan.is_in_code())
        else {
            return Ok(scan);
        };
        let bytes = [&scan.held, &piece[last + 1..]].concat();
        Err(Triggered { token: (bytes == piece).then_some(token), bytes })
    }
}
