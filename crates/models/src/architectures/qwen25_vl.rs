//! The text model of Qwen2.5-VL: Qwen 2 with M-RoPE.

use serde_json::{Value as Json, json};

use super::qwen;
pub use super::qwen::{TENSORS, build};
use crate::{ModelError, folder::Import, rope};

pub fn defaults(_: &str) -> Json {
    json!({
        "num_key_value_heads": 8, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
        "sliding_window": 4096, "max_window_layers": 80,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    rope::import_sections(import, [16, 24, 24])?;
    qwen::import(import)
}
