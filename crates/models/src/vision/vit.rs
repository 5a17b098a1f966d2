//! The blocks of a vision transformer (ViT; Dosovitskiy et al., 2020), under the names that `mmproj` files have.

use ingle_graph::{Activation, Rope, RopeLayout, Value, WeightId};

use super::patches::Patches;
use crate::{
    ModelError,
    blocks::{SelfAttention, head_size},
    net::{Net, NormKind},
    ports,
};

/// The base of most towers' RoPE.
pub const ROPE_BASE: f64 = 1e4;

/// Declares the tower's inputs, and returns each patch's embedding plus its position embedding.
pub fn embed(net: &mut Net, patches: &Patches) -> Result<Value, ModelError> {
    let width = net.size("embedding_length")?;
    let pixels = net.input(ports::PIXEL_VALUES, patches.elements());
    let positions = net.input(ports::POSITION_EMBEDDINGS, width);
    let kernel = patch_kernel(net, patches.size, width)?;
    let embedded = net.matmul(pixels, kernel, None);
    Ok(net.add(positions, embedded, 1.0))
}

/// Takes the patch embedding's convolution as a matrix. A tower for video has a kernel for each of two frames, which
/// are equal in an image.
fn patch_kernel(net: &mut Net, size: usize, width: usize) -> Result<WeightId, ModelError> {
    const FIRST_FRAME: &str = "v.patch_embd.weight";
    const SECOND_FRAME: &str = "v.patch_embd.weight.1";
    let shape = [size, size, 3, width];
    let mut elements = net.elements(FIRST_FRAME, &shape)?.to_vec();
    if net.has(SECOND_FRAME) {
        for (sum, element) in elements.iter_mut().zip(&net.elements(SECOND_FRAME, &shape)?[..]) {
            *sum += element;
        }
    }
    Ok(net.computed_matrix(FIRST_FRAME, &elements, width))
}

/// 2D RoPE: the first half of a head's pairs rotate with a patch's row, and the rest with its column. The column's
/// frequencies lie `column_offset` of a step below the row's.
pub fn rope_2d(net: &Net, layout: RopeLayout, base: f64, column_offset: f64) -> Result<Rope, ModelError> {
    let head_size = head_size(net)?;
    if !head_size.is_multiple_of(4) {
        return Err(ModelError::bad_value("the head size", head_size, "a multiple of 4"));
    }
    let pairs_per_axis = head_size / 4;
    let frequency = |pair: usize| {
        let steps = (pair % pairs_per_axis) as f64 + (pair / pairs_per_axis) as f64 * column_offset;
        libm::pow(base, -steps / pairs_per_axis as f64) as f32
    };
    let frequencies = (0..2 * pairs_per_axis).map(frequency).collect();
    let axes = Some((0..2 * pairs_per_axis).map(|pair| 1 + (pair / pairs_per_axis) as u8).collect());
    Ok(Rope { head_size, layout, frequencies, magnitude: 1.0, axes })
}

/// Applies the pre-norm layer with this `index` to `hidden`: `attention`, and then an MLP.
pub fn layer(net: &mut Net, index: usize, attention: &SelfAttention, hidden: Value) -> Result<Value, ModelError> {
    layer_with(net, index, NormKind::LayerNorm, attention, mlp, hidden)
}

/// Applies a layer as [`layer`] does, with Llama's RMSNorms and SwiGLU.
pub fn gated_layer(net: &mut Net, index: usize, attention: &SelfAttention, hidden: Value) -> Result<Value, ModelError> {
    if net.metadata.optional("clip.use_gelu")? == Some(true) {
        return Err(ModelError::Unsupported("clip.use_gelu".into()));
    }
    let ffn = |net: &mut Net, input| {
        let (up, down) = up_and_down(net, net.width(input), net.rows("ffn_gate.weight").unwrap_or(1));
        swiglu(net, ["ffn_gate", up, down], input)
    };
    layer_with(net, index, NormKind::RmsNorm, attention, ffn, hidden)
}

fn layer_with(
    net: &mut Net,
    index: usize,
    norm_kind: NormKind,
    attention: &SelfAttention,
    ffn: fn(&mut Net, Value) -> Result<Value, ModelError>,
    hidden: Value,
) -> Result<Value, ModelError> {
    let width = net.width(hidden);
    net.enter_layer(format!("v.blk.{index}."));
    let normed = net.norm_parts(norm_kind, "ln1", hidden, width)?;
    let attended = attention.apply(net, normed)?;
    let update = net.linear("attn_out", attended, width)?;
    let hidden = net.add(hidden, update, 1.0);

    let normed = net.norm_parts(norm_kind, "ln2", hidden, width)?;
    let update = ffn(net, normed)?;
    let hidden = net.add(hidden, update, 1.0);
    net.enter("");
    Ok(hidden)
}

fn mlp(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    let width = net.width(input);
    let intermediate_size = net.size("feed_forward_length")?;
    let (up, down) = up_and_down(net, width, intermediate_size);
    let raised = net.linear(up, input, intermediate_size)?;
    let activated = activate(net, raised)?;
    net.linear(down, activated, width)
}

/// The names of an FFN's up and down matrices. Older files have each under the other's.
fn up_and_down(net: &Net, width: usize, intermediate_size: usize) -> (&'static str, &'static str) {
    let is_swapped = intermediate_size != width && net.rows("ffn_down.weight") == Some(intermediate_size);
    if is_swapped { ("ffn_down", "ffn_up") } else { ("ffn_up", "ffn_down") }
}

/// A SwiGLU FFN with matrices of these names, which is as wide inside as its gate.
pub fn swiglu(net: &mut Net, [gate, up, down]: [&str; 3], input: Value) -> Result<Value, ModelError> {
    let gate = project(net, gate, input)?;
    let up = net.linear(up, input, net.width(gate))?;
    let gated = net.gated(gate, up);
    net.linear(down, gated, net.width(input))
}

/// Applies the activation that the file names, or else CLIP's QuickGELU.
fn activate(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    if net.metadata.optional("clip.use_silu")? == Some(true) {
        return Err(ModelError::Unsupported("clip.use_silu".into()));
    } else if net.metadata.optional("clip.use_gelu")? == Some(true) {
        return Ok(net.activate(input, Activation::GeluTanh));
    }
    // QuickGELU, `x × sigmoid(1.702 x)`, is SiLU on another scale.
    const SCALE: f32 = 1.702;
    let scaled = net.scale(input, SCALE);
    let activated = net.activate(scaled, Activation::Silu);
    Ok(net.scale(activated, SCALE.recip()))
}

/// Lays the states of each square of patches that makes one image token side by side in a row.
pub fn merge_patches(net: &mut Net, patches: &Patches, states: Value) -> Value {
    let count = patches.merge.pow(2);
    net.windows(states, count, count, 0)
}

/// Merges each square of patches by the strided convolution `mm.patch_merger`, whose kernel may be stored flattened.
pub fn merge_by_convolution(net: &mut Net, patches: &Patches, states: Value) -> Result<Value, ModelError> {
    const KERNEL: &str = "mm.patch_merger.weight";
    let width = net.width(states);
    let count = patches.merge.pow(2);
    let shape = match net.shape(KERNEL) {
        Some(&[_, _, _, outputs]) => vec![patches.merge, patches.merge, width, outputs.max(1)],
        _ => vec![count * width, net.rows(KERNEL).unwrap_or(1)],
    };
    let stored = net.elements(KERNEL, &shape)?;
    // The kernel goes channel by channel, and a merged row patch by patch.
    let by_patch =
        stored.chunks(count * width).flat_map(|row| (0..count).flat_map(|patch| row[patch..].iter().step_by(count)));
    let kernel = net.computed_matrix(KERNEL, &Vec::from_iter(by_patch.copied()), shape[shape.len() - 1]);
    let merged = merge_patches(net, patches, states);
    let product = net.matmul(merged, kernel, None);
    net.optional_bias("mm.patch_merger", product)
}

/// A linear layer of a projector, with as many outputs as its matrix has rows.
pub fn project(net: &mut Net, name: &str, input: Value) -> Result<Value, ModelError> {
    net.linear(name, input, net.rows(&format!("{name}.weight")).unwrap_or(1))
}

/// The two-layer MLP that most projectors are.
pub fn projector_mlp(net: &mut Net, input: Value, activation: Activation) -> Result<Value, ModelError> {
    let up = project(net, "mm.0", input)?;
    let activated = net.activate(up, activation);
    project(net, "mm.2", activated)
}
