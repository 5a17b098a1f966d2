//! This back end's part in lowering a graph: its layouts, its matmuls and its attention.

use std::collections::HashSet;

use ingle_graph::{CacheShape, Error, Graph, Limits, Mask, Op};
use ingle_lowering::{
    AttentionLayer, Constants, Dispatcher, Form, Grid, InputLayout, Kernel, Kernels, Layout, PageRun, Phase,
    PrepareArgs, Product, View,
};
use ingle_quant::Format;

use crate::{
    attention::{self, AttentionKernels, AttentionScratch},
    commands::Commands,
    device::Device,
    matmul::{self, Variants},
    pages, values,
    weights::{self, Blocks},
};

pub struct WgslKernels {
    matmuls: Variants,
    scratch: AttentionScratch,
}

impl WgslKernels {
    pub fn new(device: &Device) -> Self {
        Self { matmuls: Variants::new(device.features, &device.variant), scratch: AttentionScratch::default() }
    }

    /// Every kernel that a graph's steps may dispatch.
    pub fn needed_by(&self, device: &Device, graph: &Graph) -> HashSet<Kernel> {
        let mut kernels = HashSet::from(["count", "top_k"].map(Kernel::plain));
        for node in &graph.nodes {
            kernels.extend(match &node.op {
                Op::Input | Op::Keep { .. } => Vec::new(),
                Op::Embed { table, .. } => {
                    vec![Kernel { name: "embed", constants: Constants::of_weights(graph.weights[table.0].format) }]
                }
                Op::Gather { .. } | Op::Slice { .. } | Op::Concat { .. } | Op::Rope { .. } | Op::Sum { .. } => {
                    vec![Kernel::plain("rearrange")]
                }
                Op::Elementwise(_) => vec![Kernel::plain("elementwise")],
                Op::Route { .. } => vec![Kernel::plain("route")],
                Op::Convolution(_) => vec![Kernel::plain("convolution")],
                Op::LinearRecurrence(_) => vec![Kernel::plain("linear_recurrence")],
                Op::Norm { .. } => vec![Kernel::plain("prepare")],
                Op::MatMul(op) => self.matmuls.kernels(graph, op),
                Op::Attention(op) => AttentionKernels::of(device, graph.caches[op.cache]).all().to_vec(),
                Op::KvAppend(op) => vec![AttentionKernels::of(device, graph.caches[op.cache]).kv_append],
            });
        }
        kernels
    }
}

impl Layout for WgslKernels {
    const TILE_ROWS: usize = weights::TILE_ROWS;

    fn row_bytes(format: Format, columns: usize) -> usize {
        Blocks::of(format).row_bytes(columns)
    }

    fn pack_tile<'a>(format: Format, rows: impl Iterator<Item = &'a [u8]>, tile: &mut [u8]) {
        weights::pack_tile(format, rows, tile);
    }

    fn query_bytes(key_size: usize) -> usize {
        size_of::<f32>() * key_size.next_multiple_of(4)
    }

    fn page_bytes(shape: CacheShape) -> usize {
        pages::page_bytes(shape)
    }

    fn for_each_run(shape: CacheShape, visit: impl FnMut(PageRun)) {
        pages::for_each_run(shape, visit);
    }
}

impl Kernels for WgslKernels {
    type Queue = Commands;

    const QUERY_TILE_ROWS: usize = attention::QUERY_TILE_ROWS;
    const GEMM_ITEMS: usize = matmul::BATCH_ITEMS;
    const MAX_NORMED_HEAD: usize = attention::MAX_NORMED_HEAD;

    fn place_values(commands: &mut Commands, graph: &Graph, limits: Limits) -> Result<Vec<View>, Error> {
        values::place(commands, graph, limits)
    }

    fn load(&mut self, commands: &mut Commands, graph: &Graph, limits: Limits) -> Result<(), Error> {
        self.scratch = AttentionScratch::new(commands, graph, limits)?;
        Ok(())
    }

    fn input_layout(&self, format: Format, columns: usize, phase: Phase) -> InputLayout {
        let form = self.matmuls.input_form(format, phase);
        let padded = columns.next_multiple_of(32);
        // `prepare.wgsl` has the layouts.
        let part_bytes = match form {
            Form::Int8 => padded / 32 * 48,
            Form::Halves => 2 * padded + 16,
            _ => size_of::<f32>() * padded,
        };
        InputLayout { form, padded, part_bytes }
    }

    fn needs_preparing(product: &Product, input: InputLayout) -> bool {
        // GEMV applies a norm by itself.
        let needs_norm = product.source.normed != 0 && product.phase == Phase::Prefill;
        input.form != Form::Floats || input.padded != product.weights.columns || needs_norm
    }

    fn prepare_grid(args: &PrepareArgs, rows: usize) -> Grid {
        Grid { blocks: [args.norms_per_row as usize, rows, 1], threads: 256 }
    }

    fn multiply(&mut self, dispatcher: &mut Dispatcher<Commands>, products: &[Product]) -> Result<(), Error> {
        matmul::multiply(dispatcher, self.matmuls, products);
        Ok(())
    }

    fn append_kv(dispatcher: &mut Dispatcher<Commands>, layer: &AttentionLayer) -> Result<(), Error> {
        attention::append_kv(dispatcher, layer, 0);
        Ok(())
    }

    fn attend(
        &mut self,
        dispatcher: &mut Dispatcher<Commands>,
        layer: &AttentionLayer,
        mask: Mask,
    ) -> Result<(), Error> {
        attention::attend(dispatcher, &mut self.scratch, layer, mask)
    }
}
