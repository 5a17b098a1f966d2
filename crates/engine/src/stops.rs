//! Finds stop strings in text that arrives in pieces.

use std::sync::Arc;

/// Holds back only the text that may yet turn out to start a stop string.
#[derive(Clone)]
pub struct Stops {
    strings: Arc<[String]>,
    held: String,
}

impl Stops {
    pub fn new(mut strings: Vec<String>) -> Self {
        strings.retain(|string| !string.is_empty());
        Self { strings: strings.into(), held: String::new() }
    }

    /// The text that is now safe to show, and whether a stop string follows it.
    pub fn push(&mut self, text: &str) -> (String, bool) {
        self.held.push_str(text);
        if let Some(start) = self.strings.iter().filter_map(|string| self.held.find(string)).min() {
            self.held.truncate(start);
            return (self.finish(), true);
        }
        let may_start = |&start: &usize| self.strings.iter().any(|string| string.starts_with(&self.held[start..]));
        let safe = self.held.char_indices().map(|(start, _)| start).find(may_start).unwrap_or(self.held.len());
        (self.held.drain(..safe).collect(), false)
    }

    /// What was held back, now that nothing more will come.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops() -> Stops {
        Stops::new(vec!["éab".into(), "aab".into(), String::new()])
    }

    #[test]
    fn a_stop_string_split_over_pieces_is_found_and_never_shown() {
        let mut stops = stops();
        let shown = ["xa", "a", "a", "by"].map(|piece| stops.push(piece));
        assert_eq!(shown, [("x".into(), false), (String::new(), false), ("a".into(), false), (String::new(), true)]);
    }

    #[test]
    fn a_false_start_is_shown_after_all() {
        let mut stops = stops();
        assert_eq!([stops.push("1é").0, stops.push("ac é").0, stops.finish()], ["1", "éac ", "é"]);
    }
}
