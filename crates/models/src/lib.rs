//! Model architectures: weights and configuration in, graph out.
//!
//! A [`Source`] shows a GGUF file or a safetensors folder under GGUF's names, so an architecture is written once, and
//! converting a folder is writing its source down.

mod adapter;
mod architectures;
mod beside;
mod blocks;
mod error;
mod folder;
mod media_encoder;
mod model;
mod mtp;
mod net;
mod ollama;
pub mod ports;
mod rearrange;
mod rope;
mod source;
mod speech;
mod vision;

pub use adapter::Adapter;
pub use error::{Error, ModelError};
pub use folder::{SUPPRESS_TOKENS, check_config, is_encoder};
pub use media_encoder::{MediaEncoder, MediaInput, Pass};
pub use model::{Companions, Model};
pub use mtp::MtpHead;
pub use rope::{RopeOverrides, RopeScaling};
pub use source::{Source, Stored};
pub use speech::{AlignmentHead, Speech, SpeechSizes, is_speech};
pub use vision::{ImagePart, ImageRun, ProcessedImage, Projector};
