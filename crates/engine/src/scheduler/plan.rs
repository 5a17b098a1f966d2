//! The scheduler's output.

use ingle_graph::Step;

use crate::{cache::PageCopy, images::ImageRows};

/// What a device has to do next.
#[derive(Default)]
pub struct Plan {
    /// The page copies to make before the step, in order.
    pub copies: Vec<PageCopy>,
    pub step: Step,
    /// The rows of the step that images fill.
    pub image_rows: Vec<ImageRows>,
    /// How many of the step's tokens are prefill.
    pub prefill_tokens: usize,
}
