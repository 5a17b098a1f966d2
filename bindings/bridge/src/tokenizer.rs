//! Text to tokens and back.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, ErrorKind, arguments::Options, threads::with_large_stack};

/// A model's tokenizer.
#[derive(Clone)]
pub struct Tokenizer(pub(crate) ingle::Tokenizer);

#[derive(Deserialize)]
struct EncodeFields {
    add_special: Option<bool>,
    parse_special: Option<bool>,
}

impl Tokenizer {
    /// Loads only the tokenizer of a model.
    pub fn load(name: &Path) -> Result<Self, Error> {
        with_large_stack(|| Ok(Self(ingle::Tokenizer::load(name, &|_| {})?)))
    }

    /// The vocabulary's size, and the BOS and EOS tokens, as a JSON object.
    pub fn facts(&self) -> Value {
        json!({"vocabulary_size": self.0.vocabulary_size(), "bos": self.0.bos(), "eos": self.0.eos()})
    }

    /// The tokens of `text`. By default special tokens such as BOS are added, and a control token's name stays text.
    pub fn encode(&self, text: &str, options: Value) -> Result<Vec<u32>, Error> {
        let EncodeFields { add_special, parse_special } = Options::new(options)?.rest()?;
        Ok(self.0.encode(text, add_special.unwrap_or(true), parse_special.unwrap_or(false)))
    }

    /// The text that `tokens` stand for.
    pub fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
        tokens.iter().try_for_each(|&token| self.piece(token).map(drop))?;
        Ok(self.0.decode(tokens))
    }

    /// The bytes of one token, which need not be whole characters.
    pub fn piece(&self, token: u32) -> Result<&[u8], Error> {
        let size = self.0.vocabulary_size();
        if token as usize >= size {
            return Err(Error::new(
                ErrorKind::Input,
                format!("There is no token {token}. The model's ids are below {size}."),
            ));
        }
        Ok(self.0.piece(token))
    }
}
