//! A model's tokens, arranged for computing masks.

use std::fmt;
use std::sync::{Arc, OnceLock};

use ingle_text::{EncodeOptions, Token, Tokenizer};
use llguidance::ParserFactory;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};

use crate::guidance;

/// The trie cannot hold longer tokens. Their text can still be written in shorter ones.
const MAX_TOKEN_BYTES: usize = 1000;

/// What matchers need to know about a model's tokens. It is costly to build, and cheap to clone.
#[derive(Clone)]
pub struct Vocabulary(Arc<Tables>);

struct Tables {
    tokenizer: Arc<Tokenizer>,
    /// Holds the text tokens, and after the model's last token an end token of llguidance's own.
    environment: TokEnv,
    factory: OnceLock<ParserFactory>,
    text_tokens: SimpleVob,
    ends: Vec<Token>,
}

impl Vocabulary {
    /// `choices` is the length of the model's logits, which may differ from that of its tokenizer.
    pub fn new(tokenizer: &Arc<Tokenizer>, choices: usize) -> Self {
        let tokens = 0..choices as Token;
        let is_text = |token| {
            let piece = tokenizer.piece(token);
            let readable =
                (1..=MAX_TOKEN_BYTES).contains(&piece.len()) && !piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER);
            readable && !tokenizer.is_control(token) && !tokenizer.ends_generation(token)
        };
        let text = |token| if is_text(token) { tokenizer.piece(token).to_vec() } else { Vec::new() };
        let words: Vec<_> = tokens.clone().map(text).chain([b"\xFF<end>".to_vec()]).collect();
        let trie = TokTrie::from(&TokRxInfo::new(tokens.end + 1, tokens.end), &words);
        let mut text_tokens = trie.alloc_token_set();
        tokens.clone().filter(|&token| is_text(token)).for_each(|token| text_tokens.allow_token(token));
        Self(Arc::new(Tables {
            tokenizer: tokenizer.clone(),
            environment: Arc::new(ApproximateTokEnv::new(trie)),
            factory: OnceLock::new(),
            text_tokens,
            ends: tokens.filter(|&token| tokenizer.ends_generation(token)).collect(),
        }))
    }

    pub(crate) fn choices(&self) -> usize {
        self.trie().vocab_size() - 1
    }

    pub(crate) fn trie(&self) -> &TokTrie {
        self.0.environment.tok_trie()
    }

    pub(crate) fn factory(&self) -> &ParserFactory {
        self.0.factory.get_or_init(|| guidance::factory(&self.0.environment))
    }

    pub(crate) fn text_tokens(&self) -> &SimpleVob {
        &self.0.text_tokens
    }

    /// The tokens that end generation.
    pub(crate) fn ends(&self) -> &[Token] {
        &self.0.ends
    }

    /// A token's bytes, or a control token's name.
    pub(crate) fn piece(&self, token: Token) -> &[u8] {
        self.0.tokenizer.piece(token)
    }

    /// A token's bytes. Empty unless it is text.
    pub(crate) fn text(&self, token: Token) -> &[u8] {
        if (token as usize) < self.choices() { self.trie().token(token) } else { &[] }
    }

    /// The token that is spelled `name`, which may be a control token.
    pub(crate) fn named(&self, name: &str) -> Option<Token> {
        match self.encode_with_controls(name)[..] {
            [token] if self.piece(token) == name.as_bytes() => Some(token),
            _ => self.trie().token_id(name.as_bytes()),
        }
    }

    /// The tokens of `text`, in which the name of a control token stands for that token.
    pub(crate) fn encode_with_controls(&self, text: &str) -> Vec<Token> {
        self.0.tokenizer.encode(text, EncodeOptions { add_special: false, parse_special: true })
    }

    /// The names of the control tokens in `text`.
    pub(crate) fn controls<'a>(&self, text: &'a str) -> Vec<&'a str> {
        self.0.tokenizer.controls(text).map(|(_, name)| name).collect()
    }

    /// Some text tokens that make up `bytes`.
    pub(crate) fn spell(&self, mut bytes: &[u8]) -> Option<Vec<Token>> {
        let mut tokens = Vec::new();
        while !bytes.is_empty() {
            let (token, length) = Some(self.trie().prefix_token_id(bytes)).filter(|found| found.1 > 0)?;
            tokens.push(token);
            bytes = &bytes[length..];
        }
        Some(tokens)
    }

    /// The tokens that the model would use for `text` after `previous`.
    pub(crate) fn encode_after(&self, previous: Option<Token>, text: &str) -> Option<Vec<Token>> {
        // Text is encoded behind something, because a tokenizer may put a space at the very start.
        let previous = previous.and_then(|token| str::from_utf8(self.text(token)).ok());
        previous.into_iter().chain(["\n", ""]).find_map(|before| {
            let mut tokens = self.0.tokenizer.encode(&[before, text].concat(), EncodeOptions::default());
            let mut first = tokens.len();
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                first = first.checked_sub(1)?;
                rest = rest.strip_suffix(Some(self.text(tokens[first])).filter(|bytes| !bytes.is_empty())?)?;
            }
            Some(tokens.split_off(first))
        })
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Vocabulary").field("choices", &self.choices()).finish_non_exhaustive()
    }
}
