//! Gemma 4: one tile at the image's own aspect ratio, through layers like the text model's, whose patches are
//! average-pooled.

use ingle_gguf::{Tensor, TensorInfo};
use ingle_graph::{Activation, Operand, Qkv, RopeLayout, Stage, Value};
use ingle_media::{Filter, RgbImage, Size};
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{SelfAttention, ffn},
    folder::{Rename, View},
    net::Net,
    rearrange::Runs,
    vision::{
        family::{Defaults, Family, ImageProcessor, Tower},
        import::Import,
        layout::{ImagePart, ImageRun},
        patches::Patches,
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "gemma4v",
    model_types: &["gemma4"],
    architectures: &["gemma4"],
    placeholder: "<|image|>",
    default_filter: Filter::Bicubic,
    modules: &["embed_vision."],
    tensors: &[TENSORS],
    defaults,
    import,
    build,
};

/// The key for the side of the pooling window, in patches.
const MERGE: &str = "projector.scale_factor";
/// The key for the tokens that an image is resized to fill.
const TOKENS: &str = "ingle.max_soft_tokens";
/// The key for whether an image's tokens attend to one another.
const BIDIRECTIONAL: &str = "ingle.bidirectional";
const ROPE_BASE: f64 = 100.0;

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    net.ignore_all(&["a.", "mm.a."]);
    // Of the published models, the large ones both standardize and attend bidirectionally, and the small ones do neither.
    let bidirectional = net.optional(BIDIRECTIONAL)?.unwrap_or(net.has("v.std_bias"));
    let mut patches = Patches::with_axis_positions(net, FAMILY.default_filter)?.signed();
    patches.merge = net.optional_size(MERGE)?.unwrap_or(3);
    let longest_side = patches.axis_positions() / patches.merge;
    if longest_side == 0 {
        return Err(net.bad_value(MERGE, patches.merge, "at most the positions that are learned"));
    }

    let rope = vit::rope_2d(net, RopeLayout::Halves, ROPE_BASE, 0.0)?;
    let attention = SelfAttention { scoring: 1.0.into(), ..SelfAttention::bidirectional(net, Some(&rope))? };
    let mut hidden = vit::embed(net, &patches)?;
    for index in 0..net.size("block_count")? {
        net.enter_layer(format!("v.blk.{index}."));
        hidden = layer(net, &attention, hidden)?;
    }
    net.enter("");
    let embeddings = project(net, &patches, hidden)?;

    let tokens = net.optional_size(TOKENS)?.unwrap_or(280);
    let processor = Gemma4 { unit: patches.unit(), tokens, longest_side, bidirectional, filter: patches.filter };
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: 0 })
}

fn layer(net: &mut Net, attention: &SelfAttention, hidden: Value) -> Result<Value, ModelError> {
    let width = net.width(hidden);
    let normed = net.rms_norm("ln1", hidden)?;
    let query = rotated_heads(net, "attn_q", normed, attention.heads, attention.head_size)?;
    let key = rotated_heads(net, "attn_k", normed, attention.kv_heads, attention.head_size)?;
    let value = clipped_linear(net, "attn_v", normed, attention.kv_heads * attention.head_size)?;
    let value = net.rms_norm_with(vec![1.0; attention.head_size].into(), value)?;
    let attended = attention.attend(net, Qkv { query, key, value })?;
    let update = clipped_linear(net, "attn_out", attended, width)?;
    let update = net.rms_norm("attn_post_norm", update)?;
    let hidden = net.add(hidden, update, 1.0);

    let normed = net.rms_norm("ln2", hidden)?;
    let intermediate_size = net.size("feed_forward_length")?;
    let gate = clipped_linear(net, "ffn_gate", normed, intermediate_size)?;
    let up = clipped_linear(net, "ffn_up", normed, intermediate_size)?;
    let gated = net.gated_by(gate, up, ffn::GEGLU);
    let update = clipped_linear(net, "ffn_down", gated, width)?;
    let update = net.rms_norm("ffn_post_norm", update)?;
    Ok(net.add(hidden, update, 1.0))
}

/// Normed queries or keys, in the order that [`vit::rope_2d`] rotates. As stored, a head's first half rotates within
/// itself by the column, and its second half by the row.
fn rotated_heads(net: &mut Net, name: &str, input: Value, heads: usize, size: usize) -> Result<Value, ModelError> {
    let quarters = |start: usize| [2, 0, 3, 1].map(|nth| start + nth * size / 4..start + (nth + 1) * size / 4);
    let gain = net.vector(&format!("{name}_norm.weight"), size)?;
    let gain = quarters(0).into_iter().flatten().map(|element| gain[element]).collect();
    let projected = clipped_rows(net, name, input, (0..heads).flat_map(|head| quarters(head * size)).collect())?;
    net.rms_norm_with(gain, projected)
}

/// Pools each square of patches, and takes it to the text model's width.
fn project(net: &mut Net, patches: &Patches, states: Value) -> Result<Value, ModelError> {
    const PROJECTION: &str = "mm.input_projection";
    let width = net.width(states);
    let merged = vit::merge_patches(net, patches, states);
    let count = patches.merge.pow(2);
    let sum = net.sum(merged, count);
    let mut pooled = net.scale(sum, (width as f32).sqrt() / count as f32);
    if let Some(bias) = net.optional_vector("v.std_bias", width)? {
        let scale = Operand::Vector(net.vector("v.std_scale", width)?);
        let centered = net.bias(pooled, bias.iter().map(|bias| -bias).collect());
        pooled = net.stage("standardized", centered, Stage::Multiply(scale));
    }
    let normed = net.rms_norm_with(vec![1.0; width].into(), pooled)?;
    clipped_linear(net, PROJECTION, normed, net.rows(&format!("{PROJECTION}.weight")).unwrap_or(1))
}

fn clipped_linear(net: &mut Net, name: &str, input: Value, rows: usize) -> Result<Value, ModelError> {
    clipped_rows(net, name, input, std::iter::once(0..rows).collect())
}

/// A linear layer with its `rows` in the given order. The small models were trained with its input and output clipped.
fn clipped_rows(net: &mut Net, name: &str, input: Value, rows: Runs) -> Result<Value, ModelError> {
    let input = clip(net, &format!("{name}.input"), input)?;
    let [output] = net.linear_parts(name, input, [rows])?;
    clip(net, &format!("{name}.output"), output)
}

/// Clips `input` to between the tensors `name_min` and `name_max`, if there are such.
fn clip(net: &mut Net, name: &str, input: Value) -> Result<Value, ModelError> {
    let Some(least) = net.optional_vector(&format!("{name}_min"), 1)?.map(|bound| bound[0]) else { return Ok(input) };
    let most = net.vector(&format!("{name}_max"), 1)?[0];
    if least <= f32::MIN && most >= f32::MAX {
        return Ok(input);
    }
    // The graph's clamp is about zero, and moving a value there and back from far away would round it.
    let middle = least.midpoint(most);
    if !(least <= most && middle.abs() <= 1024.0) {
        return Err(ModelError::Unsupported(format!("clipping {name} to from {least} to {most}")));
    }
    let shift = |by| Stage::Add { scale: 1.0, operand: Operand::Constant(by) };
    let centered = net.stage("centered", input, shift(-middle));
    let clamped = net.activate(centered, Activation::Clamp(most - middle));
    Ok(net.stage("clipped", clamped, shift(middle)))
}

struct Gemma4 {
    /// Pixels along the side of the square that makes one image token.
    unit: usize,
    tokens: usize,
    /// The most tokens along a side that there are position embeddings for.
    longest_side: usize,
    bidirectional: bool,
    filter: Filter,
}

impl Gemma4 {
    /// The largest grid of about the image's aspect ratio within the budget of tokens. A small image is enlarged.
    fn grid(&self, size: Size, max_tokens: Option<usize>) -> Size {
        let tokens = self.tokens_per_tile(max_tokens);
        let unit = self.unit as f64;
        let factor = (tokens as f64 * unit * unit / (size.width as f64 * size.height as f64)).sqrt();
        size.map(|length| ((factor * length as f64 / unit) as usize).clamp(1, tokens.min(self.longest_side)))
    }
}

impl ImageProcessor for Gemma4 {
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart> {
        let count = self.grid(size, max_tokens).area();
        vec![
            ImagePart::Text("<|image>".into()),
            ImagePart::Tokens(ImageRun { bidirectional: self.bidirectional, ..ImageRun::plain(count) }),
            ImagePart::Text("<image|>".into()),
        ]
    }

    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage> {
        vec![image.resized(self.grid(image.size, max_tokens).map(|count| count * self.unit), self.filter)]
    }

    /// The models were trained on budgets of up to 1120 tokens, so a user's limit may also raise it.
    fn tokens_per_tile(&self, max_tokens: Option<usize>) -> usize {
        max_tokens.unwrap_or(self.tokens).min(1120)
    }
}

fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "num_hidden_layers": 16, "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12,
        "num_key_value_heads": 12, "head_dim": 64, "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6,
    });
    Defaults { vision, processor: json!({"do_normalize": false, "max_soft_tokens": 280}) }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    let vision = import.vision;
    vision.require("hidden_activation", &"gelu_pytorch_tanh".into())?;
    import.require_rope_base(ROPE_BASE)?;
    import.sizes(&[
        ("num_hidden_layers", "block_count"),
        ("num_attention_heads", "attention.head_count"),
        ("num_key_value_heads", "attention.head_count_kv"),
        ("head_dim", "attention.key_length"),
        ("pooling_kernel_size", MERGE),
    ])?;
    import.set("attention.layer_norm_epsilon", vision.factor("rms_norm_eps")? as f32);
    // Nothing depends on this size, but llama.cpp needs one.
    import.set("image_size", 224_u32);
    import.set(TOKENS, import.processor.size("max_soft_tokens")?);
    import.projection("embed_vision.embedding_projection.weight", 1)?;

    let text = import.config.section("text_config")?.unwrap_or(import.config);
    // An image's rows take the per-layer embeddings of this token.
    text.require("pad_token_id", &0.into())?;
    import.set(BIDIRECTIONAL, text.text("use_bidirectional_attention")? == Some("vision"));
    let patch_size = vision.size("patch_size")? as usize;
    for tensor in &mut import.tensors {
        tensor.info.name = tensor.info.name.replace(".linear.", ".");
        if tensor.info.shape.is_empty() {
            tensor.info.shape.push(1);
        } else if tensor.info.name == "patch_embedder.input_proj.weight" {
            as_convolution(tensor, patch_size);
        }
    }
    Ok(())
}

/// Makes the patch embedding a convolution, whose kernels go channel by channel. A folder's go pixel by pixel.
fn as_convolution(Tensor { info: TensorInfo { format, shape, .. }, data }: &mut Tensor, side: usize) {
    let &[columns, rows] = &shape[..] else { return };
    if !format.is_float() || side.checked_mul(side).and_then(|area| area.checked_mul(3)) != Some(columns) {
        return;
    }
    let element = format.row_bytes(1);
    let by_channel = data.chunks(columns * element).flat_map(|kernel| {
        (0..3).flat_map(move |channel| kernel.chunks(element).skip(channel).step_by(3).flatten().copied())
    });
    *data = Vec::from_iter(by_channel).into();
    *shape = vec![side, side, 3, rows];
}

const TENSORS: &[Rename] = &[
    ("patch_embedder.input_proj", "v.patch_embd", View::Whole),
    ("patch_embedder.position_embedding_table", "v.position_embd", View::Whole),
    ("encoder.layers.#.input_layernorm", "v.blk.#.ln1", View::Whole),
    ("encoder.layers.#.self_attn.q_proj", "v.blk.#.attn_q", View::Whole),
    ("encoder.layers.#.self_attn.k_proj", "v.blk.#.attn_k", View::Whole),
    ("encoder.layers.#.self_attn.v_proj", "v.blk.#.attn_v", View::Whole),
    ("encoder.layers.#.self_attn.q_norm", "v.blk.#.attn_q_norm", View::Whole),
    ("encoder.layers.#.self_attn.k_norm", "v.blk.#.attn_k_norm", View::Whole),
    ("encoder.layers.#.self_attn.o_proj", "v.blk.#.attn_out", View::Whole),
    ("encoder.layers.#.post_attention_layernorm", "v.blk.#.attn_post_norm", View::Whole),
    ("encoder.layers.#.pre_feedforward_layernorm", "v.blk.#.ln2", View::Whole),
    ("encoder.layers.#.mlp.gate_proj", "v.blk.#.ffn_gate", View::Whole),
    ("encoder.layers.#.mlp.up_proj", "v.blk.#.ffn_up", View::Whole),
    ("encoder.layers.#.mlp.down_proj", "v.blk.#.ffn_down", View::Whole),
    ("encoder.layers.#.post_feedforward_layernorm", "v.blk.#.ffn_post_norm", View::Whole),
    ("std_bias", "v.std_bias.", View::Whole),
    ("std_scale", "v.std_scale.", View::Whole),
    ("embed_vision.embedding_projection", "mm.input_projection", View::Whole),
];
