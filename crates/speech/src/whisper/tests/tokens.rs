//! The tokens of a Whisper whose text tokens are the bytes.

use std::{ops::Range, sync::Arc};

use ingle_models::SpeechSizes;
use ingle_text::{Token, Tokenizer, ranked_metadata};

pub const END: Token = 256;
pub const START: Token = END + 1;
pub const TRANSLATE: Token = START + 100;
pub const PREVIOUS: Token = TRANSLATE + 3;
pub const NO_TIMESTAMPS: Token = TRANSLATE + 5;

pub fn at(position: usize) -> Token {
    NO_TIMESTAMPS + 1 + position as Token
}

/// Each byte is its own token.
pub fn tokenizer(size: usize) -> Arc<Tokenizer> {
    let bytes = Vec::from_iter(0..=u8::MAX);
    Arc::new(Tokenizer::from_gguf(&ranked_metadata(&Vec::from_iter(bytes.chunks(1)), size)).unwrap())
}

pub fn sizes(vocabulary: usize, text_layers: usize) -> SpeechSizes {
    SpeechSizes {
        vocabulary,
        mel_bins: 1,
        width: 2,
        audio_positions: 1500,
        audio_heads: 1,
        audio_layers: 1,
        text_positions: 448,
        text_heads: 1,
        text_layers,
    }
}

pub fn bytes(text: impl AsRef<[u8]>) -> Vec<Token> {
    text.as_ref().iter().map(|&byte| byte.into()).collect()
}

pub fn phrase(time: Range<usize>, text: impl AsRef<[u8]>) -> Vec<Token> {
    [vec![at(time.start)], bytes(text), vec![at(time.end)]].concat()
}
