//! The structs that kernels take as immediates, under the name `params`. A kernel's source starts with its declaration.

use ingle_lowering::{EpilogueParams, MAX_STACKED, RopeParams, ScoringParams, kernel_types};

kernel_types! {
    /// What `embed.wgsl` takes.
    pub struct EmbedParams {
        /// The field of a row's record that picks the table's row.
        pub by: u32,
        /// The first of the table's rows that is in the bound shard.
        pub first_row: u32,
        /// The rows in the bound shard.
        pub rows: u32,
        pub row_words: u32,
        pub width: u32,
    }

    /// What `norm.wgsl` takes.
    pub struct NormParams {
        /// The elements in a part.
        pub len: u32,
        /// The parts in a row.
        pub parts: u32,
        /// Each run of this many elements is padded with zeros.
        pub columns: u32,
        /// The length of a run with its padding.
        pub padded: u32,
        pub normed: u32,
        /// Whether the norm is LayerNorm, or RMSNorm.
        pub centered: u32,
        pub epsilon: f32,
        /// Whether the output is int8, or floats.
        pub quantized: u32,
    }

    /// What `gemv.wgsl` and `gemm.wgsl` take.
    pub struct MatMulParams {
        /// Where the rows of each weight in the stack end.
        pub ends: [u32; MAX_STACKED],
        /// Where the output of each weight in the stack starts.
        pub outputs: [u32; MAX_STACKED],
        /// Where the metadata lists the step's rows that this dispatch takes.
        pub list: u32,
        /// The length of that list.
        pub count: u32,
        /// The first of the stack's rows that is in the bound shard.
        pub first_row: u32,
        /// The rows in the bound shard.
        pub rows: u32,
        pub row_words: u32,
        /// The groups of 32 weights in a row.
        pub groups: u32,
        /// The experts, or zero if the matmul is not routed.
        pub experts: u32,
        pub top_k: u32,
        /// Whether the input has a part for each item, or one for each token.
        pub has_parts: u32,
        pub has_bias: u32,
        pub epilogue: EpilogueParams,
    }

    /// What `group.wgsl` takes.
    pub struct GroupParams {
        /// Where the metadata lists the prefill rows.
        pub list: u32,
        /// The length of that list.
        pub count: u32,
        pub experts: u32,
        pub top_k: u32,
        /// At least as many batches as there can be. The spare ones are empty.
        pub batches: u32,
    }

    /// What all of attention's kernels take.
    pub struct AttentionParams {
        pub heads: u32,
        pub kv_heads: u32,
        pub head_size: u32,
        /// The size of a cached key, in units of eight bytes.
        pub key_units: u32,
        /// The size of a cached value, in units of eight bytes.
        pub value_units: u32,
        /// The root of the length of a Hadamard run, inverted.
        pub hadamard_scale: f32,
        pub scoring: ScoringParams,
        pub rope: RopeParams,
        /// The field of a row's record that says where its page table is, or zero if its pages are simply in order.
        pub pages_field: u32,
        /// The first page that is bound.
        pub first_page: u32,
        /// How many pages are bound.
        pub pages: u32,
        /// Where the metadata lists this pass's rows or query tiles.
        pub list: u32,
        pub first_chunk: u32,
        pub end_chunk: u32,
        /// The partials that each row has slots for.
        pub slots: u32,
        /// Whether this pass is its rows' first.
        pub is_first: u32,
        /// Whether this pass is its rows' last.
        pub is_last: u32,
    }

    /// What `convolution.wgsl` takes.
    pub struct ConvolutionParams {
        /// Where the metadata lists the step's spans.
        pub spans: u32,
        /// The first state that is bound.
        pub first_state: u32,
        /// How many states are bound.
        pub states: u32,
        pub width: u32,
        /// The rows in a state.
        pub kept: u32,
    }

    /// What `delta.wgsl` takes.
    pub struct DeltaParams {
        /// Where the metadata lists the step's spans.
        pub spans: u32,
        /// The first state that is bound.
        pub first_state: u32,
        /// How many states are bound.
        pub states: u32,
        /// The rows of each span that earlier dispatches took.
        pub skipped: u32,
        /// The most rows of each span that this dispatch takes.
        pub taken: u32,
        pub key_heads: u32,
        pub key_size: u32,
        pub value_heads: u32,
        pub value_size: u32,
        pub epsilon: f32,
    }
}
