//! LLaVA 1.5 and Moondream 2: one tile through CLIP (Radford et al., 2021) or SigLIP, and a two-layer MLP on each
//! patch. LLaVA 1.6 adds a [grid](super::llava_grid).

use ingle_graph::{Activation, Value};
use ingle_media::{Filter, RgbImage, Size};
use serde_json::{Value as Json, json};

use super::{llava_grid, siglip};
use crate::{
    ModelError,
    blocks::SelfAttention,
    folder::{Rename, View},
    net::Net,
    vision::{
        family::{Defaults, Family, ImageProcessor, Tower},
        import::{CLIP_MEAN, CLIP_STD, Import},
        layout::{ImagePart, ImageRun},
        patches::Patches,
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "mlp",
    model_types: &["llava", "llava_next"],
    architectures: &["llama", "phi2", "phi3", "qwen2"],
    placeholder: "<image>",
    default_filter: Filter::Bicubic,
    modules: &["multi_modal_projector.", "image_newline"],
    tensors: &[siglip::TENSORS, TENSORS],
    defaults,
    import,
    build,
};

/// The key for the number of the layer whose states the projector takes.
const FEATURE_LAYER: &str = "feature_layer";

const VICUNA: &str = "{% for message in messages %}\
    {% if message.role == 'user' %}USER: {{ message.content }} \
    {% elif message.role == 'assistant' %}ASSISTANT: {{ message.content | trim }}{{ eos_token }}\
    {% else %}{{ message.content }} {% endif %}\
    {% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}";

/// Moondream's chat template, in which images come before the question.
const MOONDREAM: &str = "{% for message in messages %}\
    {% if message.role == 'user' %}{% set texts = message.content.split('<image>') %}\
    {% for _ in texts[1:] %}<image>{% endfor %}{{ '\n\nQuestion: ' + texts | join | trim }}\
    {% elif message.role == 'assistant' %}{{ '\n\nAnswer: ' + message.content | trim }}\
    {% else %}{{ message.content }}{% endif %}\
    {% endfor %}{% if add_generation_prompt %}{{ '\n\nAnswer:' }}{% endif %}";

struct Llava {
    tile: usize,
    tokens: usize,
    filter: Filter,
    /// Whether the image is centre-cropped, as CLIP's processor does. SigLIP's squeezes all of it in.
    crops: bool,
    template: &'static str,
}

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    let class_embedding = net.optional_vector("v.class_embd", net.size("embedding_length")?)?;
    let is_clip = class_embedding.is_some();
    let patches = Patches::load(net, FAMILY.default_filter, class_embedding)?;
    // Only Moondream has neither a class token nor a layer to stop at.
    let is_moondream = !is_clip && net.setting(FEATURE_LAYER).is_none();
    let stored_layers = net.size("block_count")?;
    let layers = match net.optional::<&[i32]>(FEATURE_LAYER)? {
        Some(&[last]) if (1..=stored_layers as i32).contains(&last) => last as usize,
        Some(layers) => return Err(ModelError::Unsupported(format!("{} = {layers:?}", net.full_key(FEATURE_LAYER)))),
        // llama.cpp leaves out this type's last layer, so Moondream's files end in a spare one. LLaVA's do not.
        None => stored_layers - usize::from(is_moondream),
    };
    net.ignore_numbered("v.blk.", layers..stored_layers);

    let attention = SelfAttention::bidirectional(net, None)?;
    let embedded = vit::embed(net, &patches)?;
    let mut hidden = optional_norm(net, "v.pre_ln", embedded)?;
    for layer in 0..layers {
        hidden = vit::layer(net, layer, &attention, hidden)?;
    }
    hidden = optional_norm(net, "v.post_ln", hidden)?;
    let activation = if is_moondream { Activation::GeluTanh } else { Activation::Gelu };
    let embeddings = vit::projector_mlp(net, hidden, activation)?;

    let image_processor: Box<dyn ImageProcessor> = match llava_grid::load(net, &patches, embeddings, VICUNA)? {
        Some(grids) => Box::new(grids),
        None => Box::new(Llava {
            tile: patches.tile,
            tokens: patches.tokens_per_side().pow(2),
            filter: patches.filter,
            crops: is_clip,
            template: if is_moondream { MOONDREAM } else { VICUNA },
        }),
    };
    Ok(Tower { image_processor, patches, embeddings, deepstack_layers: 0 })
}

fn optional_norm(net: &mut Net, name: &str, hidden: Value) -> Result<Value, ModelError> {
    if net.has(&format!("{name}.weight")) { net.layer_norm(name, hidden) } else { Ok(hidden) }
}

impl ImageProcessor for Llava {
    fn layout(&self, _: Size, _: Option<usize>) -> Vec<ImagePart> {
        vec![ImagePart::Tokens(ImageRun::plain(self.tokens))]
    }

    fn tiles(&self, image: &RgbImage, _: Option<usize>) -> Vec<RgbImage> {
        let shorter = image.size.width.min(image.size.height);
        let size = image.size.map(|length| if self.crops { self.tile * length / shorter } else { self.tile });
        vec![image.resize_and_crop(size, Size::square(self.tile), self.filter)]
    }

    fn tokens_per_tile(&self, _: Option<usize>) -> usize {
        self.tokens
    }

    fn chat_template(&self) -> Option<&'static str> {
        Some(self.template)
    }
}

fn is_siglip(config: &Json) -> bool {
    config["vision_config"]["model_type"] == "siglip_vision_model"
}

fn defaults(config: &Json) -> Defaults {
    if is_siglip(config) {
        return siglip::defaults(config);
    }
    let vision = json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu",
    });
    let processor = json!({"image_mean": CLIP_MEAN, "image_std": CLIP_STD});
    Defaults { vision, processor }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    let is_siglip = is_siglip(import.config.0);
    import.vision.require_one_of("model_type", &["clip_vision_model", "siglip_vision_model"])?;
    config.require("projector_hidden_act", &"gelu".into())?;
    config.require("vision_feature_select_strategy", &if is_siglip { "full" } else { "default" }.into())?;
    import.tower("multi_modal_projector.linear_2.weight")?;
    import.require_tile_size("size")?;
    import.require_tile_size("crop_size")?;
    import.metadata.set("clip.has_llava_projector", true);
    if import.model_type == "llava_next" {
        llava_grid::import(import)?;
    } else {
        import.processor.require("do_pad", &false.into())?;
        import.processor.require("do_center_crop", &(!is_siglip).into())?;
    }

    // The states after one of the layers are taken as they are, and all that comes later is left out.
    let stored = import.vision.size("num_hidden_layers")?;
    let wanted = config.get("vision_feature_layer").cloned();
    let wanted = wanted.unwrap_or(json!(-2));
    let layers = wanted.as_i64().map(|layer| if layer < 0 { layer + 1 + i64::from(stored) } else { layer });
    let layers = layers.filter(|layers| (1..=i64::from(stored)).contains(layers));
    let layers = layers.ok_or_else(|| ModelError::Unsupported(format!("vision_feature_layer = {wanted}")))? as u32;
    import.set("block_count", layers);
    import.set(FEATURE_LAYER, vec![layers as i32]);
    let layer = |name: &str| name.strip_prefix("encoder.layers.")?.split_once('.')?.0.parse::<u32>().ok();
    let is_skipped = |name: &str| {
        name.starts_with("post_layernorm.") || layer(name).is_some_and(|layer| (layers..stored).contains(&layer))
    };
    import.tensors.retain(|tensor| !is_skipped(&tensor.info.name));
    Ok(())
}

const TENSORS: &[Rename] = &[
    ("embeddings.class_embedding", "v.class_embd.", View::Whole),
    ("pre_layrnorm", "v.pre_ln", View::Whole),
    ("multi_modal_projector.linear_1", "mm.0", View::Whole),
    ("multi_modal_projector.linear_2", "mm.2", View::Whole),
    ("image_newline", "model.image_newline.", View::Whole),
];
