//! A step as kernels see it: one run of words, which is sent once.
//!
//! The lists of pages come last, so that nothing else moves as sequences grow.

use std::ops::Range;

use ingle_graph::{Attention, Graph, Index, Op, PAGE_TOKENS, Rope, RopeLayout, Rows, Step, Store};

/// A row's record has its four indices, then these fields and those of its pages.
pub const RECORD_WORDS: usize = 9;
const SELECTED: usize = 4;
const SPAN_END: usize = 5;
const HORIZON: usize = 8;

/// The field of a row's record that holds an index.
pub fn index_field(by: Index) -> usize {
    match by {
        Index::Token => 0,
        Index::Position => 1,
        Index::Segment => 2,
        Index::Constant => 3,
    }
}

/// The field that says where a row's pages are listed. The context's are in order, and have none.
pub fn pages_field(store: Store) -> usize {
    match store {
        Store::Pages => 6,
        Store::WindowPages => 7,
        Store::Context | Store::States => 0,
    }
}

/// Lists are known by their places in [`Tables::words`].
pub type List = Range<usize>;

/// The rows of each role.
#[derive(Clone, Default)]
pub struct Phases {
    /// Those of prompts.
    pub prefill: List,
    /// The others.
    pub decode: List,
}

/// The latest step.
pub struct Tables {
    /// A record for each row, and then the lists.
    pub words: Vec<u32>,
    /// The most rows of a prompt that attend together.
    tile_rows: usize,
    tokens: Phases,
    outputs: Phases,
    /// The first row and the end of each run of a prompt's rows that attend together.
    pub tiles: List,
    /// Each span's first row, end, state after and state before.
    pub spans: List,
    /// Each RoPE, and where its cosines and sines are.
    ropes: Vec<(Rope, usize)>,
    paged: Vec<Store>,
}

impl Tables {
    /// For a graph's steps.
    pub fn new(graph: &Graph, tile_rows: usize) -> Self {
        let mut ropes = Vec::new();
        for node in &graph.nodes {
            if let Op::Rope { rope, .. } | Op::Attention(Attention { rope: Some(rope), .. }) = &node.op
                && ropes.iter().all(|(other, _)| other != rope)
            {
                ropes.push((rope.clone(), 0));
            }
        }
        let is_used = |&store: &Store| graph.caches.iter().any(|cache| cache.store == store);
        Self {
            words: Vec::new(),
            tile_rows,
            tokens: Phases::default(),
            outputs: Phases::default(),
            tiles: 0..0,
            spans: 0..0,
            ropes,
            paged: [Store::Pages, Store::WindowPages].into_iter().filter(is_used).collect(),
        }
    }

    /// Room for most steps of so many tokens. Long sequences need more.
    pub fn usual_bytes(&self, tokens: usize) -> usize {
        let angles: usize = self.ropes.iter().map(|(rope, _)| 2 * rope.frequencies.len()).sum();
        4 * tokens * (2 * RECORD_WORDS + angles) + (1 << 14)
    }

    /// The lists of a value's rows.
    pub fn phases(&self, rows: Rows) -> Phases {
        if rows == Rows::Tokens { self.tokens.clone() } else { self.outputs.clone() }
    }

    /// Where a RoPE's cosines and sines are, its pairs, and whether those are halves.
    pub fn rope_words(&self, rope: Option<&Rope>) -> [usize; 3] {
        let found = self.ropes.iter().find(|(other, _)| Some(other) == rope);
        found.map_or([0; 3], |(rope, at)| [*at, rope.frequencies.len(), (rope.layout == RopeLayout::Halves).into()])
    }

    /// The positions that any of some rows see, and the most chunks of a size that one of them does.
    pub fn seen(&self, step: &Step, op: &Attention, rows: &List, chunk: usize) -> (Range<usize>, usize) {
        let (spans, mut start, mut end, mut most) = (step.spans(), usize::MAX, 0, 1);
        for row in self.words[rows.clone()].iter().map(|&row| row as usize) {
            let seen = op.visible(step, &spans[spans.partition_point(|span| span.rows.end <= row)], row);
            (start, end) = (start.min(seen.start), end.max(seen.end));
            most = most.max(seen.end.div_ceil(chunk) - seen.start / chunk);
        }
        (start..end, most)
    }

    /// Turns to another step.
    pub fn fill(&mut self, step: &Step) {
        self.words.clear();
        self.words.resize(RECORD_WORDS * step.tokens().len(), 0);
        let (generated, tile_rows) = (step.generated(), self.tile_rows);
        self.tokens = self.add_phases(generated.iter().copied());
        self.outputs = self.add_phases(step.outputs().iter().map(|&row| generated[row]));
        self.tiles = self.add(step.spans().iter().flat_map(|span| {
            let runs = generated[span.rows.clone()].chunk_by(|left, right| left == right);
            let tiles = runs.flat_map(|run| run.chunks(tile_rows)).scan(span.rows.start, |row, tile| {
                *row += tile.len();
                Some((!tile[0]).then_some([*row - tile.len(), *row]))
            });
            tiles.flatten().flatten()
        }));
        let spans = step.spans().iter();
        self.spans =
            self.add(spans.flat_map(|span| [span.rows.start, span.rows.end, span.state_after, span.state_before]));
        self.add_angles(step);
        self.add_records(step);
    }

    fn add(&mut self, words: impl Iterator<Item = usize>) -> List {
        let start = self.words.len();
        self.words.extend(words.map(|word| word as u32));
        start..self.words.len()
    }

    fn add_records(&mut self, step: &Step) {
        for span in step.spans().iter().filter(|span| !span.rows.is_empty()) {
            let mut record = [0; RECORD_WORDS];
            let end = step.positions()[span.rows.end - 1] + 1;
            for index in 0..self.paged.len() {
                let (store, firsts) = (self.paged[index], (0..end).step_by(PAGE_TOKENS));
                record[pages_field(store)] = self.add(firsts.map(|position| step.page(store, span, position))).start;
            }
            for row in span.rows.clone() {
                for by in [Index::Token, Index::Position, Index::Segment] {
                    record[index_field(by)] = step.index(by, row);
                }
                record[SELECTED] = step.outputs().get(row).copied().unwrap_or(0);
                (record[SPAN_END], record[HORIZON]) = (end, step.mask_ends()[row]);
                self.words[RECORD_WORDS * row..][..RECORD_WORDS].copy_from_slice(&record.map(|word| word as u32));
            }
        }
    }

    fn add_phases(&mut self, generated: impl Iterator<Item = bool> + Clone) -> Phases {
        let [prompt, generated] = [false, true]
            .map(|role| self.add(generated.clone().enumerate().filter(|&(_, own)| own == role).map(|(row, _)| row)));
        Phases { prefill: prompt, decode: generated }
    }

    fn add_angles(&mut self, step: &Step) {
        for (rope, start) in &mut self.ropes {
            *start = self.words.len();
            for row in 0..step.tokens().len() {
                self.words.extend((0..rope.frequencies.len()).flat_map(|pair| {
                    let (sin, cos) = libm::sincosf(rope.angle(step, row, pair));
                    [cos, sin].map(|factor| (factor * rope.magnitude).to_bits())
                }));
            }
        }
    }
}
