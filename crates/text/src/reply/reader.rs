//! Puts back the markers that are control tokens, which a reply's text leaves out.

use std::collections::VecDeque;

use super::{Piece, ReplyParser};
use crate::{TextStream, Token, Tokenizer};

/// Feeds a [`ReplyParser`] from generated tokens.
#[derive(Clone)]
pub struct ReplyReader {
    parser: ReplyParser,
    markers: Vec<(Token, &'static str)>,
    stream: TextStream,
    /// Bytes of text in the tokens so far.
    written: usize,
    /// How many of those have been shown. The rest may be the start of a stop string.
    shown: usize,
    /// Markers that wait for the text before them, each with its offset.
    waiting: VecDeque<(usize, &'static str)>,
}

impl ReplyReader {
    /// Starts at the reply's first token.
    pub fn new(parser: ReplyParser, tokenizer: &Tokenizer) -> Self {
        let markers = parser.markers().flat_map(|marker| tokenizer.controls(marker)).collect();
        Self { parser, markers, stream: TextStream::default(), written: 0, shown: 0, waiting: VecDeque::new() }
    }

    /// The pieces that `token` settles. `text` is what it made safe to show.
    pub fn push(&mut self, token: Token, mut text: &str, tokenizer: &Tokenizer) -> Vec<Piece> {
        if let Some(&(_, marker)) = self.markers.iter().find(|marker| marker.0 == token) {
            self.waiting.push_back((self.written, marker));
        } else if !tokenizer.is_control(token) {
            self.written += self.stream.push(tokenizer.piece(token)).len();
        }
        let mut whole = String::new();
        while let Some((offset, marker)) = self.waiting.pop_front_if(|(offset, _)| *offset <= self.shown + text.len()) {
            let (before, after) = text.split_at(text.floor_char_boundary(offset - self.shown));
            whole.extend([before, marker]);
            self.shown += before.len();
            text = after;
        }
        self.shown += text.len();
        self.parser.push(&(whole + text))
    }

    /// Ends the reply, and gives what was held back. `is_whole` says that the model ended its turn.
    pub fn finish(&mut self, is_whole: bool) -> Vec<Piece> {
        self.parser.finish(is_whole)
    }
}
