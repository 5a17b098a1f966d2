//! The published splitting patterns that a regex engine matches, in linear time.

use std::ops::Range;
use std::sync::OnceLock;

use regex_automata::meta::Regex;

use super::pattern::spaces;

/// How most patterns end. The engine has no look-ahead, so [`spaces`] matches this part.
const SPACES: &str = r"|\s+(?!\S)|\s+";

/// A regular expression as its model publishes it, compiled when it is first used.
pub struct Expression {
    pub source: &'static str,
    /// Whether every character belongs to some match.
    pub covers_all_text: bool,
    compiled: OnceLock<Regex>,
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Expression {
    const fn new(source: &'static str) -> Self {
        Self { source, covers_all_text: false, compiled: OnceLock::new() }
    }

    const fn covering(source: &'static str) -> Self {
        Self { source, covers_all_text: true, compiled: OnceLock::new() }
    }

    /// The bytes of the first match in `text`.
    pub fn find(&self, text: &str) -> Option<Range<usize>> {
        let found = self.compiled.get_or_init(|| self.compile()).find(text)?;
        let start = found.start();
        let is_spaces = found.pattern().as_usize() == 1;
        let end = if is_spaces { start + spaces(&text[start..])? } else { found.end() };
        Some(start..end)
    }

    fn compile(&self) -> Regex {
        let compiled = match self.source.strip_suffix(SPACES) {
            Some(earlier) => Regex::new_many(&[earlier, r"\s+"]),
            None => Regex::new(self.source),
        };
        compiled.expect("the built-in patterns compile")
    }
}

pub static KIMI_K2: Expression = Expression::covering(concat!(
    r"[\p{Han}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
));

pub static SEED_CODER: Expression = Expression::covering(concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}",
    r"| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+",
));

pub static EXAONE_MOE: Expression = Expression::covering(concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+",
));

pub static MINICPM5: Expression = Expression::covering(concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
));

pub static K2_HORIZON: Expression = Expression::covering(concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}|\p{M}|\u200C|\u200D)+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
));

pub static UFAKZEKA: Expression =
    Expression::covering(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+");

pub static SPARK: Expression = Expression::new(concat!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"##,
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+",
));

pub static YOUTU_SCRIPTS: Expression = Expression::new(concat!(
    "[\u{AC00}-\u{D7A3}\u{3131}-\u{318E}]+|[！…“”‘’—：；，\u{3001}-\u{303F}\u{FE30}-\u{FE4F}]+|[\u{3105}-\u{312F}]+",
    "|[\u{4E00}-\u{9FA5}\u{3040}-\u{309F}\u{30A0}-\u{30FF}]+",
));

pub static YOUTU_WORDS: Expression = Expression::covering(concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
));

pub static AFMOE_SCRIPTS: Expression = Expression::new(
    "[\u{4E00}-\u{9FFF}\u{3400}-\u{4DBF}\u{8C48}-\u{FAFF}\u{3040}-\u{309F}\u{30A0}-\u{30FF}\u{FF65}-\u{FF9F}\
    \u{2F00}-\u{2FDF}\u{E40}-\u{E7F}\u{E80}-\u{EFF}\u{1780}-\u{17FF}\u{1000}-\u{109F}\u{AA60}-\u{AA7F}\
    \u{A9E0}-\u{A9FF}\u{AC00}-\u{D7AF}\u{1100}-\u{11FF}]+",
);

pub static CHAMELEON_SENTINEL: Expression = Expression::new("<sentinel:[0-9]+>");
pub static CHAMELEON_IMAGE: Expression = Expression::new("(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z");
pub static CHAMELEON_INDENT: Expression = Expression::new(r"([\t\n]|    |  )");
pub static ONE_PUNCTUATION: Expression = Expression::new(r"[\p{P}!-/:-@\[-`{-~]");
pub static LINES: Expression = Expression::covering(r"[^\n]+|[\n]+");
