//! Norms and matmuls. Projections of one format are stacked, and take one launch for each phase: GEMM in prefill, and
//! GEMV in decode.

use ingle_graph::{Epilogue, Error, Graph, MatMul, Norm, Projection, Value};
use ingle_lowering::{EpilogueParams, List, MAX_STACKED, Phases, StackedMatMul, max_batches, words};
use ingle_quant::Format;

use super::{Run, address_of, threads};
use crate::{
    Module,
    device::{Address, Buffer},
    launches::Params,
    sources::{BATCH_ITEMS, GEMM_WARPS, GEMV_ITEMS, STRETCH, STRETCH_WARPS},
    weights::{PackedWeights, TILE_ROWS, piece_len},
};

/// The form in which `prepare.cu` writes activations.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Floats,
    Int8,
    Split,
}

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

/// A `Source` of `inputs.cuh`.
#[derive(Clone, Copy)]
struct Source<'a> {
    value: Value,
    norm: Option<&'a Norm>,
    gain: Address,
    width: usize,
    columns: usize,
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
    fn with_source(&self, params: Params, Source { value, norm, gain, width, columns }: Source) -> Params {
        let (centered, epsilon) = norm.map_or((false, 0.0), |norm| (norm.centered, norm.epsilon));
        params.addresses(&[self.value(value), gain]).words(&words![width, columns, centered, epsilon])
    }

    fn prepare(&mut self, source: Source, form: Form, padded: usize, output: Address) -> Result<(), Error> {
        let params =
            self.with_source(Params::new(&[]), source).addresses(&[output]).words(&words![padded, form as usize]);
        let parts = self.rows(source.value) * self.graph.width(source.value) / source.columns;
        self.stream.launch((Module::Rows, c"prepare"), [parts, 1, 1], stretch_threads(padded), params)
    }

    pub(super) fn norm(&mut self, value: Value, norm: &Norm, gain: Address, output: Value) -> Result<(), Error> {
        let len = norm.gain.len();
        let source = Source { value, norm: Some(norm), gain, width: len, columns: len };
        self.prepare(source, Form::Floats, len, self.value(output))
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
                let source = Source { value, norm, gain, width, columns: stack.columns };
                let tiles = stack.rows.div_ceil(TILE_ROWS);
                // A block that has one item prepares that itself.
                let is_prepared = is_prefill || (matmul.routes.is_none() && rows.len() > 1);
                let prepared = if is_prepared { self.scratch.prepared.at(0) } else { 0 };
                let wanted = (Form::of(stack.format, is_prefill), stack.columns, stack.padded());
                if is_prepared && last_prepared.replace(wanted) != Some(wanted) {
                    self.prepare(source, wanted.0, stack.padded(), prepared)?;
                }
                let (routing, batches) = match matmul.routes {
                    Some(routes) if is_prefill => self.group(routes, &rows, stack)?,
                    Some(routes) => (self.value(routes), rows.len() * top_k),
                    None => (0, rows.len().div_ceil(if is_prefill { BATCH_ITEMS } else { GEMV_ITEMS })),
                };
                let EpilogueParams { residual, words: epilogue } = EpilogueParams::of(matmul, &stacked.projections);
                let bias = address_of(stacked.bias.as_ref());
                let residual = residual.map_or(0, |value| self.value(value));
                let outputs =
                    if matmul.epilogue == Epilogue::Separate { &outputs[stacked.projections.clone()] } else { outputs };
                let params = self.with_source(stack.params(), source);
                let params = params.addresses(&[prepared, self.list(&rows), routing, bias, residual]);
                let params = self.with_outputs(params, outputs, top_k);
                let params = params.words(&words![rows.len(), stack.matrices, top_k]).words(&epilogue);
                let (name, blocks, threads) = if is_prefill {
                    (c"gemm", tiles.div_ceil(GEMM_WARPS), 32 * GEMM_WARPS)
                } else {
                    (c"gemv", tiles, stretch_threads(stack.padded()))
                };
                // Blocks that read the same weights are neighbours, and so find them in the cache.
                self.stream.launch((Module::Weights(stack.format), name), [batches, blocks, 1], threads, params)?;
            }
        }
        Ok(())
    }

    fn with_outputs(&self, params: Params, outputs: &[Value], top_k: usize) -> Params {
        let mut addresses = [0; MAX_STACKED];
        let mut ends = [u32::MAX; MAX_STACKED];
        let mut end = 0;
        for (index, &output) in outputs.iter().enumerate() {
            end += self.graph.width(output) / top_k;
            addresses[index] = self.value(output);
            ends[index] = end as u32;
        }
        params.addresses(&addresses).words(&ends)
    }

    /// Sorts prefill items by expert. Gives their address, and how many batches they may make.
    fn group(&mut self, routes: Value, rows: &List, stack: &PackedWeights) -> Result<(Address, usize), Error> {
        let top_k = self.graph.width(routes) / 2;
        let grouped = self.scratch.grouped.at(0);
        let items = rows.len() * top_k;
        let experts = stack.matrices;
        let batches = max_batches(items, experts, BATCH_ITEMS);
        if self.grouped.replace((routes, experts)) != Some((routes, experts)) {
            let params = Params::new(&[self.list(rows), self.value(routes), grouped]);
            let params = params.words(&words![items, experts, top_k, batches]);
            self.stream.launch((Module::Rows, c"group_by_expert"), [1; 3], threads(items, 256), params)?;
        }
        Ok((grouped, batches))
    }
}
