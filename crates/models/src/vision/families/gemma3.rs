//! Gemma 3: the image as one square tile, whose patches are average-pooled. Its tokens attend to one another
//! bidirectionally.

use ingle_graph::Norm;
use ingle_media::{Filter, RgbImage, Size};

use super::siglip;
use crate::{
    ModelError,
    folder::{Rename, View},
    net::{Net, NormKind},
    rearrange,
    vision::{
        family::{Family, ImageProcessor, Tower},
        import::Import,
        layout::{ImagePart, ImageRun},
        patches::Patches,
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "gemma3",
    model_types: &["gemma3"],
    architectures: &["gemma3"],
    placeholder: "<start_of_image>",
    default_filter: Filter::Bilinear,
    modules: &["multi_modal_projector."],
    tensors: &[siglip::TENSORS, TENSORS],
    defaults: siglip::defaults,
    import,
    build,
};

/// The key for the side of the pooling window, in patches.
const MERGE: &str = "projector.scale_factor";

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    const MATRIX: &str = "mm.input_projection.weight";
    let patches = Patches::load(net, FAMILY.default_filter, None)?.merged(net, MERGE, 4)?;
    let states = siglip::build(net, &patches)?;
    let width = net.width(states);

    let merged = vit::merge_patches(net, &patches, states);
    let pooled = patches.merge.pow(2);
    let sum = net.sum(merged, pooled);
    let mean = net.scale(sum, 1.0 / pooled as f32);
    let gain = net.vector("mm.soft_emb_norm.weight", width)?;
    let epsilon = net.epsilon(NormKind::LayerNorm)?;
    let normed = net.norm(mean, Norm { gain, epsilon, centered: false });

    // The projection is stored with a column for each output.
    let outputs = net.shape(MATRIX).and_then(|shape| shape.first()).map_or(1, |&columns| columns.max(1));
    let matrix = rearrange::transposed(&net.take(MATRIX, &[outputs, width])?.weight);
    let matrix = net.weight(matrix);
    let embeddings = net.matmul(normed, matrix, None);

    let processor = Gemma3 { tile: patches.tile, tokens: patches.tokens_per_side().pow(2), filter: patches.filter };
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: 0 })
}

struct Gemma3 {
    tile: usize,
    tokens: usize,
    filter: Filter,
}

impl ImageProcessor for Gemma3 {
    fn layout(&self, _: Size, _: Option<usize>) -> Vec<ImagePart> {
        vec![
            ImagePart::Text("\n\n<start_of_image>".into()),
            ImagePart::Tokens(ImageRun { bidirectional: true, ..ImageRun::plain(self.tokens) }),
            ImagePart::Text("<end_of_image>\n\n".into()),
        ]
    }

    fn tiles(&self, image: &RgbImage, _: Option<usize>) -> Vec<RgbImage> {
        vec![image.resized(Size::square(self.tile), self.filter)]
    }

    fn tokens_per_tile(&self, _: Option<usize>) -> usize {
        self.tokens
    }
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
    import.set(MERGE, side / tokens.isqrt());
    Ok(())
}

const TENSORS: &[Rename] = &[
    ("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", View::PLUS_ONE),
    ("multi_modal_projector.mm_input_projection_weight", "mm.input_projection", View::Whole),
];
