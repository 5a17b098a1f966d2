//! Kimi's `tiktoken.model`, which lists only the tokens' bytes by rank, as the tokenizer.json that does the same.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use serde_json::{Map, json};

use super::files::{malformed, read_text};
use crate::split::KIMI_K2;
use crate::vocabulary::byte_level_letter;
use crate::{Error, Token};

/// The most bytes in a token. Finding its merges takes the square of its length.
const MAX_TOKEN_BYTES: usize = 1024;

/// The text of a tokenizer.json for the file at `path`, without the added tokens.
pub fn as_tokenizer_json(path: &Path) -> Result<String, Error> {
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(read_text(path)?.lines()).filter(|(_, line)| !line.is_empty()) {
        let problem = || malformed(path, format!("line {number} is not a token in base64 and its rank"));
        tokens.push(parse_line(line).ok_or_else(problem)?);
    }
    tokens.sort_unstable_by_key(|&(_, rank)| rank);
    let ranks: HashMap<&str, Token> = tokens.iter().map(|(text, rank)| (text.as_str(), *rank)).collect();

    // tiktoken joins any two neighbours that make a token, so each way to cut one in two is a merge.
    let cuts = tokens.iter().flat_map(|(text, _)| text.char_indices().skip(1).map(|(at, _)| text.split_at(at)));
    let merges = Vec::from_iter(cuts.filter(|(left, right)| ranks.contains_key(left) && ranks.contains_key(right)));
    let vocab = Map::from_iter(tokens.iter().map(|(text, rank)| (text.clone(), (*rank).into())));
    let stages = json!([
        {"type": "Split", "pattern": {"Regex": KIMI_K2.source}, "behavior": "Isolated"},
        {"type": "ByteLevel", "use_regex": false},
    ]);
    let model = json!({"type": "BPE", "ignore_merges": true, "vocab": vocab, "merges": merges});
    Ok(json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": stages}, "model": model}).to_string())
}

fn parse_line(line: &str) -> Option<(String, Token)> {
    let (encoded, rank) = line.split_once(' ')?;
    let bytes = BASE64_STANDARD.decode(encoded).ok().filter(|bytes| bytes.len() <= MAX_TOKEN_BYTES)?;
    Some((bytes.into_iter().map(byte_level_letter).collect(), rank.parse().ok()?))
}
