//! Reads prompts, which may mix text with token ids. No list is buffered on the way, as it may have millions.

use ingle::Tokenizer;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess},
};
use serde_untagged::{
    UntaggedEnumVisitor,
    de::{Error, Seq},
};
use utoipa::ToSchema;

use crate::{ApiError, field::error_at, inputs::read_rest};

const TEXT_OR_LIST: &str = "a string, or a list of strings and token ids";

/// One prompt or several. A list is several unless it has a token id in it.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Prompts {
    Several(Vec<Prompt>),
    One(Prompt),
}

impl<'de> Deserialize<'de> for Prompts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a string, a list of strings and token ids, or a list of such prompts")
            .string(|text| Ok(Self::One(Prompt::text(text))))
            .map(|object| Ok(Self::One(Prompt::Wrapped(object.deserialize()?))))
            .seq(Self::from_list)
            .deserialize(deserializer)
    }
}

impl Prompts {
    /// Reads entries as prompts, until a token id shows them to be the parts of one.
    fn from_list(mut list: Seq) -> Result<Self, Error> {
        let mut prompts = Vec::new();
        let id = loop {
            match list.next_element()? {
                Some(PromptOrToken::Prompt(prompt)) => prompts.push(prompt),
                Some(PromptOrToken::Token(id)) => break id,
                None => return Ok(Self::Several(prompts)),
            }
        };
        let mut parts = Vec::new();
        for (index, prompt) in prompts.into_iter().enumerate() {
            let Prompt::Bare(PromptString::Text(text)) = prompt else {
                return Err(error_at(format!("[{index}]"), "It must be a string or a token id"));
            };
            parts.push(TextOrToken::Text(text.into()));
        }
        parts.push(TextOrToken::Token(id));
        Ok(Self::One(Prompt::Bare(PromptString::Mixed(read_rest(parts, list)?))))
    }
}

/// An entry of a list that may be one prompt or several.
enum PromptOrToken {
    Prompt(Prompt),
    Token(i64),
}

impl<'de> Deserialize<'de> for PromptOrToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = Prompt::visitor(Self::Prompt).i64(|id| Ok(Self::Token(id)));
        visitor.expecting("a prompt or a token id").deserialize(deserializer)
    }
}

/// A prompt of llama-server's API.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Prompt {
    Bare(PromptString),
    Wrapped(WrappedPrompt),
}

impl Prompt {
    pub fn text(text: &str) -> Self {
        Self::Bare(PromptString::Text(text.into()))
    }

    /// A visitor for each form of a prompt, which it gives to `wrap`.
    fn visitor<'de, T: 'static>(wrap: fn(Self) -> T) -> UntaggedEnumVisitor<'static, 'de, T> {
        UntaggedEnumVisitor::new()
            .string(move |text| Ok(wrap(Self::text(text))))
            .seq(move |list| Ok(wrap(Self::Bare(PromptString::Mixed(list.deserialize()?)))))
            .map(move |object| Ok(wrap(Self::Wrapped(object.deserialize()?))))
    }
}

impl<'de> Deserialize<'de> for Prompt {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::visitor(|prompt| prompt).expecting(TEXT_OR_LIST).deserialize(deserializer)
    }
}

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

impl<'de> Deserialize<'de> for PromptString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting(TEXT_OR_LIST)
            .string(|text| Ok(Self::Text(text.into())))
            .seq(|list| list.deserialize().map(Self::Mixed))
            .deserialize(deserializer)
    }
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum TextOrToken {
    #[schema(value_type = String)]
    Text(Box<str>),
    Token(i64),
}

impl<'de> Deserialize<'de> for TextOrToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a string or a token id")
            .string(|text| Ok(Self::Text(text.into())))
            .i64(|id| Ok(Self::Token(id)))
            .deserialize(deserializer)
    }
}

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
