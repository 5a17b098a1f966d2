//! Reads prompts, which may mix text with token ids.

use ingle::Tokenizer;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ApiError, field::deserialize_by_shape};

/// One prompt or several. A list is several unless it has a token id in it.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Prompts {
    Several(Vec<Prompt>),
    One(Prompt),
}

deserialize_by_shape!(Prompts, "a string, a list of strings and token ids, or a list of such prompts", {
    Value::Array(entries) if !entries.iter().any(Value::is_number) => Several,
    Value::String(_) | Value::Array(_) | Value::Object(_) => One,
});

/// A prompt of llama-server's API.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Prompt {
    Bare(PromptString),
    Wrapped(WrappedPrompt),
}

deserialize_by_shape!(Prompt, "a string, or a list of strings and token ids", {
    Value::String(_) | Value::Array(_) => Bare,
    Value::Object(_) => Wrapped,
});

#[derive(Deserialize, ToSchema)]
pub struct WrappedPrompt {
    prompt_string: PromptString,
    #[schema(ignore, value_type = Option<Vec<String>>)]
    multimodal_data: Option<Vec<IgnoredAny>>,
}

/// A text, or a list of texts and token ids.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum PromptString {
    Text(String),
    Mixed(Vec<TextOrToken>),
}

deserialize_by_shape!(PromptString, "a string, or a list of strings and token ids", {
    Value::String(_) => Text,
    Value::Array(_) => Mixed,
});

#[derive(ToSchema)]
#[serde(untagged)]
pub enum TextOrToken {
    Text(String),
    Token(i64),
}

deserialize_by_shape!(TextOrToken, "a string or a token id", {
    Value::String(_) => Text,
    json if json.is_i64() => Token,
});

/// How the text in a prompt is read. The fields are those of [`Tokenizer::encode`].
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub tokenizer: &'a Tokenizer,
    pub add_special: bool,
    pub parse_special: bool,
}

impl Reader<'_> {
    /// The tokens of each prompt at `field`.
    pub fn prompts(self, field: &str, prompts: &Prompts) -> Result<Vec<Vec<u32>>, ApiError> {
        match prompts {
            Prompts::Several(prompts) => {
                let numbered = prompts.iter().enumerate();
                numbered.map(|(index, prompt)| self.prompt(&format!("{field}[{index}]"), prompt)).collect()
            }
            Prompts::One(prompt) => Ok(vec![self.prompt(field, prompt)?]),
        }
    }

    /// The tokens of the prompt at `field`. Only a first text gets special tokens.
    pub fn prompt(self, field: &str, prompt: &Prompt) -> Result<Vec<u32>, ApiError> {
        let string = match prompt {
            Prompt::Wrapped(WrappedPrompt { multimodal_data: Some(media), .. }) if !media.is_empty() => {
                return Err(ApiError::invalid(format!("{field}.multimodal_data"), "The model reads only text."));
            }
            Prompt::Wrapped(wrapped) => &wrapped.prompt_string,
            Prompt::Bare(string) => string,
        };
        let parts = match string {
            PromptString::Text(text) => return Ok(self.tokenizer.encode(text, self.add_special, self.parse_special)),
            PromptString::Mixed(parts) => parts,
        };
        let mut tokens = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            match part {
                TextOrToken::Text(text) => {
                    tokens.extend(self.tokenizer.encode(text, self.add_special && index == 0, self.parse_special));
                }
                TextOrToken::Token(id) => tokens.push(token(self.tokenizer, field, index, *id)?),
            }
        }
        Ok(tokens)
    }
}

/// The token that entry `index` of the list `field` names.
pub fn token(tokenizer: &Tokenizer, field: &str, index: usize, id: i64) -> Result<u32, ApiError> {
    let size = tokenizer.vocabulary_size();
    match u32::try_from(id) {
        Ok(token) if (token as usize) < size => Ok(token),
        _ => {
            let message = format!("It is {id}, but this model's token ids are from 0 to {}.", size - 1);
            Err(ApiError::invalid(format!("{field}[{index}]"), message))
        }
    }
}
