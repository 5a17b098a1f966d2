//! SentencePiece's precompiled normalizer: a double-array trie from texts to their replacements.

use unicode_segmentation::UnicodeSegmentation;

use crate::{Error, keys};

/// `tokenizers` looks a grapheme up whole only if it is shorter than this.
const LONG_GRAPHEME_BYTES: usize = 6;

#[derive(Default)]
pub struct CharsMap {
    /// The trie. Bits 0 to 7 and 31 of a unit are its label, bit 8 says that a text ends here, and the rest place its
    /// children.
    units: Vec<u32>,
    /// The replacement texts, each of which ends with a zero byte.
    replacements: String,
}

impl CharsMap {
    /// Parses `bytes`: the size of the trie, the trie, and the replacements.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        let parts = || {
            let (size, rest) = bytes.split_first_chunk()?;
            let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            let units = trie.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            Some(Self { units, replacements: str::from_utf8(replacements).ok()?.to_owned() })
        };
        let damaged = || Error::Invalid { key: keys::CHARSMAP, problem: "is cut short or damaged".into() };
        if bytes.is_empty() { Ok(Self::default()) } else { parts().ok_or_else(damaged) }
    }

    /// Normalizes as SentencePiece does: the longest match at each place is replaced.
    pub fn normalize(&self, mut text: &str) -> String {
        let mut normal = String::with_capacity(text.len());
        while let Some(c) = text.chars().next() {
            let (len, replacement) = self.matches(text).last().unwrap_or((c.len_utf8(), &text[..c.len_utf8()]));
            normal += replacement;
            text = &text[len..];
        }
        normal
    }

    /// Normalizes as `tokenizers` does: a short grapheme gives way to its shortest match, and others go character by
    /// character.
    pub fn normalize_graphemes(&self, text: &str) -> String {
        let shortest = |text| self.matches(text).next().map(|(_, replacement)| replacement);
        let mut normal = String::with_capacity(text.len());
        for grapheme in text.graphemes(true) {
            match shortest(grapheme) {
                Some(replacement) if grapheme.len() < LONG_GRAPHEME_BYTES => normal += replacement,
                _ => normal.extend(grapheme.split_inclusive(|_| true).map(|c| shortest(c).unwrap_or(c))),
            }
        }
        normal
    }

    /// The length and replacement of each start of `text` that has one, shortest first.
    fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        let children = |unit: u32| ((unit >> 10) << (unit >> 6 & 8)) as usize;
        let path = text.bytes().scan(self.units.first().map_or(0, |&root| children(root)), move |place, byte| {
            *place ^= usize::from(byte);
            let unit = *self.units.get(*place).filter(|&unit| byte != 0 && unit & 0x8000_00FF == u32::from(byte))?;
            *place ^= children(unit);
            Some((unit & 0x100 != 0).then_some(*place))
        });
        (1..).zip(path).filter_map(|(len, leaf)| {
            let leaf = leaf?;
            if !text.is_char_boundary(len) {
                return None;
            }
            let start = self.units.get(leaf)? & 0x7FFF_FFFF;
            Some((len, self.replacements.get(start as usize..)?.split('\0').next()?))
        })
    }
}
