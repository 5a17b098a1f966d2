//! Tiny vision-language models, from the file that `crates/models/tests/fixtures/generate_images.py` writes.

use ingle_graph::{Backend, Task};
use ingle_media::{RgbImage, Size};
use ingle_models::{MediaEncoder, MediaInput, Pass, ProcessedImage, Projector, ports};
use serde_json::Value;

use crate::{Tiny, fixture::seeded};

/// Each model's config and shapes, with what `transformers` computes for it.
pub fn vision_cases() -> Vec<Value> {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/fixtures/expected/images.json");
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// The RGB bytes of an image in which no two parts are alike.
pub fn test_image(width: usize, height: usize) -> Vec<u8> {
    let byte =
        |x: usize, y: usize, channel: usize| (x * x * (channel + 1) + 7 * y * y + 3 * x * y + 90 * channel) as u8;
    (0..3 * width * height).map(|index| byte(index / 3 % width, index / 3 / width, index % 3)).collect()
}

/// The [`test_image`] of this size, prepared for `projector`.
pub fn prepared_test_image(projector: &Projector, width: usize, height: usize) -> ProcessedImage {
    projector.prepare(&RgbImage::new(Size { width, height }, test_image(width, height)))
}

/// The embeddings of all the tokens that stand for `input` in a prompt.
pub fn encode(backend: &dyn Backend, encoder: &dyn MediaEncoder, input: &dyn MediaInput) -> Vec<f32> {
    let program = &mut *backend.compile(&encoder.graph().clone().fused(), encoder.limits()).unwrap();
    let mut embeddings = Vec::new();
    for index in 0..input.pass_count() {
        let Pass { step, inputs } = input.pass(index);
        let inputs = Vec::from_iter(inputs.iter().map(|(name, rows)| (*name, &rows[..])));
        let mut task = Task::start(program, ports::ENCODER, step, &inputs).unwrap();
        embeddings.extend(task.read(program, ports::EMBEDDINGS).unwrap());
    }
    input.arrange(embeddings)
}

/// A BMP file of RGB `pixels`, whose `width` is a multiple of 4 so that rows need no padding.
pub fn bitmap(pixels: &[u8], width: usize) -> Vec<u8> {
    let len = pixels.len() as i32;
    let width = width as i32;
    let header = [54 + len, 0, 54, 40, width, -len / 3 / width, 24 << 16 | 1, 0, 0, 0, 0, 0, 0];
    let bgr = pixels.chunks(3).flat_map(|pixel| pixel.iter().rev().copied());
    [b'B', b'M'].into_iter().chain(header.into_iter().flat_map(i32::to_le_bytes)).chain(bgr).collect()
}

impl Tiny {
    /// One of the [`vision_cases`], such as `smolvlm`, `llava`, `gemma3` or `qwen3vl`. Its tiles have 16 × 16 pixels.
    pub fn vision(name: &str) -> Self {
        let case = vision_cases().into_iter().find(|case| case["name"] == name).unwrap_or_else(|| panic!("no {name}"));
        seeded(&case["config"], case["shapes"].as_object().unwrap().clone(), &case["gains"])
    }
}
