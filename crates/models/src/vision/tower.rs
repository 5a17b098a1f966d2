//! The vision transformer that all families share: CLIP's, SigLIP's, and Qwen's with its two-axis RoPE.

use ingle_gguf::{Array, Metadata, Value as Setting};
use ingle_graph::{Activation, Graph, Rope, RopeLayout, Value, Weight, WeightId};
use ingle_quant::Format;

use super::{families::Kind, patches::Patches};
use crate::{
    Fault,
    blocks::{SelfAttention, with_one_cache},
    net::Net,
};

/// The layers whose states also go to the text model's first layers: Qwen's DeepStack.
pub fn deep_layers(net: &Net) -> Result<Vec<usize>, Fault> {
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

/// Its inputs are [`Patches::pixel_values`] and [`Patches::offsets`]. A row of its result is a patch's last state, and
/// then its state after each of the `deep` layers.
pub fn build(
    net: &mut Net,
    metadata: &Metadata,
    kind: &Kind,
    patches: &Patches,
    deep: &[usize],
) -> Result<Graph, Fault> {
    let width = net.size("embedding_length")?;
    let (pixels, offsets) = (net.input(3 * patches.size.pow(2)), net.input(width));
    let kernel = kernel(net, patches.size, width)?;
    let embedded = net.matmul(pixels, kernel, None);
    let mut state = net.add(offsets, embedded, 1.0);
    state = optional_norm(net, "v.pre_ln", state)?;

    let mut attention = SelfAttention::load(net, None)?;
    attention.rope = kind.has_rope.then(|| rope(attention.head_size)).transpose()?;
    if metadata.optional("clip.use_silu")? == Some(true) {
        return Err(Fault::Unsupported("clip.use_silu".into()));
    }
    let is_quick = metadata.optional("clip.use_gelu")? != Some(true);
    let (layers, mut kept) = (layers(net, kind, patches)?, Vec::new());
    for layer in 0..layers {
        net.enter(format!("v.blk.{layer}."));
        let normed = net.layer_norm("ln1", state)?;
        let [query, key, value] = attention.project(net, normed)?;
        let (query, key) = (attention.prepare(net, "", query)?, attention.prepare(net, "", key)?);
        let attended = net.bidirectional_attention([query, key, value], attention.head_size, attention.scoring.clone());
        let update = net.linear("attn_out", attended, width)?;
        state = net.add(state, update, 1.0);
        state = feed_forward(net, state, is_quick)?;
        kept.extend(deep.contains(&layer).then_some(state));
    }
    net.enter("");
    net.ignore_numbered("v.blk.", layers..net.size("block_count")?);
    let last = optional_norm(net, "v.post_ln", state)?;
    let output = kept.into_iter().fold(last, |row, state| net.concat(row, state));
    Ok(with_one_cache(net.finish(output)))
}

/// How many layers run.
fn layers(net: &Net, kind: &Kind, patches: &Patches) -> Result<usize, Fault> {
    let stored = net.size("block_count")?;
    match net.optional::<&[i32]>("feature_layer")? {
        Some(&[last]) if (1..=stored as i32).contains(&last) => Ok(last as usize),
        Some(layers) => Err(Fault::Unsupported(format!("clip.vision.feature_layer = {layers:?}"))),
        // llama.cpp leaves out this type's last layer, so Moondream's files end in a spare one. LLaVA's do not.
        None => Ok(stored - usize::from(kind.name == "mlp" && patches.class.is_none())),
    }
}

/// The patches' convolution as a matrix. Qwen has one for each of two frames, which are the same in a picture.
fn kernel(net: &mut Net, size: usize, width: usize) -> Result<WeightId, Fault> {
    let (name, later, shape) = ("v.patch_embd.weight", "v.patch_embd.weight.1", [size, size, 3, width]);
    let mut numbers = net.numbers(name, &shape)?.to_vec();
    if net.has(later) {
        numbers.iter_mut().zip(&net.numbers(later, &shape)?[..]).for_each(|(sum, number)| *sum += number);
    }
    let mut bytes = vec![0; Format::F32.row_bytes(numbers.len())];
    Format::F32.encode(&numbers, None, &mut bytes);
    Ok(net.weight(Weight::new(name, Format::F32, [1, width, 3 * size * size], &bytes.into())))
}

fn optional_norm(net: &mut Net, name: &str, state: Value) -> Result<Value, Fault> {
    if net.has(&format!("{name}.weight")) { net.layer_norm(name, state) } else { Ok(state) }
}

/// The first half of a head's pairs turn with a patch's row, and the rest with its column.
fn rope(head_size: usize) -> Result<Rope, Fault> {
    if !head_size.is_multiple_of(4) {
        return Err(Fault::bad_value("the head size", head_size, "a multiple of 4"));
    }
    let each = head_size / 4;
    let frequencies = (0..2 * each).map(|pair| libm::pow(1e4, -((pair % each) as f64) / each as f64) as f32).collect();
    let axes = Some((0..2 * each).map(|pair| 1 + (pair / each) as u8).collect());
    Ok(Rope { head_size, layout: RopeLayout::Halves, frequencies, magnitude: 1.0, axes })
}

fn feed_forward(net: &mut Net, state: Value, is_quick: bool) -> Result<Value, Fault> {
    let (width, inner) = (net.width(state), net.size("feed_forward_length")?);
    // Older files have each matrix under the other's name.
    let is_swapped = inner != width && net.rows("ffn_down.weight") == Some(inner);
    let (up, down) = if is_swapped { ("ffn_down", "ffn_up") } else { ("ffn_up", "ffn_down") };
    let normed = net.layer_norm("ln2", state)?;
    let raised = net.linear(up, normed, inner)?;
    // CLIP's `x × sigmoid(1.702 x)` is SiLU on another scale.
    let (scale, activation) = if is_quick { (1.702, Activation::Silu) } else { (1.0, Activation::GeluTanh) };
    let scaled = net.scale(raised, scale);
    let activated = net.activate(scaled, activation);
    let activated = net.scale(activated, scale.recip());
    let update = net.linear(down, activated, width)?;
    Ok(net.add(state, update, 1.0))
}
