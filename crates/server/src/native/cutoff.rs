//! The two limits by which editors keep a suggestion short. Neither touches its first line.

use std::time::Duration;

#[derive(Clone, Default)]
pub struct Cutoff {
    /// A line that is indented by fewer characters ends the reply.
    indent: usize,
    /// Generating for longer than this ends the reply.
    time: Option<Duration>,
    /// The white space that the latest line starts with, until something else follows.
    margin: Option<usize>,
    pub has_new_line: bool,
}

impl Cutoff {
    pub fn new(indent: usize, time: Option<Duration>) -> Self {
        Self { indent, time, ..Self::default() }
    }

    /// Takes the next `text`, which came after `elapsed`. If the reply ends here, gives how many of its bytes to keep.
    pub fn push(&mut self, text: &str, elapsed: Duration) -> Option<usize> {
        for (offset, character) in text.char_indices() {
            self.margin = match (character, self.margin) {
                ('\n', _) => Some(0),
                (' ' | '\t', margin) => margin.map(|margin| margin + 1),
                ('\r', margin) => margin,
                (_, Some(margin)) if margin < self.indent => return Some(offset),
                _ => None,
            };
            self.has_new_line |= character == '\n';
        }
        let is_late = self.time.is_some_and(|time| elapsed > time);
        if self.has_new_line && is_late { Some(text.len()) } else { None }
    }
}

#[test]
fn a_shallow_line_ends_the_reply_but_a_blank_one_does_not() {
    let mut cutoff = Cutoff::new(2, None);
    let kept = ["é(", "\r\n\r\n ", "\ty\n", " z"].map(|text| cutoff.push(text, Duration::MAX));
    assert_eq!(kept, [None, None, None, Some(1)]);
}

#[test]
fn time_runs_out_only_after_the_first_line() {
    let cutoff = Cutoff::new(0, Some(Duration::from_millis(5)));
    let push = |text, milliseconds| cutoff.clone().push(text, Duration::from_millis(milliseconds));
    assert_eq!([push("a", 9), push("a\nb", 5), push("a\nb", 9)], [None, None, Some(3)]);
}
