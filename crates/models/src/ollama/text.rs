//! The keys and tensors of Ollama's text models.

use ingle_gguf::Value;

use super::{Draft, is_of_tower, tokenizer};
use crate::{Source, rope::yarn_mscale};

/// Ollama's keys that are llama.cpp's under another name, in any architecture.
const RENAMED_KEYS: [(&str, &str); 8] = [
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.mrope_section", "rope.dimension_sections"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    ("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"),
    ("rope.scaling_beta", "attention.temperature_scale"),
    ("norm_top_k_prob", "expert_weights_norm"),
];

/// The text model of a file, without any tower.
pub fn text_model(source: Source) -> Source {
    let architecture = source.architecture().to_owned();
    if source.tensors.iter().all(|tensor| !tensor.weight.name.starts_with("blk.")) {
        return source;
    }
    let mut draft = Draft::new(source);
    match architecture.as_str() {
        "gemma3" => gemma3(&mut draft),
        "gemma4" => draft.rename_tensors(&[("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale")]),
        "glm4moelite" => glm4_moe_lite(&mut draft),
        "glmocr" => glm_ocr(&mut draft),
        "gptoss" => gpt_oss(&mut draft),
        "lfm2" | "lfm2moe" => lfm2(&mut draft),
        "nemotron_h_moe" | "nemotron_h_omni" => nemotron_h_moe(&mut draft),
        "olmo3" => olmo3(&mut draft),
        // These are written even for a model that has no LongRoPE.
        "phi3" => draft.source.tensors.retain(|tensor| tensor.shape != [0]),
        "qwen25vl" => draft.rename_architecture("qwen2vl"),
        "qwen35" | "qwen35moe" | "qwen3next" => qwen35(&mut draft),
        "qwen3vl" | "qwen3vlmoe" => qwen3_vl(&mut draft),
        _ => {}
    }
    for (old, new) in RENAMED_KEYS {
        draft.rename_key(old, new);
    }
    if matches!(draft.get("rope.scaling.type"), Some(Value::String(name)) if ["", "default"].contains(&name.as_str())) {
        draft.remove("rope.scaling.type");
    }
    // An MTP head under these names is only for drafts, which never change the text.
    draft.source.tensors.retain(|tensor| !is_of_tower(&tensor.weight.name) && !tensor.weight.name.starts_with("mtp."));
    tokenizer::translate(&mut draft.source.metadata, &architecture);
    draft.source
}

/// Ollama's engine knows the published sizes of Gemma 3 by their depth, and corrects their keys.
fn gemma3(draft: &mut Draft) {
    let marks = ["rope.local.freq_base", "rope.global.freq_base", "mm.tokens_per_image", "vision.block_count"];
    let is_encoder = draft.shape("dense.0.weight").is_some();
    if !is_encoder && marks.iter().all(|mark| draft.get(mark).is_none()) {
        return;
    }
    draft.rename_key("rope.global.freq_base", "rope.freq_base");
    draft.set_default("rope.freq_base", 1e6_f32);
    draft.set_default("attention.layer_norm_rms_epsilon", 1e-6_f32);
    if is_encoder {
        draft.rename_architecture("gemma-embedding");
        draft.rename_tensors(&[("dense.0", "dense_2"), ("dense.1", "dense_3"), ("norm", "output_norm")]);
        return;
    }
    let layers = draft.size("block_count");
    if draft.size("attention.sliding_window") < draft.size("context_length") {
        if matches!(layers, Some(26 | 34 | 48 | 62)) {
            draft.remove("final_logit_softcapping");
        }
        if matches!(layers, Some(34 | 48 | 62)) {
            draft.set_default("rope.scaling.factor", 8_f32);
        }
    }
}

/// GLM-4.7-Flash is DeepSeek's architecture. Ollama's `_mla` keys have the latent's sizes, and the others the heads'.
fn glm4_moe_lite(draft: &mut Draft) {
    draft.rename_architecture("deepseek2");
    for key in ["attention.key_length", "attention.value_length"] {
        let latent = draft.remove(&format!("{key}_mla"));
        draft.rename_key(key, &format!("{key}_mla"));
        if let Some(latent) = latent {
            draft.set(key, latent);
        }
    }
    draft.set("attention.head_count_kv", 1_u32);
}

fn glm_ocr(draft: &mut Draft) {
    draft.rename_architecture("glm4");
    let share = draft.remove("rope.partial_rotary_factor");
    if let (Some(Value::F32(share)), Some(head_size)) = (share, draft.size("attention.key_length")) {
        draft.set_default("rope.dimension_count", (head_size as f32 * share) as u32);
    }
    let renames =
        [("attn_out", "attn_output"), ("post_attn_norm", "post_attention_norm"), ("post_ffn_norm", "post_ffw_norm")];
    draft.rename_tensors(&renames);
}

fn gpt_oss(draft: &mut Draft) {
    draft.rename_architecture("gpt-oss");
    draft.set_default("rope.scaling.type", "yarn");
    set_expert_size(draft);
    let renames =
        [("attn_out", "attn_output"), ("attn_sinks", "attn_sinks.weight"), ("ffn_norm", "post_attention_norm")];
    draft.rename_tensors(&renames);
}

fn lfm2(draft: &mut Draft) {
    if draft.shape("token_embd_norm.weight").is_some() {
        return;
    }
    draft.rename_tensors(&[("output_norm", "token_embd_norm")]);
    // Some files have the size of an ungated MLP.
    if let Some(size) = draft.rows("blk.0.ffn_gate.weight") {
        draft.set("feed_forward_length", size);
    }
}

fn nemotron_h_moe(draft: &mut Draft) {
    draft.rename_architecture("nemotron_h_moe");
    if let Some(size) = draft.rows("ffn_latent_in.weight") {
        draft.set_default("moe_latent_size", size);
    }
    draft.rename_tensors(&[("ffn_latent_in", "ffn_latent_down"), ("ffn_latent_out", "ffn_latent_up")]);
}

/// Ollama's attention factor includes YaRN's own, and llama.cpp's multiplies it.
fn olmo3(draft: &mut Draft) {
    const ATTN_FACTOR: &str = "rope.scaling.attn_factor";
    draft.rename_architecture("olmo2");
    if let (Some(&Value::F32(whole)), Some(&Value::F32(factor))) =
        (draft.get(ATTN_FACTOR), draft.get("rope.scaling.factor"))
    {
        draft.set(ATTN_FACTOR, whole / yarn_mscale(factor.into(), 1.0) as f32);
    }
}

/// Ollama marks the recurrent layers by their having no KV heads.
fn qwen35(draft: &mut Draft) {
    if draft.shape(".ssm_dt").is_none() {
        return;
    }
    draft.rename_tensors(&[("ssm_dt", "ssm_dt.bias")]);
    if let Some(kv_heads) = draft.sizes("attention.head_count_kv") {
        draft.set_default("attention.recurrent_layers", Vec::from_iter(kv_heads.iter().map(|&heads| heads == 0)));
        draft.set("attention.head_count_kv", kv_heads.into_iter().max().unwrap_or(0) as u32);
    }
}

fn qwen3_vl(draft: &mut Draft) {
    let Some(deepstack) = draft.sizes("vision.deepstack_visual_indexes") else { return };
    draft.set_default("n_deepstack_layers", deepstack.len() as u32);
    draft.rename_key("rope.mrope_section", "rope.dimension_sections");
    if draft.sizes("rope.dimension_sections").is_none_or(|sections| sections.is_empty()) {
        draft.set("rope.dimension_sections", vec![24_i32, 20, 20, 0]);
    }
    set_expert_size(draft);
}

fn set_expert_size(draft: &mut Draft) {
    if let Some(size) = draft.rows("ffn_gate_exps.weight") {
        draft.set_default("expert_feed_forward_length", size);
    }
}
