//! Recognizes the stages of a tokenizer.json, and names them as GGUF does. A stage that it cannot name is refused.

use std::path::Path;

use ingle_gguf::Metadata;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::model::WordPiece;
use crate::split::{self, ONE_PUNCTUATION, Pattern, PreTokenizer, Thousands};
use crate::{Error, Token, keys};

/// The content of tokenizer.json.
#[derive(Deserialize)]
pub struct Pipeline<'a> {
    #[serde(default)]
    pub added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(borrow)]
    pub model: ModelStage<'a>,
}

#[derive(Deserialize)]
pub struct Added {
    #[serde(default)]
    pub id: Token,
    pub content: String,
    #[serde(default)]
    pub special: bool,
    #[serde(default)]
    pub lstrip: bool,
    #[serde(default)]
    pub rstrip: bool,
    #[serde(default)]
    pub single_word: bool,
}

#[derive(Deserialize)]
pub struct ModelStage<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    pub vocab: &'a RawValue,
    #[serde(borrow)]
    pub merges: Option<&'a RawValue>,
    pub unk_token: Option<String>,
    pub unk_id: Option<Token>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    ByteLevel,
    SentencePiece,
    Unigram,
    WordPiece,
}

/// The tokens that the post-processor adds.
#[derive(Default)]
pub struct Frame<'a> {
    /// The tokens before a text, such as BOS or CLS.
    pub opening: Vec<&'a str>,
    /// The token after a text, such as EOS or SEP.
    pub closing: Option<&'a str>,
    /// What comes between the first text's closing and the second text of a pair.
    pub reopening: Option<&'a str>,
}

/// The part of a tokenizer that cannot be named.
pub struct Refusal(pub String);

impl Refusal {
    pub fn of(role: &str, stage: &Value) -> Self {
        let json: String = stage.to_string().chars().take(400).collect();
        Self(format!("the {role} {json}"))
    }

    pub fn in_file(self, path: &Path) -> Error {
        Error::Unsupported { origin: path.display().to_string(), what: self.0 }
    }
}

impl Pipeline<'_> {
    /// Sets the keys that name the algorithm, its normalizer and its pre-tokenizer.
    pub fn describe(&self, metadata: &mut Metadata) -> Result<Algorithm, Refusal> {
        let model = &self.model;
        // Early files do not name their model.
        let kind = model.kind.as_deref().unwrap_or(match (model.merges, model.max_input_chars_per_word) {
            (Some(_), _) => "BPE",
            (None, Some(_)) => "WordPiece",
            (None, None) => "Unigram",
        });
        let mut normalizers = stages(&self.normalizer, "normalizers");
        if normalizers.first().is_some_and(|stage| stage["type"] == "NFC") {
            normalizers.remove(0);
            metadata.set(keys::NFC.key, true);
        }
        let pre_tokenizers = stages(&self.pre_tokenizer, "pretokenizers");
        let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
        let (algorithm, name, pre) = match kind {
            "BPE" if affixes.into_iter().flatten().any(|affix| !affix.is_empty()) => {
                return Err(Refusal("BPE with a continuing_subword_prefix or end_of_word_suffix".into()));
            }
            "BPE" if model.byte_fallback && pre_tokenizers.iter().all(|stage| stage["type"] != "ByteLevel") => {
                self.sentencepiece(&normalizers, &pre_tokenizers, metadata)?;
                (Algorithm::SentencePiece, "llama", "default")
            }
            "BPE" => (Algorithm::ByteLevel, "gpt2", self.byte_level(&normalizers, &pre_tokenizers, metadata)?),
            "Unigram" if model.byte_fallback => return Err(Refusal("Unigram with byte_fallback".into())),
            "Unigram" => {
                super::unigram::describe(&normalizers, &pre_tokenizers, metadata)?;
                (Algorithm::Unigram, "t5", "default")
            }
            "WordPiece" => {
                self.wordpiece(&normalizers, &pre_tokenizers, metadata)?;
                (Algorithm::WordPiece, "bert", "default")
            }
            _ => return Err(Refusal(format!("the tokenizer model {kind:?}"))),
        };
        metadata.set(keys::MODEL, name);
        metadata.set(keys::PRE, pre);
        Ok(algorithm)
    }

    fn byte_level(
        &self,
        normalizers: &[&Value],
        pre_tokenizers: &[&Value],
        metadata: &mut Metadata,
    ) -> Result<&'static str, Refusal> {
        if let Some(stage) = normalizers.first() {
            return Err(Refusal::of("normalizer", stage));
        }
        let mut patterns = Vec::new();
        let mut rest = pre_tokenizers;
        while let [stage, later @ ..] = rest {
            if let Some(later) = after_afmoe_numbers(rest) {
                patterns.push(Pattern::Numbers(Thousands::Isolated));
                rest = later;
                continue;
            }
            if stage["type"] != "ByteLevel" || stage["use_regex"] != false || stage["add_prefix_space"] == true {
                patterns.extend(patterns_of(stage).ok_or_else(|| Refusal::of("pre-tokenizer", stage))?);
            }
            rest = later;
        }
        // Falcon's vocabulary has no merge across the edge of a run of digits, so GGUF leaves that stage out.
        if patterns == [Pattern::Punctuation, Pattern::Gpt2, Pattern::Digits, Pattern::ThreeAsciiDigits] {
            patterns.remove(2);
        }
        let ignore_merges = self.model.ignore_merges;
        let is_byte_level = pre_tokenizers.iter().any(|stage| stage["type"] == "ByteLevel");
        let pre = match PreTokenizer::made_of(&patterns, ignore_merges) {
            Some(pre) if is_byte_level => pre,
            _ => return Err(Refusal::of("pre-tokenizer", &self.pre_tokenizer)),
        };
        if pre.ignore_merges != ignore_merges {
            metadata.set(keys::IGNORE_MERGES, ignore_merges);
        }
        Ok(pre.names[0])
    }

    fn sentencepiece(
        &self,
        normalizers: &[&Value],
        pre_tokenizers: &[&Value],
        metadata: &mut Metadata,
    ) -> Result<(), Refusal> {
        if self.model.ignore_merges {
            return Err(Refusal("SentencePiece with ignore_merges".into()));
        }
        let prepend = json!({"type": "Prepend", "prepend": "▁"});
        let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
        let prefix = match (normalizers, pre_tokenizers) {
            ([first, second], []) if **first == prepend && **second == replace => true,
            ([only], []) if **only == replace => false,
            // No space is left to split at.
            ([only], [split]) if **only == replace && split["pattern"]["String"] == " " && split["invert"] != true => {
                false
            }
            ([], [stage]) if stage["type"] == "Metaspace" && stage["replacement"] == "▁" && stage["split"] == false =>
            {
                let scheme = stage["prepend_scheme"].as_str().unwrap_or("always");
                let prefix = scheme != "never" && stage["add_prefix_space"] != false;
                if prefix {
                    metadata.set(keys::METASPACE, scheme);
                }
                prefix
            }
            ([], _) => return Err(Refusal::of("pre-tokenizer", &self.pre_tokenizer)),
            (_, []) => return Err(Refusal::of("normalizer", &self.normalizer)),
            _ => {
                return Err(Refusal::of("normalizer and pre-tokenizer", &json!([self.normalizer, self.pre_tokenizer])));
            }
        };
        metadata.set(keys::ADD_SPACE_PREFIX, prefix);
        Ok(())
    }

    fn wordpiece(
        &self,
        normalizers: &[&Value],
        pre_tokenizers: &[&Value],
        metadata: &mut Metadata,
    ) -> Result<(), Refusal> {
        if self.model.continuing_subword_prefix.as_deref() != Some("##")
            || self.model.max_input_chars_per_word != Some(WordPiece::MAX_WORD_CHARS)
        {
            return Err(Refusal("WordPiece with its own continuing_subword_prefix or max_input_chars_per_word".into()));
        }
        if !matches!(pre_tokenizers, [stage] if stage["type"] == "BertPreTokenizer") {
            return Err(Refusal::of("pre-tokenizer", &self.pre_tokenizer));
        }
        let stage = match normalizers {
            [stage] if stage["clean_text"] == true && stage["handle_chinese_chars"] == true => stage,
            _ => return Err(Refusal::of("normalizer", &self.normalizer)),
        };
        let lowercase = stage["lowercase"] == true;
        metadata.set(keys::LOWERCASE.key, lowercase);
        metadata.set(keys::STRIP_ACCENTS.key, stage["strip_accents"].as_bool().unwrap_or(lowercase));
        Ok(())
    }

    pub fn frame(&self) -> Result<Frame<'_>, Refusal> {
        let mut frame = Frame::default();
        for stage in stages(&self.post_processor, "processors") {
            let refusal = || Refusal::of("post-processor", stage);
            frame = match stage["type"].as_str() {
                Some("ByteLevel") => continue,
                Some(kind @ ("BertProcessing" | "RobertaProcessing")) => {
                    let opening = Vec::from_iter(stage["cls"][0].as_str());
                    let closing = stage["sep"][0].as_str();
                    let reopening = if kind == "RobertaProcessing" { closing } else { None };
                    Frame { opening, closing, reopening }
                }
                Some("TemplateProcessing") => {
                    let [opening, after] = <[_; 2]>::try_from(around_texts(&stage["single"])).map_err(|_| refusal())?;
                    if after.len() > 1 {
                        return Err(refusal());
                    }
                    let between = around_texts(&stage["pair"]).into_iter().nth(1).unwrap_or_default();
                    let reopening = if after.is_empty() { None } else { between.get(1).copied() };
                    Frame { opening, closing: after.first().copied(), reopening }
                }
                _ => return Err(refusal()),
            };
        }
        Ok(frame)
    }
}

/// The special tokens of a template before, between and after its texts.
fn around_texts(template: &Value) -> Vec<Vec<&str>> {
    let runs = template.as_array().into_iter().flat_map(|items| items.split(|item| item["SpecialToken"].is_null()));
    runs.map(|run| run.iter().filter_map(|item| item["SpecialToken"]["id"].as_str()).collect()).collect()
}

/// A stage as a flat list. A `Sequence` keeps its members under `members`.
fn stages<'a>(stage: &'a Value, members: &str) -> Vec<&'a Value> {
    match stage[members].as_array() {
        Some(list) => list.iter().flat_map(|member| stages(member, members)).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}

fn patterns_of(stage: &Value) -> Option<Vec<Pattern>> {
    let pattern = match stage["type"].as_str()? {
        "ByteLevel" if stage["add_prefix_space"] == false => Pattern::Gpt2,
        "Digits" if stage["individual_digits"] == true => Pattern::Digit,
        "Digits" => Pattern::Digits,
        "Punctuation" if stage["behavior"] == "Contiguous" => Pattern::Punctuation,
        "Punctuation" if stage["behavior"] == "Isolated" => Pattern::Regex(&ONE_PUNCTUATION),
        "Split" => {
            let patterns = split::from_regex(stage["pattern"]["Regex"].as_str()?)?;
            let keeps_only_matches = stage["behavior"] == "Removed" && stage["invert"] == true;
            let keeps_all = stage["behavior"] == "Isolated" || keeps_only_matches && patterns[0].covers_all_text();
            return keeps_all.then_some(patterns);
        }
        _ => return None,
    };
    Some(vec![pattern])
}

/// The later stages, if `stages` start with the three in which AFMoE cuts numbers into thousands.
fn after_afmoe_numbers<'a>(stages: &'a [&'a Value]) -> Option<&'a [&'a Value]> {
    const REGEXES: [&str; 3] = [
        r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
        r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
        r"\A\p{Nd}{3}|\G\p{Nd}{3}",
    ];
    let (first, later) = stages.split_at_checked(REGEXES.len())?;
    let isolates = |stage: &Value, regex: &str| stage["behavior"] == "Isolated" && stage["pattern"]["Regex"] == regex;
    first.iter().zip(REGEXES).all(|(stage, regex)| isolates(stage, regex)).then_some(later)
}
