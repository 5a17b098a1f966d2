//! A model of random weights. All its matrices of one format are slices of one buffer, which repeats a few blocks.

use std::path::Path;

use ingle_engine::Random;
use ingle_gguf::{Bytes, OutputFile, TensorInfo, Writer};
use ingle_graph::Weight;
use ingle_models::{Source, Stored};
use ingle_quant::Format;
use sysinfo::System;

use super::Shape;
use crate::{
    Error, Progress,
    quantize::{self, Mix},
};

/// The weights in a run, which are whole blocks in every format.
const RUN_WEIGHTS: usize = 256;
/// The runs that are encoded. A prime, so that it takes this many rows for one to come again.
const RUNS: usize = 1021;

/// A known model's tensors in the formats of a type of file. Weights are made only when they are needed.
pub struct RandomModel {
    shape: Shape,
    mix: Mix,
    /// The model's keys and tensors, with empty matrices.
    outline: Source,
}

impl RandomModel {
    /// Outlines a model of `shape`, each of whose tensors gets the format that `quantize` would give it.
    pub fn new(shape: Shape, mix: Mix) -> Self {
        let empty = |(name, shape): (String, Vec<usize>)| {
            let [columns, rows, count] = [0, 1, 2].map(|axis| shape.get(axis).copied().unwrap_or(1));
            let matrices = vec![Bytes::from(Vec::new()); count];
            Stored { weight: Weight { name, format: Format::F32, rows, columns, matrices, deinterleaved: None }, shape }
        };
        let path = format!("{} {}", shape.name, mix.name).into();
        let tensors = shape.tensors().into_iter().map(empty);
        let mut outline = Source { path, metadata: shape.metadata(), tensors: tensors.collect() };
        mix.mark(&mut outline.metadata);
        let formats = quantize::formats(&outline, mix);
        for (tensor, format) in outline.tensors.iter_mut().zip(formats) {
            tensor.weight.format = format;
        }
        Self { shape, mix, outline }
    }

    fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.outline.tensors.iter().map(|tensor| &tensor.weight)
    }

    /// The size of the model's weights.
    pub fn bytes(&self) -> u64 {
        self.weights().map(|weight| (weight.matrices.len() * matrix_bytes(weight)) as u64).sum()
    }

    /// Each format in use, and the size of its buffer.
    fn buffer_sizes(&self) -> impl Iterator<Item = (Format, usize)> {
        Format::ALL.iter().filter_map(|&format| {
            let largest = self.weights().filter(|weight| weight.format == format).map(matrix_bytes).max()?;
            Some((format, largest + format.row_bytes(RUNS * RUN_WEIGHTS)))
        })
    }

    /// Refuses a model that this machine has too little memory to run.
    pub fn check_memory(&self) -> Result<(), Error> {
        let mut system = System::new();
        system.refresh_memory();
        let quota = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
        // The available memory is 0 where the system does not say.
        let available = system.available_memory();
        self.check_fits(if available == 0 { quota } else { available.min(quota) })
    }

    fn check_fits(&self, free: u64) -> Result<(), Error> {
        let needed = self.bytes() + self.buffer_sizes().map(|(_, bytes)| bytes as u64).sum::<u64>();
        let shape = self.shape.name;
        let mix = self.mix.name;
        if needed > free { Err(Error::ShapeTooLarge { shape, mix, needed, free }) } else { Ok(()) }
    }

    /// The model with its weights, which are the same every time.
    pub fn source(&self) -> Source {
        let mut random = Random::new(0);
        let mut source = self.outline.clone();
        // A bell curve whose variance lets a product keep the size of its input.
        let scale = (3.0 / self.shape.width as f64).sqrt();
        let bell = |_| (((0..4).map(|_| random.unit()).sum::<f64>() - 2.0) * scale) as f32;
        let values: Vec<f32> = (0..RUNS * RUN_WEIGHTS).map(bell).collect();
        for (format, bytes) in self.buffer_sizes() {
            let mut encoded = vec![0; format.row_bytes(values.len())];
            format.encode(&values, None, &mut encoded);
            let buffer = Bytes::from(encoded.repeat(bytes.div_ceil(encoded.len())));
            for Stored { shape, weight } in source.tensors.iter_mut().filter(|tensor| tensor.weight.format == format) {
                let bytes = matrix_bytes(weight);
                // A recurrent state must decay.
                let gain = if weight.name.ends_with("ssm_a") { -0.1_f32 } else { 1.0 };
                weight.matrices.fill_with(|| {
                    let start = format.row_bytes(random.below(RUNS) * RUN_WEIGHTS);
                    match shape[..] {
                        [len] => gain.to_le_bytes().repeat(len).into(),
                        _ => buffer.slice(start..start + bytes),
                    }
                });
            }
        }
        source
    }

    /// Writes the model as a GGUF file. `progress` counts the bytes of the tensors.
    pub fn save(&self, path: &Path, progress: Progress) -> Result<(), Error> {
        let file = OutputFile::create(path)?;
        let Source { metadata, tensors, .. } = self.source();
        let info = |Stored { shape, weight }: &Stored| TensorInfo {
            name: weight.name.clone(),
            format: weight.format,
            shape: shape.clone(),
        };
        let named = |error: ingle_gguf::Error| error.in_file(path);
        let mut writer = Writer::new(file, &metadata, &Vec::from_iter(tensors.iter().map(info))).map_err(named)?;
        let mut done = 0;
        let total = self.bytes();
        for matrix in tensors.iter().flat_map(|tensor| &tensor.weight.matrices) {
            writer.write(matrix).map_err(named)?;
            done += matrix.len() as u64;
            progress(done, total);
        }
        Ok(writer.finish().map_err(named)?.commit()?)
    }
}

fn matrix_bytes(weight: &Weight) -> usize {
    weight.rows * weight.format.row_bytes(weight.columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(shape: &str, mix: &str) -> RandomModel {
        RandomModel::new(shape.parse().unwrap(), mix.parse().unwrap())
    }

    #[test]
    fn products_keep_the_size_of_their_inputs_and_experts_differ() {
        for mix in ["Q4_K_M", "IQ2_XS"] {
            let source = model("granite-3.1-1b-a400m", mix).source();
            ingle_models::Model::build(&source).unwrap();
            for Stored { weight, .. } in source.tensors.iter().filter(|tensor| tensor.shape.len() > 1) {
                let row = weight.decode_row(0, weight.rows - 1);
                let gain = row.iter().map(|value| value * value).sum::<f32>() * 1024.0 / row.len() as f32;
                assert!((0.6..1.4).contains(&gain), "{}: {gain}", weight.name);
                let distinct: std::collections::HashSet<_> = weight.matrices.iter().map(|bytes| &bytes[..64]).collect();
                assert!(distinct.len() > weight.matrices.len() / 2, "{}", weight.name);
            }
        }
    }

    #[test]
    fn each_family_has_the_tensors_that_its_architecture_takes() {
        for shape in ["qwen3-0.6b", "qwen3.5-0.8b", "gemma-3-1b"] {
            ingle_models::Model::build(&model(shape, "Q4_0").source()).unwrap();
        }
    }

    #[test]
    fn a_model_needs_little_more_than_its_size_and_is_refused_without_that() {
        // As Q4_K_M, this model is a file of 42.5 GB.
        let model = model("llama-3-70b", "Q4_K_M");
        assert!(model.check_fits(45_000_000_000).is_ok());
        let message = model.check_fits(42_000_000_000).unwrap_err().to_string();
        assert!(message.starts_with("llama-3-70b as Q4_K_M needs 44.") && message.contains("42.0 GB"), "{message}");
    }
}
