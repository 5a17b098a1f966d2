//! Finds control and user-defined tokens in text, before the rest is split and merged.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use crate::{Error, Token, keys};

pub struct AddedToken {
    pub token: Token,
    pub control: bool,
    /// Whether the token swallows the white space before it, as with `lstrip`.
    pub strip_left: bool,
    /// Whether the token swallows the white space after it, as with `rstrip`.
    pub strip_right: bool,
}

pub struct AddedTokens {
    tokens: Vec<AddedToken>,
    matcher: AhoCorasick,
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>, texts: &[String]) -> Result<Self, Error> {
        tokens.retain(|added| !texts[added.token as usize].is_empty());
        let matcher = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|added| &texts[added.token as usize]))
            .map_err(|error| Error::Invalid { key: keys::TOKENS, problem: format!("is too large: {error}") })?;
        Ok(Self { tokens, matcher })
    }

    /// The first added token at or after `from`, and the bytes that it replaces. A control token counts only if
    /// `control_allowed` accepts the offset where it starts.
    pub fn next(
        &self,
        text: &str,
        from: usize,
        control_allowed: impl Fn(usize) -> bool,
    ) -> Option<(Token, Range<usize>)> {
        let mut search_from = from;
        loop {
            let found = self.matcher.find(Input::new(text).range(search_from..))?;
            let added = &self.tokens[found.pattern().as_usize()];
            let Range { mut start, mut end } = found.range();
            if added.control && !control_allowed(start) {
                search_from = start + 1;
                continue;
            }
            if added.strip_left {
                start = from + text[from..start].trim_end().len();
            }
            if added.strip_right {
                end = text.len() - text[end..].trim_start().len();
            }
            return Some((added.token, start..end));
        }
    }
}
