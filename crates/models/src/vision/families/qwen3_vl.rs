//! Qwen3-VL and Qwen 3.5: one tile in the picture's own shape, whose rows keep their places in the text model's RoPE.

use ingle_gguf::{Tensor, TensorInfo};
use ingle_graph::{Activation, Value};
use serde_json::{Value as Json, json};

use super::{Family, Kind, Loaded, two_layers};
use crate::{
    Fault,
    net::Net,
    vision::{
        ImagePart, ImageRun,
        import::Import,
        patches::Patches,
        raster::{Raster, Size},
        resample::Filter,
    },
};

pub static KIND: Kind = Kind {
    name: "qwen3vl_merger",
    model_types: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
    architectures: &["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
    placeholder: "<|vision_start|><|image_pad|><|vision_end|>",
    merge: ("spatial_merge_size", 2),
    filter: Filter::Bicubic,
    has_rope: true,
    defaults,
    import,
    load,
};

/// The most rows of a picture, unless the user says. The published processors allow 16,384, and the tower's attention
/// grows with the square of that.
const USUAL_ROWS: usize = 1024;
/// The published processors' bounds on a picture's pixels, for files that have none.
const PIXELS: [usize; 2] = [1 << 16, 1 << 24];

struct Qwen3Vl {
    /// Pixels along the side of a row's square.
    unit: usize,
    /// The fewest and the most.
    pixels: [usize; 2],
    filter: Filter,
}

fn load(net: &mut Net, patches: &Patches, states: Value, deep: &[usize]) -> Loaded {
    let width = net.size("embedding_length")?;
    let part = |net: &mut Net, index: usize| {
        net.slice_in_parts(states, (1 + deep.len()) * width, index * width..(index + 1) * width)
    };
    let last = part(net, 0);
    let mut row = two_layers(net, ["mm.0", "mm.2"], last, Activation::Gelu)?;
    let text_width = net.width(row);
    for (index, layer) in deep.iter().enumerate() {
        net.enter(format!("v.deepstack.{layer}."));
        let states = part(net, 1 + index);
        let normed = net.layer_norm("norm", states)?;
        let raised = net.linear("fc1", normed, net.width(normed))?;
        let activated = net.activate(raised, Activation::Gelu);
        let projected = net.linear("fc2", activated, text_width)?;
        row = net.concat(row, projected);
    }
    let fewest = net.optional_size("image_min_pixels")?.unwrap_or(PIXELS[0]);
    let most = net.optional_size("image_max_pixels")?.unwrap_or(PIXELS[1]);
    Ok((Box::new(Qwen3Vl { unit: patches.size * patches.merge, pixels: [fewest, most], filter: patches.filter }), row))
}

impl Qwen3Vl {
    /// The columns and lines of rows that are nearest to the picture, within the bounds on its pixels.
    fn grid(&self, size: Size, most: Option<usize>) -> Size {
        let (unit, rows) = (self.unit as f64, self.tile_rows(most));
        let most = self.pixels[1].min(most.unwrap_or(USUAL_ROWS).saturating_mul(self.unit.pow(2))) as f64;
        let (fewest, lengths) = (most.min(self.pixels[0] as f64), size.map(|length| length as f64));
        let (pixels, nearest) = (lengths[0] * lengths[1], lengths.map(|length| (length / unit).round_ties_even()));
        let grid = match nearest[0] * nearest[1] * unit * unit {
            area if area > most => lengths.map(|length| (length / (pixels / most).sqrt() / unit).floor()),
            area if area < fewest => lengths.map(|length| (length * (fewest / pixels).sqrt() / unit).ceil()),
            _ => nearest,
        };
        // Rounding a very thin picture's shorter side up leaves less for its longer one.
        let shorter = (grid[0].min(grid[1]) as usize).clamp(1, rows.isqrt());
        let longer = (grid[0].max(grid[1]) as usize).clamp(1, rows / shorter);
        if size[0] >= size[1] { [longer, shorter] } else { [shorter, longer] }
    }
}

impl Family for Qwen3Vl {
    fn layout(&self, size: Size, most: Option<usize>) -> Vec<ImagePart> {
        let [columns, lines] = self.grid(size, most);
        vec![
            ImagePart::Text("<|vision_start|>".into()),
            ImagePart::Rows(ImageRun { grid: Some([lines, columns]), ..ImageRun::plain(lines * columns) }),
            ImagePart::Text("<|vision_end|>".into()),
        ]
    }

    fn tiles(&self, picture: &Raster, most: Option<usize>) -> Vec<Raster> {
        vec![picture.resized(self.grid(picture.size, most).map(|count| count * self.unit), self.filter)]
    }

    fn tile_rows(&self, most: Option<usize>) -> usize {
        most.unwrap_or(USUAL_ROWS).min(self.pixels[1] / self.unit.pow(2)).max(1)
    }
}

fn defaults(config: &Json) -> [Json; 2] {
    let is_deep = config["model_type"].as_str().is_some_and(|name| name.starts_with("qwen3_vl"));
    let vision = json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
        "spatial_merge_size": 2, "num_position_embeddings": 2304,
        "deepstack_visual_indexes": if is_deep { &[8, 16, 24][..] } else { &[] },
    });
    let size = json!({"shortest_edge": PIXELS[0], "longest_edge": PIXELS[1]});
    [vision, json!({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5], "size": size})]
}

fn import(import: &mut Import) -> Result<(), Fault> {
    const DEEP: &str = "deepstack_visual_indexes";
    let (vision, processor) = (import.vision, import.processor);
    vision.insist("in_channels", &3.into())?;
    vision.insist("temporal_patch_size", &2.into())?;
    vision.section("rope_parameters")?.unwrap_or(vision).insist("rope_theta", &1e4.into())?;
    import.sizes(&[("depth", "block_count"), ("num_heads", "attention.head_count"), (KIND.merge.0, KIND.merge.0)])?;
    import.projection("visual.merger.linear_fc2.weight", 1)?;
    import
        .set("image_size", vision.size("num_position_embeddings")?.isqrt().saturating_mul(vision.size("patch_size")?));
    import.set("attention.layer_norm_epsilon", 1e-6_f32);
    for (bound, edge) in [("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")] {
        let given = processor.optional_size(bound)?;
        import.set(
            &format!("image_{bound}"),
            given.map_or_else(|| processor.section("size")?.unwrap_or(processor).size(edge), Ok)?,
        );
    }

    let (layers, given) = (vision.size("depth")?, vision.get(DEEP).cloned().unwrap_or_default());
    let is_sound =
        |deep: &Vec<u32>| deep.is_sorted_by(|low, high| low < high) && deep.iter().all(|&layer| layer < layers);
    let deep = serde_json::from_value(given.clone()).ok().filter(is_sound);
    let deep = deep.ok_or_else(|| Fault::bad_value(DEEP, given, "some of the tower's layers, in order"))?;
    import.set("is_deepstack_layers", (0..layers).map(|layer| deep.contains(&layer)).collect::<Vec<_>>());
    // GGUF numbers these by the layer that they follow.
    let by_layer = |name: &str| {
        let (index, rest) = name.strip_prefix("visual.deepstack_merger_list.")?.split_once('.')?;
        Some(format!("visual.deepstack.{}.{rest}", deep.get(index.parse::<usize>().ok()?)?))
    };
    for Tensor { info, .. } in &mut import.tensors {
        info.name = by_layer(&info.name).unwrap_or_else(|| info.name.clone());
    }
    import.tensors = std::mem::take(&mut import.tensors).into_iter().flat_map(by_frame).collect();
    Ok(())
}

/// GGUF has the patches' convolution as one for each of its two frames. Any other tensor is as it is.
fn by_frame(tensor: Tensor) -> Vec<Tensor> {
    let Tensor { info: TensorInfo { name, format, shape }, data } = &tensor;
    let (&[across, down, 2, 3, rows], "visual.patch_embed.proj.weight", false) =
        (&shape[..], &name[..], data.is_empty())
    else {
        return vec![tensor];
    };
    let frame = |(frame, name): (usize, &str)| {
        let kernels: Vec<_> = data.chunks(format.row_bytes(across * down)).skip(frame).step_by(2).collect();
        let info = TensorInfo { name: name.into(), format: *format, shape: vec![across, down, 3, rows] };
        Tensor { info, data: kernels.concat().into() }
    };
    [&name[..], "visual.patch_embed.second_frame"].into_iter().enumerate().map(frame).collect()
}
