//! The vision tower within one of Ollama's files, as an `mmproj` file would have it.

use ingle_graph::Weight;

use super::{Draft, is_of_tower};
use crate::{
    ModelError, Source, Stored,
    vision::{CLIP_MEAN, CLIP_STD},
};

/// The mean and the standard deviation that normalize each colour.
type Levels = [[f64; 3]; 2];
const SIGLIP: Levels = [[0.5; 3]; 2];
const CLIP: Levels = [CLIP_MEAN, CLIP_STD];

/// A tower's `projector_type`, the levels that its files may leave out, and what gives it llama.cpp's keys and names.
type Translation = (&'static str, Levels, fn(&mut Draft));

fn translation(architecture: &str) -> Option<Translation> {
    match architecture {
        "gemma3" => Some(("gemma3", SIGLIP, gemma3)),
        "gemma4" => Some(("gemma4v", [[0.0; 3], [1.0; 3]], gemma4)),
        "glmocr" => Some(("glm4v", CLIP, glm_ocr)),
        "mistral3" => Some(("pixtral", CLIP, pixtral)),
        "qwen25vl" => Some(("qwen2.5vl_merger", CLIP, qwen25_vl)),
        "qwen3vl" | "qwen3vlmoe" | "qwen35" | "qwen35moe" => Some(("qwen3vl_merger", SIGLIP, qwen3_vl)),
        _ => None,
    }
}

/// Whether a `file`, as it is stored, holds a vision tower beside its text model.
pub fn has_tower(file: &Source) -> bool {
    let has = |prefix| file.tensors.iter().any(|tensor| tensor.weight.name.starts_with(prefix));
    has("v.") && has("blk.")
}

/// The tower of a `file` that [has one](has_tower).
pub fn projector(file: Source) -> Result<Source, ModelError> {
    let architecture = file.architecture().to_owned();
    let (projector_type, levels, translate) = translation(&architecture)
        .ok_or_else(|| ModelError::Unsupported(format!("the vision tower in Ollama's files of {architecture}")))?;
    let mut draft = Draft::new(file);
    draft.source.tensors.retain(|tensor| is_of_tower(&tensor.weight.name));
    draft.rename_key("embedding_length", "vision.projection_dim");
    draft.rename_key("mm.tokens_per_image", "vision.tokens_per_image");
    draft.rename_key("spatial_merge_size", "vision.spatial_merge_size");
    draft.rename_key("attention.layer_norm_rms_epsilon", "vision.ingle.merger_epsilon");
    draft.prefix = draft.key("vision");
    draft.rename_prefix("clip.vision");
    for (key, default) in ["image_mean", "image_std"].into_iter().zip(levels) {
        if draft.source.metadata.require::<&[f32]>(&draft.key(key)).is_ok_and(|numbers| !numbers.is_empty()) {
            continue;
        }
        draft.set(key, default.map(|level| level as f32).to_vec());
    }
    translate(&mut draft);
    draft.set_default("attention.layer_norm_epsilon", 1e-6_f32);
    if let Some(size) = draft.rows("ffn_up.weight") {
        draft.set_default("feed_forward_length", size);
    }

    let mut metadata = ingle_gguf::Metadata::default();
    metadata.set("general.architecture", "clip");
    metadata.set("clip.projector_type", projector_type);
    metadata.set("clip.has_vision_encoder", true);
    metadata.set("clip.use_gelu", draft.shape("ffn_gate.weight").is_none());
    for (key, value) in draft.source.metadata.iter().filter(|(key, _)| key.starts_with("clip.")) {
        metadata.set(key, value.clone());
    }
    Ok(Source { metadata, ..draft.source })
}

fn gemma3(draft: &mut Draft) {
    draft.rename_tensors(&[
        ("patch_embedding", "patch_embd"),
        ("position_embedding", "position_embd"),
        ("post_layernorm", "post_ln"),
        ("layer_norm1", "ln1"),
        ("layer_norm2", "ln2"),
        ("attn_output", "attn_out"),
        ("mlp.fc1", "ffn_up"),
        ("mlp.fc2", "ffn_down"),
        ("mm_input_projection", "input_projection"),
        ("mm_soft_emb_norm", "soft_emb_norm"),
    ]);
    let patches =
        draft.size("image_size").zip(draft.size("patch_size")).and_then(|(side, size)| side.checked_div(size));
    let tokens = draft.size("tokens_per_image").unwrap_or(256).isqrt();
    if let Some(merge) = patches.and_then(|patches| patches.checked_div(tokens)) {
        draft.set("projector.scale_factor", merge as u32);
    }
}

fn gemma4(draft: &mut Draft) {
    // This repeats the clipping bounds.
    draft.source.tensors.retain(|tensor| tensor.weight.name != "v.clamp_data");
    draft.set_default("image_size", 224_u32);
}

/// Ollama stores these two towers' patch embeddings by frame already.
const FRAMES: [(&str, &str); 2] =
    [("patch_embd_0.weight", "patch_embd.weight"), ("patch_embd_1.weight", "patch_embd.weight.1")];

fn glm_ocr(draft: &mut Draft) {
    draft.rename_tensors(&FRAMES);
    draft.rename_key("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon");
    // Ollama's bounds are on the pixels of both frames.
    for bound in ["min_pixels", "max_pixels"] {
        if let Some(pixels) = draft.size(bound) {
            draft.set(&format!("image_{bound}"), pixels as u32 / 2);
        }
    }
}

fn pixtral(draft: &mut Draft) {
    draft.rename_tensors(&[
        ("patch_conv", "patch_embd"),
        ("encoder_norm", "pre_ln"),
        ("attn_norm", "ln1"),
        ("ffn_norm", "ln2"),
        ("attn_output", "attn_out"),
        ("mm.norm", "mm.input_norm"),
        ("patch_merger.merging_layer", "patch_merger"),
        ("linear_1", "1"),
        ("linear_2", "2"),
    ]);
    draft.set_default("attention.layer_norm_epsilon", 1e-5_f32);
    // Queries and keys are in a folder's order, for RoPE on the two halves of a head.
    let heads = draft.size("attention.head_count").unwrap_or(0);
    let is_rotated = |name: &str| name.ends_with("attn_q.weight") || name.ends_with("attn_k.weight");
    for Stored { weight, .. } in draft.source.tensors.iter_mut().filter(|tensor| is_rotated(&tensor.weight.name)) {
        if weight.rows > 0 && weight.rows.is_multiple_of(heads.saturating_mul(2)) {
            weight.deinterleaved = Some(weight.rows / heads);
        }
    }
}

fn qwen25_vl(draft: &mut Draft) {
    draft.rename_tensors(&FRAMES);
    draft.rename_tensors(&[("v.merger.ln_q", "v.post_ln"), ("v.merger.mlp", "mm")]);
    let first_full = draft.sizes("fullatt_block_indexes").and_then(|layers| layers.first().copied());
    draft.set("n_wa_pattern", (first_full.unwrap_or(7) as u32).saturating_add(1));
    // Nothing depends on this size, which is the usual 20 tokens a side.
    let unit = draft.size("patch_size").zip(draft.size("spatial_merge_size")).map(|(size, merge)| size * merge);
    draft.set_default("image_size", (unit.unwrap_or(28) as u32).saturating_mul(20));
}

fn qwen3_vl(draft: &mut Draft) {
    // GGUF numbers the DeepStack mergers by the layers that they follow.
    let deepstack = draft.sizes("deepstack_visual_indexes").unwrap_or_default();
    for (index, layer) in deepstack.iter().enumerate() {
        draft.rename_tensors(&[(&format!("deepstack_merger.{index}"), &format!("deepstack.{layer}"))]);
    }
    let layers = draft.size("block_count").unwrap_or(0).min(draft.source.tensors.len());
    draft.set("is_deepstack_layers", Vec::from_iter((0..layers).map(|layer| deepstack.contains(&layer))));
    draft.rename_tensors(&[
        ("patch_embed", "patch_embd"),
        ("pos_embed", "position_embd"),
        ("v.merger.norm", "v.post_ln"),
        ("v.merger.linear_fc1", "mm.0"),
        ("v.merger.linear_fc2", "mm.2"),
        ("norm1", "ln1"),
        ("norm2", "ln2"),
        ("mlp.linear_fc1", "ffn_up"),
        ("mlp.linear_fc2", "ffn_down"),
        ("linear_fc1", "fc1"),
        ("linear_fc2", "fc2"),
    ]);
    draft.rename_key("shortest_edge", "image_min_pixels");
    draft.rename_key("longest_edge", "image_max_pixels");
    if let Some((positions, size)) = draft.rows("position_embd.weight").zip(draft.size("patch_size")) {
        draft.set_default("image_size", positions.isqrt().saturating_mul(size as u32));
    }
    draft.source.tensors = std::mem::take(&mut draft.source.tensors).into_iter().flat_map(by_frame).collect();
}

/// Splits the patch embedding's 3D convolution into one for each of its two frames. Any other tensor is returned as it is.
fn by_frame(tensor: Stored) -> Vec<Stored> {
    const NAME: &str = "v.patch_embd.weight";
    let &[across, down, 2, kernels] = &tensor.shape[..] else { return vec![tensor] };
    if tensor.weight.name != NAME || !kernels.is_multiple_of(3) {
        return vec![tensor];
    }
    let frame = |(frame, name): (usize, String)| {
        let matrices = tensor.weight.matrices.iter().skip(frame).step_by(2).cloned().collect();
        Stored { shape: vec![across, down, 3, kernels / 3], weight: Weight { name, matrices, ..tensor.weight.clone() } }
    };
    [NAME.into(), format!("{NAME}.1")].into_iter().enumerate().map(frame).collect()
}
