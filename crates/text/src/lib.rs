//! Text to tokens and back: tokenizers, streamed decoding, chat templates and reply parsers.
//!
//! A [`Tokenizer`] is always built from GGUF metadata. A Hugging Face folder is first described as such metadata by
//! [`folder_metadata`], so a folder and the file converted from it tokenize alike.

mod added;
mod chat;
mod error;
mod folder;
mod keys;
mod model;
mod ranked;
mod reply;
mod rerank;
mod special;
mod split;
mod stream;
mod tokenizer;
mod vocabulary;

pub use chat::{
    ChatTemplate, Conversation, Image, ImagePiece, Message, Part, Prompt, PromptImages, Tool, ToolCall, ToolChoice,
};
pub use error::Error;
pub use folder::{folder_metadata, tag_non_finite};
pub use ranked::ranked_metadata;
pub use reply::{
    CallForm, CallJudge, Fit, Notation, Piece, ReplyParser, ReplyReader, StringFlag, Tags, Thinking, TriggerScan,
    Triggers,
};
pub use rerank::RankPrompt;
pub use stream::TextStream;
pub use tokenizer::{EncodeOptions, Tokenizer};

/// A token's index in its vocabulary.
pub type Token = u32;
