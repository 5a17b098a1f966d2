//! Gemma 3: the image as one square tile, whose patches are average-pooled. Its tokens attend to one another
//! bidirectionally.

use ingle_graph::Value;
use serde_json::{Value as Json, json};

use super::{Defaults, ImageProcessor, Loaded, ProjectorType};
use crate::{
    ModelError,
    net::{Net, NormKind},
    rearrange,
    vision::{
        ImagePart, ImageRun,
        import::Import,
        patches::Patches,
        raster::{Raster, Size},
        resample::Filter,
    },
};

pub static PROJECTOR_TYPE: ProjectorType = ProjectorType {
    name: "gemma3",
    model_types: &["gemma3"],
    architectures: &["gemma3"],
    placeholder: "<start_of_image>",
    merge_key: "projector.scale_factor",
    default_merge: 4,
    filter: Filter::Bilinear,
    has_rope: false,
    defaults,
    import,
    load,
};

struct Gemma3 {
    tile: usize,
    tokens: usize,
    filter: Filter,
}

fn load(net: &mut Net, patches: &Patches, states: Value, _: &[usize]) -> Result<Loaded, ModelError> {
    const MATRIX: &str = "mm.input_projection.weight";
    let width = net.size("embedding_length")?;
    let count = patches.merge.pow(2);
    let each: Vec<_> = (0..count).map(|patch| net.slice(states, Some(patch * width..(patch + 1) * width))).collect();
    let sum = each[1..].iter().fold(each[0], |sum, &state| net.add(sum, state, 1.0));
    let mean = net.scale(sum, 1.0 / count as f32);
    let gain = net.vector("mm.soft_emb_norm.weight", width)?;
    let epsilon = net.epsilon(NormKind::LayerNorm)?;
    let normed = net.norm(mean, ingle_graph::Norm { gain, epsilon, centered: false });

    // It is stored with a column for each output.
    let outputs = net.shape(MATRIX).and_then(|shape| shape.first()).map_or(1, |&columns| columns.max(1));
    let matrix = rearrange::transposed(&net.take(MATRIX, &[outputs, width])?.weight);
    let matrix = net.weight(matrix);
    let processor = Gemma3 { tile: patches.tile, tokens: patches.tokens_per_side().pow(2), filter: patches.filter };
    Ok(Loaded { image_processor: Box::new(processor), embeddings: net.matmul(normed, matrix, None) })
}

impl ImageProcessor for Gemma3 {
    fn layout(&self, _: Size, _: Option<usize>) -> Vec<ImagePart> {
        vec![
            ImagePart::Text("\n\n<start_of_image>".into()),
            ImagePart::Tokens(ImageRun { bidirectional: true, ..ImageRun::plain(self.tokens) }),
            ImagePart::Text("<end_of_image>\n\n".into()),
        ]
    }

    fn tiles(&self, image: &Raster, _: Option<usize>) -> Vec<Raster> {
        vec![image.resized(Size::square(self.tile), self.filter)]
    }

    fn tokens_per_tile(&self, _: Option<usize>) -> usize {
        self.tokens
    }
}

/// The defaults of SigLIP and its image processor.
pub fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6,
    });
    Defaults { vision, processor: json!({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}) }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    const MATRIX: &str = "multi_modal_projector.mm_input_projection_weight";
    import.tower(MATRIX)?;
    import.projection(MATRIX, 0)?;
    import.require_tile_size("size")?;
    import.processor.require("do_pan_and_scan", &false.into())?;
    let side = import.vision.size("image_size")? / import.vision.size("patch_size")?;
    let tokens = import.config.optional_size("mm_tokens_per_image")?.unwrap_or(256);
    if tokens.isqrt().pow(2) != tokens || !side.is_multiple_of(tokens.isqrt()) {
        return Err(ModelError::bad_value("mm_tokens_per_image", tokens, format!("the square of a divisor of {side}")));
    }
    import.set(PROJECTOR_TYPE.merge_key, side / tokens.isqrt());
    Ok(())
}
