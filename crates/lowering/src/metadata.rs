//! A step's metadata, such as positions and page tables: one run of 32-bit words, which is uploaded once.
//!
//! The page tables come last, so that nothing else moves as sequences grow.

use std::ops::Range;

use ingle_graph::{Attention, Graph, Index, Op, PAGE_TOKENS, Rope, Rows, Step, Store};

/// The words in a row's record: its four indices, then the fields below and those of its page tables.
pub const RECORD_WORDS: usize = 9;
const SELECTED: usize = 4;
const SPAN_END: usize = 5;
const MASK_END: usize = 8;

/// The field of a row's record that holds an index.
pub fn index_field(by: Index) -> usize {
    match by {
        Index::Token => 0,
        Index::Position => 1,
        Index::Segment => 2,
        Index::Constant => 3,
    }
}

/// The field that says where a row's page table is. The context's are in order, and have none.
pub fn pages_field(store: Store) -> usize {
    match store {
        Store::Pages => 6,
        Store::WindowPages => 7,
        Store::Context | Store::States => 0,
    }
}

/// A list in the metadata, as its place in [`StepMetadata::words`].
pub type List = Range<usize>;

/// A step's rows, by phase.
#[derive(Clone, Default)]
pub struct Phases {
    /// The rows of prompt tokens.
    pub prefill: List,
    /// The rows of generated and draft tokens.
    pub decode: List,
}

/// The positions that some rows attend to.
pub struct Visible {
    /// The positions that any of the rows sees.
    pub positions: Range<usize>,
    /// The most chunks that one of the rows sees.
    pub max_chunks: usize,
}

/// The metadata of the latest step.
pub struct StepMetadata {
    /// A record for each row, and then the lists.
    pub words: Vec<u32>,
    /// The most prefill rows that attend together.
    tile_rows: usize,
    tokens: Phases,
    outputs: Phases,
    /// The first row and the end of each query tile: a run of prefill rows that attend together.
    pub tiles: List,
    /// Each span's first row, end, state after and state before.
    pub spans: List,
    /// Each RoPE, and where its cosines and sines are.
    ropes: Vec<(Rope, usize)>,
    paged: Vec<Store>,
}

impl StepMetadata {
    /// Empty metadata for a graph's steps, with query tiles of at most `tile_rows`.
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

    /// The bytes that suffice for most steps of so many tokens. Long sequences need more.
    pub fn usual_bytes(&self, tokens: usize) -> usize {
        let angles: usize = self.ropes.iter().map(|(rope, _)| 2 * rope.frequencies.len()).sum();
        4 * tokens * (2 * RECORD_WORDS + angles) + (1 << 14)
    }

    /// The lists of a value's rows.
    pub fn phases(&self, rows: Rows) -> Phases {
        if rows == Rows::Tokens { self.tokens.clone() } else { self.outputs.clone() }
    }

    /// Where the cosines and sines of one of the graph's RoPEs start.
    pub(crate) fn angles(&self, rope: &Rope) -> usize {
        let (_, start) = self.ropes.iter().find(|(other, _)| other == rope).expect("`new` lists the graph's RoPEs");
        *start
    }

    /// The positions that some rows attend to, counted in chunks of `chunk`.
    pub fn seen(&self, step: &Step, op: &Attention, rows: &List, chunk: usize) -> Visible {
        let spans = step.spans();
        let mut start = usize::MAX;
        let mut end = 0;
        let mut most = 1;
        for row in self.words[rows.clone()].iter().map(|&row| row as usize) {
            let seen = op.visible(step, &spans[spans.partition_point(|span| span.rows.end <= row)], row);
            start = start.min(seen.start);
            end = end.max(seen.end);
            most = most.max(seen.end.div_ceil(chunk) - seen.start / chunk);
        }
        Visible { positions: start..end, max_chunks: most }
    }

    /// Replaces the metadata with that of `step`.
    pub fn fill(&mut self, step: &Step) {
        self.words.clear();
        self.words.resize(RECORD_WORDS * step.tokens().len(), 0);
        let generated = step.generated();
        self.tokens = self.add_phases(generated.iter().copied());
        self.outputs = self.add_phases(step.outputs().iter().map(|&row| generated[row]));
        self.tiles = self.add_query_tiles(step);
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

    fn add_query_tiles(&mut self, step: &Step) -> List {
        let start = self.words.len();
        for span in step.spans() {
            let runs = step.generated()[span.rows.clone()].chunk_by(|left, right| left == right);
            let mut row = span.rows.start;
            for tile in runs.flat_map(|run| run.chunks(self.tile_rows)) {
                let is_decode = tile[0];
                if !is_decode {
                    self.words.extend([row as u32, (row + tile.len()) as u32]);
                }
                row += tile.len();
            }
        }
        start..self.words.len()
    }

    fn add_records(&mut self, step: &Step) {
        for span in step.spans().iter().filter(|span| !span.rows.is_empty()) {
            let mut record = [0; RECORD_WORDS];
            let end = step.positions()[span.rows.end - 1] + 1;
            for index in 0..self.paged.len() {
                let store = self.paged[index];
                let firsts = (0..end).step_by(PAGE_TOKENS);
                record[pages_field(store)] = self.add(firsts.map(|position| step.page(store, span, position))).start;
            }
            for row in span.rows.clone() {
                for by in [Index::Token, Index::Position, Index::Segment] {
                    record[index_field(by)] = step.index(by, row);
                }
                record[SELECTED] = step.outputs().get(row).copied().unwrap_or(0);
                record[SPAN_END] = end;
                record[MASK_END] = step.mask_ends()[row];
                self.words[RECORD_WORDS * row..][..RECORD_WORDS].copy_from_slice(&record.map(|word| word as u32));
            }
        }
    }

    fn add_phases(&mut self, generated: impl Iterator<Item = bool> + Clone) -> Phases {
        let mut add_phase = |is_decode: bool| {
            let rows = generated.clone().enumerate().filter(|&(_, own)| own == is_decode);
            self.add(rows.map(|(row, _)| row))
        };
        Phases { prefill: add_phase(false), decode: add_phase(true) }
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
