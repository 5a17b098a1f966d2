//! Reads prompts, which may mix text with token ids.

use ingle::Tokenizer;
use serde_json::Value;

use crate::ApiError;

/// How the text in a prompt is read. The fields are those of [`Tokenizer::encode`].
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub tokenizer: &'a Tokenizer,
    pub add_special: bool,
    pub parse_special: bool,
}

impl Reader<'_> {
    /// One prompt or several. A list is several unless it has an id in it.
    pub fn prompts(self, field: &str, value: &Value) -> Result<Vec<Vec<u32>>, ApiError> {
        match value {
            Value::Array(items) if !items.iter().any(Value::is_number) => {
                items.iter().enumerate().map(|(index, item)| self.prompt(&format!("{field}[{index}]"), item)).collect()
            }
            _ => Ok(vec![self.prompt(field, value)?]),
        }
    }

    /// A text, a list of texts and ids, or an object with a `prompt_string`. Only a first text gets special tokens.
    pub fn prompt(self, field: &str, value: &Value) -> Result<Vec<u32>, ApiError> {
        if value["multimodal_data"].as_array().is_some_and(|media| !media.is_empty()) {
            return Err(ApiError::invalid(format!("{field}.multimodal_data"), "The model reads only text."));
        }
        let parts = match value.get("prompt_string").unwrap_or(value) {
            Value::Array(parts) => parts,
            text @ Value::String(_) => std::slice::from_ref(text),
            _ => return Err(ApiError::invalid(field, "It must be a string, or a list of strings and token ids.")),
        };
        let mut tokens = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            match part.as_str() {
                Some(text) => {
                    tokens.extend(self.tokenizer.encode(text, self.add_special && index == 0, self.parse_special));
                }
                None => tokens.push(token(self.tokenizer, field, index, part)?),
            }
        }
        Ok(tokens)
    }
}

/// The token that entry `index` of the list `field` names.
pub fn token(tokenizer: &Tokenizer, field: &str, index: usize, id: &Value) -> Result<u32, ApiError> {
    let size = tokenizer.vocabulary_size();
    id.as_u64().filter(|&id| id < size as u64).map(|id| id as u32).ok_or_else(|| {
        let message = format!("It is {:.40}, but this model's token ids are from 0 to {}.", id.to_string(), size - 1);
        ApiError::invalid(format!("{field}[{index}]"), message)
    })
}
