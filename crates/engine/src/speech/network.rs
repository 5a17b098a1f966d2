//! A speech model's three programs on a device.

use ingle_graph::{
    Attention, Backend, Graph, Limits, Mask, Op, PAGE_TOKENS, Program, Step, Store, Value, encode_cached,
};
use ingle_text::Token;

use super::{Error, SpeechModel, TranscriptionHandle, alignment::Alignment, options::MAX_BEAMS};
use crate::{
    Capacity, Compiled,
    runner::Runner,
    scheduler::{Next, Sequence},
};

/// The frames that a position of the encoder is given.
const FRAMES: usize = 5;
/// How many positions are projected to cross-attention keys and values at a time.
const PIECE: usize = 8 * PAGE_TOKENS;
/// How many of the encoder's nodes run between two looks at whether it is cancelled. A layer has about ten.
const NODES: usize = 20;

/// Gives the log-mel spectrogram of some samples, as so many frames one after another.
type Spectrogram = Box<dyn Fn(&[f32], usize) -> Vec<f32> + Send>;

/// A speech model, as `ingle_models::Speech` describes it.
#[expect(missing_docs, reason = "it does so there")]
pub struct Graphs {
    pub encoder: Graph,
    pub cross_kv: Graph,
    pub decoder: Graph,
    pub audio_positions: usize,
    pub text_positions: usize,
    pub alignment_heads: Vec<[usize; 2]>,
}

/// A speech model on a device. It attends to one window at a time.
pub struct Network {
    spectrogram: Spectrogram,
    encoder: Box<dyn Program>,
    cross_kv: Box<dyn Program>,
    /// The text decoder. Each sequence runs for one step, and finds the pages of what led to it in the cache.
    decoder: Runner<usize>,
    positions: usize,
    alignment_heads: Vec<[usize; 2]>,
    /// Each alignment head's keys, with a row of positions for each of its elements.
    keys: Vec<Vec<f32>>,
}

/// A step of one sequence that has the cache to itself.
fn whole(tokens: &[Token], context: usize) -> Step {
    let mut step = Step::default();
    let pages = Vec::from_iter(0..tokens.len().div_ceil(PAGE_TOKENS) as u32);
    step.push(tokens, 0, &pages, 0);
    step.set_context(context);
    step
}

/// The value of one of a graph's inputs, which are its first nodes.
fn input(program: &dyn Program, index: usize) -> Value {
    program.graph().nodes[index].outputs[0]
}

impl Network {
    /// Compiles the graphs.
    pub fn new(backend: &dyn Backend, graphs: Graphs, spectrogram: Spectrogram) -> Result<Self, Error> {
        let Graphs { encoder, cross_kv, decoder, audio_positions: positions, text_positions, alignment_heads } = graphs;
        let capacity = Capacity { context: Self::cached(text_positions), batch: text_positions, sequences: MAX_BEAMS };
        let compile = |graph: Graph, limits| backend.compile(&graph.fused(), limits);
        let vocabulary = decoder.width(decoder.output);
        Ok(Self {
            spectrogram,
            encoder: compile(encoder, Limits { tokens: positions, outputs: 1 })?,
            cross_kv: compile(cross_kv, Limits { tokens: PIECE, outputs: 1 })?,
            decoder: Runner::new(
                Compiled { program: compile(decoder, capacity.limits())?, vocabulary, image_inputs: None },
                capacity,
            ),
            positions,
            alignment_heads,
            keys: Vec::new(),
        })
    }

    /// The most tokens that the cache of a decoder with so many positions holds, for all its beams.
    pub fn cached(text_positions: usize) -> usize {
        4 * text_positions + 2 * MAX_BEAMS * PAGE_TOKENS
    }

    /// Fills the decoder's cross-attention cache from the `states` of the positions from `first` on.
    fn cross(&mut self, first: usize, states: &[f32], bytes: &mut Vec<u8>) -> Result<(), Error> {
        let decoder = &mut self.decoder.model.program;
        let cross_kv = &mut *self.cross_kv;
        let source = input(cross_kv, 0);
        let nodes = &cross_kv.graph().nodes;
        let output = |op: &Op| if let Op::Output { input } = op { Some(*input) } else { None };
        let outputs = nodes.iter().filter_map(|node| output(&node.op)).collect::<Vec<_>>();
        let all = nodes.len();
        let width = cross_kv.graph().width(source);
        let page = decoder.graph().stored_bytes(Store::Context);
        let step = whole(&vec![0; states.len() / width], 0);
        cross_kv.write(source, states)?;
        cross_kv.run_nodes(&step, 0..all - outputs.len())?;

        bytes.resize(step.tokens().len().div_ceil(PAGE_TOKENS) * page, 0);
        let shapes = decoder.graph().caches.iter().filter(|shape| shape.store == Store::Context);
        let parts = shapes.flat_map(|shape| [shape.types.keys, shape.types.values].map(|kind| (kind, shape.head_size)));
        let mut offset = 0;
        let mut elements = vec![0.0; width];
        for (index, (&value, (format, head_size))) in outputs.iter().zip(parts).enumerate() {
            let rows = cross_kv.read(&step, value)?;
            // Floats are encoded element by element, so a whole row may go at once.
            let run = if format.is_float() { width } else { head_size };
            for (row, position) in rows.chunks(width).zip(bytes.chunks_mut(page / PAGE_TOKENS)) {
                elements.copy_from_slice(row);
                let encoded = position[offset..].chunks_mut(format.row_bytes(run));
                elements.chunks_mut(run).zip(encoded).for_each(|(run, out)| encode_cached(format, run, out));
            }
            offset += format.row_bytes(width);
            for ([_, head], keys) in
                self.alignment_heads.iter().zip(&mut self.keys).filter(|(at, _)| 2 * at[0] == index)
            {
                for (column, keys) in (head * head_size..).zip(keys.chunks_mut(self.positions)) {
                    keys[first..].iter_mut().zip(rows.chunks(width)).for_each(|(key, row)| *key = row[column]);
                }
            }
        }
        cross_kv.run_nodes(&step, all - outputs.len()..all)?;
        let mut pages = ((first / PAGE_TOKENS) as u32..).zip(bytes.chunks(page));
        Ok(pages.try_for_each(|(entry, bytes)| decoder.load(Store::Context, entry, bytes))?)
    }

    fn head_size(&self) -> usize {
        self.decoder.model.program.graph().caches[0].head_size
    }
}

impl SpeechModel for Network {
    fn encode(&mut self, samples: &[f32], handle: &TranscriptionHandle) -> Result<Vec<f32>, Error> {
        let encoder = &mut *self.encoder;
        let step = whole(&vec![0; self.positions], 0);
        let frames = (self.spectrogram)(samples, 2 * self.positions);
        let bands = frames.len() / (2 * self.positions);
        let edge = vec![0.0; FRAMES / 2 * bands];
        let padded = [&edge[..], &frames, &edge].concat();
        let rows: Vec<_> = padded.windows(FRAMES * bands).step_by(2 * bands).take(self.positions).collect();
        let has_before: Vec<_> = (0..self.positions).map(|position| f32::from(position > 0)).collect();
        encoder.write(input(encoder, 0), &rows.concat())?;
        encoder.write(input(encoder, 1), &has_before)?;
        let all = encoder.graph().nodes.len();
        let output = encoder.graph().output;
        for first in (0..all).step_by(NODES) {
            handle.check()?;
            encoder.run_nodes(&step, first..all.min(first + NODES))?;
        }
        Ok(encoder.read(&step, output)?.to_vec())
    }

    fn attend(&mut self, states: &[f32], aligning: bool) -> Result<(), Error> {
        // What is cached was computed with another window in view.
        self.decoder.scheduler.clear();
        let heads = if aligning { self.alignment_heads.len() } else { 0 };
        let len = self.head_size() * self.positions;
        self.keys.resize_with(heads, || vec![0.0; len]);
        let mut pieces = states.chunks(PIECE * states.len() / self.positions).enumerate();
        let mut bytes = Vec::new();
        pieces.try_for_each(|(index, states)| self.cross(index * PIECE, states, &mut bytes))
    }

    fn predict(
        &mut self,
        prompt: &[Token],
        branches: &[&[Token]],
        process_logits: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        let decoder = &mut self.decoder;
        for (index, branch) in branches.iter().enumerate() {
            decoder.scheduler.add(Sequence::new([prompt, branch].concat(), index).with_prompt(prompt.len()));
        }
        decoder.plan.step.set_context(self.positions);
        while !decoder.scheduler.is_idle() {
            decoder.plan();
            decoder.run(|row, logits| {
                process_logits(*row.owner, logits);
                Next::Stop
            })?;
            decoder.scheduler.sweep(|_| false);
        }
        Ok(())
    }

    fn align(&mut self, tokens: &[Token], count: usize, positions: usize) -> Result<Vec<usize>, Error> {
        // This step takes pages that the scheduler thinks are its own.
        self.decoder.scheduler.clear();
        let head_size = self.head_size();
        let step = whole(tokens, self.positions);
        let decoder = &mut *self.decoder.model.program;
        let mut alignment = Alignment::new(count, positions);
        let mut done = 0;
        let nodes = decoder.graph().nodes.iter().enumerate();
        let crossing = nodes.filter_map(|(place, node)| match node.op {
            Op::Attention(Attention { mask: Mask::Cross, query, .. }) => Some((place, query)),
            _ => None,
        });
        for (layer, (place, query)) in crossing.collect::<Vec<_>>().into_iter().enumerate() {
            decoder.run_nodes(&step, done..place)?;
            done = place;
            let width = decoder.graph().width(query);
            let rows = decoder.read(&step, query)?;
            for ([_, head], keys) in self.alignment_heads.iter().zip(&self.keys).filter(|(at, _)| at[0] == layer) {
                let queries = rows.chunks(width).skip(tokens.len() - count);
                alignment.add(queries.map(|row| &row[head * head_size..][..head_size]), keys);
            }
        }
        decoder.run_nodes(&step, done..decoder.graph().nodes.len())?;
        Ok(alignment.starts())
    }
}
