//! Writes a version 3 file as a stream, so that no tensor has to be whole in memory.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use crate::wire::Wire;
use crate::{Error, MAGIC, MAX_HEADER_BYTES, MAX_NESTING, Metadata, TensorInfo, tensor};

const VERSION: u32 = 3;

/// Writes a header, then takes the tensors' data in order.
#[derive(Debug)]
pub struct Writer<W: Write> {
    out: W,
    /// Tensors that still lack data, the current one first.
    pending: VecDeque<Pending>,
}

#[derive(Debug)]
struct Pending {
    name: String,
    missing: usize,
    padding: usize,
}

impl<W: Write> Writer<W> {
    /// Checks the metadata and tensors as a reader would, and writes the header.
    pub fn new(mut out: W, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Self, Error> {
        let alignment = metadata.alignment()?;
        tensor::check_all(tensors)?;
        if metadata.iter().any(|(_, value)| value.nests_beyond(MAX_NESTING)) {
            return Err(Error::TooDeep);
        }

        let mut header = MAGIC.to_vec();
        VERSION.write(&mut header);
        (tensors.len(), metadata.entries.len()).write(&mut header);
        metadata.entries.iter().for_each(|entry| entry.write(&mut header));
        let padding = |bytes: usize| bytes.next_multiple_of(alignment) - bytes;
        let mut pending = VecDeque::new();
        let mut offset = 0usize;
        for info in tensors {
            info.write(&mut header);
            offset.write(&mut header);
            let bytes = info.bytes();
            offset = offset.checked_add(bytes + padding(bytes)).ok_or_else(|| Error::Overflow(info.name.clone()))?;
            if bytes > 0 {
                pending.push_back(Pending { name: info.name.clone(), missing: bytes, padding: padding(bytes) });
            }
        }
        if header.len() > MAX_HEADER_BYTES {
            return Err(Error::HeaderTooLarge);
        }
        out.write_all(&header).map_err(Error::Write)?;
        pad(&mut out, padding(header.len()))?;
        Ok(Self { out, pending })
    }

    /// Writes the next bytes of tensor data. A piece may end anywhere, and may span tensors.
    pub fn write(&mut self, mut data: &[u8]) -> Result<(), Error> {
        while !data.is_empty() {
            let current = self.pending.front_mut().ok_or(Error::ExcessData)?;
            let (piece, rest) = data.split_at(data.len().min(current.missing));
            self.out.write_all(piece).map_err(Error::Write)?;
            current.missing -= piece.len();
            if current.missing == 0 {
                pad(&mut self.out, current.padding)?;
                self.pending.pop_front();
            }
            data = rest;
        }
        Ok(())
    }

    /// Checks that every tensor was written, flushes, and hands the output back.
    pub fn finish(mut self) -> Result<W, Error> {
        if let Some(Pending { name, missing, .. }) = self.pending.pop_front() {
            return Err(Error::MissingData { tensor: name, missing });
        }
        self.out.flush().map_err(Error::Write)?;
        Ok(self.out)
    }
}

fn pad(out: &mut impl Write, bytes: usize) -> Result<(), Error> {
    io::copy(&mut io::repeat(0).take(bytes as u64), out).map(drop).map_err(Error::Write)
}
