//! A tensor's description, its checks and its encoding.

use std::collections::HashSet;

use ingle_quant::Format;

use crate::wire::{Reader, Wire};
use crate::{Bytes, Error, MAX_DIMENSIONS};

/// What a header says about a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// The tensor's name, which is unique within a model.
    pub name: String,
    /// How the elements are stored.
    pub format: Format,
    /// The dimensions, innermost first, so `shape[0]` is the length of a row.
    pub shape: Vec<usize>,
}

/// A tensor with its data.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Name, format and shape.
    pub info: TensorInfo,
    /// The tensor's data: exactly `info.bytes()` bytes.
    pub data: Bytes,
}

impl TensorInfo {
    /// The size of the data, without padding. It saturates for shapes that reading and writing refuse.
    pub fn bytes(&self) -> usize {
        let elements = self.shape.iter().fold(1, |elements: usize, &len| elements.saturating_mul(len));
        (elements / self.format.block_len()).saturating_mul(self.format.block_bytes())
    }

    fn check(&self) -> Result<(), Error> {
        let tensor = || self.name.clone();
        if self.shape.len() > MAX_DIMENSIONS {
            return Err(Error::TooManyDimensions { tensor: tensor(), count: self.shape.len() });
        }
        // Zeros count as ones, so that a product of any of the dimensions is safe to take.
        let elements = self.shape.iter().try_fold(1, |elements: usize, &len| elements.checked_mul(len.max(1)));
        if elements.is_none_or(|elements| elements.max(self.bytes()) > isize::MAX as usize) {
            return Err(Error::Overflow(tensor()));
        }
        let row = self.shape.first().copied().unwrap_or(1);
        if !row.is_multiple_of(self.format.block_len()) {
            return Err(Error::PartialBlock { tensor: tensor(), row, format: self.format });
        }
        Ok(())
    }
}

/// Checks each tensor's shape, and that no name repeats.
pub(crate) fn check_all<'a>(infos: impl IntoIterator<Item = &'a TensorInfo>) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for info in infos {
        if !seen.insert(&info.name) {
            return Err(Error::DuplicateTensor(info.name.clone()));
        }
        info.check()?;
    }
    Ok(())
}

impl Wire for TensorInfo {
    const MIN_BYTES: usize = 16;

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        let name = reader.read()?;
        let count = reader.read::<u32>()? as usize;
        if count > MAX_DIMENSIONS {
            return Err(Error::TooManyDimensions { tensor: name, count });
        }
        let shape = reader.list(count)?;
        let id = reader.read()?;
        match Format::from_id(id) {
            Some(format) => Ok(Self { name, format, shape }),
            None => Err(Error::UnknownTensorType { tensor: name, id }),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.name.write(out);
        (self.shape.len() as u32).write(out);
        self.shape.iter().for_each(|len| len.write(out));
        self.format.id().write(out);
    }
}
