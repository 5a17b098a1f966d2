//! Log probabilities, as chats, responses and llama-server's completions list them.

use ingle::{Scored, Tokenizer};
use serde::Serialize;
use utoipa::ToSchema;

/// A token and its log probability.
#[derive(Clone, Serialize, ToSchema)]
struct Logprob {
    id: u32,
    token: String,
    bytes: Vec<u8>,
    logprob: f64,
}

/// A generated token, with its likeliest alternatives.
#[derive(Clone, Serialize, ToSchema)]
pub struct TokenLogprobs {
    #[serde(flatten)]
    sampled: Logprob,
    top_logprobs: Vec<Logprob>,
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
            self.entries.push(probabilities(&self.tokenizer, &scored));
        }
    }

    pub fn take(&mut self) -> Vec<TokenLogprobs> {
        std::mem::take(&mut self.entries)
    }
}

/// A token's entry, with those of its alternatives.
pub fn probabilities(tokenizer: &Tokenizer, scored: &Scored) -> TokenLogprobs {
    let describe = |&(id, logprob): &(u32, f32)| {
        let bytes = tokenizer.piece(id);
        Logprob { id, token: String::from_utf8_lossy(bytes).into(), bytes: bytes.into(), logprob: logprob.into() }
    };
    TokenLogprobs {
        sampled: describe(&(scored.token, scored.logprob)),
        top_logprobs: scored.top.iter().map(describe).collect(),
    }
}
