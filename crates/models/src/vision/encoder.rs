//! Runs a vision tower and its projector on a device, a few nodes at a time.

use std::sync::Arc;

use ingle_graph::{Backend, Error, Graph, Limits, Node, Op, PAGE_TOKENS, Program, Step};

use super::{ProcessedImage, VisionModel, patches::PatchPosition};

/// A call of [`ImageEncoder::advance`] ends with the node that brings it to this many multiplications.
const MULTIPLICATIONS_PER_CALL: usize = 5_000_000_000;

/// A compiled [`Projector`](super::Projector), which encodes one image at a time.
pub struct ImageEncoder {
    tower: Box<dyn Program>,
    head: Box<dyn Program>,
    step: Step,
    job: Option<Job>,
}

struct Job {
    image: Arc<ProcessedImage>,
    tile: usize,
    /// The tower's next node.
    node: usize,
    rows: Vec<f32>,
}

impl ImageEncoder {
    /// Compiles the graphs for tiles that make up to `rows` image tokens.
    pub(super) fn new(model: &VisionModel, rows: usize, backend: &dyn Backend) -> Result<Self, Error> {
        let compile = |graph: &Graph, tokens| backend.compile(&graph.clone().fused(), Limits { tokens, outputs: 1 });
        let patches = rows * model.patches.merge.pow(2) + usize::from(model.patches.class.is_some());
        let tower = compile(&model.tower, patches)?;
        let head = compile(&model.head, rows)?;
        Ok(Self { tower, head, step: Step::default(), job: None })
    }

    /// Starts on an image that the same projector has prepared, and drops any that is unfinished.
    pub fn start(&mut self, image: Arc<ProcessedImage>) {
        self.job = Some(Job { image, tile: 0, node: 0, rows: Vec::new() });
    }

    /// Encodes a little more of the image that was started. At its end, returns the embeddings of all its tokens.
    pub fn advance(&mut self) -> Result<Option<Vec<f32>>, Error> {
        let mut job = self.job.take().expect("an image has been started");
        if job.node == 0 {
            self.write_tile(&job.image, job.tile)?;
        }
        let graph = self.tower.graph();
        let first = job.node;
        let mut done = 0;
        while job.node < graph.nodes.len() && done < MULTIPLICATIONS_PER_CALL {
            done += multiplications(graph, &graph.nodes[job.node], self.step.tokens().len());
            job.node += 1;
        }
        let is_last = job.node == graph.nodes.len();
        self.tower.run_nodes(&self.step, first..job.node)?;
        if is_last {
            self.project(&mut job)?;
            job.tile += 1;
            job.node = 0;
        }
        let ProcessedImage { projector, size, tiles } = &*job.image;
        if job.tile == tiles.len() {
            return Ok(Some(projector.model.image_processor.arrange(job.rows, *size, projector.max_tokens)));
        }
        self.job = Some(job);
        Ok(None)
    }

    /// Encodes a whole image at once, and returns the embeddings of all its tokens.
    pub fn encode(&mut self, image: impl Into<Arc<ProcessedImage>>) -> Result<Vec<f32>, Error> {
        self.start(image.into());
        loop {
            if let Some(rows) = self.advance()? {
                return Ok(rows);
            }
        }
    }

    /// Writes a tile to the tower's inputs. A class token goes last, where it is easy to leave out.
    fn write_tile(&mut self, image: &ProcessedImage, tile: usize) -> Result<(), Error> {
        let VisionModel { patches, tower, .. } = &*image.projector.model;
        let size = image.tiles[tile].size;
        let [pixel_input, offset_input] = [0, 1].map(|node| tower.nodes[node].outputs[0]);
        let mut pixels = image.pixel_values(tile);
        let mut offsets = patches.offsets(size);
        offsets.extend(patches.class.iter().flatten());
        let count = offsets.len() / tower.width(offset_input);
        pixels.resize(count * tower.width(pixel_input), 0.0);
        self.step = prefill_step(count);
        for (index, PatchPosition { row, column }) in patches.places(size).enumerate() {
            self.step.set_coordinates(index, [0, row, column]);
        }
        self.tower.write(pixel_input, &pixels)?;
        self.tower.write(offset_input, &offsets)
    }

    fn project(&mut self, job: &mut Job) -> Result<(), Error> {
        let VisionModel { patches, tower, head, .. } = &*job.image.projector.model;
        let input = head.nodes[0].outputs[0];
        let rows = patches.places(job.image.tiles[job.tile].size).count() / patches.merge.pow(2);
        self.head.write(input, &self.tower.read(&self.step, tower.output)?[..rows * head.width(input)])?;
        job.rows.extend(self.head.run(&prefill_step(rows))?);
        Ok(())
    }
}

/// A step of one sequence whose rows are inputs.
fn prefill_step(rows: usize) -> Step {
    let mut step = Step::default();
    let pages = Vec::from_iter(0..rows.div_ceil(PAGE_TOKENS) as u32);
    step.push(&vec![0; rows], 0, &pages, 0);
    step
}

/// A node's multiplications.
fn multiplications(graph: &Graph, node: &Node, rows: usize) -> usize {
    let written = rows * node.outputs.iter().map(|&value| graph.width(value)).sum::<usize>();
    match &node.op {
        Op::MatMul(matmul) => written * graph.width(matmul.input),
        Op::Attention(_) => written * 2 * rows,
        _ => written,
    }
}
