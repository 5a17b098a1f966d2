//! Turns a model's name into a path, downloading and converting it if need be.

pub(crate) mod repo;
mod size;

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use ingle_hub::{Hub, Name, Settings, SizeCheck, ollama};

use crate::{
    Error, ErrorKind, LoadOptions, Progress,
    catalog::{self, Catalog, Entry, Miss, Origin},
    modelfile,
    progress::report,
};

/// The file or folder that a model's name stands for.
///
/// The name is a GGUF file, a safetensors folder, a Hugging Face repo as `owner/name[:QUANT]` or as its address, or the
/// short name of a model in the cache or in the store of Ollama or LM Studio. A repo is downloaded unless it is in the
/// cache, and one without GGUF files is converted, once. One that is too large for the machine's memory is refused.
///
/// Loading does this by itself. Call it first to show progress, or to be able to cancel, and then load by the name: the
/// file of one of Ollama's models lacks its parameters and its system prompt.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// let path = ingle::locate("chat.gguf", &|progress| eprintln!("{}: {}", progress.task, progress.done))?;
/// assert!(path.is_file());
/// # Ok::<(), ingle::Error>(())
/// ```
pub fn locate(name: impl AsRef<Path>, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    locate_with(name, &LoadOptions::default(), progress)
}

/// Finds a model as [`locate`] does, but fetches a repo's image projector and its MTP head only if a model that is loaded
/// with `options` would use them.
pub fn locate_with(
    name: impl AsRef<Path>,
    options: &LoadOptions,
    progress: &dyn Fn(Progress),
) -> Result<PathBuf, Error> {
    weights_of(locate_whole(name.as_ref(), options, progress)?)
}

/// Finds a model as [`locate_with`] does, but gives the manifest of one of Ollama's, so that the path loads as the name
/// does.
pub fn locate_whole(name: &Path, options: &LoadOptions, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    match Target::of(name)? {
        Target::Local(path) => Ok(path),
        Target::Repo(repo) => {
            let hub = Hub::from_env().map_err(Error::new)?.with_size_check(size::check);
            repo::fetch(&hub, &repo, false, options, progress).map_err(|error| with_near_names(error, repo.repo()))
        }
    }
}

/// Finds a model as [`locate`] does, without its projector or its MTP head.
pub(crate) fn locate_text(name: &Path, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    locate_with(name, &LoadOptions { text_only: true, skip_mtp_head: true, ..LoadOptions::default() }, progress)
}

/// Fetches a repo as [`locate`] does, but asks the hub for its newest revision even if an older one is in the cache, and
/// whatever its size. A name such as `qwen3:8b` is fetched from Ollama's library.
pub fn pull(name: &str, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    pull_checked(name, |_| Ok(()), progress)
}

/// Fetches a model as [`pull`] does, unless it is too large for the machine's memory.
pub fn pull_if_it_fits(name: &str, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    pull_checked(name, size::check, progress)
}

fn pull_checked(name: &str, size_check: SizeCheck, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    let settings = Settings::from_env().map_err(Error::new)?;
    let models = local_models();
    let cached = catalog::find(&models, name).ok().filter(|entry| entry.is_in_hub_cache());
    let pulled = match (name.parse::<ollama::Name>(), cached) {
        (Ok(name), None) => {
            let library = ollama::Library::new(&settings).map_err(Error::new)?;
            library.pull(&name, size_check, &downloading(progress)).map_err(Error::new).and_then(weights_of)
        }
        (short, cached) => {
            let whole = cached.filter(|_| short.is_ok()).map_or(name, |entry| &entry.name);
            let hub = Hub::new(settings).map_err(Error::new)?.with_size_check(size_check);
            repo::fetch(&hub, &whole.parse().map_err(Error::new)?, true, &LoadOptions::default(), progress)
        }
    };
    pulled.map_err(|error| with_near_names(error, name))
}

/// Whether `name` means nothing on this machine, and could be a model in Ollama's library.
pub fn is_missing_library_name(name: &str) -> bool {
    let is_possible = !is_file_name(name) && !Path::new(name).exists() && name.parse::<ollama::Name>().is_ok();
    is_possible && matches!(catalog::find(&local_models(), name), Err(Miss::Unknown))
}

/// Finds a model's tokenizer. Of a safetensors repo, it fetches only the small files.
pub(crate) fn locate_tokenizer(path: &Path, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    let name = match Target::of(path)? {
        Target::Local(path) => return weights_of(path),
        Target::Repo(name) => name,
    };
    let folder = Hub::from_env().and_then(|hub| hub.fetch_config(&name, false, &downloading(progress)));
    folder.map_err(Error::new)?.map_or_else(|| locate_text(path, progress), Ok)
}

/// The GGUF file of a manifest. Any other path is returned as it is.
pub(crate) fn weights_of(path: PathBuf) -> Result<PathBuf, Error> {
    Ok(modelfile::open(&path)?.weights)
}

/// What a name stands for.
pub(crate) enum Target {
    /// A file, a folder or one of Ollama's manifests.
    Local(PathBuf),
    Repo(Name),
}

impl Target {
    /// A path that exists is never a repo, and neither is one that ends as a model file does.
    pub fn of(path: &Path) -> Result<Self, Error> {
        let not_found = |advice: String| Error::of_kind(ErrorKind::NotFound, format!("{} {advice}", path.display()));
        let no_path = |near: &str| {
            let forms = "Name a GGUF file, a safetensors folder, or a Hugging Face repo as owner/name.";
            not_found(format!("does not exist.{near} {forms}"))
        };
        if path.exists() {
            return Ok(Self::Local(path.into()));
        }
        let name = path.to_str().filter(|name| !is_file_name(name)).ok_or_else(|| no_path(""))?;
        let models = local_models();
        let found = catalog::find(&models, name);
        match (name.parse::<Name>(), found) {
            // A repo without a type means its default, whichever others are at hand.
            (Ok(repo), Ok(entry)) if entry.is_called(name) || entry.is_called(&format!("{repo}:Q4_K_M")) => {
                Self::of_entry(entry)
            }
            (Ok(repo), _) => Ok(Self::Repo(repo)),
            (Err(_), Ok(entry)) => Self::of_entry(entry),
            (Err(error), _) if Name::is_address(name) => Err(Error::of_kind(ErrorKind::NotFound, error)),
            (Err(_), Err(Miss::Ambiguous(names))) => Err(not_found(format!("could be {names}. Give a whole name."))),
            (Err(_), Err(Miss::Unknown)) => {
                let mut near = catalog::suggestion(&models, name);
                if name.parse::<ollama::Name>().is_ok() {
                    near += &format!(" If it is in Ollama's library, `ingle pull {name}` fetches it.");
                }
                Err(no_path(&near))
            }
        }
    }

    fn of_entry(entry: &Entry) -> Result<Self, Error> {
        entry.check_sound()?;
        match entry.origin {
            Origin::Hub | Origin::Safetensors(_) => entry.name.parse().map(Self::Repo).map_err(Error::new),
            _ => Ok(Self::Local(entry.path.clone())),
        }
    }
}

fn is_file_name(name: &str) -> bool {
    let has_extension = [".gguf", ".bin"].iter().any(|end| name.to_lowercase().ends_with(end));
    has_extension && !name.contains(':') && !Name::is_address(name)
}

/// The models at hand. A cache that cannot be read is reported by the download that follows.
fn local_models() -> Vec<Entry> {
    Catalog::from_env().and_then(|catalog| catalog.list()).unwrap_or_default()
}

/// Adds the models at hand that `name` resembles to an error in fetching it.
fn with_near_names(error: Error, name: &str) -> Error {
    let models = local_models();
    if error.kind() == ErrorKind::Cancelled || catalog::find(&models, name).is_ok() {
        return error;
    }
    Error::of_kind(error.kind(), format!("{error}{}", catalog::suggestion(&models, name)))
}

fn downloading(progress: &dyn Fn(Progress)) -> impl Fn(ingle_hub::Progress) -> ControlFlow<()> {
    |ingle_hub::Progress { file, done, total }| report(progress, &format!("Downloading {file}"), done, total)
}
