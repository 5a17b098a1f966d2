//! What the kernels take that only this back end has. Every module's source starts with the declarations of all.

use ingle_lowering::{
    Args, AttentionParams, ConvolutionArgs, DeltaArgs, ElementwiseArgs, EmbedArgs, GroupArgs, MAX_STACKED, PrepareArgs,
    ProductParams, RearrangeArgs, RouteArgs, Signature, SourceParams, TopKArgs, kernel_args,
};

/// What each kernel takes.
pub const ALL: [Signature; 11] = [
    ElementwiseArgs::SIGNATURE,
    RearrangeArgs::SIGNATURE,
    EmbedArgs::SIGNATURE,
    PrepareArgs::SIGNATURE,
    RouteArgs::SIGNATURE,
    GroupArgs::SIGNATURE,
    ConvolutionArgs::SIGNATURE,
    DeltaArgs::SIGNATURE,
    TopKArgs::SIGNATURE,
    MatMulArgs::SIGNATURE,
    AttentionArgs::SIGNATURE,
];

kernel_args! {
    /// What `gemv` and `gemm` take.
    pub struct MatMulArgs {
        reads {
            metadata: u32,
            weights: u8,
            input: f32,
            gain: f32,
            /// What `prepare` made of the input, or null if it did not run.
            prepared: u8,
            routing: u32,
            bias: f32,
            residual: f32,
        }
        writes { outputs[MAX_STACKED]: f32 }
        params {
            base: ProductParams,
            source: SourceParams,
            /// The rows in a matrix.
            rows: u32,
            /// The pieces in a row.
            pieces: u32,
        }
    }

    /// What `kv_append`, `attend` and `merge` take.
    pub struct AttentionArgs {
        reads {
            metadata: u32,
            query: f32,
            key: f32,
            value: f32,
            /// Each head's ALiBi slope and attention sink.
            constants: f32,
        }
        writes {
            cache: u8,
            /// The queries, rotated and split as `attend` loads them.
            queries: u32,
            partials: f32,
            output: f32,
        }
        params {
            base: AttentionParams,
            /// The size of a cached key head.
            key_bytes: u32,
            /// The size of a cached value head, which is zero if it is in the key.
            value_bytes: u32,
            /// Where the metadata lists this launch's rows or, for `attend` in prefill, its query tiles.
            list: u32,
            /// The partials that a decode row has slots for, one for each chunk. Zero is prefill, where a row has one.
            slots: u32,
        }
    }
}
