//! Block formats of weights: layout, decoding and encoding.

mod bits;
pub mod codebooks;
mod decode;
mod encode;
mod format;

pub use format::{Format, UnknownFormat};
