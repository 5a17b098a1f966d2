//! The three algorithms that turn ordinary text into tokens.

mod byte_level;
mod merge;
mod sentencepiece;
mod wordpiece;

pub use byte_level::ByteLevel;
pub use merge::Merger;
pub use sentencepiece::SentencePiece;
pub use wordpiece::WordPiece;

pub enum Model {
    ByteLevel(Box<ByteLevel>),
    SentencePiece(Box<SentencePiece>),
    WordPiece(WordPiece),
}
