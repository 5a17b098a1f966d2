//! Mistral 4: DeepSeek's MLA and shared experts, with a softmax router and Mistral 3's attention temperature.

use serde_json::{Value as Json, json};

pub use super::deepseek::{TENSORS, build};
use super::{deepseek, mistral3};
use crate::{ModelError, folder::Import};

pub fn defaults(_: &str) -> Json {
    json!({
        "max_position_embeddings": 1_048_576, "rms_norm_eps": 1e-6, "q_lora_rank": 1024, "kv_lora_rank": 256,
        "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_shared_experts": 1,
        "norm_topk_prob": true,
        "rope_parameters": {
            "rope_type": "yarn", "rope_theta": 1e4, "factor": 128, "original_max_position_embeddings": 8192,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
        },
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import.config.require("n_group", &1.into())?;
    import.set("expert_gating_func", 1_u32);
    deepseek::import_mla(import)?;
    deepseek::import_experts(import)?;
    mistral3::import_temperature(import, mistral3::PERIOD)
}
