//! Byte-pair merging in O(n log n): join the neighbours of lowest rank, leftmost first, until none can be joined.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use crate::vocabulary::{Spelling, Vocabulary};
use crate::{Error, Token};

/// Stands for a character that has no token.
pub const NO_TOKEN: Token = Token::MAX;
const NO_RANK: u32 = u32::MAX;

/// What two neighbours become, and how early.
#[derive(Clone, Copy)]
pub struct Merge {
    pub rank: u32,
    pub token: Token,
}

/// A vocabulary's list of merges.
pub struct MergeTable(HashMap<(Token, Token), Merge>);

impl MergeTable {
    /// Reads the value of `key`: one `left right` pair for each rank.
    pub fn new(
        key: &'static str,
        lines: &[String],
        vocabulary: &Vocabulary,
        spelling: Spelling,
    ) -> Result<Self, Error> {
        let mut table = HashMap::with_capacity(lines.len());
        let mut bytes = Vec::new();
        for (rank, line) in (0..).zip(lines) {
            let (left, right) = line.split_once(' ').ok_or_else(|| Error::Invalid {
                key,
                problem: format!("has the merge {line:?}, which is not two tokens and a space"),
            })?;
            bytes.clear();
            spelling.read(left, &mut bytes);
            let middle = bytes.len();
            spelling.read(right, &mut bytes);
            // A merge of tokens that were since removed, or made control tokens, never applies.
            let parts = [&bytes[..middle], &bytes[middle..], &bytes[..]];
            if let [Some(left), Some(right), Some(token)] = parts.map(|piece| vocabulary.find(piece)) {
                table.entry((left, right)).or_insert(Merge { rank, token });
            }
        }
        Ok(Self(table))
    }

    pub fn get(&self, left: Token, right: Token) -> Option<Merge> {
        self.0.get(&(left, right)).copied()
    }
}

#[derive(Clone, Copy, Default)]
struct Symbol {
    token: Token,
    /// What this symbol and the next would become.
    merged: Token,
    len: u32,
    previous_len: u32,
}

/// A word being merged. Its buffers are reused from word to word.
#[derive(Default)]
pub struct Merger {
    /// The word's symbols by byte offset. Only the entry at a symbol's first byte is live.
    symbols: Vec<Symbol>,
    /// A tournament tree. Leaf `i` is the rank of the pair that starts at offset `i`, and node `n` is the lower of
    /// nodes `2n` and `2n + 1`. Unlike a heap it touches memory in order on long repetitive words.
    ranks: Vec<u32>,
}

impl Merger {
    /// Merges `symbols`, given as tokens with their lengths in bytes, and returns the tokens left with their offsets.
    /// `rule` is asked about two neighbouring tokens and the bytes that they span.
    pub fn merge(
        &mut self,
        symbols: impl Iterator<Item = (Token, usize)>,
        rule: impl Fn(Token, Token, Range<usize>) -> Option<Merge>,
    ) -> impl Iterator<Item = (Token, Range<usize>)> {
        self.symbols.clear();
        let mut previous_len = 0;
        for (token, len) in symbols {
            let symbol = Symbol { token, merged: NO_TOKEN, len: len as u32, previous_len };
            self.symbols.extend(std::iter::repeat_n(symbol, len));
            previous_len = symbol.len;
        }
        self.ranks.clear();
        self.ranks.resize(2 * self.symbols.len().next_power_of_two(), NO_RANK);
        let mut start = 0;
        while start < self.symbols.len() {
            self.rank_pair(start, &rule);
            start = self.end_of(start);
        }

        while let Some(left) = self.best_pair() {
            let right = self.end_of(left);
            let len = self.symbols[left].len + self.symbols[right].len;
            self.symbols[left] = Symbol { token: self.symbols[left].merged, len, ..self.symbols[left] };
            if let Some(next) = self.symbols.get_mut(left + len as usize) {
                next.previous_len = len;
            }
            self.set_rank(right, NO_RANK);
            self.rank_pair(left, &rule);
            if left > 0 {
                self.rank_pair(left - self.symbols[left].previous_len as usize, &rule);
            }
        }

        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end;
            let symbol = self.symbols.get(end)?;
            end += symbol.len as usize;
            Some((symbol.token, start..end))
        })
    }

    fn end_of(&self, start: usize) -> usize {
        start + self.symbols[start].len as usize
    }

    fn rank_pair(&mut self, left: usize, rule: &impl Fn(Token, Token, Range<usize>) -> Option<Merge>) {
        let right = self.end_of(left);
        let next = self.symbols.get(right);
        let merge = next.and_then(|next| rule(self.symbols[left].token, next.token, left..self.end_of(right)));
        let Merge { rank, token } = merge.unwrap_or(Merge { rank: NO_RANK, token: NO_TOKEN });
        self.symbols[left].merged = token;
        self.set_rank(left, rank);
    }

    fn set_rank(&mut self, offset: usize, mut rank: u32) {
        let mut node = self.ranks.len() / 2 + offset;
        while node > 0 && self.ranks[node] != rank {
            self.ranks[node] = rank;
            rank = rank.min(self.ranks[node ^ 1]);
            node /= 2;
        }
    }

    fn best_pair(&self) -> Option<usize> {
        let best = self.ranks[1];
        let leaves = self.ranks.len() / 2;
        if best == NO_RANK {
            return None;
        }
        let mut node = 1;
        while node < leaves {
            node = 2 * node + usize::from(self.ranks[2 * node] != best);
        }
        Some(node - leaves)
    }
}
