//! The steps that workloads are made of, and the inputs that go with them.
//!
//! A graph's last entry point is its decoder. If it has two, the first is an encoder that fills cross-attention pages.

use std::ops::Range;

use ingle_graph::{EntryPoint, Error, Graph, PAGE_TOKENS, Program, Step};

use crate::inputs::VOCABULARY;

/// The positions that attend to one another, as an image's do. No step's edge falls among them.
const IMAGE: Range<usize> = 13..20;

/// The tokens of a sequence, of which the last third count as generated.
#[derive(Clone, Copy)]
pub struct Text {
    pub len: usize,
    /// The first token, which tells texts apart.
    pub seed: usize,
}

impl Text {
    /// How many of the tokens are the prompt.
    pub fn prompt_len(self) -> usize {
        self.len - self.len / 3
    }

    pub fn ids(self, positions: Range<usize>) -> Vec<u32> {
        positions.map(|position| ((self.seed + position * 7) % VOCABULARY) as u32).collect()
    }

    /// Adds a span of some `positions`, and asks for their results.
    pub fn push(self, step: &mut Step, positions: Range<usize>, pages: &[u32]) {
        let count_from = |first: usize| positions.end.saturating_sub(first).min(positions.len());
        let first_row = step.tokens().len();
        let row = |position: usize| first_row + position - positions.start;
        step.push(&self.ids(positions.clone()), positions.start, pages, positions.len());
        step.mark_second_segment(count_from(self.len / 2));
        step.mark_generated(count_from(self.prompt_len()));
        for position in positions.clone() {
            step.set_coordinates(row(position), [position / 2, position % 5, 2 * position]);
        }
        if self.prompt_len() > IMAGE.end && positions.contains(&IMAGE.start) {
            step.bidirectional_rows(row(IMAGE.start)..row(IMAGE.end));
        }
    }
}

/// The pages of one of several sequences, for so many `tokens`. Sequences' pages alternate, and run backwards.
pub fn scattered_pages(sequence: usize, sequences: usize, tokens: usize) -> Vec<u32> {
    (0..tokens.div_ceil(PAGE_TOKENS)).rev().map(|page| (page * sequences + sequence) as u32).collect()
}

/// An encoder's input, whose keys and values cross-attention reads.
#[derive(Clone, Copy)]
pub struct Context(Text);

impl Context {
    /// A context of more than one KV tile.
    pub const LONG: Self = Self(Text { len: 300, seed: 0 });
    pub const SHORT: Self = Self(Text { len: 37, seed: 1 });
    /// A context that only its pages tell from [`Context::SHORT`].
    pub const OTHER_SHORT: Self = Self(Text { len: 37, seed: 2 });
    pub const ALL: [Self; 3] = [Self::LONG, Self::SHORT, Self::OTHER_SHORT];

    /// The tokens of a step that encodes every context.
    pub fn total_len() -> usize {
        Self::ALL.iter().map(|context| context.0.len).sum()
    }

    pub fn pages(self) -> Vec<u32> {
        scattered_pages(self.0.seed, Self::ALL.len(), self.0.len)
    }

    /// Makes this the context of a step's last span.
    pub fn attach(self, step: &mut Step) {
        step.set_context(&self.pages(), self.0.len);
    }
}

/// An encoder's step, with a span for each of `contexts`.
pub fn encoder_step(contexts: &[Context]) -> Step {
    let mut step = Step::default();
    for context in contexts {
        let Context(text) = context;
        step.push_uncached(&text.ids(0..text.len), text.len);
        context.attach(&mut step);
    }
    step
}

/// Fills the pages of `contexts` in one step, if the graph has an encoder.
pub fn encode(program: &mut dyn Program, contexts: &[Context]) -> Result<(), Error> {
    let [encoder, _] = &program.graph().entry_points[..] else { return Ok(()) };
    let encoder = encoder.clone();
    let step = encoder_step(contexts);
    write_inputs(program, &encoder, &step)?;
    program.submit(&step, encoder.nodes)
}

pub fn decoder(graph: &Graph) -> &EntryPoint {
    graph.entry_points.last().expect("a graph has an entry point")
}

/// Runs a step of the decoder, and gives the rows of its first output.
pub fn decode(program: &mut dyn Program, step: &Step) -> Result<Vec<f32>, Error> {
    let decoder = decoder(program.graph()).clone();
    write_inputs(program, &decoder, step)?;
    program.submit(step, decoder.nodes)?;
    Ok(program.read(step, decoder.outputs[0].value)?.to_vec())
}

/// Writes an entry point's inputs: small whole numbers that follow from each span's tokens.
pub fn write_inputs(program: &mut dyn Program, entry_point: &EntryPoint, step: &Step) -> Result<(), Error> {
    for port in &entry_point.inputs {
        let info = &program.graph().values[port.value.0];
        let mut elements = Vec::new();
        for span in step.spans() {
            let tokens = &step.tokens()[span.rows.clone()];
            let rows = info.rows.for_tokens(tokens.len());
            for row in 0..rows {
                let token = tokens[row * tokens.len() / rows] as usize;
                // This tells apart the rows of one token.
                let remainder = row * tokens.len() % rows;
                let seed = token * 31 + remainder + port.value.0;
                elements.extend((0..info.width).map(|column| ((seed + column) % 17) as f32 - 8.0));
            }
        }
        program.write(port.value, &elements)?;
    }
    Ok(())
}
