//! SentencePiece's Unigram (Kudo, 2018): a Viterbi search for the segmentation whose tokens' scores have the highest
//! sum.

use ingle_gguf::{Array, Metadata, Value};

use super::charsmap::CharsMap;
use crate::vocabulary::{Kind, SPACE_MARK, Vocabulary};
use crate::{Error, Token, keys};

/// How far the score of a character without a token lies below the lowest.
const UNKNOWN_PENALTY: f64 = 10.0;
/// The longest token that is looked for. SentencePiece trains none of more than 16 characters unless it is told to.
const MAX_TOKEN_BYTES: usize = 256;

/// What becomes of white space. The last three are the ways of tokenizer.json, which merges within words.
#[derive(Clone, Copy, PartialEq)]
enum Spaces {
    Kept,
    /// Runs of spaces become one, and go at both ends.
    Tidied,
    /// All white space only divides words.
    Split,
    /// Runs of spaces become one.
    Collapsed,
    /// Runs of spaces become one, and white space goes at the end.
    Stripped,
}

pub struct Unigram {
    charsmap: CharsMap,
    spaces: Spaces,
    /// Whether a space is put before a text.
    pub prefix: bool,
    scores: Vec<f32>,
    unknown: Token,
    unknown_score: f64,
    longest: usize,
}

/// The best segmentation of the text before some offset: its score, and its last token with where that starts.
#[derive(Clone, Copy)]
struct BestPath {
    score: f64,
    start: usize,
    token: Token,
}

impl Unigram {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary, unknown: Option<Token>) -> Result<Self, Error> {
        let charsmap = match metadata.get(keys::CHARSMAP) {
            None => CharsMap::default(),
            Some(Value::Array(Array::U8(bytes))) => CharsMap::new(bytes)?,
            Some(Value::Array(Array::I8(bytes))) => CharsMap::new(&Vec::from_iter(bytes.iter().map(|&b| b as u8)))?,
            Some(_) => return Err(Error::Invalid { key: keys::CHARSMAP, problem: "is not an array of bytes".into() }),
        };
        let spaces = match metadata.optional::<&str>(keys::WHITE_SPACE)? {
            None if metadata.optional(keys::TIDY_SPACES)? == Some(true) => Spaces::Tidied,
            None => Spaces::Kept,
            Some("split") => Spaces::Split,
            Some("collapse") => Spaces::Collapsed,
            Some("strip") => Spaces::Stripped,
            Some(other) => {
                let problem = format!("is {other:?}, not \"split\", \"collapse\" or \"strip\"");
                return Err(Error::Invalid { key: keys::WHITE_SPACE, problem });
            }
        };
        let scores = keys::scores(metadata)?;
        let normal = || vocabulary.tokens_of(Kind::Normal);
        Ok(Self {
            charsmap,
            spaces,
            prefix: metadata.optional(keys::ADD_SPACE_PREFIX)?.unwrap_or(false),
            scores: scores.to_vec(),
            unknown: unknown.ok_or_else(|| Error::Invalid { key: keys::UNKNOWN, problem: "is missing".into() })?,
            unknown_score: f64::from(normal().map(|token| scores[token as usize]).fold(0.0, f32::min))
                - UNKNOWN_PENALTY,
            longest: normal().map(|token| vocabulary.piece(token).len()).max().unwrap_or(0).min(MAX_TOKEN_BYTES),
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, tokens: &mut Vec<Token>) {
        let prefix = if self.prefix { " " } else { "" };
        if matches!(self.spaces, Spaces::Kept | Spaces::Tidied) {
            let mut text = self.charsmap.normalize(text);
            if self.spaces == Spaces::Tidied {
                text = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
            }
            if !text.is_empty() {
                self.viterbi(vocabulary, &[prefix, &text.replace(SPACE_MARK, " ")].concat(), tokens);
            }
            return;
        }
        let text = self.charsmap.normalize_graphemes(text);
        let mut parts = match self.spaces {
            Spaces::Split => text.split_whitespace().collect(),
            Spaces::Stripped => vec![text.trim_end()],
            _ => vec![&*text],
        };
        parts.retain(|part| !part.is_empty());
        for part in parts {
            let mut chars: Vec<_> = part.chars().collect();
            chars.dedup_by(|next, c| (*next, *c) == (' ', ' '));
            for (index, word) in chars.split(|&c| c == ' ' || c == SPACE_MARK).enumerate() {
                if index > 0 || !word.is_empty() {
                    let lead = if index > 0 { " " } else { prefix };
                    self.viterbi(vocabulary, &lead.chars().chain(word.iter().copied()).collect::<String>(), tokens);
                }
            }
        }
    }

    fn viterbi(&self, vocabulary: &Vocabulary, text: &str, tokens: &mut Vec<Token>) {
        let mut best: Vec<Option<BestPath>> = vec![None; text.len() + 1];
        for (start, c) in text.char_indices() {
            let before = best[start].map_or(0.0, |path| path.score);
            let first_end = start + c.len_utf8();
            let last_end = (start + self.longest).clamp(first_end, text.len());
            for end in (first_end..=last_end).filter(|&end| text.is_char_boundary(end)) {
                let (token, score) = match vocabulary.find(&text.as_bytes()[start..end]) {
                    Some(token) => (token, f64::from(self.scores[token as usize])),
                    None if end == first_end => (self.unknown, self.unknown_score),
                    None => continue,
                };
                if best[end].is_none_or(|rival| before + score > rival.score) {
                    best[end] = Some(BestPath { score: before + score, start, token });
                }
            }
        }
        let backwards = std::iter::successors(best[text.len()], |path| best[path.start]);
        let mut found: Vec<_> = backwards.map(|path| path.token).collect();
        found.dedup_by(|one, other| *one == self.unknown && *other == self.unknown);
        tokens.extend(found.iter().rev());
    }
}
