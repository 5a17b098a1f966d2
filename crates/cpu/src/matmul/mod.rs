//! Runs a matmul node: encodes its input, groups the tokens by expert, and shares out panels of rows.

mod activations;
mod float;
mod groups;
mod integer;
mod kernel;

use std::sync::Mutex;

use groups::{GROUP_TOKENS, Groups};
use ingle_graph::{Error, Finish, Graph, Limits, MatMul, Op, Value};
pub use kernel::Kernel;
use kernel::{Product, SLAB_LINES, SPARE_TOKENS, Totals};

use crate::{
    formats,
    memory::{Buffer, Disjoint},
    packed::Packed,
    pool::{Pool, lock},
    rows,
    simd::{LANES, Simd, vectorized},
    tile::PANEL_ROWS,
    values::Values,
};

/// A thread's own memory.
#[repr(C, align(64))]
struct Scratch {
    slab: [[u32; LANES]; SLAB_LINES],
    entries: formats::Entries,
    totals: [[Totals; GROUP_TOKENS + SPARE_TOKENS]; 2],
    normed: Vec<f32>,
}

/// The weights of a graph, and the memory that multiplying them takes.
pub struct Multiplier<S> {
    pub packed: Packed,
    kernels: Vec<Kernel<S>>,
    activations: Buffer<u32>,
    /// Where each projection's activations start. Those with the same rule share them.
    starts: Vec<usize>,
    groups: Groups,
    scratch: Vec<Mutex<Box<Scratch>>>,
}

impl<S: Simd> Multiplier<S> {
    pub fn new(graph: &Graph, limits: Limits, pool: &mut Pool) -> Result<Self, Error> {
        let kernels: Vec<Kernel<S>> =
            graph.weights.iter().map(|weight| formats::kernel(weight.format, weight.columns)).collect();
        let (mut words, mut width, mut projections, mut used) = (0, 0, 0, 0);
        for node in &graph.nodes {
            let Op::MatMul(matmul) = &node.op else { continue };
            let row_words = matmul.projections.iter().map(|projection| {
                let columns = graph.weights[projection.weight.0].columns;
                kernels[projection.weight.0].stride * (graph.width(matmul.input) / columns)
            });
            words = words.max(row_words.sum());
            width = width.max(graph.width(matmul.input));
            projections = projections.max(matmul.projections.len());
            used = used.max(graph.experts_used(matmul));
        }
        let scratch = || Scratch {
            slab: [[0; LANES]; _],
            entries: [[0; LANES]; _],
            totals: [[Totals::default(); GROUP_TOKENS + SPARE_TOKENS]; 2],
            normed: vec![0.0; width],
        };
        let experts = graph.weights.iter().map(|weight| weight.matrices.len()).max().unwrap_or(0);
        Ok(Self {
            packed: Packed::new(&graph.weights, pool)?,
            kernels,
            activations: Buffer::new(words * limits.tokens, "a batch of tokens")?,
            starts: Vec::with_capacity(projections),
            groups: Groups::with_capacity(limits.tokens * used, experts),
            scratch: (0..pool.threads()).map(|_| Mutex::new(Box::new(scratch()))).collect(),
        })
    }

    pub fn run(&mut self, s: S, pool: &mut Pool, matmul: &MatMul, outputs: &[Value], values: &Values) {
        let layout = |projection: usize| &self.packed.layouts[matmul.projections[projection].weight.0];
        let (columns, experts) = (layout(0).columns, layout(0).matrices);
        let parts = values.width(matmul.input) / columns;
        self.groups.arrange(matmul, values, experts, parts);
        self.encode(s, pool, matmul, values, columns);

        // A gated node's task takes the same panel of both weights. Otherwise each weight has tasks of its own.
        let layout = |projection: usize| &self.packed.layouts[matmul.projections[projection].weight.0];
        let panels: usize = (0..outputs.len()).map(|output| layout(output).panels).sum();
        pool.share(self.groups.groups.len() * panels, |tasks, thread| {
            let scratch = &mut **lock(&self.scratch[thread]);
            for task in tasks {
                let (group, mut panel, mut output) = (&self.groups.groups[task / panels], task % panels, 0);
                while panel >= layout(output).panels {
                    panel -= layout(output).panels;
                    output += 1;
                }
                let weights = if matmul.finish == Finish::Gated { 0..2 } else { output..output + 1 };
                for (projection, totals) in weights.zip(&mut scratch.totals) {
                    let (layout, bias) = (layout(projection), &matmul.projections[projection].bias);
                    let kernel = &self.kernels[matmul.projections[projection].weight.0];
                    let mut product = Product {
                        panel: self.packed.panel(layout, group.matrix, panel),
                        blocks: layout.blocks,
                        rule: kernel.rule,
                        activations: &self.activations[self.starts[projection]..],
                        stride: kernel.stride,
                        rows: &self.groups.inputs[group.members.clone()],
                        totals,
                        slab: &mut scratch.slab,
                        entries: &mut scratch.entries,
                    };
                    (kernel.multiply)(s, &mut product);
                    if let Some(bias) = bias {
                        for totals in &mut product.totals[..group.members.len()] {
                            let pairs = totals.as_flattened_mut().iter_mut().zip(&bias[panel * PANEL_ROWS..]);
                            pairs.for_each(|(total, bias)| *total += bias);
                        }
                    }
                }
                let (rows, places) = (layout(output).rows, &self.groups.outputs[group.members.clone()]);
                let piece = Piece { places, rows, first: panel * PANEL_ROWS, out: values.output(outputs[output]) };
                vectorized!(s, piece.finish(s, matmul.finish, &scratch.totals, values));
            }
        });
    }

    /// Writes the input once under each rule that the projections have.
    fn encode(&mut self, s: S, pool: &mut Pool, matmul: &MatMul, values: &Values, columns: usize) {
        let (input, width) = (values.read(matmul.input), values.width(matmul.input));
        let kernel = |projection: usize| &self.kernels[matmul.projections[projection].weight.0];
        let first_alike =
            |projection: usize| (0..projection).find(|&other| kernel(other).rule == kernel(projection).rule);
        self.starts.clear();
        let mut end = 0;
        for projection in 0..matmul.projections.len() {
            self.starts.push(first_alike(projection).map_or(end, |other| self.starts[other]));
            if first_alike(projection).is_none() {
                end += input.len() / columns * kernel(projection).stride;
            }
        }
        let out = Disjoint::new(&mut self.activations);
        pool.share(input.len() / width, |tokens, thread| {
            let scratch = &mut **lock(&self.scratch[thread]);
            for token in tokens {
                let mut row = &input[token * width..][..width];
                if let Some(norm) = &matmul.norm {
                    vectorized!(s, rows::norm(s, row, norm, &mut scratch.normed[..width]));
                    row = &scratch.normed[..width];
                }
                for projection in (0..matmul.projections.len()).filter(|&index| first_alike(index).is_none()) {
                    let stride = kernel(projection).stride;
                    for (index, part) in (token * (width / columns)..).zip(row.chunks(columns)) {
                        // SAFETY: each part of each token has a row of its own under each rule.
                        let out = unsafe { out.part(self.starts[projection] + index * stride, stride) };
                        (kernel(projection).encode)(s, part, out);
                    }
                }
            }
        });
    }
}

/// The part of an output that one task writes: a panel's rows, at some places.
struct Piece<'a> {
    places: &'a [usize],
    /// Numbers from one place to the next.
    rows: usize,
    first: usize,
    out: Disjoint<'a, f32>,
}

impl Piece<'_> {
    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        s: S,
        finish: Finish,
        [products, ups]: &[[Totals; GROUP_TOKENS + SPARE_TOKENS]; 2],
        values: &Values,
    ) {
        let residual = if let Finish::Add { left, .. } = finish { values.read(left) } else { &[] };
        let count = PANEL_ROWS.min(self.rows - self.first);
        for (member, ((place, product), up)) in self.places.iter().zip(products).zip(ups).enumerate() {
            // Places lie too far apart for the processor to see them coming.
            if let Some(later) = self.places.get(member + 8) {
                for start in [0, LANES].map(|half| later * self.rows + self.first + half) {
                    s.prefetch(self.out.address(start).cast());
                    residual.get(start).into_iter().for_each(|number| s.prefetch(std::ptr::from_ref(number).cast()));
                }
            }
            let (start, product) = (place * self.rows + self.first, product.as_flattened());
            // SAFETY: only this task has these rows of the weight for this token and expert.
            let out = unsafe { self.out.part(start, count) };
            match finish {
                Finish::Separate => rows::scale(s, product, 1.0, out),
                Finish::Gated => rows::gated(s, product, up.as_flattened(), out),
                Finish::Add { scale, .. } => rows::add(s, &residual[start..], product, scale, out),
            }
        }
    }
}
