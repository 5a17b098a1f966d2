//! LLaVA 1.5 and Moondream 2: one tile, and a two-layer MLP on each patch. LLaVA 1.6 adds a [grid](super::llava_grid).

use ingle_graph::{Activation, Value};
use serde_json::{Value as Json, json};

use super::{Defaults, ImageProcessor, Loaded, ProjectorType, gemma3, llava_grid, mlp};
use crate::{
    ModelError,
    net::Net,
    vision::{
        ImagePart, ImageRun,
        import::Import,
        patches::Patches,
        raster::{Raster, Size},
        resample::Filter,
    },
};

pub static PROJECTOR_TYPE: ProjectorType = ProjectorType {
    name: "mlp",
    model_types: &["llava", "llava_next"],
    architectures: &["llama", "phi2", "phi3", "qwen2"],
    placeholder: "<image>",
    merge_key: "projector.scale_factor",
    default_merge: 1,
    filter: Filter::Bicubic,
    has_rope: false,
    defaults,
    import,
    load,
};

pub const VICUNA: &str = "{% for message in messages %}\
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

fn load(net: &mut Net, patches: &Patches, states: Value, _: &[usize]) -> Result<Loaded, ModelError> {
    // Only Moondream has neither a class token nor a layer to stop at.
    let is_moondream = patches.class.is_none() && net.setting("feature_layer").is_none();
    let (activation, template) =
        if is_moondream { (Activation::GeluTanh, MOONDREAM) } else { (Activation::Gelu, VICUNA) };
    let output = mlp(net, ["mm.0", "mm.2"], states, activation)?;
    let width = net.width(output);
    if let Some(grid) = llava_grid::load(net, patches, width)? {
        return Ok(Loaded { image_processor: Box::new(grid), embeddings: output });
    }
    let Patches { tile, filter, .. } = *patches;
    let processor =
        Llava { tile, tokens: patches.tokens_per_side().pow(2), filter, crops: patches.class.is_some(), template };
    Ok(Loaded { image_processor: Box::new(processor), embeddings: output })
}

impl ImageProcessor for Llava {
    fn layout(&self, _: Size, _: Option<usize>) -> Vec<ImagePart> {
        vec![ImagePart::Tokens(ImageRun::plain(self.tokens))]
    }

    fn tiles(&self, image: &Raster, _: Option<usize>) -> Vec<Raster> {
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
        return gemma3::defaults(config);
    }
    let vision = json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu",
    });
    let processor =
        json!({"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]});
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
    import.set("feature_layer", vec![layers as i32]);
    let layer = |name: &str| name.strip_prefix("encoder.layers.")?.split_once('.')?.0.parse::<u32>().ok();
    let is_skipped = |name: &str| {
        name.starts_with("post_layernorm.") || layer(name).is_some_and(|layer| (layers..stored).contains(&layer))
    };
    import.tensors.retain(|tensor| !is_skipped(&tensor.info.name));
    Ok(())
}
