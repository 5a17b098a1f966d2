//! The part of the KV cache that holds one encoder input's keys and values.

use std::sync::Arc;

use ingle_graph::Step;

use super::pages::{PageId, Salt};

/// The cross-attention pages of one encoder input, which all the sequences that attend to it share.
#[derive(Clone)]
pub struct CrossPages {
    /// Keeps those sequences' self-attention pages apart from any other's.
    pub salt: Salt,
    pub pages: Arc<[PageId]>,
    /// How many positions the pages hold.
    pub positions: usize,
}

impl CrossPages {
    /// Gives the pages to the last span of `step`.
    pub fn add_to_step(&self, step: &mut Step) {
        step.set_context(&self.pages, self.positions);
    }
}
