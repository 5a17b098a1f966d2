//! How a tensor's elements are stored.

use std::{fmt, str::FromStr};

use crate::{Error, ErrorKind};

/// How one tensor's elements are stored. Any that ingle knows is parsed from its name in GGUF, in either case.
///
/// ```
/// let format: ingle::Format = "q4_k".parse()?;
/// assert_eq!((format.to_string().as_str(), format.block_len(), format.block_bytes()), ("Q4_K", 256, 144));
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format(pub(crate) ingle_quant::Format);

impl Format {
    /// Single precision, which keeps every element as it is.
    pub const F32: Self = Self(ingle_quant::Format::F32);
    /// Half precision.
    pub const F16: Self = Self(ingle_quant::Format::F16);
    /// Eight bits an element, with a scale for each block of 32.
    pub const Q8_0: Self = Self(ingle_quant::Format::Q8_0);

    /// How many elements are stored together. A row is a whole number of such blocks.
    pub fn block_len(self) -> usize {
        self.0.block_len()
    }

    /// The size of a block, in bytes.
    pub fn block_bytes(self) -> usize {
        self.0.block_bytes()
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        name.parse().map(Self).map_err(|error| Error::of_kind(ErrorKind::Setting, error))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
