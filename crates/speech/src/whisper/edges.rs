//! Decides how much of a window's text is certain, so that no word is lost or repeated at its edge.

use super::{
    hypothesis::{Hypothesis, Phrases},
    vocabulary::Vocabulary,
};
use crate::{
    Phrase, Window,
    units::{MARGIN, SECOND},
};

/// This many loud positions after a window's last segment are speech that the model passed over.
const MISSED_SPEECH: usize = 4 * SECOND / 5;

/// The part of a window that is done.
pub struct Settled {
    pub phrases: Vec<Phrase>,
    /// Where the next window starts: at the first sound that the phrases may not cover.
    pub end: usize,
}

/// The phrases of `hypothesis` to keep, and where to go on from.
pub fn settle(hypothesis: &Hypothesis, window: &Window, vocabulary: &Vocabulary) -> Settled {
    let Window { loudness, is_cut, .. } = window;
    let length = window.positions();
    let Phrases { closed: mut phrases, open } = hypothesis.phrases(vocabulary);
    let is_open = open.is_some();
    let dropped = match open {
        Some(open) if !open.tokens.is_empty() && (phrases.is_empty() || (hypothesis.has_ended && !is_cut)) => {
            let end = loudness.sound().map_or(length, |sound| sound.end);
            phrases.push(Phrase { time: open.time.start..end, ..open });
            return Settled { phrases, end: length };
        }
        // The edge may have taken the end of its last word.
        None if *is_cut && phrases.len() > 1 => phrases.pop_if(|last| last.time.end + SECOND > length),
        open => open,
    };
    let has_speech = phrases.iter().any(Phrase::has_speech);
    let is_unfinished =
        !hypothesis.has_ended || dropped.is_some_and(|rest| rest.tokens.is_empty() || rest.has_speech());
    // A word may have begun at the edge.
    let latest = if *is_cut && !has_speech { length - length / 16 } else { length };
    let end = match phrases.last() {
        // A note often ends long before its music does, and going on from each would decode that many times over.
        Some(last) if has_speech || is_unfinished || 2 * last.time.end >= length => last.time.end,
        _ => return Settled { phrases, end: latest },
    };
    if !is_cut && loudness.speech_from(end) < if is_open { MARGIN } else { MISSED_SPEECH } {
        return Settled { phrases, end: length };
    }
    let quietest = loudness.quietest(end.saturating_sub(MARGIN)..end + MARGIN + 1, 3).unwrap_or(length);
    Settled { phrases, end: quietest.min(latest).max(MARGIN) }
}
