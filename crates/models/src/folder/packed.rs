//! The quantized folders that can be read: FP8 with scales, and MXFP4. Their tensors are unpacked into memory.

use std::collections::BTreeMap;

use ingle_gguf::{Bytes, Tensor, TensorInfo};
use ingle_quant::Format;
use safetensors::Dtype;

use super::Config;
use crate::{ModelError, Stored, rearrange};

/// A tensor as its file has it. The shape is innermost first.
pub struct Raw {
    pub kind: Dtype,
    pub shape: Vec<usize>,
    pub data: Bytes,
}

/// Refuses any other quantization, before its weights are fetched.
pub fn check(config: Config) -> Result<(), ModelError> {
    let Some(quantization) = config.section("quantization_config")?.or(config.section("quantization")?) else {
        return Ok(());
    };
    match quantization.text("quant_method")?.unwrap_or("packed") {
        "fp8" | "mxfp4" => Ok(()),
        method => Err(ModelError::Unsupported(format!("{method} quantization"))),
    }
}

pub fn plain(name: String, Raw { kind, shape, data }: Raw) -> Result<Tensor, ModelError> {
    let format = match kind {
        Dtype::F32 => Format::F32,
        Dtype::F16 => Format::F16,
        Dtype::BF16 => Format::BF16,
        other => return Err(ModelError::TensorType { name, kind: other.to_string() }),
    };
    Ok(Tensor { info: TensorInfo { name, format, shape }, data })
}

/// Joins each quantized tensor with its scales. `X_blocks` and `X_scales` become an `X_blocks` in GGUF's MXFP4.
pub fn unpack(mut stored: BTreeMap<String, Raw>, config: Config) -> Result<Vec<Tensor>, ModelError> {
    // Activations stay floats.
    stored.retain(|name, _| !name.ends_with("activation_scale") && !name.ends_with(".input_scale"));
    let unpacked = stored.values().map(|raw| match raw.kind {
        Dtype::F8_E4M3 => 2 * raw.data.len(),
        Dtype::U8 => raw.data.len(),
        _ => 0,
    });
    // Linux grants each tensor its memory and kills the process later, but refuses one request for more than it has.
    std::hint::black_box(try_allocate("its weights", unpacked.sum())?);
    let mut tensors = Vec::new();
    // A tensor's name sorts before that of its scales.
    while let Some((name, raw)) = stored.pop_first() {
        let scales = match raw.kind {
            Dtype::F8_E4M3 => ["_scale_inv", "_scale"].iter().find_map(|end| stored.remove(&format!("{name}{end}"))),
            Dtype::U8 => name.strip_suffix("_blocks").and_then(|stem| stored.remove(&format!("{stem}_scales"))),
            _ => None,
        };
        tensors.push(match scales {
            Some(scales) if raw.kind == Dtype::U8 => mxfp4(name, &raw, &scales)?,
            Some(scales) => fp8(name.clone(), &raw, &plain(name, scales)?.into(), config)?,
            None => plain(name, raw)?,
        });
    }
    Ok(tensors)
}

fn misfit(name: &str) -> ModelError {
    ModelError::Damaged(format!("damaged: the scales of {name} do not fit it"))
}

fn try_allocate(name: &str, bytes: usize) -> Result<Vec<u8>, ModelError> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).map_err(|_| ModelError::NoMemoryToUnpack(name.into()))?;
    Ok(buffer)
}

/// Repacks MXFP4. A folder has adjacent codes in a byte, where GGUF has the scale and then codes `i` and `i + 16` in a
/// byte.
fn mxfp4(name: String, codes: &Raw, scales: &Raw) -> Result<Tensor, ModelError> {
    if scales.kind != Dtype::U8 || scales.shape.is_empty() || codes.shape != [&[16], &scales.shape[..]].concat() {
        return Err(misfit(&name));
    }
    let mut data = try_allocate(&name, 17 * scales.data.len())?;
    for (codes, &scale) in codes.data.as_chunks::<16>().0.iter().zip(&scales.data[..]) {
        let mut block = [scale; 17];
        for (place, (low, high)) in codes.iter().zip(&codes[8..]).enumerate() {
            block[1 + 2 * place] = low & 15 | high << 4;
            block[2 + 2 * place] = low >> 4 | high & 0xf0;
        }
        data.extend_from_slice(&block);
    }
    codes.data.release();
    codes.data.check_unchanged()?;
    scales.data.check_unchanged()?;
    let shape = [&[scales.shape[0].saturating_mul(32)], &scales.shape[1..]].concat();
    Ok(Tensor { info: TensorInfo { name, format: Format::MXFP4, shape }, data: data.into() })
}

/// Decodes an FP8 E4M3 value: a sign, four bits of exponent and three of mantissa.
fn e4m3(byte: usize) -> f32 {
    let size = match (byte >> 3 & 15, byte & 7) {
        (15, 7) => f32::NAN,
        (0, mantissa) => mantissa as f32 / 512.0,
        (exponent, mantissa) => ((8 + mantissa) << exponent) as f32 / 1024.0,
    };
    if byte < 128 { size } else { -size }
}

/// The part of an FP8 matrix that shares one scale.
struct ScaleBlock {
    rows: usize,
    columns: usize,
}

/// Dequantizes FP8 to BF16. There is a scale for each matrix, for each row, or for each block of the config's size.
fn fp8(name: String, codes: &Raw, scales: &Stored, config: Config) -> Result<Tensor, ModelError> {
    let &[columns, rows, ..] = &codes.shape[..] else { return Err(misfit(&name)) };
    if codes.data.is_empty() {
        return Err(misfit(&name));
    }
    let matrices = codes.data.len() / (rows * columns);
    let scales = rearrange::decoded(&scales.weight);
    let block = config.0.pointer("/quantization_config/weight_block_size");
    let block = block.and_then(|block| serde_json::from_value::<[usize; 2]>(block.clone()).ok());
    let [block_rows, block_columns] = block.unwrap_or([128; 2]);
    let candidates = [
        ScaleBlock { rows: block_rows, columns: block_columns },
        ScaleBlock { rows, columns },
        ScaleBlock { rows: 1, columns },
    ];
    let fits = |block: &ScaleBlock| {
        block.rows > 0
            && block.columns > 0
            && matrices * rows.div_ceil(block.rows) * columns.div_ceil(block.columns) == scales.len()
    };
    let block = candidates.into_iter().find(fits).ok_or_else(|| misfit(&name))?;

    let levels: [f32; 256] = std::array::from_fn(e4m3);
    let across = columns.div_ceil(block.columns);
    let mut data = try_allocate(&name, 2 * codes.data.len())?;
    let mut elements = vec![0.0; columns];
    data.resize(2 * codes.data.len(), 0);
    for (row, (codes, out)) in codes.data.chunks(columns).zip(data.chunks_mut(2 * columns)).enumerate() {
        let scales = &scales[(row / rows * rows.div_ceil(block.rows) + row % rows / block.rows) * across..];
        for ((elements, codes), scale) in
            elements.chunks_mut(block.columns).zip(codes.chunks(block.columns)).zip(scales)
        {
            elements.iter_mut().zip(codes).for_each(|(element, &code)| *element = levels[usize::from(code)] * scale);
        }
        Format::BF16.encode(&elements, None, out);
    }
    codes.data.release();
    codes.data.check_unchanged()?;
    Ok(Tensor { info: TensorInfo { name, format: Format::BF16, shape: codes.shape.clone() }, data: data.into() })
}
