//! Log probabilities, as chats, responses and llama-server's completions list them.

use ingle::{Scored, Tokenizer};
use serde_json::{Value, json};

/// Gathers tokens until there is something to send them with, since one may be part of a character or a stop string.
#[derive(Clone)]
pub struct Logprobs {
    tokenizer: Tokenizer,
    entries: Vec<Value>,
}

impl Logprobs {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        Self { tokenizer: tokenizer.clone(), entries: Vec::new() }
    }

    /// Adds a token. The one that ends the turn is left out, as it is from the text.
    pub fn push(&mut self, scored: Scored) {
        if !self.tokenizer.ends_generation(scored.token) {
            self.entries.push(probabilities(&self.tokenizer, &scored));
        }
    }

    pub fn take(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.entries)
    }
}

/// A token's entry, with those of its alternatives.
pub fn probabilities(tokenizer: &Tokenizer, scored: &Scored) -> Value {
    let describe = |&(id, logprob): &(u32, f32)| {
        let bytes = tokenizer.piece(id);
        json!({"id": id, "token": String::from_utf8_lossy(bytes), "bytes": bytes, "logprob": logprob})
    };
    let mut entry = describe(&(scored.token, scored.logprob));
    entry["top_logprobs"] = scored.top.iter().map(describe).collect();
    entry
}
