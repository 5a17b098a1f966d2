//! The vision transformer (ViT; Dosovitskiy et al., 2020) of every projector type: CLIP's, SigLIP's, and Qwen's with 2D
//! RoPE.

use ingle_gguf::{Array, Metadata, Value as Setting};
use ingle_graph::{Activation, Graph, Rope, RopeLayout, Value, Weight, WeightId};
use ingle_quant::Format;

use super::{families::ProjectorType, patches::Patches};
use crate::{
    ModelError,
    blocks::{SelfAttention, with_one_kv_cache},
    net::Net,
};

/// The layers whose states also go to the text model's first layers: Qwen's DeepStack.
pub fn deepstack_layers(net: &Net) -> Result<Vec<usize>, ModelError> {
    const KEY: &str = "is_deepstack_layers";
    let layers = net.size("block_count")?;
    match net.setting(KEY) {
        None => Ok(Vec::new()),
        Some(Setting::Array(Array::Bool(flags))) if flags.len() == layers => {
            Ok((0..layers).filter(|&layer| flags[layer]).collect())
        }
        Some(_) => Err(net.bad_value(KEY, "something else", "a flag for each layer")),
    }
}

/// Builds the tower, whose inputs are [`Patches::pixel_values`] and [`Patches::offsets`]. A row of its output is a
/// patch's last hidden state, and then its state after each of the `deepstack` layers.
pub fn build(
    net: &mut Net,
    metadata: &Metadata,
    kind: &ProjectorType,
    patches: &Patches,
    deepstack: &[usize],
) -> Result<Graph, ModelError> {
    let width = net.size("embedding_length")?;
    let pixels = net.input(3 * patches.size.pow(2));
    let offsets = net.input(width);
    let patch_embedding = patch_embedding(net, patches.size, width)?;
    let embedded = net.matmul(pixels, patch_embedding, None);
    let mut hidden = net.add(offsets, embedded, 1.0);
    hidden = optional_norm(net, "v.pre_ln", hidden)?;

    let mut attention = SelfAttention::load(net, None)?;
    if kind.has_rope {
        attention.rope = Some(rope(attention.head_size)?);
    }
    if metadata.optional("clip.use_silu")? == Some(true) {
        return Err(ModelError::Unsupported("clip.use_silu".into()));
    }
    let is_quick_gelu = metadata.optional("clip.use_gelu")? != Some(true);
    let layers = layers(net, kind, patches)?;
    let mut deepstack_states = Vec::new();
    for layer in 0..layers {
        net.enter(format!("v.blk.{layer}."));
        let normed = net.layer_norm("ln1", hidden)?;
        let [query, key, value] = attention.project_qkv(net, normed)?;
        let query = attention.norm_and_rope(net, "", query)?;
        let key = attention.norm_and_rope(net, "", key)?;
        let attended = net.bidirectional_attention([query, key, value], attention.head_size, attention.scoring.clone());
        let update = net.linear("attn_out", attended, width)?;
        hidden = net.add(hidden, update, 1.0);
        hidden = ffn(net, hidden, is_quick_gelu)?;
        if deepstack.contains(&layer) {
            deepstack_states.push(hidden);
        }
    }
    net.enter("");
    net.ignore_numbered("v.blk.", layers..net.size("block_count")?);
    let last = optional_norm(net, "v.post_ln", hidden)?;
    let output = deepstack_states.into_iter().fold(last, |row, hidden| net.concat(row, hidden));
    Ok(with_one_kv_cache(net.finish(output)))
}

/// How many layers run.
fn layers(net: &Net, kind: &ProjectorType, patches: &Patches) -> Result<usize, ModelError> {
    let stored = net.size("block_count")?;
    match net.optional::<&[i32]>("feature_layer")? {
        Some(&[last]) if (1..=stored as i32).contains(&last) => Ok(last as usize),
        Some(layers) => Err(ModelError::Unsupported(format!("clip.vision.feature_layer = {layers:?}"))),
        // llama.cpp leaves out this type's last layer, so Moondream's files end in a spare one. LLaVA's do not.
        None => Ok(stored - usize::from(kind.name == "mlp" && patches.class.is_none())),
    }
}

/// Takes the patch embedding's convolution as a matrix. Qwen has one for each of two frames, which are equal in an
/// image.
fn patch_embedding(net: &mut Net, size: usize, width: usize) -> Result<WeightId, ModelError> {
    let name = "v.patch_embd.weight";
    let later = "v.patch_embd.weight.1";
    let shape = [size, size, 3, width];
    let mut elements = net.elements(name, &shape)?.to_vec();
    if net.has(later) {
        elements.iter_mut().zip(&net.elements(later, &shape)?[..]).for_each(|(sum, element)| *sum += element);
    }
    let mut bytes = vec![0; Format::F32.row_bytes(elements.len())];
    Format::F32.encode(&elements, None, &mut bytes);
    Ok(net.weight(Weight::new(name, Format::F32, [1, width, 3 * size * size], &bytes.into())))
}

fn optional_norm(net: &mut Net, name: &str, hidden: Value) -> Result<Value, ModelError> {
    if net.has(&format!("{name}.weight")) { net.layer_norm(name, hidden) } else { Ok(hidden) }
}

/// 2D RoPE: the first half of a head's pairs rotate with a patch's row, and the rest with its column.
fn rope(head_size: usize) -> Result<Rope, ModelError> {
    if !head_size.is_multiple_of(4) {
        return Err(ModelError::bad_value("the head size", head_size, "a multiple of 4"));
    }
    let pairs_per_axis = head_size / 4;
    let frequencies = (0..2 * pairs_per_axis)
        .map(|pair| libm::pow(1e4, -((pair % pairs_per_axis) as f64) / pairs_per_axis as f64) as f32)
        .collect();
    let axes = Some((0..2 * pairs_per_axis).map(|pair| 1 + (pair / pairs_per_axis) as u8).collect());
    Ok(Rope { head_size, layout: RopeLayout::Halves, frequencies, magnitude: 1.0, axes })
}

fn ffn(net: &mut Net, hidden: Value, is_quick_gelu: bool) -> Result<Value, ModelError> {
    let width = net.width(hidden);
    let intermediate_size = net.size("feed_forward_length")?;
    // Older files have each matrix under the other's name.
    let is_swapped = intermediate_size != width && net.rows("ffn_down.weight") == Some(intermediate_size);
    let (up, down) = if is_swapped { ("ffn_down", "ffn_up") } else { ("ffn_up", "ffn_down") };
    let normed = net.layer_norm("ln2", hidden)?;
    let raised = net.linear(up, normed, intermediate_size)?;
    // CLIP's `x × sigmoid(1.702 x)` is SiLU on another scale.
    let (scale, activation) = if is_quick_gelu { (1.702, Activation::Silu) } else { (1.0, Activation::GeluTanh) };
    let scaled = net.scale(raised, scale);
    let activated = net.activate(scaled, activation);
    let activated = net.scale(activated, scale.recip());
    let update = net.linear(down, activated, width)?;
    Ok(net.add(hidden, update, 1.0))
}
