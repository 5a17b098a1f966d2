//! Norms and matmuls. Projections of one format are stacked, and take one launch for each phase: GEMM in prefill, and
//! GEMV in decode.

use ingle_graph::{Epilogue, Error, Graph, MatMul, Norm, Projection, Value};
use ingle_lowering::{EpilogueParams, List, MAX_STACKED, Phases, StackedMatMul, max_batches, residual};
use ingle_quant::Format;

use super::{Run, address_of, threads};
use crate::{
    Module,
    args::{Form, GroupArgs, MatMulArgs, PrepareArgs, Source},
    device::{Address, Buffer},
    sources::{BATCH_ITEMS, GEMM_WARPS, GEMV_ITEMS, STRETCH, STRETCH_WARPS},
    weights::{PackedWeights, TILE_ROWS, piece_len},
};

impl Form {
    /// The form that a phase's kernel takes with such weights.
    fn of(format: Format, is_prefill: bool) -> Self {
        match (format.is_float(), is_prefill) {
            (false, _) => Self::Int8,
            (true, false) => Self::Floats,
            (true, true) => Self::Split,
        }
    }
}

/// The most bytes that a row of a matmul's input is prepared as.
pub fn prepared_bytes(graph: &Graph, matmul: &MatMul) -> usize {
    let bytes = |projection: &Projection| {
        let weight = &graph.weights[projection.weight.0];
        let groups = weight.columns.next_multiple_of(piece_len(weight.format)) / 32;
        // The sizes of a `SplitGroup` and of an `Int8Group`.
        graph.width(matmul.input) / weight.columns * groups * if weight.format.is_float() { 160 } else { 48 }
    };
    matmul.projections.iter().map(bytes).max().unwrap_or(0)
}

pub fn grouped_bytes(graph: &Graph, matmul: &MatMul, rows: usize) -> usize {
    let experts = matmul.projections.iter().map(|own| graph.weights[own.weight.0].matrices.len()).max().unwrap_or(0);
    let items = rows * graph.experts_used(matmul);
    size_of::<u32>() * (3 * max_batches(items, experts, BATCH_ITEMS) + items)
}

/// The threads that divide a row of `columns`, in as few warps as need no more iterations.
fn stretch_threads(columns: usize) -> usize {
    let stretches = columns.div_ceil(STRETCH);
    32 * stretches.div_ceil(stretches.div_ceil(STRETCH_WARPS))
}

impl Run<'_> {
    /// A value as rows of `width`, in parts of `columns`.
    fn source(&self, value: Value, norm: Option<&Norm>, gain: Address, width: usize, columns: usize) -> Source {
        Source {
            elements: self.value(value).into(),
            gain: gain.into(),
            width: width as u32,
            columns: columns as u32,
            centered: norm.is_some_and(|norm| norm.centered).into(),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
        }
    }

    fn prepare(&mut self, value: Value, args: &PrepareArgs) -> Result<(), Error> {
        let parts = self.rows(value) * self.graph.width(value) / args.source.columns as usize;
        self.stream.launch((Module::Rows, c"prepare"), [parts, 1, 1], stretch_threads(args.padded as usize), args)
    }

    pub(super) fn norm(&mut self, value: Value, norm: &Norm, gain: Address, output: Value) -> Result<(), Error> {
        let len = norm.gain.len();
        let args = PrepareArgs {
            source: self.source(value, Some(norm), gain, len, len),
            output: self.value(output).into(),
            padded: len as u32,
            form: Form::Floats,
        };
        self.prepare(value, &args)
    }

    pub(super) fn matmul(
        &mut self,
        matmul: &MatMul,
        matmuls: &[StackedMatMul<Buffer>],
        gain: Address,
        outputs: &[Value],
    ) -> Result<(), Error> {
        let value = matmul.input;
        let norm = matmul.norm.as_ref();
        let width = self.graph.width(matmul.input);
        let Phases { prefill, decode } = self.metadata.phases(self.graph.values[value.0].rows);
        let top_k = self.graph.experts_used(matmul);
        let mut last_prepared = None;
        for (rows, is_prefill) in [(prefill, true), (decode, false)].into_iter().filter(|(rows, _)| !rows.is_empty()) {
            for stacked in matmuls {
                let stack = &self.resident.stacks[stacked.stack];
                let source = self.source(value, norm, gain, width, stack.columns);
                let tiles = stack.rows.div_ceil(TILE_ROWS);
                // A block that has one item prepares that itself.
                let is_prepared = is_prefill || (matmul.routes.is_none() && rows.len() > 1);
                let prepared = if is_prepared { self.scratch.prepared.at(0) } else { 0 };
                let wanted = PrepareArgs {
                    source,
                    output: prepared.into(),
                    padded: stack.padded() as u32,
                    form: Form::of(stack.format, is_prefill),
                };
                if is_prepared && last_prepared.replace(wanted) != Some(wanted) {
                    self.prepare(value, &wanted)?;
                }
                let (routing, batches) = match matmul.routes {
                    Some(routes) if is_prefill => self.group(routes, &rows, stack)?,
                    Some(routes) => (self.value(routes), rows.len() * top_k),
                    None => (0, rows.len().div_ceil(if is_prefill { BATCH_ITEMS } else { GEMV_ITEMS })),
                };
                let outputs =
                    if matmul.epilogue == Epilogue::Separate { &outputs[stacked.projections.clone()] } else { outputs };
                let mut args = MatMulArgs {
                    weights: stack.args(),
                    source,
                    prepared: prepared.into(),
                    rows: self.list(&rows).into(),
                    routing: routing.into(),
                    bias: address_of(stacked.bias.as_ref()).into(),
                    residual: residual(matmul).map_or(0, |value| self.value(value)).into(),
                    outputs: [0.into(); MAX_STACKED],
                    ends: [u32::MAX; MAX_STACKED],
                    count: rows.len() as u32,
                    experts: stack.matrices as u32,
                    top_k: top_k as u32,
                    epilogue: EpilogueParams::of(matmul, stacked),
                    padding: 0,
                };
                let mut end = 0;
                for (index, &output) in outputs.iter().enumerate() {
                    end += self.graph.width(output) / top_k;
                    args.outputs[index] = self.value(output).into();
                    args.ends[index] = end as u32;
                }
                let (name, blocks, threads) = if is_prefill {
                    (c"gemm", tiles.div_ceil(GEMM_WARPS), 32 * GEMM_WARPS)
                } else {
                    (c"gemv", tiles, stretch_threads(stack.padded()))
                };
                // Blocks that read the same weights are neighbours, and so find them in the cache.
                self.stream.launch((Module::Weights(stack.format), name), [batches, blocks, 1], threads, &args)?;
            }
        }
        Ok(())
    }

    /// Sorts prefill items by expert. Gives their address, and how many batches they may make.
    fn group(&mut self, routes: Value, rows: &List, stack: &PackedWeights) -> Result<(Address, usize), Error> {
        let top_k = self.graph.width(routes) / 2;
        let grouped = self.scratch.grouped.at(0);
        let items = rows.len() * top_k;
        let experts = stack.matrices;
        let batches = max_batches(items, experts, BATCH_ITEMS);
        if self.grouped.replace((routes, experts)) != Some((routes, experts)) {
            let args = GroupArgs {
                rows: self.list(rows).into(),
                routes: self.value(routes).into(),
                grouped: grouped.into(),
                items: items as u32,
                experts: experts as u32,
                top_k: top_k as u32,
                batches: batches as u32,
            };
            self.stream.launch((Module::Rows, c"group_by_expert"), [1; 3], threads(items, 256), &args)?;
        }
        Ok((grouped, batches))
    }
}
