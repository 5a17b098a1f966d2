//! The `mmproj` file that a repo of GGUFs offers with its models.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::cache::{self, Repo, Snapshot};
use crate::download::Download;
use crate::error::At;
use crate::{Error, Hub, Name, Watch};

/// The types of projectors, quickest first.
const TYPES: [&str; 3] = ["Q8_0", "F16", "F32"];

/// Takes a file that has a projector's header and zeros for its weights, and says why the model cannot use it.
pub type ProjectorCheck<'a> = &'a dyn Fn(&Path) -> Result<(), String>;

/// Whether a file is named as a projector is.
pub(crate) fn is_projector(file: &str) -> bool {
    let upper = file.to_ascii_uppercase();
    upper.contains("MMPROJ") && upper.ends_with(".GGUF")
}

impl Hub {
    /// Downloads the quickest projector that passes `check` into the snapshot of the fetched `model`, if the repo has
    /// projectors and none is there yet. If none passes, the error is that of the quickest.
    pub fn fetch_projector(
        &self,
        name: &Name,
        model: &Path,
        check: ProjectorCheck,
        progress: Watch,
    ) -> Result<(), Error> {
        let repo = Repo::new(&self.cache, name);
        let Some(snapshot) = repo.snapshot_of(model) else { return Ok(()) };
        let mut offered: Vec<_> = snapshot.listing.iter().flatten().collect();
        offered.retain(|(file, _)| is_projector(file) && !file.contains('/'));
        if self.offline || offered.iter().any(|(file, _)| snapshot.holds(file)) {
            return Ok(());
        }
        offered.sort_by_cached_key(|(file, _)| {
            let upper = file.to_ascii_uppercase();
            (TYPES.iter().position(|kind| upper.contains(kind)).unwrap_or(TYPES.len()), upper.contains("BF16"))
        });

        let mut refusal = None;
        for (file, blob) in offered {
            let download =
                Download { client: &self.client, name, repo: &repo, snapshot: &snapshot, file, blob, progress };
            let header = cached_header(&snapshot, &download)?;
            match check_header(&header, file, blob.size, check) {
                Ok(()) => return download.run(),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        refusal.map_or(Ok(()), Err)
    }
}

/// The start of a projector's file. It is kept, so that a projector that is refused costs no request at the next start.
fn cached_header(snapshot: &Snapshot, download: &Download) -> Result<Vec<u8>, Error> {
    let path = snapshot.own_folder.join(&download.blob.hash).with_extension("header");
    if let Ok(header) = fs::read(&path) {
        return Ok(header);
    }
    let header = download.transfer().header()?;
    // No hash vouches for a part of a file, and this may be a proxy's error page.
    if header.starts_with(b"GGUF") {
        cache::replace(&path, &header)?;
    }
    Ok(header)
}

/// Runs `check` on a sparse file of `size` bytes that starts with `header`.
fn check_header(header: &[u8], file: &str, size: u64, check: ProjectorCheck) -> Result<(), Error> {
    let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
    let path = folder.path().join(file);
    let mut sparse = File::create(&path).at(&path)?;
    sparse.write_all(header).at(&path)?;
    sparse.set_len(size).at(&path)?;
    drop(sparse);
    check(&path).map_err(|reason| Error::UnusableProjector(reason.replace(&*path.to_string_lossy(), file)))
}
