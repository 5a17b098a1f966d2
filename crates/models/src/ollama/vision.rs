//! The vision tower within one of Ollama's files, as an `mmproj` file would have it.

use ingle_graph::Weight;

use super::{Draft, is_of_tower};
use crate::{ModelError, Source, Stored};

/// A tower's `projector_type`, and what gives it the rest of llama.cpp's keys and names.
type Translation = (&'static str, fn(&mut Draft));

fn translation(architecture: &str) -> Option<Translation> {
    match architecture {
        "gemma3" => Some(("gemma3", gemma3)),
        "qwen3vl" | "qwen3vlmoe" | "qwen35" | "qwen35moe" => Some(("qwen3vl_merger", qwen3_vl)),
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
    let (projector_type, translate) = translation(&architecture)
        .ok_or_else(|| ModelError::Unsupported(format!("the vision tower in Ollama's files of {architecture}")))?;
    let mut draft = Draft::new(file);
    draft.source.tensors.retain(|tensor| is_of_tower(&tensor.weight.name));
    draft.rename_key("embedding_length", "vision.projection_dim");
    draft.rename_key("mm.tokens_per_image", "vision.tokens_per_image");
    draft.prefix = draft.key("vision");
    draft.rename_prefix("clip.vision");
    for key in ["image_mean", "image_std"] {
        if draft.source.metadata.require::<&[f32]>(&draft.key(key)).is_ok_and(|numbers| !numbers.is_empty()) {
            continue;
        }
        draft.set(key, vec![0.5_f32; 3]);
    }
    draft.set_default("attention.layer_norm_epsilon", 1e-6_f32);
    translate(&mut draft);

    let mut metadata = ingle_gguf::Metadata::default();
    metadata.set("general.architecture", "clip");
    metadata.set("clip.projector_type", projector_type);
    metadata.set("clip.has_vision_encoder", true);
    metadata.set("clip.use_gelu", true);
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
    if let Some(size) = draft.rows("ffn_up.weight") {
        draft.set_default("feed_forward_length", size);
    }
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
