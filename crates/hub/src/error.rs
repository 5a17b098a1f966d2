//! What can go wrong with a name, a download or the cache.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::retry::LONGEST_WAIT;

/// A failure to find, download or remove a model. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("{0:?} is not a model name. Write owner/name, or owner/name:TYPE as in owner/name:Q4_K_M.")]
    BadName(String),
    #[error("{0} is not the address of a model. Copy that of its page, as in https://huggingface.co/owner/name.")]
    NotModelAddress(String),
    #[error("{address} is in the revision {revision}, and only main is downloaded. Download that file, and name it.")]
    OtherRevision { address: String, revision: String },
    #[error("{0} was not found at https://ollama.com/library.")]
    NotInLibrary(String),
    #[error("{} is not the manifest of a model that can be read: {cause}.", path.display())]
    BadManifest { path: PathBuf, cause: String },
    #[error("{0}")]
    TooLarge(String),
    #[error("there is no home folder to keep models in. Set HF_HOME.")]
    NoHome,
    #[error("the hub address {0:?} is not an http or https URL. Check HF_ENDPOINT.")]
    BadEndpoint(String),
    #[error("{repo} was not found on the hub (HTTP {status}). Check its name; if it is private, check HF_TOKEN.")]
    UnknownRepo { repo: String, status: u16 },
    #[error("{repo} is gated. Accept its terms at {endpoint}/{repo}, and set HF_TOKEN to a token of that account.")]
    Gated { repo: String, endpoint: String },
    #[error("cannot reach {endpoint}: {cause}. Check the network and proxy settings, and try again.")]
    Unreachable { endpoint: String, cause: String },
    #[error("the download of {file} broke off: {cause}. Run the command again to resume it.")]
    Interrupted { file: String, cause: String },
    #[error("the hub answered HTTP {status} for {url}. Try again later.")]
    Status { url: String, status: u16 },
    #[error("the hub answered HTTP {status}, and asks for a pause of {seconds} s. Try again after that.")]
    Busy { status: u16, seconds: u64 },
    #[error("the hub sent {0}. Check HF_ENDPOINT and the proxy settings.")]
    BadReply(String),
    #[error("{0} does not match the size and hash that the hub gives for it, and was discarded. Try again.")]
    Corrupt(String),
    #[error("{0} is not wholly in the cache, and HF_HUB_OFFLINE is set. Unset it to download the model.")]
    Offline(String),
    #[error("The download of {0} was cancelled.")]
    Cancelled(String),
    #[error("{0} is not in the cache. `ingle list` shows what is.")]
    NotCached(String),
    #[error("{repo} has no single GGUF of type {wanted}. Add one of these after a colon: {}.", types.join(", "))]
    NoSuchType { repo: String, wanted: String, types: Vec<String> },
    #[error("{repo} has only drafts for speculative decoding: {}. Choose another repo.", drafts.join(", "))]
    OnlyDrafts { repo: String, drafts: Vec<String> },
    #[error("{0} It was not downloaded.")]
    UnusableProjector(String),
    #[error("{0} has neither GGUF files nor a config.json with safetensors. Choose a repo that has one of them.")]
    NoModel(String),
    #[error("{repo} lacks {file}, which is part of its model. Choose another type or repo.")]
    MissingFile { repo: String, file: String },
    #[error("{} does not list the model's weight files. Choose another repo.", .0.display())]
    BadIndex(PathBuf),
    #[error("{} is not a cached snapshot of {repo}. Fetch the model first.", folder.display())]
    NotSnapshot { repo: String, folder: PathBuf },
    #[error("{}: the disk is full. Free some space or set HF_HOME to another disk, and try again.", .0.display())]
    DiskFull(PathBuf),
    #[error("{}: {cause}.", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Output(#[from] ingle_gguf::Error),
}

impl Error {
    /// Whether the same request might well succeed a moment later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Interrupted { .. } | Self::Status { status: 408 | 429 | 500.., .. } => {
                true
            }
            Self::Busy { seconds, .. } => *seconds <= LONGEST_WAIT.as_secs(),
            _ => false,
        }
    }
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::DiskFull(path.to_owned()),
            _ => Error::Io { path: path.to_owned(), cause },
        })
    }
}
