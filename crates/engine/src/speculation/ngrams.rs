//! Guesses that the text goes on as it did after the longest earlier match of its end.

use ingle_text::Token;

/// Matches are compared up to this length.
const LONGEST: usize = 32;

/// An earlier passage that ends as the text does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repeat {
    /// Where its continuation starts.
    next: usize,
    length: usize,
}

impl Repeat {
    /// The continuation, which starts over when it reaches the end of the text.
    pub fn tokens(self, history: &[Token]) -> impl Iterator<Item = Token> {
        history[self.next..].iter().copied().cycle()
    }
}

/// The longest repeat, and the latest of those. A scan takes microseconds, so there is no index to keep up.
pub fn find(history: &[Token]) -> Option<Repeat> {
    let (last, mut best) = (history.last()?, None::<Repeat>);
    for next in (1..history.len()).rev().filter(|next| history[next - 1] == *last) {
        let pairs = history[..next].iter().rev().zip(history.iter().rev());
        let length = pairs.take(LONGEST).take_while(|(earlier, later)| earlier == later).count();
        if best.is_none_or(|best| length > best.length) {
            best = Some(Repeat { next, length });
        }
        if length == LONGEST {
            break;
        }
    }
    best
}

/// How often a repeat of each length has gone on for one more token. It learns from every token, guessed or not.
pub struct Ngrams([f32; 8]);

impl Default for Ngrams {
    fn default() -> Self {
        Self([0.1, 0.25, 0.4, 0.55, 0.65, 0.75, 0.85, 0.92])
    }
}

fn class(length: usize) -> usize {
    [1, 2, 3, 4, 7, 15, LONGEST - 1].partition_point(|&longest| longest < length)
}

impl Ngrams {
    /// For each token of a repeat's continuation, the chance that it is right if those before it are.
    pub fn chances(&self, repeat: Repeat) -> impl Iterator<Item = f32> {
        (repeat.length..).map(|length| self.0[class(length)])
    }

    pub fn learn(&mut self, history: &[Token], token: Token) {
        if let Some(Repeat { next, length }) = find(history) {
            let chance = &mut self.0[class(length)];
            *chance += (f32::from(history[next] == token) - *chance) / 16.0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(text: &str) -> Option<String> {
        let history: Vec<_> = text.bytes().map(Token::from).collect();
        find(&history).map(|repeat| repeat.tokens(&history).take(5).map(|token| token as u8 as char).collect())
    }

    #[test]
    fn the_longest_match_is_continued_and_the_latest_of_equals() {
        assert_eq!(guess("abc12345 bc67890 abc").unwrap(), "12345");
        assert_eq!(guess("xc12345 yc67890 zc").unwrap(), "67890");
        assert_eq!(guess("xabab").unwrap(), "ababa");
        assert_eq!(guess("abc"), None);
    }

    #[test]
    fn trust_falls_while_repeats_break_off_and_rises_while_they_go_on() {
        let (mut ngrams, history) = (Ngrams::default(), [1, 2, 3, 4, 9, 1, 2, 3, 4]);
        for (token, expected) in [(8, 0.0..0.1), (9, 0.9..1.0)] {
            (0..50).for_each(|_| ngrams.learn(&history, token));
            assert!(expected.contains(&ngrams.chances(find(&history).unwrap()).next().unwrap()));
        }
    }
}
