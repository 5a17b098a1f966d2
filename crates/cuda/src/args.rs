//! The one struct that each kernel takes. Every module's source starts with their declarations.
//!
//! A struct with a pointer is a multiple of eight bytes, so one with an odd number of words ends in `padding`.

use ingle_lowering::{
    ElementwiseParams, EpilogueParams, MAX_STACKED, Param, RopeParams, RouteParams, ScoringParams, Type, kernel_types,
};

use crate::pointer::{Ptr, PtrMut};

/// Every kernel's struct.
pub const ALL: [Type; 9] = [
    ElementwiseArgs::TYPE,
    EmbedArgs::TYPE,
    PrepareArgs::TYPE,
    MatMulArgs::TYPE,
    RouteArgs::TYPE,
    GroupArgs::TYPE,
    AttentionArgs::TYPE,
    ConvolutionArgs::TYPE,
    DeltaArgs::TYPE,
];

kernel_types! {
    /// What `elementwise` takes.
    pub struct ElementwiseArgs {
        pub metadata: Ptr<u32>,
        pub constants: Ptr<u32>,
        pub left: Ptr<f32>,
        pub right: Ptr<f32>,
        pub output: PtrMut<f32>,
        pub op: ElementwiseParams,
        pub padding: u32,
    }

    /// Matrices on the GPU, in the layout that `weights.rs` describes.
    pub struct Weights {
        pub bytes: Ptr<u8>,
        /// The rows in a matrix.
        pub rows: u32,
        /// The pieces in a row.
        pub pieces: u32,
    }

    /// What `embed` takes.
    pub struct EmbedArgs {
        pub table: Weights,
        pub metadata: Ptr<u32>,
        pub output: PtrMut<f32>,
        /// The field of a row's record that picks the table's row.
        pub field: u32,
        pub columns: u32,
    }

    /// Activations: rows of `width` elements, each cut into parts of `columns`.
    pub struct Source {
        pub elements: Ptr<f32>,
        /// If there is a gain, whole rows are normed first.
        pub gain: Ptr<f32>,
        pub width: u32,
        pub columns: u32,
        /// Whether the norm is LayerNorm, or RMSNorm.
        pub centered: u32,
        pub epsilon: f32,
    }

    /// The form in which `prepare` writes activations: floats, `Int8Group`s or `SplitGroup`s.
    pub enum Form {
        Floats,
        Int8,
        Split,
    }

    /// What `prepare` takes.
    pub struct PrepareArgs {
        pub source: Source,
        pub output: PtrMut<()>,
        /// A part is padded to this many elements with zeros.
        pub padded: u32,
        pub form: Form,
    }

    /// What `gemv` and `gemm` take.
    pub struct MatMulArgs {
        pub weights: Weights,
        pub source: Source,
        /// What `prepare` made of the source, if it ran.
        pub prepared: Ptr<()>,
        /// The step's rows that this launch takes.
        pub rows: Ptr<u32>,
        /// In decode the rows' routes, and in prefill what `group_by_expert` made of those.
        pub routing: Ptr<()>,
        /// One element for each row of the weights, if there is a bias.
        pub bias: Ptr<f32>,
        pub residual: Ptr<f32>,
        /// The output of each weight in the stack.
        pub outputs: [PtrMut<f32>; MAX_STACKED],
        /// Where the rows of each weight in the stack end.
        pub ends: [u32; MAX_STACKED],
        /// The length of `rows`.
        pub count: u32,
        pub experts: u32,
        pub top_k: u32,
        pub epilogue: EpilogueParams,
        pub padding: u32,
    }

    /// What `route` takes.
    pub struct RouteArgs {
        pub scores: Ptr<f32>,
        /// Each expert's bias and gain.
        pub constants: Ptr<f32>,
        pub output: PtrMut<f32>,
        pub op: RouteParams,
    }

    /// What `group_by_expert` takes.
    pub struct GroupArgs {
        /// The prefill rows.
        pub rows: Ptr<u32>,
        pub routes: Ptr<f32>,
        /// Each batch's expert, first item's place and count, and then the items.
        pub grouped: PtrMut<u32>,
        pub items: u32,
        pub experts: u32,
        pub top_k: u32,
        /// At least as many batches as there can be. The spare ones are empty.
        pub batches: u32,
    }

    /// The formats of a KV cache.
    pub enum CacheFormat {
        F16,
        Q8_0,
        Q4_0,
    }

    /// How keys or values are cached.
    pub struct CacheType {
        pub format: CacheFormat,
        pub head_bytes: u32,
    }

    /// What `kv_append`, `attend` and `merge` take.
    pub struct AttentionArgs {
        pub metadata: Ptr<u32>,
        pub query: Ptr<f32>,
        pub key: Ptr<f32>,
        pub value: Ptr<f32>,
        /// Each head's ALiBi slope and attention sink.
        pub constants: Ptr<f32>,
        pub cache: PtrMut<u8>,
        /// The queries, rotated and split as `attend` loads them.
        pub queries: PtrMut<u32>,
        pub partials: PtrMut<f32>,
        pub output: PtrMut<f32>,
        /// The rows of this launch or, for `attend` in prefill, each query tile's first row and end.
        pub list: Ptr<u32>,
        pub heads: u32,
        pub kv_heads: u32,
        pub head_size: u32,
        pub keys: CacheType,
        pub values: CacheType,
        /// The field of a row's record that says where its page table is, or zero if its pages are simply in order.
        pub pages_field: u32,
        pub rope: RopeParams,
        /// The partials that a decode row has slots for, one for each chunk. Zero is prefill, where a row has one.
        pub slots: u32,
        pub scoring: ScoringParams,
    }

    /// What `convolve` takes.
    pub struct ConvolutionArgs {
        pub metadata: Ptr<u32>,
        pub spans: Ptr<u32>,
        pub input: Ptr<f32>,
        /// Eight taps for each column, oldest first, of which the leading ones may be zero.
        pub taps: Ptr<f32>,
        pub states: PtrMut<f32>,
        pub output: PtrMut<f32>,
        /// The elements in a row.
        pub width: u32,
        /// The rows in a state.
        pub kept: u32,
    }

    /// What `delta` takes.
    pub struct DeltaArgs {
        pub metadata: Ptr<u32>,
        pub spans: Ptr<u32>,
        pub heads: Ptr<f32>,
        pub decay: Ptr<f32>,
        pub beta: Ptr<f32>,
        pub rates: Ptr<f32>,
        pub states: PtrMut<f32>,
        pub output: PtrMut<f32>,
        pub key_heads: u32,
        pub key_size: u32,
        pub value_heads: u32,
        pub value_size: u32,
        pub epsilon: f32,
        pub padding: u32,
    }
}
