//! Deletes a model from the cache, and from nowhere else.

use std::path::PathBuf;

use ingle_hub::ollama::Library;

use super::{Catalog, Miss, Origin, find, suggestion};
use crate::{Error, ErrorKind};

impl Catalog {
    /// What removing `name` would delete. Only the cache's models can be removed.
    pub fn plan_removal(&self, name: &str) -> Result<Removal<'_>, Error> {
        let models = self.list()?;
        let refusal = |kind, message: String| Err(Error::of_kind(kind, message));
        let repo = match (name.parse::<ingle_hub::Name>(), find(&models, name)) {
            // A whole name may mean all of a repo's types, or what an interrupted download has left.
            (Ok(repo), _) if self.hub.has(&repo) => repo,
            (_, Ok(entry)) => match entry.origin {
                Origin::Hub | Origin::Safetensors(_) => entry.name.parse().map_err(Error::new)?,
                Origin::Library => {
                    let doomed = Doomed::Manifest(entry.path.clone());
                    return Ok(Removal { catalog: self, name: entry.name.clone(), foreign_files: Vec::new(), doomed });
                }
                Origin::Ollama => {
                    let message = format!("{name} is in Ollama's store, which is only read. Use `ollama rm {name}`.");
                    return refusal(ErrorKind::Input, message);
                }
                Origin::LmStudio | Origin::Named => {
                    let message =
                        format!("{name} is not in the cache, but at {}. Delete it there.", entry.path.display());
                    return refusal(ErrorKind::Input, message);
                }
            },
            (_, Err(Miss::Ambiguous(names))) => {
                return refusal(ErrorKind::Input, format!("{name} could be {names}. Give a whole name."));
            }
            (_, Err(Miss::Unknown)) => {
                let near = suggestion(&models, name);
                return refusal(
                    ErrorKind::NotFound,
                    format!("{name} is not in the cache.{near} `ingle list` shows what is."),
                );
            }
        };
        let foreign_files = self.hub.foreign_files(&repo);
        Ok(Removal { catalog: self, name: repo.to_string(), foreign_files, doomed: Doomed::Repo(repo) })
    }
}

/// A removal that has yet to be carried out.
pub struct Removal<'a> {
    catalog: &'a Catalog,
    /// The whole name of what would be deleted.
    pub name: String,
    /// Those of its files that another program may have downloaded, and may still need.
    pub foreign_files: Vec<String>,
    doomed: Doomed,
}

enum Doomed {
    Repo(ingle_hub::Name),
    Manifest(PathBuf),
}

impl Removal<'_> {
    /// Deletes the files, and gives the bytes freed.
    pub fn carry_out(&self) -> Result<u64, Error> {
        let freed = match &self.doomed {
            Doomed::Repo(name) => self.catalog.hub.remove(name),
            Doomed::Manifest(path) => Library::new(&self.catalog.settings).and_then(|library| library.remove(path)),
        };
        freed.map_err(Error::new)
    }
}
