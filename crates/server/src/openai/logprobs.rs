//! Log probabilities, as chats, responses and llama-server's completions list them.

use std::sync::Arc;

use ingle::{Scored, Tokenizer};
use serde::Serialize;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

/// A token and its log probability.
#[derive(Serialize, ToSchema)]
struct Logprob {
    id: u32,
    token: String,
    bytes: Vec<u8>,
    logprob: f64,
}

/// A generated token, with its likeliest alternatives.
#[derive(Serialize, ToSchema)]
struct Entry {
    #[serde(flatten)]
    sampled: Logprob,
    top_logprobs: Vec<Logprob>,
}

/// A generated token, which becomes an [`Entry`] only while it is serialized. That takes 15 times the memory.
#[derive(Clone, Serialize)]
#[serde(into = "Entry")]
pub struct TokenLogprobs {
    tokenizer: Tokenizer,
    scored: Arc<Scored>,
}

impl TokenLogprobs {
    pub fn new(tokenizer: &Tokenizer, scored: Scored) -> Self {
        Self { tokenizer: tokenizer.clone(), scored: Arc::new(scored) }
    }
}

impl From<TokenLogprobs> for Entry {
    fn from(TokenLogprobs { tokenizer, scored }: TokenLogprobs) -> Self {
        let describe = |&(id, logprob): &(u32, f32)| {
            let bytes = tokenizer.piece(id);
            Logprob { id, token: String::from_utf8_lossy(bytes).into(), bytes: bytes.into(), logprob: logprob.into() }
        };
        Self {
            sampled: describe(&(scored.token, scored.logprob)),
            top_logprobs: scored.top.iter().map(describe).collect(),
        }
    }
}

impl PartialSchema for TokenLogprobs {
    fn schema() -> RefOr<Schema> {
        Entry::schema()
    }
}

impl ToSchema for TokenLogprobs {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        Entry::schemas(schemas);
    }
}

/// Gathers tokens until there is something to send them with, since one may be part of a character or a stop string.
#[derive(Clone)]
pub struct Logprobs {
    tokenizer: Tokenizer,
    entries: Vec<TokenLogprobs>,
}

impl Logprobs {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        Self { tokenizer: tokenizer.clone(), entries: Vec::new() }
    }

    /// Adds a token. The one that ends the turn is left out, as it is from the text.
    pub fn push(&mut self, scored: Scored) {
        if !self.tokenizer.ends_generation(scored.token) {
            self.entries.push(TokenLogprobs::new(&self.tokenizer, scored));
        }
    }

    pub fn take(&mut self) -> Vec<TokenLogprobs> {
        std::mem::take(&mut self.entries)
    }
}
