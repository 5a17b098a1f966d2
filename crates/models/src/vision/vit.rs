//! The blocks of a vision transformer (ViT; Dosovitskiy et al., 2020), under the names that `mmproj` files have.

use ingle_graph::{Activation, Value, Weight, WeightId};
use ingle_quant::Format;

use super::patches::Patches;
use crate::{ModelError, blocks::SelfAttention, net::Net, ports};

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
    let mut bytes = vec![0; Format::F32.row_bytes(elements.len())];
    Format::F32.encode(&elements, None, &mut bytes);
    Ok(net.weight(Weight::new(FIRST_FRAME, Format::F32, [1, width, 3 * size * size], &bytes.into())))
}

/// Applies the pre-norm layer with this `index` to `hidden`: `attention`, and then an MLP.
pub fn layer(net: &mut Net, index: usize, attention: &SelfAttention, hidden: Value) -> Result<Value, ModelError> {
    net.enter_layer(format!("v.blk.{index}."));
    let normed = net.layer_norm("ln1", hidden)?;
    let attended = attention.apply(net, normed)?;
    let update = net.linear("attn_out", attended, net.width(hidden))?;
    let hidden = net.add(hidden, update, 1.0);

    let normed = net.layer_norm("ln2", hidden)?;
    let update = mlp(net, normed)?;
    let hidden = net.add(hidden, update, 1.0);
    net.enter("");
    Ok(hidden)
}

fn mlp(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    let width = net.width(input);
    let intermediate_size = net.size("feed_forward_length")?;
    // Older files have each matrix under the other's name.
    let is_swapped = intermediate_size != width && net.rows("ffn_down.weight") == Some(intermediate_size);
    let (up, down) = if is_swapped { ("ffn_down", "ffn_up") } else { ("ffn_up", "ffn_down") };
    let raised = net.linear(up, input, intermediate_size)?;
    let activated = activate(net, raised)?;
    net.linear(down, activated, width)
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
