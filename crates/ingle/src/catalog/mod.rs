//! The models on this machine: in ingle's cache, in other programs' stores, and in folders that the user names.

mod card;
mod names;
mod removal;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use ingle_hub::{Cached, Form, Hub, Name, Scanned, Settings, ollama::Store};

pub(crate) use self::card::file_type;
pub use self::{
    card::{Card, Task},
    names::{Miss, find, suggestion},
    removal::Removal,
};
use crate::{
    Error, LoadOptions,
    locate::repo::{converted, default_type},
    modelfile,
};

/// Where a model is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The Hugging Face cache, as GGUF.
    Hub,
    /// The Hugging Face cache, as this repo's safetensors, which run as their default conversion.
    Safetensors(Name),
    /// ingle's downloads from Ollama's library.
    Library,
    /// Ollama's own store.
    Ollama,
    /// LM Studio's folder.
    LmStudio,
    /// A path or a folder that the user has named.
    Named,
}

/// A model that can be asked for by name.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The name under which it is listed.
    pub name: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// Its file, folder or manifest. Another revision has another [`Entry::revision`].
    pub path: PathBuf,
    /// The file or folder that has its weights as they are now.
    pub weights: PathBuf,
    /// The size of its weights.
    pub bytes: u64,
    /// Where it is kept.
    pub origin: Origin,
    /// Why it cannot be run, if that shows without loading it.
    pub damage: Option<String>,
}

impl Entry {
    fn new(name: String, path: PathBuf, bytes: u64, origin: Origin) -> Self {
        Self { name, aliases: Vec::new(), weights: path.clone(), path, bytes, origin, damage: None }
    }

    /// The model at a `path` that the user has named.
    pub fn at(name: String, path: &Path) -> Self {
        let weights = modelfile::open(path).map_or(path.into(), |manifest| manifest.weights);
        let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
        let bytes = match weights.read_dir() {
            Ok(files) => {
                let paths = files.flatten().map(|file| file.path());
                paths
                    .filter(|path| path.extension().is_some_and(|end| end == "safetensors"))
                    .map(|path| size(&path))
                    .sum()
            }
            Err(_) => size(&weights),
        };
        Self { weights, ..Self::new(name, path.into(), bytes, Origin::Named) }
    }

    /// The same model under another name, and no other.
    pub fn renamed(&self, name: &str) -> Self {
        Self { name: name.into(), aliases: Vec::new(), ..self.clone() }
    }

    /// Whether it is in the Hugging Face cache, so that its name is a repo's.
    pub fn is_in_hub_cache(&self) -> bool {
        matches!(self.origin, Origin::Hub | Origin::Safetensors(_))
    }

    /// What changes when the model does. The hub's revisions have paths of their own, but a manifest is rewritten in place.
    pub fn revision(&self) -> String {
        match self.origin {
            Origin::Library | Origin::Ollama => std::fs::read_to_string(&self.path).unwrap_or_default(),
            _ => self.path.display().to_string(),
        }
    }

    /// Fails if the model is known to be damaged.
    pub fn check_sound(&self) -> Result<(), Error> {
        self.damage.as_ref().map_or(Ok(()), |damage| Err(Error::new(damage.as_str())))
    }
}

impl AsRef<Entry> for Entry {
    fn as_ref(&self) -> &Entry {
        self
    }
}

/// The places where models are kept. They are read anew for each list.
pub struct Catalog {
    hub: Hub,
    settings: Settings,
    folders: Vec<PathBuf>,
}

impl Catalog {
    /// The cache and the stores that the environment names.
    pub fn from_env() -> Result<Self, Error> {
        let settings = Settings::from_env().map_err(Error::new)?;
        Ok(Self { hub: Hub::new(settings.clone()).map_err(Error::new)?, settings, folders: Vec::new() })
    }

    /// Adds the models in these `folders`, whose names come before all others.
    pub fn with_folders(self, folders: Vec<PathBuf>) -> Self {
        Self { folders, ..self }
    }

    /// All the models, damaged ones too. Of several with one name, the first sound one is kept.
    pub fn list(&self) -> Result<Vec<Entry>, Error> {
        let Settings { library_cache, ollama_stores, lm_studio_folders, .. } = &self.settings;
        let mut all = Vec::from_iter(self.folders.iter().flat_map(|folder| in_folder(folder, Origin::Named)));
        all.extend(in_hub_cache(self.hub.list().map_err(Error::new)?));
        all.extend(in_store(library_cache, Origin::Library));
        all.extend(ollama_stores.iter().flat_map(|store| in_store(store, Origin::Ollama)));
        all.extend(lm_studio_folders.iter().flat_map(|folder| in_folder(folder, Origin::LmStudio)));

        all.sort_by_key(|entry| entry.damage.is_some());
        let mut distinct: Vec<Entry> = Vec::new();
        for entry in all {
            if entry.damage.is_some() || distinct.iter().all(|earlier| earlier.name != entry.name) {
                distinct.push(entry);
            }
        }
        Ok(distinct)
    }

    /// The path by which to load `entry`. Safetensors in the cache are converted, once. Nothing is downloaded.
    pub fn prepare(&self, entry: &Entry, options: &LoadOptions) -> Result<PathBuf, Error> {
        entry.check_sound()?;
        match &entry.origin {
            Origin::Safetensors(repo) => converted(&self.hub, repo, &entry.path, options, &|_| {}),
            _ => Ok(entry.path.clone()),
        }
    }
}

/// The cache's models. A repo's safetensors and their default conversion are one model, under the repo's name.
fn in_hub_cache(cached: Vec<Cached>) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    // A repo's name sorts before those of its conversions.
    for Cached { name, bytes, path, form } in cached {
        let folder = entries.iter_mut().rfind(|entry| entry.aliases.contains(&name));
        match (form, folder) {
            (Form::Folder, _) => {
                let aliases = Vec::from_iter(default_type(&path).map(|quant| format!("{name}:{quant}")));
                let origin = name.parse().map_or(Origin::Hub, Origin::Safetensors);
                entries.push(Entry { aliases, ..Entry::new(name, path, bytes, origin) });
            }
            (Form::Converted, Some(folder)) => {
                let is_same_revision = path.parent().and_then(Path::file_name) == folder.path.file_name();
                if is_same_revision {
                    folder.weights = path;
                    folder.bytes = bytes;
                }
            }
            _ => entries.push(Entry::new(name, path, bytes, Origin::Hub)),
        }
    }
    entries
}

fn in_store(store: &Path, origin: Origin) -> Vec<Entry> {
    let mut entries = Vec::new();
    for model in Store(store.into()).list() {
        let entry = Entry::new(model.name, model.path, 0, origin.clone());
        entries.push(match model.weights {
            Ok((weights, bytes)) => Entry { weights, bytes, ..entry },
            Err(error) => Entry { damage: Some(error.to_string()), ..entry },
        });
    }
    entries
}

/// A folder's models. In LM Studio's they keep the names that they have on the hub. In any other, one that has a
/// subfolder to itself is named after that, as llama-server names it.
fn in_folder(folder: &Path, origin: Origin) -> Vec<Entry> {
    let mut scanned = ingle_hub::scan(folder);
    if origin == Origin::LmStudio {
        // Its folders of safetensors are in MLX's formats.
        scanned.retain(|model| !model.path.is_dir());
    }
    let mut entries = Vec::new();
    for Scanned { name, label, path, bytes } in &scanned {
        let is_alone = scanned.iter().filter(|other| other.name == *name).count() == 1;
        let mut entry =
            Entry { damage: damage(path), ..Entry::new(name.clone(), path.clone(), *bytes, origin.clone()) };
        match label.as_ref().map(|label| format!("{name}:{label}")) {
            Some(typed) if is_alone && origin == Origin::Named => entry.aliases.push(typed),
            Some(typed) => entry.name = typed,
            None => {}
        }
        entries.push(entry);
    }
    entries
}

/// Why a file is no model, going by its first bytes.
fn damage(path: &Path) -> Option<String> {
    let mut magic = [0; 4];
    match File::open(path).and_then(|mut file| file.read_exact(&mut magic)) {
        _ if path.is_dir() => None,
        Ok(()) if [b"GGUF", b"lmgg"].contains(&&magic) => None,
        Ok(()) => Some(format!("{} is not a model: it does not begin as a GGUF file does.", path.display())),
        Err(error) => Some(format!("{} cannot be read as a model: {error}.", path.display())),
    }
}
