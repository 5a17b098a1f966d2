//! Seeded weights and activations for the cases.

use ingle_graph::{Builder, Graph, PAGE_TOKENS, Store, Value, Vector, Weight, WeightId, encode_cached};
use ingle_quant::Format;

/// Rows in each table that activations are looked up in.
pub const VOCABULARY: usize = 41;

/// Positions of an encoder's output.
pub const CONTEXT: usize = 300;

/// The saved pages of an encoder's output, if the graph attends to one.
pub fn context(graph: &Graph) -> Vec<Vec<u8>> {
    let mut inputs = Inputs::default();
    let mut bytes = Vec::new();
    for _ in 0..CONTEXT.next_multiple_of(PAGE_TOKENS) {
        for shape in graph.caches.iter().filter(|shape| shape.store == Store::Context) {
            for format in
                [shape.types.keys, shape.types.values].into_iter().flat_map(|format| vec![format; shape.heads])
            {
                let mut encoded = vec![0; format.row_bytes(shape.head_size)];
                encode_cached(format, &mut inputs.vector(shape.head_size).to_vec(), &mut encoded);
                bytes.extend(encoded);
            }
        }
    }
    bytes.chunks(graph.stored_bytes(Store::Context).max(1)).map(Vec::from).collect()
}

/// A graph under construction, and the random generator for its weights and activations.
#[derive(Default)]
pub struct Inputs {
    pub graph: Builder,
    state: u64,
}

impl Inputs {
    fn byte(&mut self) -> u8 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 56) as u8
    }

    /// A vector of random elements between −1 and 1.
    pub fn vector(&mut self, len: usize) -> Vector {
        (0..len).map(|_| (f32::from(self.byte()) + f32::from(self.byte()) / 256.0) / 128.0 - 1.0).collect()
    }

    /// A weight of random bits, so that every code and scale comes up. A block is drawn again until its size is
    /// ordinary.
    pub fn weight(&mut self, format: Format, shape: [usize; 3]) -> WeightId {
        let mut bytes = Vec::new();
        let mut values = vec![0.0; format.block_len()];
        // NVFP4's four free scales are seldom all small.
        let sizes = if format == Format::NVFP4 { 0.01..4096.0 } else { 0.01..16.0 };
        while bytes.len() < shape[0] * shape[1] * format.row_bytes(shape[2]) {
            let block: Vec<u8> = (0..format.block_bytes()).map(|_| self.byte()).collect();
            format.decode(&block, &mut values);
            let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
            if values.iter().all(|value| value.is_finite()) && sizes.contains(&largest) {
                bytes.extend(block);
            }
        }
        self.graph.weight(Weight::new("weight", format, shape, &bytes.into()))
    }

    /// Rows whose blocks are each one repeated byte under a scale of 1, which reaches every format's extreme codes.
    pub fn extreme_weight(&mut self, format: Format, columns: usize) -> WeightId {
        let mut bytes = Vec::new();
        let mut values = vec![0.0; format.block_len()];
        for byte in [0x00, 0x77, 0x7f, 0x80, 0x88, 0xff] {
            // The scale is among the first or last four bytes, which are left as they are only if that is harmless.
            let blocks = [(0, 0), (0, 2), (0, 4), (format.block_bytes() - 2, 2), (format.block_bytes() - 4, 4)].map(
                |(at, len)| {
                    let mut block = vec![byte; format.block_bytes()];
                    block[at..at + len].copy_from_slice(&[0x7c, 0x2c, 0x7c, 0x2c][..len]);
                    block
                },
            );
            for block in blocks {
                format.decode(&block, &mut values);
                if values.iter().all(|value| value.abs() < 4096.0) {
                    bytes.extend(block.repeat(columns / format.block_len()));
                }
            }
        }
        let shape = [1, bytes.len() / format.row_bytes(columns), columns];
        self.graph.weight(Weight::new("extreme", format, shape, &bytes.into()))
    }

    fn looked_up(&mut self, width: usize, values: impl Iterator<Item = f32>) -> Value {
        let bytes: Vec<u8> = values.flat_map(f32::to_le_bytes).collect();
        let table = self.graph.weight(Weight::new("table", Format::F32, [1, VOCABULARY, width], &bytes.into()));
        self.graph.embed(table)
    }

    /// Activations between `-size` and `size`.
    pub fn floats(&mut self, width: usize, size: f32) -> Value {
        let values = self.vector(VOCABULARY * width);
        self.looked_up(width, values.iter().map(|value| value * size))
    }

    /// Activations that int8 holds exactly in blocks of 32 or more, so that quantizing them hides no fault.
    /// The first token's are all at one extreme, the second's at the other, and the third's are zero.
    pub fn whole_numbers(&mut self, width: usize) -> Value {
        let value = |index: usize| {
            let token = index / width;
            let column = index % width;
            let code = match (token, column % 32 == token % 32) {
                (14, _) => 0,
                (0, _) | (_, true) if token != 7 => 127,
                (7, _) => -127,
                _ => (self.byte() as i8).max(-127),
            };
            f32::from(code) / (64 << (column / 256 % 2)) as f32
        };
        let values: Vec<_> = (0..VOCABULARY * width).map(value).collect();
        self.looked_up(width, values.into_iter())
    }
}
