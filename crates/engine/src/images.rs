//! Images in prompts. An image's row stands among the tokens as an id that no vocabulary has, made of the image's key.
//! So whatever is found again by its tokens is found by its images too.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use ingle_graph::Step;
use ingle_text::Token;

/// A strong hash of all that an image's rows depend on, besides the model.
pub type ImageKey = [u8; 32];
/// Does a little more of an image, from its start if told so, and at its end gives all its rows.
pub type Encode = Box<dyn Fn(bool) -> Result<Option<Vec<f32>>, ingle_graph::Error> + Send + Sync>;

const ROW: Token = 1 << 31;
/// It takes this many ids to spell a key.
pub const KEY_ROWS: usize = 8;
/// The fewest that tell one image from another: they hold 124 bits of its key.
const LEAST_ROWS: usize = 4;

/// The ids of a run of `count` rows of an image.
pub fn row_ids(key: &ImageKey, count: usize) -> impl Iterator<Item = Token> {
    key.as_chunks().0.iter().map(|&word| Token::from_le_bytes(word) | ROW).cycle().take(count)
}

pub fn is_row(token: Token) -> bool {
    token & ROW != 0
}

/// Consecutive rows of an image.
pub struct Run {
    /// Each row's time, height and width, from where a token in place of the first would be. There is at least one.
    pub coordinates: Vec<[usize; 3]>,
    /// How far from there the token after them is.
    pub advance: usize,
    /// Whether they all see one another, and so must be in one step.
    pub open: bool,
}

/// An image of a prompt, in which its runs come in order.
pub struct Image {
    pub(crate) key: ImageKey,
    runs: Vec<Run>,
    pub(crate) encode: Encode,
    /// Set only if some of them must be computed.
    pub(crate) rows: OnceLock<Arc<[f32]>>,
}

impl Image {
    /// It has at least one run. `encode` is called on the engine's thread, for one image at a time.
    pub fn new(key: ImageKey, runs: Vec<Run>, encode: Encode) -> Self {
        Self { key, runs, encode, rows: OnceLock::new() }
    }

    /// Whether its ids spell enough of its key that no other image has the same.
    pub(crate) fn is_distinct(&self) -> bool {
        self.runs[0].coordinates.len() >= LEAST_ROWS
    }
}

/// Rows of a step that are an image's.
pub struct Stretch {
    pub rows: Range<usize>,
    /// All of the image's rows, and which of them is the stretch's first.
    pub numbers: Arc<[f32]>,
    pub first: usize,
}

/// A run in its sequence.
struct Placed {
    image: Arc<Image>,
    run: usize,
    positions: Range<usize>,
    /// How many of the image's rows come before it.
    first: usize,
    /// The coordinate of a token in its place.
    origin: usize,
}

impl Placed {
    fn run(&self) -> &Run {
        &self.image.runs[self.run]
    }

    /// Of a position in it, or after it and before the next run.
    fn coordinates(&self, position: usize) -> [usize; 3] {
        let own = self.run().coordinates.get(position - self.positions.start).copied();
        own.unwrap_or_else(|| [self.run().advance + position - self.positions.end; 3]).map(|own| self.origin + own)
    }
}

/// Where a sequence's images lie.
#[derive(Default)]
pub struct Places(Vec<Placed>);

impl Places {
    /// Fails with the first id that is no part of a whole image among `images`.
    pub fn find(tokens: &[Token], images: &[Arc<Image>]) -> Result<Self, Token> {
        let mut places = Vec::<Placed>::new();
        let next = |places: &[Placed]| {
            (places.last().map_or(0, |last| last.positions.end)..tokens.len()).find(|&place| is_row(tokens[place]))
        };
        let has = |start: usize, image: &Image, run: &Run| {
            let count = run.coordinates.len();
            tokens[start..].iter().copied().take(count).eq(row_ids(&image.key, count))
        };
        while let Some(opening) = next(&places) {
            let image = images.iter().find(|image| has(opening, image, &image.runs[0])).ok_or(tokens[opening])?;
            let mut first = 0;
            for (index, run) in image.runs.iter().enumerate() {
                let start = next(&places).filter(|&start| has(start, image, run)).ok_or(tokens[opening])?;
                let origin = places.last().map_or(start, |last| last.coordinates(start)[0]);
                let positions = start..start + run.coordinates.len();
                places.push(Placed { image: image.clone(), run: index, positions, first, origin });
                first += run.coordinates.len();
            }
        }
        Ok(Self(places))
    }

    /// The images that have rows from `position` on.
    pub fn images(&self, position: usize) -> impl Iterator<Item = &Arc<Image>> {
        self.after(position).iter().map(|placed| &placed.image)
    }

    fn after(&self, position: usize) -> &[Placed] {
        &self.0[self.0.partition_point(|placed| placed.positions.end <= position)..]
    }

    /// The last place, up to `length`, from which a sequence may go on. It is not inside an open run, nor so early in
    /// an image that only a part of its key has been compared.
    pub fn resumable(&self, length: usize) -> usize {
        let cut = self.after(length).first().filter(|placed| placed.positions.start < length);
        let cut = cut.filter(|placed| placed.run().open || placed.first + length - placed.positions.start < KEY_ROWS);
        cut.map_or(length, |placed| placed.positions.start)
    }

    /// How many tokens from `start` on go into a step: `room`, or fewer to stop before an image that is not encoded or
    /// an open run that does not fit. One that is next may take up to `most`.
    pub fn fit(&self, start: usize, room: usize, most: usize) -> usize {
        for placed in self.after(start).iter().take_while(|placed| room > 0 && placed.positions.start < start + room) {
            let before = placed.positions.start.saturating_sub(start);
            if placed.image.rows.get().is_none() {
                return before;
            } else if placed.run().open && placed.positions.end > start + room {
                return if before == 0 && placed.positions.len() <= most { placed.positions.len() } else { before };
            }
        }
        room
    }

    /// Tells `step` of the images before and among `positions`, which are its last span.
    pub fn show(&self, positions: Range<usize>, step: &mut Step, stretches: &mut Vec<Stretch>) {
        let first_row = step.tokens().len() - positions.len();
        let row = |position: usize| first_row + position - positions.start;
        for position in positions.clone() {
            if let Some(placed) = self.0[..self.0.partition_point(|placed| placed.positions.start <= position)].last() {
                step.set_coordinates(row(position), placed.coordinates(position));
            }
        }
        for placed in self.after(positions.start).iter().take_while(|placed| placed.positions.start < positions.end) {
            let (start, end) = (placed.positions.start.max(positions.start), placed.positions.end.min(positions.end));
            if placed.run().open {
                step.bidirectional_rows(row(start)..row(end));
            }
            let numbers = placed.image.rows.get().expect("the span fits").clone();
            let first = placed.first + start - placed.positions.start;
            stretches.push(Stretch { rows: row(start)..row(end), numbers, first });
        }
    }
}
