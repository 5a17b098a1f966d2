//! Cuts a segment of a transcript into shorter ones, for subtitles.

use crate::Segment;

impl Segment {
    /// Parts of at most `characters` each, cut between words. A longer word stands alone.
    ///
    /// It stays whole unless [`TranscribeOptions::words`](crate::TranscribeOptions::words) was set.
    pub fn wrap(mut self, characters: usize) -> Vec<Self> {
        if self.words.is_empty() {
            return vec![self];
        }
        let words = std::mem::take(&mut self.words);
        let mut tokens = std::mem::take(&mut self.tokens).into_iter();
        self.text.clear();
        let mut parts = Vec::new();
        let mut part = self.clone();
        let mut word_bytes = 0;
        let mut token_bytes = 0;
        for word in words {
            let length = part.text.trim_start().chars().count() + word.text.chars().count();
            if length > characters && !part.text.trim().is_empty() {
                part.end = part.words.last().map_or(word.start, |last| last.end);
                let next = Self { start: word.start, ..self.clone() };
                parts.push(std::mem::replace(&mut part, next));
            }
            word_bytes += word.text.len();
            while token_bytes < word_bytes
                && let Some(token) = tokens.next()
            {
                token_bytes += token.text.len();
                part.tokens.push(token);
            }
            part.text += &word.text;
            part.words.push(word);
        }
        part.tokens.extend(tokens);
        parts.push(part);
        parts
    }
}

#[test]
fn parts_keep_every_word_and_token_with_its_time() {
    use crate::{SpokenToken, Word};

    let word = |(start, text): (u8, &str)| Word {
        text: text.into(),
        start: start.into(),
        end: f64::from(start) + 0.5,
        ..Word::default()
    };
    let token = |text: &str| SpokenToken { text: text.into(), ..SpokenToken::default() };
    let segment = Segment {
        end: 9.0,
        text: " né là extraordinaire été".into(),
        words: (1..).zip([" né", " là", " extraordinaire", " été"]).map(word).collect(),
        tokens: [" né", " là", " extra", "ordinaire", "", " été"].map(token).into(),
        ..Segment::default()
    };
    assert_eq!(segment.clone().wrap(24), std::slice::from_ref(&segment));
    let parts = segment.wrap(5);
    let summary = Vec::from_iter(parts.iter().map(|part| (&*part.text, part.start, part.end, part.tokens.len())));
    assert_eq!(summary, [(" né là", 0.0, 2.5, 2), (" extraordinaire", 3.0, 3.5, 2), (" été", 4.0, 9.0, 2)]);
}
