//! Images in prompts. An image's row stands among the tokens as an id that no vocabulary has, made of the image's key.
//! So whatever is found again by its tokens is found by its images too.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use ingle_graph::Step;
use ingle_models::{ImageRun, MediaInput};
use ingle_text::Token;

/// A strong hash of all that an image's rows depend on, besides the model.
pub type ImageKey = [u8; 32];

const ROW: Token = 1 << 31;
/// It takes this many ids to spell a key.
pub const KEY_ROWS: usize = 8;
/// The fewest ids that tell one image from another: they hold 124 bits of its key.
const LEAST_ROWS: usize = 4;

/// The ids of a run of `count` rows of an image.
pub fn placeholder_ids(key: &ImageKey, count: usize) -> impl Iterator<Item = Token> {
    key.as_chunks().0.iter().map(|&word| Token::from_le_bytes(word) | ROW).cycle().take(count)
}

/// Whether `token` is a placeholder for an image's row.
pub fn is_image_token(token: Token) -> bool {
    token & ROW != 0
}

/// An image of a prompt, in which its runs come in order.
pub struct Image {
    key: ImageKey,
    /// Names the image in the encoder cache.
    pub(crate) cache_key: ImageKey,
    runs: Vec<ImageRun>,
    pub(crate) input: Arc<dyn MediaInput>,
    /// The image's embeddings, which are encoded only if some of its rows must be computed.
    pub(crate) rows: OnceLock<Arc<[f32]>>,
}

impl Image {
    /// Makes an image of at least one run, whose rows the engine's media encoder makes of `input`.
    pub fn new(key: ImageKey, runs: Vec<ImageRun>, input: Arc<dyn MediaInput>) -> Self {
        Self { key, cache_key: key, runs, input, rows: OnceLock::new() }
    }

    /// Has the image share its embeddings only with those that have the same `cache_key`, which so keeps users apart.
    pub fn cached_as(self, cache_key: ImageKey) -> Self {
        Self { cache_key, ..self }
    }

    /// Whether the image's ids spell enough of its key that no other image has the same.
    pub(crate) fn is_distinct(&self) -> bool {
        self.runs[0].count >= LEAST_ROWS
    }
}

/// Rows of a step that are an image's.
pub struct ImageRows {
    pub rows: Range<usize>,
    /// All of the image's embeddings.
    pub embeddings: Arc<[f32]>,
    /// Which of the image's rows is the first of `rows`.
    pub first: usize,
}

/// Where a run of an image's rows lies in its sequence.
struct Placeholder {
    image: Arc<Image>,
    run: usize,
    positions: Range<usize>,
    /// How many of the image's rows come before it.
    first: usize,
    /// The coordinate of a token in its place.
    origin: usize,
}

impl Placeholder {
    fn run(&self) -> &ImageRun {
        &self.image.runs[self.run]
    }

    /// The M-RoPE coordinates of a position in the run, or after it and before the next run.
    fn coordinates(&self, position: usize) -> [usize; 3] {
        if position < self.positions.end {
            self.run().coordinates(position - self.positions.start, self.origin)
        } else {
            [self.origin + self.run().advance() + position - self.positions.end; 3]
        }
    }
}

/// Where a sequence's images lie.
#[derive(Default)]
pub struct Placeholders(Vec<Placeholder>);

impl Placeholders {
    /// Finds `images` among `tokens`. Fails with the first placeholder id that is no part of a whole image.
    pub fn find(tokens: &[Token], images: &[Arc<Image>]) -> Result<Self, Token> {
        let mut placeholders = Vec::<Placeholder>::new();
        let next = |placeholders: &[Placeholder]| {
            (placeholders.last().map_or(0, |last| last.positions.end)..tokens.len())
                .find(|&place| is_image_token(tokens[place]))
        };
        let has = |start: usize, image: &Image, run: &ImageRun| {
            let count = run.count;
            tokens[start..].iter().copied().take(count).eq(placeholder_ids(&image.key, count))
        };
        while let Some(opening) = next(&placeholders) {
            let image = images.iter().find(|image| has(opening, image, &image.runs[0])).ok_or(tokens[opening])?;
            let mut first = 0;
            for (index, run) in image.runs.iter().enumerate() {
                let start = next(&placeholders).filter(|&start| has(start, image, run)).ok_or(tokens[opening])?;
                let origin = placeholders.last().map_or(start, |last| last.coordinates(start)[0]);
                let positions = start..start + run.count;
                placeholders.push(Placeholder { image: image.clone(), run: index, positions, first, origin });
                first += run.count;
            }
        }
        Ok(Self(placeholders))
    }

    /// The images that have rows from `position` on.
    pub fn images(&self, position: usize) -> impl Iterator<Item = &Arc<Image>> {
        self.after(position).iter().map(|placeholder| &placeholder.image)
    }

    fn after(&self, position: usize) -> &[Placeholder] {
        &self.0[self.0.partition_point(|placeholder| placeholder.positions.end <= position)..]
    }

    /// The longest prefix, up to `length`, from which a sequence may resume. It does not end inside a bidirectional
    /// run, nor so early in an image that only a part of its key has been compared.
    pub fn resumable(&self, length: usize) -> usize {
        let Some(placeholder) = self.after(length).first() else { return length };
        let start = placeholder.positions.start;
        if start < length && (placeholder.run().bidirectional || placeholder.first + length - start < KEY_ROWS) {
            start
        } else {
            length
        }
    }

    /// How many tokens from `start` on go into a step: `budget`, or fewer to stop before an image that is not encoded
    /// or a bidirectional run that does not fit. Such a run that is next may take up to `most`.
    pub fn fit(&self, start: usize, budget: usize, most: usize) -> usize {
        for placeholder in self
            .after(start)
            .iter()
            .take_while(|placeholder| budget > 0 && placeholder.positions.start < start + budget)
        {
            let before = placeholder.positions.start.saturating_sub(start);
            if placeholder.image.rows.get().is_none() {
                return before;
            } else if placeholder.run().bidirectional && placeholder.positions.end > start + budget {
                return if before == 0 && placeholder.positions.len() <= most {
                    placeholder.positions.len()
                } else {
                    before
                };
            }
        }
        budget
    }

    /// Tells `step` of the images before and among `positions`, which are its last span.
    pub fn add_to_step(&self, positions: Range<usize>, step: &mut Step, image_rows: &mut Vec<ImageRows>) {
        let first_row = step.tokens().len() - positions.len();
        let row = |position: usize| first_row + position - positions.start;
        for position in positions.clone() {
            if let Some(placeholder) =
                self.0[..self.0.partition_point(|placeholder| placeholder.positions.start <= position)].last()
            {
                step.set_coordinates(row(position), placeholder.coordinates(position));
            }
        }
        for placeholder in
            self.after(positions.start).iter().take_while(|placeholder| placeholder.positions.start < positions.end)
        {
            let start = placeholder.positions.start.max(positions.start);
            let end = placeholder.positions.end.min(positions.end);
            if placeholder.run().bidirectional {
                step.bidirectional_rows(row(start)..row(end));
            }
            let embeddings = placeholder.image.rows.get().expect("the span fits").clone();
            let first = placeholder.first + start - placeholder.positions.start;
            image_rows.push(ImageRows { rows: row(start)..row(end), embeddings, first });
        }
    }
}
