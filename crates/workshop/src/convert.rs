//! Writes a safetensors folder as one GGUF file.

use std::path::Path;

use ingle_gguf::{OutputFile, TensorInfo, Writer};
use ingle_models::{Model, Source, Stored};
use ingle_quant::Format;

/// Why a folder could not be converted.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each is another crate's error")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] ingle_models::Error),
    #[error(transparent)]
    Text(#[from] ingle_text::Error),
    #[error(transparent)]
    File(#[from] ingle_gguf::Error),
}

/// Converts `folder` to Q8_0. `progress` hears of bytes written and bytes in all.
pub fn convert(folder: &Path, destination: &Path, progress: &dyn Fn(u64, u64)) -> Result<(), Error> {
    let source = Source::open(folder)?;
    let mut metadata = source.metadata.clone();
    metadata.set("general.file_type", 7_u32);
    metadata.set("general.quantization_version", 2_u32);
    metadata.extend(ingle_text::folder_metadata(folder, Model::build(&source)?.vocabulary())?);
    let info = |Stored { shape, weight }: &Stored| {
        let format = match weight.columns % 32 {
            _ if shape.len() == 1 || weight.name.contains("ffn_gate_inp") => Format::F32,
            0 => Format::Q8_0,
            _ => Format::F16,
        };
        TensorInfo { name: weight.name.clone(), format, shape: shape.clone() }
    };
    let infos: Vec<_> = source.tensors.iter().map(info).collect();
    let (mut done, total) = (0, infos.iter().map(|info| info.bytes() as u64).sum());
    let mut writer = Writer::new(OutputFile::create(destination)?, &metadata, &infos)?;
    for (Stored { weight, .. }, info) in source.tensors.iter().zip(&infos) {
        let mut encoded = vec![0; info.format.row_bytes(weight.columns)];
        for matrix in 0..weight.matrices.len() {
            for row in 0..weight.rows {
                info.format.encode(&weight.decode_row(matrix, row), None, &mut encoded);
                writer.write(&encoded).map_err(|error| error.in_file(destination))?;
            }
            weight.release(matrix, 0..weight.rows);
        }
        done += info.bytes() as u64;
        progress(done, total);
    }
    Ok(writer.finish().map_err(|error| error.in_file(destination))?.commit()?)
}
