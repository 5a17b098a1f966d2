//! What prompts with images share, and what they must not.

use std::sync::Arc;

use ingle_graph::{PAGE_TOKENS, Store};
use ingle_models::{ImageRun, MediaInput, Pass};

use super::{bench::layers, *};
use crate::{Error, Image, ImageKey, Request, placeholder_ids};

/// An image that leaves its encoder nothing to do.
struct Blank;

impl MediaInput for Blank {
    fn pass_count(&self) -> usize {
        0
    }

    fn pass(&self, _: usize) -> Pass {
        unreachable!("it has none")
    }

    fn arrange(&self, embeddings: Vec<f32>) -> Vec<f32> {
        embeddings
    }
}

/// So many tokens of text, an encoded image and a last token.
fn prompt(text: usize, key: ImageKey, rows: usize) -> (Vec<Token>, Vec<Arc<Image>>) {
    let run = ImageRun { count: rows, grid: None, bidirectional: false };
    let image = Image::new(key, vec![run], Arc::new(Blank));
    image.rows.get_or_init(|| vec![0.0; rows].into());
    (std::iter::repeat_n(1, text).chain(placeholder_ids(&key, rows)).chain([2]).collect(), vec![Arc::new(image)])
}

/// Gives how many tokens were reused, and the first page that the last token saw.
fn run(scheduler: &mut Scheduler<()>, text: usize, key: ImageKey) -> (usize, usize) {
    let (tokens, images) = prompt(text, key, 40);
    scheduler.add(Sequence::new(tokens, ()).with_images(&images));
    let mut plan = Plan::default();
    let mut reused = 0;
    while !scheduler.is_idle() {
        scheduler.plan(&mut plan);
        scheduler.advance(|row| {
            reused = row.reused;
            Next::Stop
        });
        scheduler.sweep(|()| false);
    }
    (reused, plan.step.page(Store::Pages, &plan.step.spans()[0], 0))
}

#[test]
fn images_whose_keys_differ_only_at_the_end_share_no_page() {
    let [key, mut other] = [[7; 32]; 2];
    other[28] = 8;
    for text in 1..PAGE_TOKENS {
        let mut scheduler =
            Scheduler::new(Capacity { context: 256, batch: 16, sequences: 1 }, layers(None, false), Default::default());
        let [first, second, again] = [key, other, key].map(|key| run(&mut scheduler, text, key));
        assert!(second.0 <= text && second.1 != first.1, "after {text} tokens: {first:?}, {second:?}");
        assert!(again.0 >= 2 * PAGE_TOKENS && again.1 == first.1, "after {text} tokens: {first:?}, {again:?}");
    }
}

#[test]
fn an_image_of_too_few_rows_to_be_told_from_another_is_refused() {
    let check = |rows| {
        let (prompt, images) = prompt(1, [7; 32], rows);
        Request { images, ..Request::new(prompt, drop) }.check(256, 8)
    };
    assert!(matches!(check(3), Err(Error::WithImages(_))) && check(4).is_ok());
}
