//! Turns generated tokens into text, and notices where it ends.

use ingle_text::{TextStream, Token, Tokenizer};

use crate::{Ending, stops::Stops};

/// An incremental detokenizer that watches for stop strings.
#[derive(Clone)]
pub struct Detokenizer {
    stream: TextStream,
    stops: Stops,
}

impl Detokenizer {
    pub fn new(stops: Vec<String>) -> Self {
        Self { stream: TextStream::default(), stops: Stops::new(stops) }
    }

    /// Whether `token` would end the reply, as an end token or by completing a stop string.
    pub fn would_end(&self, token: Token, tokenizer: &Tokenizer) -> bool {
        let (_, ending) = self.clone().push(token, tokenizer, None);
        ending.is_some()
    }

    /// What `token` makes safe to show, and the ending that it brings. Without one of its own, it brings `limit`.
    pub fn push(&mut self, token: Token, tokenizer: &Tokenizer, limit: Option<Ending>) -> (String, Option<Ending>) {
        let is_end = tokenizer.ends_generation(token);
        let bytes = if is_end || tokenizer.is_control(token) { &[] } else { tokenizer.piece(token) };
        let (mut text, stopped) = self.stops.push(&self.stream.push(bytes));
        if stopped {
            return (text, Some(Ending::StopString));
        }
        let ending = if is_end { Some(Ending::Finished) } else { limit };
        if ending.is_some() {
            text.extend([self.stops.finish(), self.stream.finish()]);
        }
        (text, ending)
    }
}
