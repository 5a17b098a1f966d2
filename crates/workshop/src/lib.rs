//! Making and measuring model files.

pub mod bench;
mod convert;

pub use convert::{Error, convert};
