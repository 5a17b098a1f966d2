//! The container through its public API.

mod bad_input;
mod changes;
mod files;
mod round_trip;
mod shards;

use std::fmt::Debug;

use ingle_gguf::{Error, Gguf, Metadata, TensorInfo, Writer};
use ingle_quant::Format;

/// Written by `fixtures/make_tiny.py`. Its last tensor ends on the alignment, so the file has no final padding.
const TINY: &[u8] = include_bytes!("../fixtures/tiny.gguf");

fn parse(bytes: &[u8]) -> Result<Gguf, Error> {
    Gguf::parse(bytes.to_vec().into())
}

fn info(name: &str, format: Format, shape: &[usize]) -> TensorInfo {
    TensorInfo { name: name.into(), format, shape: shape.into() }
}

fn contents(model: &Gguf) -> Vec<(TensorInfo, Vec<u8>)> {
    model.tensors.iter().map(|tensor| (tensor.info.clone(), tensor.data.to_vec())).collect()
}

/// Writes a model, handing over its data `piece` bytes at a time.
fn write(metadata: &Metadata, tensors: &[(TensorInfo, Vec<u8>)], piece: usize) -> Vec<u8> {
    let (infos, data): (Vec<_>, Vec<_>) = tensors.iter().cloned().unzip();
    let mut writer = Writer::new(Vec::new(), metadata, &infos).unwrap();
    data.concat().chunks(piece).for_each(|piece| writer.write(piece).unwrap());
    writer.finish().unwrap()
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Error>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
