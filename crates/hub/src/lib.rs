//! Model names, downloads and the cache, which is shared with Python's `huggingface_hub`. It also reads the stores of
//! Ollama and LM Studio, and downloads from Ollama's library.

mod address;
mod cache;
mod client;
mod download;
mod error;
mod fetch;
mod folder;
mod listing;
mod manage;
mod mtp;
mod name;
pub mod ollama;
mod projector;
mod retry;
mod scan;
mod settings;
mod transfer;
mod variant;

use std::path::PathBuf;

pub use error::Error;
pub use fetch::{Fetched, Offer, Progress, SizeCheck, Watch};
pub use manage::{Cached, Form};
pub use name::Name;
pub use projector::ProjectorCheck;
pub use scan::{Scanned, scan};
pub use settings::Settings;

/// A model hub and the local cache of its files.
pub struct Hub {
    cache: PathBuf,
    offline: bool,
    client: client::Client,
    size_check: SizeCheck,
}

impl Hub {
    /// A hub set up by the same environment variables as `huggingface_hub`.
    pub fn from_env() -> Result<Self, Error> {
        Self::new(Settings::from_env()?)
    }

    /// A hub with explicit settings. It touches neither the network nor the cache until it is used.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let client = client::Client::new(&settings)?;
        Ok(Self { client, cache: settings.cache, offline: settings.offline, size_check: |_| Ok(()) })
    }

    /// Has `size_check` approve each model's weights before they are downloaded.
    pub fn with_size_check(self, size_check: SizeCheck) -> Self {
        Self { size_check, ..self }
    }
}
