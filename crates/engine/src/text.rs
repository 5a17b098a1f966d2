//! Turns generated tokens into text, and notices where it ends.

use ingle_text::{TextStream, Token, Tokenizer};

use crate::{Ending, stops::Stops};

#[derive(Clone)]
pub struct Text {
    stream: TextStream,
    stops: Stops,
}

impl Text {
    pub fn new(stops: Vec<String>) -> Self {
        Self { stream: TextStream::default(), stops: Stops::new(stops) }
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
