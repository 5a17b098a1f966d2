//! The tokenizer: added tokens first, then the model's algorithm on the text between them.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use ingle_gguf::Metadata;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::added::AddedTokens;
use crate::model::{ByteLevel, Merger, Model, SentencePiece, Unigram, WordPiece};
use crate::special::{Special, added_tokens, id_list};
use crate::vocabulary::{Kind, MAX_TOKENS, Spelling, Vocabulary, byte_value};
use crate::{Error, Token, chat, folder, keys};

/// Pre-tokenizers that make a `gpt2` vocabulary one of characters and marked spaces, in place of bytes.
const NOT_BYTE_LEVEL: [&str; 3] = ["gemma4", "sarvam-moe", "granite-embed-multi-311m"];

/// How [`Tokenizer::encode`] treats special tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Add the tokens that the model wants around a text: BOS and EOS, or CLS and SEP. A text that starts with
    /// BOS gets no second one.
    pub add_special: bool,
    /// Read the text of a control token as that token. Leave it off for text that the program did not write.
    pub parse_special: bool,
}

/// Turns text into a model's tokens, and back.
pub struct Tokenizer {
    pub(crate) vocabulary: Vocabulary,
    pub(crate) special: Special,
    pub(crate) added: AddedTokens,
    /// What `add_special` puts before a text.
    pub(crate) opening: Vec<Token>,
    /// Whether a chat gets no BOS but that which its template writes.
    pub(crate) template_writes_bos: bool,
    /// What `add_special` puts after a text.
    closing: Option<Token>,
    /// What opens the second text of a pair.
    reopening: Option<Token>,
    model: Model,
    nfc: bool,
}

impl Tokenizer {
    /// Builds the tokenizer that a GGUF file's `tokenizer.*` keys describe.
    pub fn from_gguf(metadata: &Metadata) -> Result<Self, Error> {
        let name: &str = metadata.require(keys::MODEL)?;
        let spelling = match name {
            "gpt2" if !NOT_BYTE_LEVEL.contains(&metadata.optional(keys::PRE)?.unwrap_or("")) => Spelling::ByteLevel,
            "gpt2" | "llama" | "gemma4" | "t5" | "bert" => Spelling::MarkedSpaces,
            _ => {
                let origin = format!("The model's {}", keys::MODEL);
                return Err(Error::Unsupported { origin, what: format!("the tokenizer {name:?}") });
            }
        };
        let texts: &[String] = metadata.require(keys::TOKENS)?;
        check_lengths(metadata, texts.len())?;
        let mut kinds = match metadata.optional::<&[i32]>(keys::TYPES)? {
            Some(codes) => codes.iter().map(|&code| Kind::from_code(code)).collect::<Result<Vec<_>, _>>()?,
            None => {
                texts.iter().map(|text| if byte_value(text).is_some() { Kind::Byte } else { Kind::Normal }).collect()
            }
        };
        let special = Special::new(metadata, name, texts, &mut kinds)?;
        let added = added_tokens(metadata, texts, &kinds)?;
        let vocabulary = Vocabulary::new(texts, kinds, spelling)?;
        let model = match name {
            _ if spelling == Spelling::ByteLevel => Model::ByteLevel(Box::new(ByteLevel::new(metadata, &vocabulary)?)),
            "t5" => Model::Unigram(Unigram::new(metadata, &vocabulary, special.unknown)?),
            "gpt2" | "llama" | "gemma4" => {
                Model::SentencePiece(Box::new(SentencePiece::new(metadata, &vocabulary, special.unknown)?))
            }
            _ => Model::WordPiece(WordPiece::new(metadata, special.unknown)?),
        };

        let wanted = |key, default, token: Option<Token>| -> Result<_, Error> {
            Ok(if metadata.optional(key)?.unwrap_or(default) { token } else { None })
        };
        let is_unigram = matches!(model, Model::Unigram(_));
        let default_add_bos = match &model {
            Model::ByteLevel(model) => model.pre.add_bos,
            _ => !is_unigram && name != "gpt2",
        };
        // Early files of Gemma 4 wrongly say that it does without BOS.
        let bos = wanted(keys::ADD_BOS, default_add_bos, special.bos)?;
        let bos = if name == "gemma4" { special.bos } else { bos };
        let after_bos = id_list(metadata, keys::AFTER_BOS, texts.len())?;
        let opening = bos.map_or(Vec::new(), |bos| [vec![bos], after_bos].concat());
        let closing = match model {
            // Older files close a text by the first key, and newer ones by the second.
            Model::WordPiece(_) => {
                wanted(keys::ADD_SEPARATOR, true, special.separator)?.or(wanted(keys::ADD_EOS, false, special.eos)?)
            }
            _ => wanted(keys::ADD_EOS, is_unigram, special.eos)?,
        };
        let reopening = match name {
            "bert" => wanted(keys::PAIR_SEPARATOR, false, special.separator)?,
            // llama.cpp's converter asks for a second separator, which ModernBERT's pairs do not have.
            _ if metadata.optional(keys::PRE)? == Some("modern-bert") => None,
            _ => wanted(keys::ADD_SEPARATOR, is_unigram, special.separator)?,
        };
        let nfc = keys::NFC.read(metadata)?.unwrap_or(false);
        let template_writes_bos = chat::is_left_to_template(metadata)?;
        Ok(Self { vocabulary, special, added, opening, template_writes_bos, closing, reopening, model, nfc })
    }

    /// Builds the tokenizer of a Hugging Face folder, from `tokenizer.json` and the configuration beside it.
    pub fn from_folder(folder: &Path) -> Result<Self, Error> {
        Self::from_gguf(&folder::tokenizer_metadata(folder, None)?)
    }

    /// The tokenizer of the folder or GGUF file at `path`, whose `metadata` has been read.
    pub fn of_model(path: &Path, metadata: &Metadata) -> Result<Self, Error> {
        let named = |problem| Error::InFile { path: path.into(), problem: Box::new(problem) };
        if path.is_dir() { Self::from_folder(path) } else { Self::from_gguf(metadata).map_err(named) }
    }

    /// The number of tokens, which is at least one.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.vocabulary.len()
    }

    /// The tokens of `text`.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Vec<Token> {
        let mut tokens = Vec::new();
        self.encode_into(text, |_| options.parse_special, &mut tokens);
        let starts_with_bos = tokens.first().is_some_and(|&first| Some(first) == self.bos() && self.is_control(first));
        if options.add_special && !starts_with_bos {
            tokens.splice(..0, self.opening.iter().copied());
        }
        if options.add_special {
            tokens.extend(self.closing);
        }
        tokens
    }

    /// The tokens of two texts that are read as one input. Both stay text.
    pub fn encode_pair(&self, first: &str, second: &str) -> [Vec<Token>; 2] {
        let mut rest = Vec::from_iter(self.reopening);
        self.encode_into(second, |_| false, &mut rest);
        rest.extend(self.closing);
        [self.encode(first, EncodeOptions { add_special: true, parse_special: false }), rest]
    }

    /// Appends the tokens of `text`, reading a control token only at the offsets that `control_allowed` accepts.
    pub(crate) fn encode_into(&self, text: &str, control_allowed: impl Fn(usize) -> bool, tokens: &mut Vec<Token>) {
        self.encode_from(text, 0, control_allowed, tokens);
    }

    /// Appends the tokens of `text[from..]`, as [`Tokenizer::encode_into`] does. What precedes `from` ended with a
    /// token that has no text.
    pub(crate) fn encode_from(
        &self,
        text: &str,
        mut from: usize,
        control_allowed: impl Fn(usize) -> bool,
        tokens: &mut Vec<Token>,
    ) {
        let mut merger = Merger::default();
        while let Some((token, span)) = self.added.next(text, from, &control_allowed) {
            self.encode_ordinary(&text[from..span.start], from == 0, &mut merger, tokens);
            tokens.push(token);
            from = span.end;
        }
        self.encode_ordinary(&text[from..], from == 0, &mut merger, tokens);
    }

    fn encode_ordinary(&self, text: &str, at_start: bool, merger: &mut Merger, tokens: &mut Vec<Token>) {
        if text.is_empty() {
            return;
        }
        let text = if self.nfc && !is_nfc(text) { Cow::Owned(text.nfc().collect()) } else { Cow::Borrowed(text) };
        match &self.model {
            Model::ByteLevel(model) => model.encode(&self.vocabulary, &text, merger, tokens),
            Model::SentencePiece(model) => model.encode(&self.vocabulary, &text, at_start, merger, tokens),
            Model::Unigram(model) => model.encode(&self.vocabulary, &text, tokens),
            Model::WordPiece(model) => model.encode(&self.vocabulary, &text, tokens),
        }
    }

    /// The text that `tokens` were encoded from, control tokens included and without the spaces that encoding adds.
    pub fn decode(&self, tokens: &[Token]) -> String {
        let prefixes = |at_start| match &self.model {
            Model::ByteLevel(_) => false,
            Model::SentencePiece(model) => model.prefixes(at_start),
            Model::Unigram(model) => model.prefix,
            Model::WordPiece(_) => at_start,
        };
        let mut bytes = Vec::new();
        let mut prefixed = prefixes(true);
        for &token in tokens {
            let piece = self.piece(token);
            let added = matches!(self.vocabulary.kind(token), Kind::Control | Kind::UserDefined);
            match piece.strip_prefix(b" ") {
                Some(unprefixed) if prefixed && !added => bytes.extend(unprefixed),
                _ => bytes.extend(piece),
            }
            prefixed = added && prefixes(false);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The bytes of a token, which may be part of a character. Empty for padding and for an id past the end.
    pub fn piece(&self, token: Token) -> &[u8] {
        self.vocabulary.piece(token)
    }

    /// Whether `token` is a control token, such as BOS or `<|im_start|>`, rather than text.
    pub fn is_control(&self, token: Token) -> bool {
        self.vocabulary.kind(token) == Kind::Control
    }

    /// The control tokens that are written in `text`, in order, each with its name.
    pub fn controls<'a>(&self, text: &'a str) -> impl Iterator<Item = (Token, &'a str)> {
        let next = move |from| self.added.next(text, from, |_| true);
        let found = std::iter::successors(next(0), move |(_, span)| next(span.end));
        found.filter(|&(token, _)| self.is_control(token)).map(|(token, span)| (token, text[span].trim()))
    }

    /// Whether `name` is one control or user-defined token.
    pub(crate) fn has_added(&self, name: &str) -> bool {
        self.added.next(name, 0, |_| true).is_some_and(|(token, _)| self.piece(token) == name.as_bytes())
    }

    /// Whether a reply ends at `token`.
    pub fn ends_generation(&self, token: Token) -> bool {
        self.special.ends.binary_search(&token).is_ok()
    }

    /// The token that begins a sequence: BOS, or CLS.
    pub fn bos(&self) -> Option<Token> {
        self.special.bos
    }

    /// The token that ends a sequence: EOS, or SEP.
    pub fn eos(&self) -> Option<Token> {
        self.special.eos
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("len", &self.len()).finish_non_exhaustive()
    }
}

fn check_lengths(metadata: &Metadata, count: usize) -> Result<(), Error> {
    if !(1..=MAX_TOKENS).contains(&count) {
        let problem = format!("has {count} tokens, outside the limit of 1 to {MAX_TOKENS}");
        return Err(Error::Invalid { key: keys::TOKENS, problem });
    }
    let types = metadata.optional::<&[i32]>(keys::TYPES)?.map(<[_]>::len);
    let scores = if metadata.get(keys::SCORES).is_some() { Some(keys::scores(metadata)?.len()) } else { None };
    for (key, len) in [(keys::TYPES, types), (keys::SCORES, scores)] {
        if let Some(len) = len
            && len != count
        {
            return Err(Error::Invalid { key, problem: format!("has {len} entries for {count} tokens") });
        }
    }
    Ok(())
}
