//! Log probabilities, as chats and responses list them.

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

    /// The token that ends the turn is left out, as it is from the text.
    pub fn push(&mut self, scored: Scored) {
        if !self.tokenizer.ends_generation(scored.token) {
            let mut entry = self.entry(scored.token, scored.logprob);
            entry["top_logprobs"] = scored.top.iter().map(|&(token, logprob)| self.entry(token, logprob)).collect();
            self.entries.push(entry);
        }
    }

    pub fn take(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.entries)
    }

    fn entry(&self, token: u32, logprob: f32) -> Value {
        let bytes = self.tokenizer.piece(token);
        json!({"id": token, "token": String::from_utf8_lossy(bytes), "bytes": bytes, "logprob": logprob})
    }
}
