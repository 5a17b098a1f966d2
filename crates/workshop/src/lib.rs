//! Making and measuring model files.

pub mod bench;
mod error;
pub mod files;
pub mod importance;
mod pages;
mod parallel;
mod pattern;
pub mod perplexity;
pub mod quantize;
mod subject;
pub mod trace;

pub use error::Error;
pub use pattern::Pattern;
pub use subject::{Chunks, Machine, Subject};

/// A callback that is told how much of a long job is done, and how much there is in all.
pub type Progress<'a> = &'a dyn Fn(u64, u64);
