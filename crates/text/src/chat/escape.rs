//! Special-token escaping: keeps a template's inputs from starting a control token.
//!
//! Every character of the inputs that could begin one (typically `<` or `[`) is swapped for an unused private-use
//! character. However the template then cuts, joins or quotes the text, that character shows where it came from.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde_json::Value;

use super::Rendering;
use crate::vocabulary::Kind;
use crate::{Error, Tokenizer};

/// Where stand-ins are taken from: Unicode's last private-use plane.
pub const STAND_INS: RangeInclusive<char> = '\u{100000}'..='\u{10FFFD}';

/// The first `count` of [`STAND_INS`] that `text` does not have.
pub fn unused_stand_ins(text: impl Iterator<Item = char>, count: usize) -> Result<Vec<char>, Error> {
    let used: BTreeSet<char> = text.filter(|c| STAND_INS.contains(c)).collect();
    let free = Vec::from_iter(STAND_INS.filter(|c| !used.contains(c)).take(count));
    let crowded = || Error::TemplateRender("it uses nearly every private character from U+100000 on".into());
    if free.len() == count { Ok(free) } else { Err(crowded()) }
}

/// Escapes the inputs of one rendering, and unescapes its output.
pub struct Escaper<'a> {
    /// The stand-in for each character that begins a control token.
    stand_ins: BTreeMap<char, char>,
    /// Markup such as `</think>` that the template may look for. None can grow into a control token, so it is left.
    markup: BTreeSet<&'a str>,
}

impl<'a> Escaper<'a> {
    pub fn new(tokenizer: &Tokenizer, source: &'a str, variables: &Value) -> Result<Self, Error> {
        let controls = tokenizer.vocabulary.tokens_of(Kind::Control).map(|token| tokenizer.piece(token));
        let controls: Vec<&str> = controls.filter_map(|piece| str::from_utf8(piece).ok()).collect();
        let leads: BTreeSet<char> = controls.iter().filter_map(|text| text.chars().next()).collect();

        let free = unused_stand_ins(source.chars().chain(variables.to_string().chars()), leads.len())?;
        let stand_ins = leads.iter().copied().zip(free).collect();

        let words = source.split(|c: char| c.is_whitespace() || matches!(c, '\'' | '"' | '\\' | '{'));
        let tails = words.flat_map(|word| word.match_indices(|c| leads.contains(&c)).map(|(start, _)| &word[start..]));
        let mut markup: BTreeSet<&str> = tails.collect();
        markup.retain(|tag| {
            !controls.iter().any(|text| text.starts_with(tag) || !text.is_empty() && tag.starts_with(text))
        });
        Ok(Self { stand_ins, markup })
    }

    /// Puts stand-ins into every string and key of `value`, and returns whether any was needed.
    pub fn escape(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => self.escape_text(text),
            Value::Array(items) => items.iter_mut().fold(false, |changed, item| self.escape(item) | changed),
            Value::Object(entries) => {
                let mut changed = false;
                for (mut key, mut item) in std::mem::take(entries) {
                    changed |= self.escape_text(&mut key) | self.escape(&mut item);
                    entries.insert(key, item);
                }
                changed
            }
            _ => false,
        }
    }

    fn escape_text(&self, text: &mut String) -> bool {
        let escape = |(offset, c): (usize, char)| match self.stand_ins.get(&c) {
            Some(&stand_in) if !self.markup.iter().any(|tag| text[offset..].starts_with(tag)) => stand_in,
            _ => c,
        };
        let escaped: String = text.char_indices().map(escape).collect();
        std::mem::replace(text, escaped) != *text
    }

    /// Restores the characters of an `escaped` rendering, and notes their offsets.
    pub fn unescape(&self, escaped: &str) -> Rendering {
        let originals: BTreeMap<char, char> = self.stand_ins.iter().map(|(&c, &stand_in)| (stand_in, c)).collect();
        let mut text = String::with_capacity(escaped.len());
        let mut offsets = Vec::new();
        for c in escaped.chars() {
            match originals.get(&c) {
                Some(&original) => {
                    offsets.push(text.len());
                    text.push(original);
                }
                None => text.push(c),
            }
        }
        Rendering { text, escaped: offsets, inserted: Vec::new() }
    }
}
