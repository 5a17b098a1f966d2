//! The vocabulary and merges of a tokenizer.json, as GGUF's arrays.

use std::path::Path;

use foldhash::HashMap;
use ingle_gguf::{Array, Metadata, Value};

use super::files::{malformed, parse};
use super::pipeline::{Added, Algorithm, ModelStage, Refusal};
use crate::vocabulary::{Kind, MAX_TOKENS, SPACE_MARK, byte_value};
use crate::{Error, Token, keys};

/// Tokens by id, spelled as tokenizer.json spells them. An id that it skips is [`Kind::Unused`].
pub struct Tokens {
    algorithm: Algorithm,
    texts: Vec<String>,
    kinds: Vec<Kind>,
    merges: Vec<String>,
    /// The Unigram scores of the tokens that were not added.
    scores: Vec<f32>,
    strip_left: Vec<i32>,
    strip_right: Vec<i32>,
}

impl Tokens {
    /// Reads `size` tokens if it is given, and otherwise all. Added tokens past that size are left out.
    pub fn new(
        path: &Path,
        model: &ModelStage,
        added: &[Added],
        algorithm: Algorithm,
        size: Option<usize>,
    ) -> Result<Self, Error> {
        let (vocab, scores): (Vec<(String, Token)>, Vec<f32>) = if algorithm == Algorithm::Unigram {
            let scored: Vec<(String, f64)> = parse(path, model.vocab.get())?;
            (0..).zip(scored).map(|(id, (text, score))| ((text, id), score as f32)).unzip()
        } else {
            (parse::<HashMap<_, _>>(path, model.vocab.get())?.into_iter().collect(), Vec::new())
        };
        let needed = vocab.iter().map(|&(_, id)| id).max().map_or(0, |id| (id as usize).saturating_add(1));
        let with_added = added.iter().map(|added| (added.id as usize).saturating_add(1)).fold(needed, usize::max);
        let size = size.unwrap_or(with_added);
        if size > MAX_TOKENS {
            return Err(malformed(path, format!("a vocabulary of {size} tokens is past the limit of {MAX_TOKENS}")));
        }
        if needed > size {
            return Err(malformed(path, format!("it has {needed} tokens, but the model has room for {size}")));
        }
        let mut tokens = Self {
            algorithm,
            texts: vec![String::new(); size],
            kinds: vec![Kind::Unused; size],
            merges: match model.merges {
                Some(merges) => read_merges(path, merges.get())?,
                None => Vec::new(),
            },
            scores,
            strip_left: Vec::new(),
            strip_right: Vec::new(),
        };
        for (text, id) in vocab {
            if tokens.kinds[id as usize] != Kind::Unused {
                return Err(malformed(path, format!("two tokens have the id {id}")));
            }
            let byte = algorithm == Algorithm::SentencePiece && byte_value(&text).is_some();
            tokens.kinds[id as usize] = if byte { Kind::Byte } else { Kind::Normal };
            tokens.texts[id as usize] = text;
        }
        for added in added.iter().filter(|added| (added.id as usize) < size) {
            if added.single_word {
                return Err(Refusal(format!("single_word on the token {:?}", added.content)).in_file(path));
            }
            // Gemma lists its runs of spaces, which only merging makes. llama.cpp would print an added one's marks.
            let is_spaces = algorithm == Algorithm::SentencePiece && added.content.chars().all(|c| c == SPACE_MARK);
            if is_spaces && !added.special && tokens.texts[added.id as usize] == added.content {
                continue;
            }
            let control = added.special || looks_like_control(&added.content);
            tokens.kinds[added.id as usize] = if control { Kind::Control } else { Kind::UserDefined };
            tokens.texts[added.id as usize].clone_from(&added.content);
            if added.lstrip {
                tokens.strip_left.push(added.id as i32);
            }
            if added.rstrip {
                tokens.strip_right.push(added.id as i32);
            }
        }
        Ok(tokens)
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn find(&self, text: &str) -> Option<Token> {
        self.texts.iter().rposition(|other| !text.is_empty() && other == text).map(|index| index as Token)
    }

    pub fn write(mut self, metadata: &mut Metadata) {
        let mut set = |key, array| metadata.set(key, Value::Array(array));
        match self.algorithm {
            Algorithm::ByteLevel => set(keys::MERGES, Array::String(self.merges)),
            Algorithm::SentencePiece => {
                set(keys::SCORES, Array::F32(scores(&self.texts, &self.merges)));
                set(keys::RANKED_MERGES, Array::String(self.merges));
            }
            Algorithm::Unigram => {
                self.scores.resize(self.texts.len(), 0.0);
                set(keys::SCORES, Array::F32(self.scores));
            }
            Algorithm::WordPiece => {}
        }
        for (id, (text, kind)) in self.texts.iter_mut().zip(&self.kinds).enumerate() {
            match kind {
                Kind::Unused => *text = format!("[PAD{id}]"),
                // GGUF marks the piece that starts a word, where WordPiece marks those that continue one.
                Kind::Normal if self.algorithm == Algorithm::WordPiece => {
                    let continuation = text.strip_prefix("##").filter(|rest| !rest.is_empty());
                    *text = continuation.map_or_else(|| format!("{SPACE_MARK}{text}"), String::from);
                }
                _ => {}
            }
        }
        set(keys::TOKENS, Array::String(self.texts));
        set(keys::TYPES, Array::I32(self.kinds.iter().map(|&kind| kind as i32).collect()));
        for (key, ids) in [(keys::STRIP_LEFT, self.strip_left), (keys::STRIP_RIGHT, self.strip_right)] {
            if !ids.is_empty() {
                set(key, Array::I32(ids));
            }
        }
    }
}

/// Whether `text` is spelled as a role token, which some models, DeepSeek among them, do not mark as special.
fn looks_like_control(text: &str) -> bool {
    [("<|", "|>"), ("<｜", "｜>")].iter().any(|(open, close)| text.starts_with(open) && text.ends_with(close))
}

/// Reads either form of the list: `"a b"` or `["a", "b"]`.
fn read_merges(path: &Path, json: &str) -> Result<Vec<String>, Error> {
    serde_json::from_str(json).or_else(|_| {
        let pairs: Vec<[String; 2]> = parse(path, json)?;
        // Spaces are respelled before merging, so a pair with a real one never applies.
        Ok(pairs.iter().filter(|pair| !pair.iter().any(|part| part.contains(' '))).map(|pair| pair.join(" ")).collect())
    })
}

/// Scores under which tokens form in the order of `merges`, for programs that read only scores.
fn scores(texts: &[String], merges: &[String]) -> Vec<f32> {
    let first_rank: HashMap<String, usize> =
        merges.iter().enumerate().rev().map(|(rank, merge)| (merge.replacen(' ', "", 1), rank)).collect();
    texts.iter().map(|text| -(first_rank.get(text).copied().unwrap_or(merges.len()) as f32)).collect()
}
