//! The encoder cache: encodes the images that sequences wait for, a little between each two steps.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    Error,
    images::{Image, ImageKey},
};

/// The latest images' rows are kept up to this size. Two questions about one image part in the page of its last rows,
/// so the second needs those again.
const KEPT_BYTES: usize = 128 << 20;

/// The vision encoder's latest outputs, and the image that it is working on.
#[derive(Default)]
pub struct EncoderCache {
    started: Option<ImageKey>,
    /// Each image's embeddings, least recently used first.
    kept: VecDeque<(ImageKey, Arc<[f32]>)>,
}

impl EncoderCache {
    /// Gives the `needed` images their cached embeddings, and works on one of the others. A failure names it.
    pub fn work<'a>(&mut self, needed: impl Iterator<Item = &'a Arc<Image>>) -> Result<(), (ImageKey, Error)> {
        let missing = Vec::from_iter(needed.filter(|image| image.rows.get().is_none() && !self.recall(image)));
        let unfinished = self.started.take().and_then(|key| missing.iter().find(|image| image.key == key));
        let Some(image) = unfinished.or(missing.first()) else { return Ok(()) };
        match (image.encode)(unfinished.is_none()).map_err(|error| (image.key, Error::from(error)))? {
            None => self.started = Some(image.key),
            Some(rows) => {
                self.kept.push_back((image.key, rows.into()));
                for image in &missing {
                    self.recall(image);
                }
                while self.kept.iter().map(|(_, rows)| size_of_val(&**rows)).sum::<usize>() > KEPT_BYTES {
                    self.kept.pop_front();
                }
            }
        }
        Ok(())
    }

    /// Gives `image` its embeddings, and says whether they were cached.
    fn recall(&mut self, image: &Image) -> bool {
        let found = self.kept.iter().position(|(key, _)| *key == image.key).and_then(|place| self.kept.remove(place));
        let Some((key, rows)) = found else { return false };
        image.rows.get_or_init(|| rows.clone());
        self.kept.push_back((key, rows));
        true
    }
}
