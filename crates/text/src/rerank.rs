//! The prompt that asks a generative reranker whether a document answers a query.

use ingle_gguf::Metadata;

use crate::{EncodeOptions, Error, Token, Tokenizer, keys};

/// The prompt that Qwen3-Reranker was trained on.
const QWEN: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the \
    Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: \
    Given a web search query, retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: \
    {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

/// A prompt with the places `{query}` and `{document}`.
#[derive(Clone, Debug)]
pub struct RankPrompt(String);

impl RankPrompt {
    /// A model's template named `rerank`, or else Qwen3-Reranker's.
    pub fn of(metadata: &Metadata) -> Result<Self, Error> {
        Ok(Self(metadata.optional(keys::RERANK_TEMPLATE)?.unwrap_or(QWEN).into()))
    }

    /// Stores the prompt in `metadata`, as the template named `rerank`.
    pub fn write(&self, metadata: &mut Metadata) -> Result<(), Error> {
        let mut names = metadata.optional::<&[String]>(keys::CHAT_TEMPLATE_NAMES)?.unwrap_or_default().to_vec();
        names.retain(|name| name != "rerank");
        metadata.set(keys::CHAT_TEMPLATE_NAMES, [names, vec!["rerank".into()]].concat());
        metadata.set(keys::RERANK_TEMPLATE, self.0.as_str());
        Ok(())
    }

    /// The tokens of the answers `yes` and `no`, if each is one token.
    pub fn answers(tokenizer: &Tokenizer) -> Option<[Token; 2]> {
        let [yes, no] = ["yes", "no"].map(|answer| tokenizer.encode(answer, EncodeOptions::default()));
        match (&yes[..], &no[..]) {
            (&[yes], &[no]) => Some([yes, no]),
            _ => None,
        }
    }

    /// The prompt's tokens for a query and a document, neither of which can start a control token.
    pub fn encode(&self, tokenizer: &Tokenizer, query: &str, document: &str) -> Vec<Token> {
        let mut text = String::new();
        let mut escaped = Vec::new();
        let mut rest = self.0.as_str();
        let places = [("{query}", query), ("{document}", document)];
        while let Some((at, place, value)) =
            places.iter().filter_map(|&(place, value)| Some((rest.find(place)?, place, value))).min()
        {
            text += &rest[..at];
            escaped.push(text.len()..text.len() + value.len());
            text += value;
            rest = &rest[at + place.len()..];
        }
        let mut tokens = Vec::new();
        tokenizer.encode_into(&(text + rest), |at| !escaped.iter().any(|span| span.contains(&at)), &mut tokens);
        tokens
    }
}
