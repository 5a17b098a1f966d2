//! The blocks that architectures are built from: the decoder's frame, token mixers (GQA, MLA, Gated DeltaNet, Mamba-2)
//! and FFNs.

mod attention;
mod decoder;
pub mod dense;
pub mod ffn;
mod gated_delta_net;
mod mamba2;
mod media;
mod mla;
mod moe;
mod outputs;
mod relative_bias;
mod ssm_sizes;

pub use attention::{MAX_HEAD_SIZE, SelfAttention, alibi_slopes, causal_mask, has_sliding_window, head_size};
pub use decoder::{Decoder, Embeddings, add_positions, soft_cap};
pub use gated_delta_net::GatedDeltaNet;
pub use mamba2::Mamba2;
pub use mla::Mla;
pub use moe::Moe;
pub use outputs::{Head, Outputs, PooledLayers};
pub use relative_bias::RelativeBias;
