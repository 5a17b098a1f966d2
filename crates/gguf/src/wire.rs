//! How numbers, strings and lists are laid out in a header, and a reader that checks every length.

use crate::{Error, MAX_HEADER_BYTES, MAX_NESTING};

/// A type with an encoding in the header.
pub(crate) trait Wire: Sized {
    /// The size of the shortest encoding, which bounds how many items a file can hold.
    const MIN_BYTES: usize;

    fn read(reader: &mut Reader) -> Result<Self, Error>;
    fn write(&self, out: &mut Vec<u8>);
}

pub(crate) struct Reader<'a> {
    file: &'a [u8],
    position: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, position: 0, depth: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn read<T: Wire>(&mut self) -> Result<T, Error> {
        T::read(self)
    }

    /// Reads `count` items, after checking that the file has room for them.
    pub fn list<T: Wire>(&mut self, count: usize) -> Result<Vec<T>, Error> {
        self.end_of(count.saturating_mul(T::MIN_BYTES))?;
        (0..count).map(|_| self.read()).collect()
    }

    /// Runs `read` one array deeper.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.depth == MAX_NESTING {
            return Err(Error::TooDeep);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        let start = self.position;
        self.position = self.end_of(len)?;
        Ok(&self.file[start..self.position])
    }

    fn end_of(&self, len: usize) -> Result<usize, Error> {
        match self.position.saturating_add(len) {
            end if end > MAX_HEADER_BYTES => Err(Error::HeaderTooLarge),
            end if end > self.file.len() => Err(Error::Truncated { len: self.file.len(), needed: end }),
            end => Ok(end),
        }
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            const MIN_BYTES: usize = size_of::<Self>();

            fn read(reader: &mut Reader) -> Result<Self, Error> {
                let mut bytes = [0; size_of::<Self>()];
                bytes.copy_from_slice(reader.take(size_of::<Self>())?);
                Ok(Self::from_le_bytes(bytes))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

/// Lengths, counts and offsets are 64 bits wide. One too large for this platform saturates, and so fails its check.
impl Wire for usize {
    const MIN_BYTES: usize = 8;

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        Ok(reader.read::<u64>()?.try_into().unwrap_or(Self::MAX))
    }

    fn write(&self, out: &mut Vec<u8>) {
        (*self as u64).write(out);
    }
}

impl Wire for bool {
    const MIN_BYTES: usize = 1;

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        match reader.read::<u8>()? {
            byte @ (0 | 1) => Ok(byte == 1),
            _ => Err(Error::BadBool(reader.position - 1)),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Wire for String {
    const MIN_BYTES: usize = 8;

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        let len = reader.read()?;
        str::from_utf8(reader.take(len)?).map(str::to_owned).map_err(|_| Error::NotUtf8(reader.position - len))
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.len().write(out);
        out.extend_from_slice(self.as_bytes());
    }
}

impl<T: Wire> Wire for Vec<T> {
    const MIN_BYTES: usize = 8;

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        let count = reader.read()?;
        reader.list(count)
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.len().write(out);
        self.iter().for_each(|item| item.write(out));
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    const MIN_BYTES: usize = A::MIN_BYTES + B::MIN_BYTES;

    fn read(reader: &mut Reader) -> Result<Self, Error> {
        Ok((reader.read()?, reader.read()?))
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }
}
