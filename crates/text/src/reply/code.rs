//! Follows Markdown's code spans and fenced blocks through a text, byte by byte.

/// The fewest backticks or tildes that open a block.
const FENCE: u8 = 3;

/// A run of backticks or tildes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Run {
    mark: u8,
    length: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Place {
    #[default]
    Prose,
    /// In a code span. It ends with its line, so that a stray backtick hides little.
    Span(Run),
    /// On the line that opens a block, where a second run would make it a span.
    Opening(Run),
    Block(Run),
    /// After a run that closes the block if the line ends here, or a tag follows.
    Closing(Run),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodeTracker {
    place: Place,
    /// The run that the text ends in.
    run: Option<Run>,
    /// Whether the line has more than indentation, or the marks of a list or a quote, before that run.
    is_mid_line: bool,
}

impl CodeTracker {
    /// Takes the next byte, and tells whether it is within code.
    pub fn push(&mut self, byte: u8) -> bool {
        match &mut self.run {
            Some(run) if run.mark == byte => run.length = run.length.saturating_add(1),
            _ => {
                self.end_run();
                self.step(byte);
            }
        }
        self.place != Place::Prose
    }

    fn end_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        self.place = match self.place {
            Place::Prose if run.length >= FENCE && !self.is_mid_line => Place::Opening(run),
            Place::Prose if run.mark == b'`' => Place::Span(run),
            Place::Span(open) | Place::Opening(open) if open == run => Place::Prose,
            Place::Block(open) if run.mark == open.mark && run.length >= open.length => Place::Closing(open),
            place => place,
        };
        self.is_mid_line = true;
    }

    fn step(&mut self, byte: u8) {
        self.place = match (self.place, byte) {
            (Place::Span(_), b'\n') | (Place::Closing(_), b'\n' | b'<') => Place::Prose,
            (Place::Opening(open), b'\n') => Place::Block(open),
            (Place::Closing(open), _) if !byte.is_ascii_whitespace() => Place::Block(open),
            (place, _) => place,
        };
        match byte {
            b'`' | b'~' => self.run = Some(Run { mark: byte, length: 1 }),
            b'\n' => self.is_mid_line = false,
            b' ' | b'\t' | b'-' | b'>' => {}
            _ => self.is_mid_line = true,
        }
    }
}
