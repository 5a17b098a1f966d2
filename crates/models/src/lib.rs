//! Model architectures: weights and configuration in, graph out.
//!
//! A [`Source`] shows a GGUF file or a safetensors folder under GGUF's names, so an architecture is written once, and
//! converting a folder is writing its source down.

mod adapter;
mod architectures;
mod blocks;
mod error;
mod folder;
mod model;
mod net;
mod rearrange;
mod rope;
mod source;
mod speech;
mod vision;

pub use adapter::Adapter;
pub use error::{Error, ModelError};
pub use folder::{SUPPRESS_TOKENS, check_config, is_encoder};
pub use model::Model;
pub use rope::{RopeOverrides, RopeScaling};
pub use source::{Source, Stored};
pub use speech::{Speech, SpeechSizes, is_speech};
pub use vision::{ImageEncoder, ImageInputs, ImagePart, ImageRun, ProcessedImage, Projector};
