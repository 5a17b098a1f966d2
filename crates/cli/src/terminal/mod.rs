//! What only a person at a terminal gets: replies that are rendered as they come, and completion.

mod completions;
mod markdown;
mod pane;

pub use self::{completions::Completions, pane::Pane};
