//! The models that a server offers, and the settings that each is loaded with.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ingle::{
    LoadOptions, Model, OverrideError, ReplyOverrides, Transcriber,
    catalog::{self, Catalog, Entry},
    is_speech_model,
};

use super::residents::{Loaded, Served};
use crate::{ReasoningFormat, Speech};

/// How a model is loaded, and what its requests get where they are silent.
#[derive(Clone, Default)]
pub struct Profile {
    /// How the model is loaded.
    pub options: LoadOptions,
    /// What is laid over the reply options that the model recommends.
    pub overrides: ReplyOverrides,
    /// Where a reply has the model's reasoning.
    pub reasoning_format: ReasoningFormat,
    /// How long the model stays in memory with no request. By default, until another needs its room.
    pub idle_limit: Option<Duration>,
    /// Whether the model keeps its room when another needs it.
    pub is_pinned: bool,
}

/// Why a model could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// Its files, or its options for loading.
    #[error(transparent)]
    Model(#[from] ingle::Error),
    /// A default for its replies.
    #[error("{}: {}", .0.field, .0.message)]
    Override(OverrideError),
    /// Its preset.
    #[error("{0}")]
    Preset(String),
}

impl Profile {
    pub(super) fn load(&self, name: String, path: &Path) -> Result<Loaded, LoadError> {
        if is_speech_model(path) {
            return Ok(Loaded::Speech(Arc::new(Speech::new(name, Transcriber::load_with(path, &self.options)?))));
        }
        let model = Model::load_with(path, &self.options)?;
        let defaults = self.overrides.apply(model.reply_options(), model.tokenizer()).map_err(LoadError::Override)?;
        let token_capacity = match model.room() {
            Some(room) if self.options.context.is_none() => room,
            _ => model.context_size(),
        };
        let reasoning_format = self.reasoning_format;
        Ok(Loaded::Text(Arc::new(Served { name, model, defaults, reasoning_format, token_capacity })))
    }
}

/// A model that the command line or a preset names.
pub struct Named {
    /// What the APIs call it.
    pub name: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// Which model it is.
    pub target: Target,
    /// Its settings, or what is wrong with them.
    pub profile: Result<Arc<Profile>, String>,
}

/// What a [`Named`] model is.
pub enum Target {
    /// The file, folder or manifest at this path.
    Path(PathBuf),
    /// The catalog's model of this name, which is also still served as it was.
    Copy(String),
    /// The catalog's model of its own name.
    Itself,
}

/// The models that a server offers, and how many of them may be in memory.
#[derive(Default)]
pub struct Shelf {
    /// The models that have settings of their own.
    pub named: Vec<Named>,
    /// The machine's other models, if those are served. Without them, a name that no model has means the only one that
    /// suits the request.
    pub catalog: Option<Catalog>,
    /// The settings of the catalog's models.
    pub profile: Arc<Profile>,
    /// The most that all models' files may take together. The memory budget bounds them too.
    pub max_bytes: Option<u64>,
    /// The most models that are loaded at once.
    pub max_count: Option<usize>,
    /// Whether a model is loaded only through `/models/load`, and not by a request that needs it.
    pub loads_only_when_told: bool,
    /// Whether requests may download models into the cache, and delete them from it.
    pub is_managed_by_requests: bool,
}

/// A model that can be asked for.
#[derive(Clone)]
pub struct Offered {
    pub entry: Entry,
    pub profile: Result<Arc<Profile>, String>,
}

impl Shelf {
    /// The models that are there now, the named ones first, and damaged ones too.
    pub(super) fn offered(&self) -> Result<Vec<Offered>, ingle::Error> {
        let listed = self.catalog.as_ref().map(Catalog::list).transpose()?.unwrap_or_default();
        let mut offered = Vec::new();
        for Named { name, aliases, target, profile } in &self.named {
            let found = match target {
                Target::Path(path) => Ok(Entry::at(name.clone(), path)),
                Target::Copy(model) => catalog::find(&listed, model).map(|entry| entry.renamed(name)),
                Target::Itself => catalog::find(&listed, name).cloned(),
            };
            let mut entry = match found {
                Ok(entry) => entry,
                // Its name stays known, so that a request for it is told what is wrong.
                Err(_) if profile.is_err() => Entry::at(name.clone(), Path::new("")),
                Err(_) => continue,
            };
            entry.aliases.extend([name].into_iter().chain(aliases).filter(|alias| **alias != entry.name).cloned());
            offered.push(Offered { entry, profile: profile.clone() });
        }
        let named = offered.len();
        for entry in listed {
            if !offered[..named].iter().any(|model| model.entry.is_called(&entry.name)) {
                offered.push(Offered { entry, profile: Ok(self.profile.clone()) });
            }
        }
        Ok(offered)
    }

    /// Loads a model. It takes no lock, and makes no room.
    pub(super) fn load(&self, Offered { entry, profile }: &Offered) -> Result<Loaded, LoadError> {
        let profile = profile.as_ref().map_err(|problem| LoadError::Preset(problem.clone()))?;
        let path = match &self.catalog {
            Some(catalog) => catalog.prepare(entry, &profile.options)?,
            None => entry.path.clone(),
        };
        profile.load(entry.name.clone(), &path)
    }
}

impl AsRef<Entry> for Offered {
    fn as_ref(&self) -> &Entry {
        &self.entry
    }
}
