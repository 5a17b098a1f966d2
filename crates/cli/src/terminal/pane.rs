//! Shows a text on a terminal as it grows. Rows that a later piece changes are drawn again.

use std::io;

use console::{Term, measure_text_width};

use super::markdown::{Markup, render, settled};

pub struct Pane {
    terminal: Term,
    markup: Markup,
    /// The part of the text that may still be shown otherwise.
    source: String,
    /// The lines that show `source`. The cursor is at the end of the last.
    shown: Vec<String>,
}

impl Pane {
    /// A pane for an answer in Markdown, if stdout is a terminal that can have one.
    pub fn for_answer() -> Option<Self> {
        Self::on(Term::stdout(), if console::colors_enabled() { Markup::Markdown } else { Markup::Plain })
    }

    /// A pane for a model's thinking, if stderr is a terminal that can have one.
    pub fn for_thinking() -> Option<Self> {
        Self::on(Term::stderr(), if console::colors_enabled_stderr() { Markup::Dim } else { Markup::Plain })
    }

    fn on(terminal: Term, markup: Markup) -> Option<Self> {
        let moves_cursor = terminal.is_term() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        moves_cursor.then(|| Self { terminal, markup, source: String::new(), shown: vec![String::new()] })
    }

    /// Adds a piece of the text. A control character in it, which could steer the terminal, is shown as U+FFFD.
    pub fn push(&mut self, text: &str) -> io::Result<()> {
        let is_harmless = |c: char| !c.is_control() || matches!(c, '\n' | '\t');
        self.source.extend(text.chars().filter(|&c| c != '\r').map(|c| if is_harmless(c) { c } else { '\u{FFFD}' }));
        let (height, width) = self.terminal.size();
        // A row that fills the last column leaves the cursor in different places on different terminals.
        let wrap_at = usize::from(width).saturating_sub(1).max(1);
        let mut lines = render(&self.source, self.markup, wrap_at);
        self.terminal.write_str(&redraw(&self.shown, &lines, height.into(), width.into()))?;

        let settled = settled(&self.source, self.markup);
        if settled > 0 {
            self.source.drain(..settled);
            let open = render(&self.source, self.markup, wrap_at).len();
            lines.drain(..lines.len().saturating_sub(open));
        }
        self.shown = lines;
        Ok(())
    }

    /// Leaves what is shown as it is, before something else is printed.
    pub fn settle(&mut self) {
        self.source.clear();
        self.shown = vec![String::new()];
    }
}

/// What to write to turn the lines that are `shown` into `lines`. Those that have scrolled away stay as they were.
fn redraw(shown: &[String], lines: &[String], height: usize, width: usize) -> String {
    if let Some(more) = lines.join("\n").strip_prefix(&shown.join("\n")) {
        return more.into();
    }
    let rows = |lines: &[String]| -> usize {
        lines.iter().map(|line| measure_text_width(line).div_ceil(width.max(1)).max(1)).sum()
    };
    let last = shown.len().min(lines.len()) - 1;
    let same = shown.iter().zip(lines).take_while(|(old, new)| old == new).count().min(last);
    let first = (same..last).find(|&first| rows(&shown[first..]) <= height).unwrap_or(last);
    let up = match rows(&shown[first..]) - 1 {
        0 => String::new(),
        rows => format!("\x1b[{rows}A"),
    };
    format!("\r{up}\x1b[J{}", lines[first..].join("\n"))
}

#[test]
fn only_the_rows_that_changed_are_drawn_again() {
    let lines = |text: &str| Vec::from_iter(text.split('\n').map(String::from));
    let redraw = |shown, next, height| redraw(&lines(shown), &lines(next), height, 4);
    assert_eq!(redraw("a\nb", "a\nbc\nd", 9), "c\nd");
    assert_eq!(redraw("a\nb c", "a\nb\ncde", 9), "\r\x1b[Jb\ncde");
    assert_eq!(redraw("a\n*bbbbb\nc", "a\nbbbbb\nc", 9), "\r\x1b[2A\x1b[Jbbbbb\nc");
    assert_eq!(redraw("*a\nb\nc", "a\nb\nc", 2), "\r\x1b[1A\x1b[Jb\nc");
}
