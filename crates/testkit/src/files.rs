//! Writes a tiny model as a safetensors folder or as a GGUF file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ingle_gguf::{TensorInfo, Writer};
use ingle_models::{MtpHead, Source, Stored};
use ingle_quant::Format;
use serde_json::{Map, json};

use crate::{Tensor, Tiny, tokenizer};

impl Tiny {
    /// Makes `folder` and gives it back: config, BF16 weights, tokenizer and chat template.
    pub fn write_folder(&self, folder: impl Into<PathBuf>) -> PathBuf {
        let folder = folder.into();
        fs::create_dir_all(&folder).unwrap();
        let write = |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).unwrap();
        for (name, contents) in tokenizer::files().into_iter().chain([("config.json", self.config.clone())]) {
            write(name, format!("{contents:#}\n").as_bytes());
        }
        if let Some(settings) = self.config.get("preprocessor") {
            write("preprocessor_config.json", settings.to_string().as_bytes());
        }
        if self.shards == 1 {
            write("model.safetensors", &safetensors(self.tensors.iter()));
            return folder;
        }
        let mut places = Map::new();
        for shard in 0..self.shards {
            let name = format!("model-{:05}-of-{:05}.safetensors", shard + 1, self.shards);
            let tensors = self.tensors.iter().skip(shard).step_by(self.shards);
            places.extend(tensors.clone().map(|tensor| (tensor.name.clone(), name.as_str().into())));
            write(&name, &safetensors(tensors));
        }
        write("model.safetensors.index.json", json!({"weight_map": places}).to_string().as_bytes());
        folder
    }

    /// Makes `folder` as sentence-transformers would, with mean pooling and then a `Dense` module for each of `widths`.
    /// Those have biases and a tanh.
    pub fn write_with_dense(&self, folder: impl Into<PathBuf>, widths: &[usize]) -> PathBuf {
        let folder = self.write_folder(folder);
        let mut modules = Vec::new();
        let mut add = |kind: &str, config: serde_json::Value| {
            let path = format!("{}_{kind}", modules.len() + 1);
            modules.push(json!({"type": format!("sentence_transformers.models.{kind}"), "path": path}));
            let own = folder.join(path);
            fs::create_dir(&own).unwrap();
            fs::write(own.join("config.json"), config.to_string()).unwrap();
            own
        };
        add("Pooling", json!({"pooling_mode": "mean"}));
        let mut inputs = self.config["hidden_size"].as_u64().unwrap() as usize;
        for &outputs in widths {
            let own = add("Dense", json!({"in_features": inputs, "out_features": outputs}));
            let weight = Tensor::seeded("linear.weight", &[outputs, inputs]);
            let bias = Tensor::seeded("linear.bias", &[outputs]);
            fs::write(own.join("model.safetensors"), safetensors([weight, bias].iter())).unwrap();
            inputs = outputs;
        }
        fs::write(folder.join("modules.json"), json!(modules).to_string()).unwrap();
        folder
    }

    /// Writes `file` and gives it back. Each matrix that `format` fits is in it, except routers. The rest is F32.
    pub fn write_gguf(&self, file: impl Into<PathBuf>, format: Format) -> PathBuf {
        let file = file.into();
        let scratch = tempfile::tempdir().unwrap();
        fs::write(&file, gguf(&self.write_folder(scratch.path()), format)).unwrap();
        file
    }
}

fn safetensors<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Vec<u8> {
    let mut header = Map::new();
    let mut data = Vec::new();
    for tensor @ Tensor { name, shape, values } in tensors {
        let start = data.len();
        let kind = if tensor.is_bytes() {
            data.extend(values.iter().map(|&value| value as u8));
            "U8"
        } else {
            data.extend(values.iter().flat_map(|value| ((value.to_bits() >> 16) as u16).to_le_bytes()));
            "BF16"
        };
        header.insert(name.clone(), json!({"dtype": kind, "shape": shape, "data_offsets": [start, data.len()]}));
    }
    let header = serde_json::to_vec(&header).unwrap();
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

pub(crate) fn gguf(folder: &Path, format: Format) -> Vec<u8> {
    let model = Source::open(folder).unwrap();
    let source = MtpHead::within(&model).unwrap().map_or(model, |head| head.source().clone());
    let mut metadata = source.metadata.clone();
    metadata.extend(ingle_text::folder_metadata(folder, source.vocabulary().unwrap()).unwrap());
    encoded(&Source { metadata, ..source }, format)
}

/// A source as the bytes of a GGUF file, with its matrices as [`Tiny::write_gguf`] has them.
pub fn encoded(source: &Source, format: Format) -> Vec<u8> {
    let info = |Stored { shape, weight }: &Stored| {
        let is_matrix = shape.len() > 1 && weight.name.ends_with(".weight") && !weight.name.contains("ffn_gate_inp");
        let format = if is_matrix && weight.columns.is_multiple_of(format.block_len()) { format } else { Format::F32 };
        TensorInfo { name: weight.name.clone(), format, shape: shape.clone() }
    };
    let infos: Vec<_> = source.tensors.iter().map(info).collect();
    let mut writer = Writer::new(Vec::new(), &source.metadata, &infos).unwrap();
    for (Stored { weight, .. }, info) in source.tensors.iter().zip(&infos) {
        let mut encoded = vec![0; info.format.row_bytes(weight.columns)];
        for row in 0..weight.matrices.len() * weight.rows {
            info.format.encode(&weight.decode_row(row / weight.rows, row % weight.rows), None, &mut encoded);
            writer.write(&encoded).unwrap();
        }
    }
    writer.finish().unwrap()
}
