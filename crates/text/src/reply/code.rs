//! Follows Markdown's code spans and fenced blocks through a text, byte by byte.
//!
//! It reads them as models write them, which is more loosely than CommonMark: a block may open in the middle of a line,
//! blocks nest, and prose may follow a closing fence.

/// The fewest backticks or tildes that open a block.
const FENCE: u8 = 3;

/// A run of backticks or tildes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Run {
    mark: u8,
    length: u8,
    /// Whether only white space stands before it on its line.
    begins_line: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Place {
    #[default]
    Prose,
    /// In a code span. It ends with its line, so that a stray backtick hides little.
    Span(Run),
    /// After a fence, in what may be the name of a language.
    Opening(Run),
    /// In this many blocks, of which the outermost has this fence.
    Block(Run, u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodeTracker {
    place: Place,
    /// The run that the text ends in.
    run: Option<Run>,
    /// Whether the line has more than white space.
    pub is_mid_line: bool,
}

impl CodeTracker {
    pub fn is_in_code(&self) -> bool {
        self.place != Place::Prose
    }

    pub fn push(&mut self, byte: u8) {
        if let Some(run) = &mut self.run
            && run.mark == byte
        {
            run.length = run.length.saturating_add(1);
            return;
        }
        if let Some(run) = self.run.take() {
            self.end_run(run, byte);
        }
        if b"`~".contains(&byte) {
            self.run = Some(Run { mark: byte, length: 1, begins_line: !self.is_mid_line });
        }
        self.place = match self.place {
            Place::Span(_) if byte == b'\n' => Place::Prose,
            Place::Opening(fence) if byte == b'\n' => Place::Block(fence, 1),
            // DeepSeek's calls end in a fence and a tag.
            Place::Opening(_) if byte == b'<' => Place::Prose,
            // Tildes also underline, as in Python's tracebacks.
            Place::Opening(fence) if fence.mark == b'~' && !byte.is_ascii_alphanumeric() => Place::Prose,
            Place::Opening(fence) if byte == b' ' && !fence.begins_line => Place::Span(fence),
            place => place,
        };
        self.is_mid_line = byte != b'\n' && (self.is_mid_line || !byte.is_ascii_whitespace());
    }

    fn end_run(&mut self, run: Run, next: u8) {
        self.place = match self.place {
            Place::Prose if run.length >= FENCE && (run.mark == b'`' || run.begins_line) => Place::Opening(run),
            Place::Prose if run.mark == b'`' => Place::Span(run),
            Place::Span(open) | Place::Opening(open) if (open.mark, open.length) == (run.mark, run.length) => {
                Place::Prose
            }
            Place::Block(fence, depth) if run.mark == fence.mark && run.length >= fence.length => match depth {
                _ if !run.begins_line && next != b'\n' => self.place,
                _ if next.is_ascii_alphanumeric() => Place::Block(fence, depth.saturating_add(1)),
                1 => Place::Prose,
                _ => Place::Block(fence, depth - 1),
            },
            place => place,
        };
    }
}
