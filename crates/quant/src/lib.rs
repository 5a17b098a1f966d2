//! Block formats of weights: layout, decoding and encoding.

mod format;

pub use format::{Format, UnknownFormat};
