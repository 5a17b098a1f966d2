//! Gemma 3: the picture as one square tile, whose squares of patches are averaged. Its rows all see one another.

use ingle_graph::Value;
use serde_json::{Value as Json, json};

use super::{Family, Kind, Loaded};
use crate::{
    Fault,
    net::{Net, Norming},
    rearrange,
    vision::{
        ImagePart, ImageRun,
        import::Import,
        patches::Patches,
        raster::{Raster, Size},
        resample::Filter,
    },
};

pub static KIND: Kind = Kind {
    name: "gemma3",
    model_types: &["gemma3"],
    architectures: &["gemma3"],
    placeholder: "<start_of_image>",
    merge: ("projector.scale_factor", 4),
    filter: Filter::Bilinear,
    has_rope: false,
    defaults,
    import,
    load,
};

struct Gemma3 {
    tile: usize,
    rows: usize,
    filter: Filter,
}

fn load(net: &mut Net, patches: &Patches, states: Value, _: &[usize]) -> Loaded {
    const MATRIX: &str = "mm.input_projection.weight";
    let (width, count) = (net.size("embedding_length")?, patches.merge.pow(2));
    let each: Vec<_> = (0..count).map(|patch| net.slice(states, Some(patch * width..(patch + 1) * width))).collect();
    let sum = each[1..].iter().fold(each[0], |sum, &state| net.add(sum, state, 1.0));
    let mean = net.scale(sum, 1.0 / count as f32);
    let (gain, epsilon) = (net.vector("mm.soft_emb_norm.weight", width)?, net.epsilon(Norming::Layer)?);
    let normed = net.norm(mean, ingle_graph::Norm { gain, epsilon, centered: false });

    // It is stored with a column for each output.
    let outputs = net.shape(MATRIX).and_then(|shape| shape.first()).map_or(1, |&columns| columns.max(1));
    let matrix = rearrange::transposed(&net.take(MATRIX, &[outputs, width])?.weight);
    let matrix = net.weight(matrix);
    let family = Gemma3 { tile: patches.tile, rows: patches.rows_along().pow(2), filter: patches.filter };
    Ok((Box::new(family), net.matmul(normed, matrix, None)))
}

impl Family for Gemma3 {
    fn layout(&self, _: Size, _: Option<usize>) -> Vec<ImagePart> {
        vec![
            ImagePart::Text("\n\n<start_of_image>".into()),
            ImagePart::Rows(ImageRun { open: true, ..ImageRun::plain(self.rows) }),
            ImagePart::Text("<end_of_image>\n\n".into()),
        ]
    }

    fn tiles(&self, picture: &Raster, _: Option<usize>) -> Vec<Raster> {
        vec![picture.resized([self.tile; 2], self.filter)]
    }

    fn tile_rows(&self, _: Option<usize>) -> usize {
        self.rows
    }
}

/// SigLIP's.
pub fn defaults(_: &Json) -> [Json; 2] {
    let vision = json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6,
    });
    [vision, json!({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]})]
}

fn import(import: &mut Import) -> Result<(), Fault> {
    const MATRIX: &str = "multi_modal_projector.mm_input_projection_weight";
    import.tower(MATRIX)?;
    import.projection(MATRIX, 0)?;
    import.insist_on_tile("size")?;
    import.processor.insist("do_pan_and_scan", &false.into())?;
    let side = import.vision.size("image_size")? / import.vision.size("patch_size")?;
    let rows = import.config.optional_size("mm_tokens_per_image")?.unwrap_or(256);
    if rows.isqrt().pow(2) != rows || !side.is_multiple_of(rows.isqrt()) {
        return Err(Fault::bad_value("mm_tokens_per_image", rows, format!("the square of a divisor of {side}")));
    }
    import.set(KIND.merge.0, side / rows.isqrt());
    Ok(())
}
