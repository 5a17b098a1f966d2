//! What the kernels take that only this back end has. Every module's source starts with the declarations of all.

use ingle_graph::Elementwise;
use ingle_lowering::{
    Args, AttentionParams, ConvolutionArgs, EmbedArgs, GroupArgs, LinearRecurrenceArgs, MAX_STACKED, PrepareArgs,
    ProductParams, RearrangeArgs, RouteParams, Signature, SourceParams, StageParams, TopKArgs, kernel_args,
};

use crate::hand_off::HandOffParams;

/// What each kernel takes.
pub const ALL: [Signature; 11] = [
    ChainArgs::SIGNATURE,
    RearrangeArgs::SIGNATURE,
    EmbedArgs::SIGNATURE,
    PrepareArgs::SIGNATURE,
    RouterArgs::SIGNATURE,
    GroupArgs::SIGNATURE,
    ConvolutionArgs::SIGNATURE,
    LinearRecurrenceArgs::SIGNATURE,
    TopKArgs::SIGNATURE,
    MatMulArgs::SIGNATURE,
    AttentionArgs::SIGNATURE,
];

kernel_args! {
    /// What `gemv` and `gemm` take, for one stack of weights or two. The `next_` arguments are a [`Target`]'s.
    ///
    /// [`Target`]: crate::hand_off::Target
    pub struct MatMulArgs {
        reads {
            metadata: u32,
            weights[2]: u8,
            bias[2]: f32,
            /// The input, as `prepare` writes it.
            input: u8,
            routing: u32,
            residual: f32,
            next_gain: f32,
        }
        writes { outputs[MAX_STACKED]: f32, next_records: u8, next_counters: u32 }
        params {
            base: ProductParams,
            source: SourceParams,
            /// The rows in a matrix of each stack.
            rows: [u32; 2],
            /// The pieces in a row.
            pieces: u32,
            /// How many warps of GEMV divide a tile's pieces.
            slices: u32,
            /// How many pieces ahead GEMV prefetches.
            prefetch: u32,
            next: HandOffParams,
        }
    }

    /// What `elementwise` takes: `ElementwiseArgs`, a `FoldedSum`, and a hand-off.
    pub struct ChainArgs {
        reads {
            input: f32,
            values[Elementwise::MAX_STAGES]: f32,
            stages: StageParams,
            constants: f32,
            /// The input of the sum, or null if there is none.
            parts: f32,
            routes: f32,
            next_gain: f32,
        }
        writes { output: f32, next_records: u8 }
        params { width: u32, stage_count: u32, part_count: u32, summed_stage: u32, next: HandOffParams }
    }

    /// What `route` takes: `RouteArgs`, and a hand-off of the experts' input.
    pub struct RouterArgs {
        reads { scores: f32, constants: f32, next_input: f32, next_gain: f32 }
        writes { output: f32, next_records: u8 }
        params { base: RouteParams, next: HandOffParams }
    }

    /// What attention's kernels take.
    pub struct AttentionArgs {
        reads {
            metadata: u32,
            query: f32,
            key: f32,
            value: f32,
            /// The gains of the norms of query, key and value heads. Null is no norm.
            gains[3]: f32,
            /// Each head's ALiBi slope and attention sink.
            constants: f32,
            next_gain: f32,
        }
        writes {
            cache: u8,
            /// The queries, rotated and laid out for tensor cores.
            queries: u32,
            partials: f32,
            /// For each row of blocks in `attend_decode`'s grid, how many have arrived.
            counters: u32,
            output: f32,
            next_records: u8,
            next_counters: u32,
        }
        params {
            base: AttentionParams,
            /// The epsilons of those norms.
            epsilons: [f32; 3],
            /// What the step appends: nothing, keys, or keys and values.
            appended_kinds: u32,
            /// Whether `attend_decode` does the work of `kv_append`.
            prepares_heads: u32,
            /// Where the metadata lists this launch's rows or, for `attend_prefill`, its query tiles.
            list: u32,
            /// Where the metadata lists the spans.
            spans: u32,
            span_count: u32,
            /// The most chunks that a decode row is cut into.
            max_chunks: u32,
            next: HandOffParams,
        }
    }
}
