//! DRY, "don't repeat yourself" (Weidmann, 2024): penalizes a token by the length of the repeat that it would extend.

use std::{cmp::Reverse, sync::Arc};

use ingle_text::{Token, Tokenizer};

use super::{Sampling, candidates::Candidates};

/// The penalty, with the tokenizer so that it can find sequence breakers however they were split.
#[derive(Clone)]
pub struct Dry(pub Arc<Tokenizer>);

impl Dry {
    fn piece(&self, token: Token) -> &[u8] {
        if (token as usize) < self.0.len() { self.0.piece(token) } else { &[] }
    }

    /// Whether one of `breakers` ends within the last of `tokens`.
    fn breaks(&self, tokens: &[Token], breakers: &[String]) -> bool {
        let backwards = || tokens.iter().rev().flat_map(|&token| self.piece(token).iter().rev());
        let last = tokens.last().map_or(&[][..], |&token| self.piece(token));
        last.iter().rev().enumerate().any(|(skipped, byte)| {
            let mut likely = breakers.iter().map(String::as_bytes).filter(|breaker| breaker.last() == Some(byte));
            likely.any(|breaker| backwards().skip(skipped).take(breaker.len()).eq(breaker.iter().rev()))
        })
    }

    pub fn penalize(&self, candidates: &mut Candidates, settings: &Sampling, history: &[Token]) {
        let &Sampling { dry_allowed_length: allowed, dry_sequence_breakers: ref breakers, .. } = settings;
        let recent = &history[history.len().saturating_sub(settings.dry_last_n)..];
        let backwards: Vec<Token> = recent.iter().rev().copied().collect();
        let lengths = matches_with_start(&backwards);
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let unbroken = (0..longest).take_while(|back| !self.breaks(&recent[..recent.len() - back], breakers)).count();

        // Each earlier copy of the text's end, as the token that followed it and its length.
        let copies = backwards.iter().zip(lengths.iter().skip(1)).map(|(&next, &length)| (next, length.min(unbroken)));
        let mut repeats: Vec<_> = copies.filter(|&(_, length)| length >= allowed.max(1)).collect();
        repeats.sort_unstable_by_key(|&(token, length)| (token, Reverse(length)));
        repeats.dedup_by_key(|&mut (token, _)| token);
        for (token, length) in repeats.into_iter().filter(|&(token, _)| !self.breaks(&[token], breakers)) {
            let growth = libm::pow(settings.dry_base.into(), (length - allowed) as f64);
            candidates.adjust(token, |logit| logit - f64::from(settings.dry_multiplier) * growth);
        }
    }
}

/// For each place but the first, how many tokens from there on equal those from the start: Gusfield's Z algorithm.
fn matches_with_start(tokens: &[Token]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut furthest = 0..0;
    for place in 1..tokens.len() {
        let known = if place < furthest.end { lengths[place - furthest.start].min(furthest.end - place) } else { 0 };
        let more = tokens[known..].iter().zip(&tokens[place + known..]).take_while(|(left, right)| left == right);
        lengths[place] = known + more.count();
        if place + lengths[place] > furthest.end {
            furthest = place..place + lengths[place];
        }
    }
    lengths
}
