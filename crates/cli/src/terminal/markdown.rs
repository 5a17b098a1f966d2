//! Renders Markdown for a terminal by marking up its source, so that nothing but the marks of emphasis, code spans and
//! headings is ever left out. Links, tables and formulas stay as the model wrote them.

use std::ops::Range;

use console::{Style, measure_text_width};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// How a byte of the source is shown.
#[derive(Clone, Copy, Default, PartialEq)]
struct Look {
    bold: bool,
    italic: bool,
    code: bool,
    dim: bool,
    hidden: bool,
    /// It is a list's `*`, `-` or `+`.
    bullet: bool,
    /// Its line is not wrapped.
    verbatim: bool,
}

impl Look {
    fn paint(self, text: &str) -> String {
        let mut style = Style::new().force_styling(true);
        for (is_on, attribute) in [
            (self.bold, Style::bold as fn(Style) -> Style),
            (self.italic, Style::italic),
            (self.code, Style::cyan),
            (self.dim, Style::dim),
        ] {
            if is_on {
                style = attribute(style);
            }
        }
        style.apply_to(text).to_string()
    }
}

/// How a text is marked up.
#[derive(Clone, Copy, PartialEq)]
pub enum Markup {
    Markdown,
    Dim,
    /// Not at all, as where colours are turned off.
    Plain,
}

/// The look of each byte of Markdown.
fn looks(source: &str) -> Vec<Look> {
    let mut looks = vec![Look::default(); source.len()];
    let mut mark = |range: Range<usize>, change: &dyn Fn(&mut Look)| looks[range].iter_mut().for_each(change);
    let mut is_in_code = false;
    for (event, range) in Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter() {
        let text = &source[range.clone()];
        let run_of = |marks: &[char]| text.len() - text.trim_start_matches(marks).len();
        // The marks at the start and at the end, which are hidden.
        let (opening, closing) = match event {
            Event::Start(Tag::Strong | Tag::Emphasis) if !is_emphasis(source, &range) => (0, 0),
            Event::Start(Tag::Strong) => {
                mark(range.clone(), &|look| look.bold = true);
                (2, 2)
            }
            Event::Start(Tag::Emphasis) => {
                mark(range.clone(), &|look| look.italic = true);
                (1, 1)
            }
            Event::Code(_) => {
                mark(range.clone(), &|look| look.code = true);
                (run_of(&['`']), run_of(&['`']))
            }
            Event::Start(Tag::Heading { .. }) if text.starts_with('#') => {
                mark(range.clone(), &|look| look.bold = true);
                (run_of(&['#', ' ']), 0)
            }
            Event::Start(Tag::Item) if text.trim_start().starts_with(['*', '-', '+']) => {
                let start = range.end - text.trim_start().len();
                mark(start..start + 1, &|look| look.bullet = true);
                (0, 0)
            }
            Event::Start(Tag::Table(_)) => {
                mark(range.clone(), &|look| look.verbatim = true);
                (0, 0)
            }
            Event::Start(Tag::CodeBlock(_)) => {
                is_in_code = true;
                mark(range.clone(), &|look| *look = Look { dim: true, verbatim: true, ..Look::default() });
                (0, 0)
            }
            Event::Text(_) if is_in_code => {
                mark(range.clone(), &|look| *look = Look { code: true, verbatim: true, ..Look::default() });
                (0, 0)
            }
            Event::End(TagEnd::CodeBlock) => {
                is_in_code = false;
                (0, 0)
            }
            _ => (0, 0),
        };
        // A table's columns are lined up with their marks in place.
        let hide = |look: &mut Look| look.hidden = !look.verbatim;
        mark(range.start..range.start + opening, &hide);
        mark(range.end - closing..range.end, &hide);
    }
    looks
}

/// Whether stars or underscores around a text are meant as emphasis, and not as in `2**3 + 3**2` or `__init__`.
fn is_emphasis(source: &str, range: &Range<usize>) -> bool {
    let follows_operand = source[..range.start].ends_with(|c: char| c.is_ascii_alphanumeric() || ")]}".contains(c));
    !follows_operand && !source[range.clone()].starts_with("__")
}

/// The lines that show `source` on a terminal of this `width`. A word that is wider is left for the terminal to break.
pub fn render(source: &str, markup: Markup, width: usize) -> Vec<String> {
    let looks = match markup {
        Markup::Markdown => looks(source),
        _ => vec![Look { dim: markup == Markup::Dim, ..Look::default() }; source.len()],
    };
    let mut lines = Vec::new();
    let mut start = 0;
    for line in source.split('\n') {
        let looks = &looks[start..start + line.len()];
        start += line.len() + 1;
        if looks.iter().any(|look| look.verbatim) {
            lines.push(paint(line, looks));
        } else {
            lines.extend(wrap(line, looks, width));
        }
    }
    lines
}

fn paint(text: &str, looks: &[Look]) -> String {
    let mut painted = String::new();
    let mut start = 0;
    for run in looks.chunk_by(|left, right| left == right) {
        let piece = &text[start..start + run.len()];
        start += run.len();
        match run[0] {
            Look { hidden: true, .. } => {}
            Look { bullet: true, .. } => painted.push('•'),
            look => painted += &look.paint(piece),
        }
    }
    painted
}

/// Breaks a line between words. Each word is painted by itself, so that any row can be drawn again alone.
fn wrap(line: &str, looks: &[Look], width: usize) -> Vec<String> {
    let indent = " ".repeat(hanging_indent(line).min(width / 2));
    let mut rows = Vec::new();
    let mut row = String::new();
    let mut used = 0;
    let mut spaces = 0;
    let mut start = 0;
    for word in line.split(' ') {
        let painted = paint(word, &looks[start..start + word.len()]);
        let size = measure_text_width(&painted);
        if size > 0 {
            if used > 0 && used + spaces + size > width {
                rows.push(std::mem::replace(&mut row, indent.clone()));
                used = indent.len();
                spaces = 0;
            }
            row.extend([" ".repeat(spaces), painted]);
            used += spaces + size;
            spaces = 0;
        }
        start += word.len();
        spaces += usize::from(looks.get(start).is_some_and(|space| !space.hidden));
        start += 1;
    }
    rows.push(row);
    rows
}

/// The columns before a line's text: its indent, and a list's bullet or number.
fn hanging_indent(line: &str) -> usize {
    let text = line.trim_start_matches(' ');
    let marker = text.split_once(' ').map(|(word, _)| word).filter(|word| {
        ["*", "-", "+"].contains(word)
            || word.strip_suffix(['.', ')']).is_some_and(|number| number.parse::<u16>().is_ok())
    });
    line.len() - text.len() + marker.map_or(0, |marker| marker.len() + 1)
}

/// How much of the start of `source` is shown as it is, whatever follows. That is up to a blank line between blocks.
pub fn settled(source: &str, markup: Markup) -> usize {
    if markup != Markup::Markdown {
        return source.rfind('\n').map_or(0, |end| end + 1);
    }
    let mut depth = 0;
    let mut settled = 0;
    for (event, range) in Parser::new(source).into_offset_iter() {
        match event {
            Event::Start(_) => {
                if depth == 0 && source[..range.start].ends_with("\n\n") {
                    settled = range.start;
                }
                depth += 1;
            }
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    settled
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines, with `<1>` for the escape that turns on bold, and so on.
    fn shown(source: &str, width: usize) -> String {
        let text = render(source, Markup::Markdown, width).join("\n");
        text.split("\x1b[")
            .enumerate()
            .map(|(index, part)| if index == 0 { part.into() } else { format!("<{}", part.replacen('m', ">", 1)) })
            .collect()
    }

    #[test]
    fn marks_become_styles() {
        assert_eq!(shown("## Zoë\n* **a** *b* `c`", 80), "<1>Zoë<0>\n• <1>a<0> <3>b<0> <36>c<0>");
    }

    #[test]
    fn arithmetic_formulas_names_and_links_keep_every_character() {
        let source =
            r"2**3 is 8 and 3**2 is 9, (a+b)*(c+d)*(e+f), __init__, \[ \hat{y}_i - x_i \] [a](https://b.example)";
        assert_eq!(shown(source, 200), source);
    }

    #[test]
    fn prose_wraps_between_words_under_its_bullet_and_code_does_not() {
        assert_eq!(
            shown("1. one two three four\n\nabcdefghijklmnop q", 12),
            "1. one two\n   three\n   four\n\nabcdefghijklmnop\nq"
        );
        assert_eq!(shown("```\n  a  **b** c d e f\n```", 8), "<2>```<0>\n<36>  a  **b** c d e f<0>\n<2>```<0>");
    }

    #[test]
    fn a_blank_line_settles_what_is_before_it_unless_it_is_in_code() {
        assert_eq!(settled("a\n\nb\n\nc", Markup::Markdown), 6);
        assert_eq!(settled("a\n\n```\nb\n\nc", Markup::Markdown), 3);
    }

    #[test]
    fn every_start_of_a_reply_renders() {
        let reply = "# É\n\n- ***a** `é`*\n\t- ``b`` **`c`**\n\n> #\n\n| `a` | **é** |\n|-|-|\n\n\t```\n\té\n~~~\n";
        for (end, _) in reply.char_indices() {
            assert_eq!(render(&reply[..end], Markup::Markdown, 80).len(), reply[..end].split('\n').count());
        }
    }
}
