//! Text to tokens and back.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Error, ErrorKind, fields, threads::with_large_stack};

/// A model's tokenizer.
#[derive(Clone)]
pub struct Tokenizer(pub(crate) ingle::Tokenizer);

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
        let (add_special, parse_special) = fields::options(options, |fields| {
            let add_special = fields.take("add_special")?.unwrap_or(true);
            let parse_special = fields.take("parse_special")?.unwrap_or(false);
            Ok((add_special, parse_special))
        })?;
        Ok(self.0.encode(text, add_special, parse_special))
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
