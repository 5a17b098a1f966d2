//! What stands for an image in a prompt.

use ingle_media::Size;

/// A piece of an image's place in a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImagePart {
    /// Markers, with control tokens by name. They are tokenized together with the text around them.
    Text(String),
    /// The image's next tokens.
    Tokens(ImageRun),
}

/// Consecutive image tokens: positions that take image embeddings in place of token embeddings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageRun {
    /// How many image tokens the run has.
    pub count: usize,
    /// The columns and rows of the run's tokens, if M-RoPE goes by those.
    pub grid: Option<Size>,
    /// Whether the run's tokens attend to one another bidirectionally, and so must be in one step.
    pub bidirectional: bool,
}

impl ImageRun {
    /// A run that the text model treats as it does text.
    pub(super) fn plain(count: usize) -> Self {
        Self { count, grid: None, bidirectional: false }
    }

    /// The M-RoPE time, height and width of the run's token `index`, where a text token in the first one's place would
    /// have had `start`.
    pub fn coordinates(&self, index: usize, start: usize) -> [usize; 3] {
        self.grid.map_or([start + index; 3], |grid| [start, start + index / grid.width, start + index % grid.width])
    }

    /// How far the run moves the M-RoPE coordinates of the text after it.
    pub fn advance(&self) -> usize {
        self.grid.map_or(self.count, |grid| grid.width.max(grid.height))
    }
}
