//! Runs a matmul node: encodes its input, groups the tokens by expert, and shares out panels of rows.

mod activations;
mod float;
mod integer;
mod kernel;

use std::{ops::Range, sync::Mutex};

use ingle_graph::{Error, Finish, Graph, Limits, MatMul, Op, Value};
pub use kernel::Kernel;
use kernel::{Product, SLAB_LINES, Totals};

use crate::{
    formats,
    memory::{Buffer, Disjoint},
    packed::{PANEL_ROWS, Packed},
    pool::Pool,
    rows,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// The most tokens that go past a panel at a time, so that their activations stay in the L2 cache.
const GROUP_TOKENS: usize = 256;

/// A thread's own memory.
#[repr(C, align(64))]
struct Scratch {
    slab: [[u32; LANES]; SLAB_LINES],
    totals: [[Totals; GROUP_TOKENS]; 2],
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
        let kernels: Vec<Kernel<S>> = graph.weights.iter().map(|weight| formats::kernel(weight.format)).collect();
        let (mut words, mut width, mut projections, mut used) = (0, 0, 0, 0);
        for node in &graph.nodes {
            let Op::MatMul(matmul) = &node.op else { continue };
            let row_words = matmul.projections.iter().map(|projection| {
                let columns = graph.weights[projection.weight.0].columns;
                kernels[projection.weight.0].rule.stride(columns) * (graph.width(matmul.input) / columns)
            });
            words = words.max(row_words.sum());
            width = width.max(graph.width(matmul.input));
            projections = projections.max(matmul.projections.len());
            used = used.max(graph.experts_used(matmul));
        }
        let scratch = || Scratch {
            slab: [[0; LANES]; SLAB_LINES],
            totals: [[Totals::default(); GROUP_TOKENS]; 2],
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
            let scratch = &mut **self.scratch[thread].lock().unwrap_or_else(|poison| poison.into_inner());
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
                        stride: kernel.rule.stride(columns),
                        rows: &self.groups.inputs[group.members.clone()],
                        totals: &mut totals[..group.members.len()],
                        slab: &mut scratch.slab,
                    };
                    (kernel.multiply)(s, &mut product);
                    if let Some(bias) = bias {
                        for totals in product.totals {
                            let pairs = totals.as_flattened_mut().iter_mut().zip(&bias[panel * PANEL_ROWS..]);
                            pairs.for_each(|(total, bias)| *total += bias);
                        }
                    }
                }
                let (rows, first) = (layout(output).rows, panel * PANEL_ROWS);
                let (places, count) = (&self.groups.outputs[group.members.clone()], PANEL_ROWS.min(rows - first));
                vectorized!(s, {
                    for (member, place) in places.iter().enumerate() {
                        let start = place * rows + first;
                        // SAFETY: only this task has these rows of the weight for this token and expert.
                        let out = unsafe { values.write(outputs[output], start, count) };
                        let [product, up] = [0, 1].map(|index| &scratch.totals[index][member].as_flattened()[..count]);
                        match matmul.finish {
                            Finish::Separate => rows::scale(s, product, 1.0, out),
                            Finish::Gated => rows::gated(s, product, up, out),
                            Finish::Add { left, scale } => {
                                rows::add(s, &values.read(left)[start..][..count], product, scale, out)
                            }
                        }
                    }
                });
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
                end += input.len() / columns * kernel(projection).rule.stride(columns);
            }
        }
        let out = Disjoint::new(&mut self.activations);
        pool.share(input.len() / width, |tokens, thread| {
            let scratch = &mut **self.scratch[thread].lock().unwrap_or_else(|poison| poison.into_inner());
            for token in tokens {
                let mut row = &input[token * width..][..width];
                if let Some(norm) = &matmul.norm {
                    vectorized!(s, rows::norm(s, row, norm, &mut scratch.normed[..width]));
                    row = &scratch.normed[..width];
                }
                for projection in (0..matmul.projections.len()).filter(|&index| first_alike(index).is_none()) {
                    let stride = kernel(projection).rule.stride(columns);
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

/// Rows that go through the same matrix.
struct Group {
    matrix: usize,
    members: Range<usize>,
}

/// Every choice of an expert by a token, sorted by expert. A plain matmul has one expert, which all tokens choose.
struct Groups {
    groups: Vec<Group>,
    /// For each choice, its row of activations.
    inputs: Vec<usize>,
    /// For each choice, its part of the output.
    outputs: Vec<usize>,
    ends: Vec<usize>,
}

impl Groups {
    fn with_capacity(choices: usize, experts: usize) -> Self {
        Self {
            groups: Vec::with_capacity(choices / GROUP_TOKENS + experts),
            inputs: Vec::with_capacity(choices),
            outputs: Vec::with_capacity(choices),
            ends: Vec::with_capacity(experts),
        }
    }

    /// `parts` is 1 if a token's experts share its input.
    fn arrange(&mut self, matmul: &MatMul, values: &Values, experts: usize, parts: usize) {
        let routes = matmul.routes.map(|routes| values.read(routes));
        let used = matmul.routes.map_or(1, |routes| values.width(routes) / 2);
        let expert =
            |choice: usize| routes.map_or(0, |routes| routes[choice / used * 2 * used + choice % used] as usize);
        let choices = values.rows(matmul.input) * used;

        self.ends.clear();
        self.ends.resize(experts, 0);
        (0..choices).for_each(|choice| self.ends[expert(choice)] += 1);
        self.groups.clear();
        let mut start = 0;
        for (matrix, end) in self.ends.iter_mut().enumerate() {
            let count = std::mem::replace(end, start);
            let size = count.div_ceil(count.div_ceil(GROUP_TOKENS).max(1)).max(1).next_multiple_of(4);
            let members = (start..start + count).step_by(size).map(|first| first..(first + size).min(start + count));
            self.groups.extend(members.map(|members| Group { matrix, members }));
            start += count;
        }
        self.inputs.resize(choices, 0);
        self.outputs.resize(choices, 0);
        for choice in 0..choices {
            let end = &mut self.ends[expert(choice)];
            (self.inputs[*end], self.outputs[*end]) = (if parts == 1 { choice / used } else { choice }, choice);
            *end += 1;
        }
    }
}
