//! The page table of a sequence that runs without an engine.

use ingle_graph::{Graph, PAGE_TOKENS, Step};

/// One sequence's place in a program's stores.
pub struct Pages {
    sequence: u32,
    all: Vec<u32>,
    /// The sliding-window layers' pages: a ring, whose pages are written again once they have fallen behind the window.
    windowed: Vec<u32>,
}

impl Pages {
    /// The page table of the `sequence`th of several, each of `tokens` that go through `graph` at most `batch` at a
    /// time.
    pub fn new(graph: &Graph, sequence: u32, tokens: usize, batch: usize) -> Self {
        let count = tokens.div_ceil(PAGE_TOKENS) as u32;
        let visible = graph.window().map_or(tokens, |window| window.saturating_add(batch).min(tokens));
        let ring = count.min(visible.div_ceil(PAGE_TOKENS) as u32 + 1);
        let numbered = |each: u32| (0..count).map(|page| sequence * each + page % each).collect();
        Self { sequence, all: numbered(count), windowed: numbered(ring) }
    }

    /// Adds `tokens` at `position` to `step`, as [`Step::push`] does, with this sequence's pages and state.
    pub fn push(&self, step: &mut Step, tokens: &[u32], position: usize, wanted: usize) {
        step.push(tokens, position, &self.all, wanted);
        step.set_window_pages(&self.windowed);
        step.set_states(self.sequence, self.sequence);
    }
}

#[test]
fn a_window_takes_a_few_pages_and_no_visible_one_is_used_twice() {
    use std::collections::HashSet;

    use ingle_graph::{Mask, Qkv};

    const WINDOW: usize = 40;
    let mut graph = ingle_graph::Builder::default();
    let input = graph.input("rows", 4);
    let output = graph.attention(Qkv { query: input, key: input, value: input }, 4, 1.0, Mask::Sliding(WINDOW));
    let graph = graph.finish(output);
    for batch in [1, 7, 16, 50] {
        let [first, second] = [0, 1].map(|sequence| Pages::new(&graph, sequence, 4000, batch).windowed);
        assert!(second.iter().all(|page| *page < 14 && !first.contains(page)));
        for start in 0..4000 - batch {
            let seen = &second[(start + 1).saturating_sub(WINDOW) / PAGE_TOKENS..(start + batch).div_ceil(PAGE_TOKENS)];
            assert_eq!(HashSet::<_>::from_iter(seen.iter()).len(), seen.len());
        }
    }
}
