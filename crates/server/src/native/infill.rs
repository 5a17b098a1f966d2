//! Lays out the fill-in-the-middle (FIM) prompt, which asks a model for the text between a prefix and a suffix.

use ingle::Tokenizer;
use serde::Deserialize;
use utoipa::ToSchema;

use super::prompt::{Prompt, Reader};
use crate::ApiError;

/// The tokens for prefix, suffix and middle, in each family of models.
const FAMILIES: [[&str; 3]; 6] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["<PRE>", "<SUF>", "<MID>"],
];
const PADDING: [&str; 3] = ["<|fim_pad|>", "<fim_pad>", "<fim-pad>"];
const REPOSITORY: [&str; 4] = ["<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>"];
const FILE: [&str; 3] = ["<|file_sep|>", "<|file_separator|>", "<file_sep>"];

#[derive(Deserialize, ToSchema)]
pub struct InfillInput {
    input_prefix: Prompt,
    input_suffix: Prompt,
    /// Other files to read first.
    input_extra: Option<Vec<File>>,
    /// The start of the line that is being typed, which ends the prefix.
    prompt: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a text and a filename")]
#[schema(as = InfillFile)]
struct File {
    filename: Option<String>,
    text: String,
}

/// The tokens that mark the parts of a FIM prompt.
pub struct FimTokens {
    prefix: u32,
    suffix: u32,
    middle: u32,
    padding: Option<u32>,
    repository: Option<u32>,
    file: Option<u32>,
}

impl InfillInput {
    pub fn between(prefix: &str, suffix: &str) -> Self {
        Self { input_prefix: Prompt::text(prefix), input_suffix: Prompt::text(suffix), input_extra: None, prompt: None }
    }
}

impl FimTokens {
    /// The FIM tokens of a model that has them.
    pub fn of(tokenizer: &Tokenizer) -> Result<Self, ApiError> {
        let message = "It cannot fill in the middle: its vocabulary has no tokens for a prefix, a suffix and a middle, \
                       such as <|fim_prefix|>. Serve a model that was trained for this, such as Qwen2.5-Coder.";
        Self::find(tokenizer).ok_or_else(|| ApiError::invalid("model", message))
    }

    /// Finds the FIM tokens by name, since some vocabularies hold them as ordinary tokens that follow a space.
    fn find(tokenizer: &Tokenizer) -> Option<Self> {
        let pieces = (0..tokenizer.vocabulary_size() as u32).map(|token| (token, tokenizer.piece(token)));
        let tags = pieces.filter(|(_, piece)| piece.ends_with(b">")).filter_map(|(token, piece)| {
            str::from_utf8(piece).ok().map(|name| (token, name.trim_start_matches([' ', '▁'])))
        });
        let tags = Vec::from_iter(tags);
        let find = |name: &str| tags.iter().rfind(|(_, tag)| *tag == name).map(|&(token, _)| token);
        let any = |names: &[&str]| names.iter().find_map(|name| find(name));
        let [prefix, suffix, middle] =
            FAMILIES.iter().find_map(|[prefix, suffix, middle]| Some([find(prefix)?, find(suffix)?, find(middle)?]))?;
        Some(Self { prefix, suffix, middle, padding: any(&PADDING), repository: any(&REPOSITORY), file: any(&FILE) })
    }

    /// All the FIM tokens. A model that writes any of them has finished the middle.
    pub fn ends(&self) -> Vec<u32> {
        let optional = [self.padding, self.repository, self.file].into_iter().flatten();
        [self.prefix, self.suffix, self.middle].into_iter().chain(optional).collect()
    }

    /// The FIM prompt. The other files come first, so that they stay in the prefix cache while the user types. Special
    /// tokens are not parsed.
    pub fn prompt(&self, tokenizer: &Tokenizer, input: &InfillInput) -> Result<Vec<u32>, ApiError> {
        let encode = |text: &str| tokenizer.encode(text, false, false);
        let heading = |mark: u32, name: &str| [vec![mark], encode(&format!("{name}\n"))].concat();
        let mut tokens = tokenizer.encode("", true, false);
        tokens.retain(|&token| Some(token) == tokenizer.bos());

        let files = input.input_extra.as_deref().unwrap_or_default();
        if let Some(mark) = self.file
            && !files.is_empty()
        {
            if let Some(repository) = self.repository {
                tokens.extend(heading(repository, "project"));
            }
            for File { filename, text } in files {
                tokens.extend([heading(mark, filename.as_deref().unwrap_or("snippet")), encode(text)].concat());
            }
            tokens.extend(heading(mark, "current"));
        } else {
            tokens.extend(files.iter().flat_map(|file| encode(&format!("{}\n\n", file.text))));
        }

        let reader = Reader { tokenizer, add_special: false, parse_special: false };
        tokens.push(self.prefix);
        tokens.extend(reader.prompt("input_prefix", &input.input_prefix)?);
        tokens.extend(encode(input.prompt.as_deref().unwrap_or("")));
        tokens.push(self.suffix);
        tokens.extend(reader.prompt("input_suffix", &input.input_suffix)?);
        tokens.push(self.middle);
        Ok(tokens)
    }
}
