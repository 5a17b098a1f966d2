//! The models that are served: which one a request means, and loading that on demand.

mod residents;
mod shelf;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use ingle::{
    Pooling,
    catalog::{self, Card, Catalog, Entry, Miss, Task},
    memory::Budget,
};

use self::residents::{POLL, Residents, Room};
pub use self::{
    residents::{Loaded, Residence, Served},
    shelf::{LoadError, Named, Offered, Profile, Shelf, Target},
};
use crate::{ApiError, Speech, state::blocking};

/// How long after its arrival a request stops waiting for a busy model to make room for its own.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(120);
/// How often the models are checked for having been idle too long.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

/// How every model's conversations are read, where a request is silent.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChatOptions {
    /// Whether OpenAI's routes continue a last message from the assistant, as llama-server's do. A reply that is not
    /// streamed then begins with that message.
    pub prefill_assistant: bool,
}

/// What a server serves.
pub struct Models {
    shelf: Shelf,
    /// All the models, if there is no catalog to bring more.
    fixed: Option<Vec<Offered>>,
    residents: Residents,
    /// Models are loaded one at a time, in the order in which they were asked for.
    loading: Arc<tokio::sync::Mutex<()>>,
    /// The cards that have been read, by their models' revisions and weights.
    cards: Mutex<HashMap<(String, PathBuf), Arc<Card>>>,
    /// The damage that has been reported.
    warnings: Mutex<HashSet<String>>,
    pub(crate) chat: ChatOptions,
}

impl Models {
    /// The models of `shelf`, of which none is loaded yet.
    pub fn new(shelf: Shelf, chat: ChatOptions) -> Self {
        let fixed = if shelf.catalog.is_none() { shelf.offered().ok() } else { None };
        Self {
            shelf,
            fixed,
            residents: Residents::default(),
            loading: Arc::default(),
            cards: Mutex::default(),
            warnings: Mutex::default(),
            chat,
        }
    }

    /// One model called `tiny`, which is loaded.
    #[cfg(test)]
    pub fn only(path: PathBuf, profile: Profile, chat: ChatOptions) -> Self {
        let named =
            Named { name: "tiny".into(), aliases: Vec::new(), target: Target::Path(path), profile: Ok(profile.into()) };
        let models = Self::new(Shelf { named: vec![named], ..Shelf::default() }, chat);
        models.load_now("tiny").unwrap();
        models
    }

    /// Loads the model `name` before the server starts. It is returned if it is a text model.
    pub fn load_now(&self, name: &str) -> Result<Option<Arc<Served>>, LoadError> {
        let offered = self.shelf.offered()?;
        let missing = |_| LoadError::Preset(format!("{name} is not on this machine. Fetch it with `ingle pull`."));
        let offered = catalog::find(&offered, name).map_err(missing)?;
        let model = self.shelf.load(offered)?;
        self.residents.add(model.clone(), offered);
        Ok(model.text())
    }

    /// How many models can be served now. Each damaged one is reported.
    pub fn count(&self) -> Result<usize, ingle::Error> {
        Ok(self.without_damaged(self.shelf.offered()?).len())
    }

    /// The text models in memory, least recently used first.
    pub(crate) fn loaded(&self) -> Vec<Arc<Served>> {
        self.residents.all().into_iter().filter_map(|resident| resident.model.text()).collect()
    }

    /// The speech models in memory, least recently used first.
    pub(crate) fn loaded_speech(&self) -> Vec<Arc<Speech>> {
        self.residents.all().into_iter().filter_map(|resident| resident.model.speech()).collect()
    }

    /// The models in memory, of both kinds.
    pub(crate) fn residences(&self) -> Vec<Residence> {
        self.residents.all()
    }

    /// The catalog, if requests may add to its cache and delete from it.
    pub(crate) fn managed_catalog(&self) -> Result<&Catalog, ApiError> {
        self.shelf.catalog.as_ref().filter(|_| self.shelf.is_managed_by_requests).ok_or_else(|| {
            let message = "Requests may not download or delete models. Use `ingle pull` and `ingle remove`, or start \
                           the server with --manage-models.";
            ApiError::new(StatusCode::FORBIDDEN, message)
        })
    }

    /// Sets how long the loaded model `name` stays in memory with no request. `None` is for ever.
    pub(crate) fn keep_alive(&self, name: &str, idle_limit: Option<Duration>) {
        self.residents.set_idle_limit(name, idle_limit);
    }

    /// Unloads the model `name` if it is idle, and otherwise as soon as it is.
    pub(crate) async fn unload(&self, name: &str) {
        self.keep_alive(name, Some(Duration::ZERO));
        self.residents.unload_expired().await;
    }

    /// Unloads each model once it has been idle for its limit. It never returns.
    pub(crate) async fn expire(&self) {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            self.residents.unload_expired().await;
        }
    }

    /// Drops each model as soon as it is idle.
    pub(crate) async fn unload_all(&self) {
        self.residents.unload_all().await;
    }

    async fn offered(self: &Arc<Self>) -> Result<Vec<Offered>, ApiError> {
        if let Some(fixed) = &self.fixed {
            return Ok(fixed.clone());
        }
        let this = self.clone();
        blocking(move || this.shelf.offered().map_err(ApiError::internal)).await
    }

    /// Leaves out the models that cannot be loaded, and reports each one's damage once.
    fn without_damaged(&self, mut offered: Vec<Offered>) -> Vec<Offered> {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        for damage in offered.iter().filter_map(|model| model.entry.damage.as_ref()) {
            if warnings.insert(damage.clone()) {
                tracing::warn!("{damage}");
            }
        }
        offered.retain(|model| model.entry.damage.is_none() && model.profile.is_ok());
        offered
    }

    /// The models that can be asked for, each with its card.
    pub(crate) async fn list(self: &Arc<Self>) -> Result<Vec<Listed>, ApiError> {
        let mut listed = Vec::new();
        for offered in self.without_damaged(self.offered().await?) {
            listed.push(self.describe(offered).await?);
        }
        Ok(listed)
    }

    async fn describe(&self, offered: Offered) -> Result<Listed, ApiError> {
        let card = self.card(&offered.entry).await?;
        let task = match offered.profile.as_ref().ok().and_then(|profile| profile.options.pooling) {
            _ if card.task == Task::Transcribe => card.task,
            Some(Pooling::Rank) => Task::Rerank,
            Some(_) => Task::Embed,
            None => card.task,
        };
        Ok(Listed { offered, card, task })
    }

    /// A model's card. The cache is shared with other programs, so it may well hold models that ingle cannot read. Theirs
    /// are blank, and loading them says why.
    pub(crate) async fn card(&self, entry: &Entry) -> Result<Arc<Card>, ApiError> {
        let cards = || self.cards.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (entry.revision(), entry.weights.clone());
        if let Some(card) = cards().get(&key) {
            return Ok(card.clone());
        }
        let entry = entry.clone();
        let Some(card) = blocking(move || Ok(Card::read(&entry).ok())).await? else { return Ok(Arc::default()) };
        Ok(cards().entry(key).or_insert(card.into()).clone())
    }

    /// The model that a request about `name` means. It is not loaded.
    pub(crate) async fn look_up(self: &Arc<Self>, name: Option<&str>) -> Result<Listed, ApiError> {
        self.describe(self.resolve(name, Task::Generate).await?).await
    }

    /// The text model that a request for `task` means, loaded if need be.
    pub(crate) async fn get(self: &Arc<Self>, name: Option<&str>, task: Task) -> Result<Arc<Served>, ApiError> {
        let model = self.fetch(self.resolve(name, task).await?, false).await?;
        model.text().ok_or_else(|| {
            let message =
                format!("{} is a speech model. Send it a recording at /v1/audio/transcriptions.", model.name());
            ApiError::invalid("model", message)
        })
    }

    /// The speech model that `name` means. With OpenAI's name for Whisper, or none, that is the one that was named at the
    /// start, or else the one used last, or else the first.
    pub(crate) async fn speech(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Speech>, ApiError> {
        let refusal = |cause: &str| {
            ApiError::invalid("model", format!("{cause} Start the server with --speech-model openai/whisper-base."))
        };
        let mut candidates = self.list().await?;
        candidates.retain(|model| model.task == Task::Transcribe);
        let is_pinned = |model: &&Listed| model.offered.profile.as_ref().is_ok_and(|profile| profile.is_pinned);
        let pinned = candidates.iter().find(is_pinned);
        let last_used = self.loaded_speech().pop().and_then(|speech| catalog::find(&candidates, &speech.name).ok());
        let offered = match (name, name.and_then(|name| catalog::find(&candidates, name).ok())) {
            (_, Some(named)) => named.offered.clone(),
            (Some(name), None) if name != "whisper-1" && pinned.is_none() && self.fixed.is_none() => {
                self.resolve(Some(name), Task::Transcribe).await?
            }
            _ => {
                let usual = pinned.or(last_used).or(candidates.first());
                usual.ok_or_else(|| refusal("No speech model is served."))?.offered.clone()
            }
        };
        let model = self.fetch(offered, false).await?;
        model.speech().ok_or_else(|| refusal(&format!("{} is not a speech model.", model.name())))
    }

    /// Loads the model `name`, because a request says so.
    pub(crate) async fn load(self: &Arc<Self>, name: Option<&str>) -> Result<Loaded, ApiError> {
        self.fetch(self.resolve(name, Task::Generate).await?, true).await
    }

    /// The model that `name` means now. A loaded model that has left the catalog keeps its name until it is unloaded.
    async fn resolve(self: &Arc<Self>, name: Option<&str>, task: Task) -> Result<Offered, ApiError> {
        let mut offered = self.offered().await?;
        if let Some(name) = name {
            for Residence { offered: loaded, .. } in self.residents.all() {
                if offered.iter().all(|model| model.entry.name != loaded.entry.name) {
                    offered.push(loaded);
                }
            }
            match catalog::find(&offered, name) {
                Ok(model) => return Ok(model.clone()),
                Err(Miss::Ambiguous(names)) => {
                    return Err(ApiError::invalid("model", format!("It could be {names}. Give a whole name.")));
                }
                Err(Miss::Unknown) if self.fixed.is_none() => return Err(not_found(name, &offered, "")),
                Err(Miss::Unknown) => {}
            }
        }

        let mut listed = self.list().await?;
        if listed.iter().any(|model| model.task != Task::Transcribe) {
            listed.retain(|model| model.task != Task::Transcribe);
        }
        if listed.len() > 1 && listed.iter().any(|model| model.task == task) {
            listed.retain(|model| model.task == task);
        }
        match (&listed[..], name) {
            // They would be stored beside those of the model that was meant, and match nothing.
            ([only], Some(name)) if task == Task::Embed && only.task == Task::Generate => {
                let own = &only.offered.entry.name;
                let cause = format!(" {own} is a chat model, and gives its vectors only under its own name.");
                Err(not_found(name, &offered, &cause))
            }
            ([only], _) => Ok(only.offered.clone()),
            (_, Some(name)) => Err(not_found(name, &offered, "")),
            (_, None) => Err(ApiError::invalid("model", "This field is required. Name one of those at /v1/models.")),
        }
    }

    /// A model in memory, which is loaded if need be. `is_told` says that the request is for just that.
    async fn fetch(self: &Arc<Self>, offered: Offered, is_told: bool) -> Result<Loaded, ApiError> {
        let arrival = Instant::now();
        let name = offered.entry.name.clone();
        let mut turn = pin!(self.loading.clone().lock_owned());
        let load_lock = loop {
            if let Some(model) = self.residents.touch(&offered.entry, arrival) {
                return Ok(model);
            }
            if let Ok(load_lock) = tokio::time::timeout(POLL, &mut turn).await {
                break load_lock;
            }
        };
        // A pull may have ended during the wait, and an older revision must not replace a newer.
        let offered = self.resolve(Some(&name), Task::Generate).await?;
        if let Some(model) = self.residents.touch(&offered.entry, arrival) {
            return Ok(model);
        }
        let is_newer = self.residents.all().iter().any(|resident| resident.model.name() == name);
        if self.shelf.loads_only_when_told && !is_told && !is_newer {
            return Err(ApiError::invalid("model", format!("{name} is not loaded. Load it at /models/load.")));
        }
        let refusal = |name: &str, cause: &str| ApiError::invalid("model", format!("{name} cannot be loaded. {cause}"));
        if let Some(cause) = offered.entry.damage.as_ref().or(offered.profile.as_ref().err()) {
            return Err(refusal(&name, cause));
        }
        let Shelf { max_bytes, max_count, .. } = self.shelf;
        let room = Room {
            budget: Budget::host(),
            bytes: max_bytes.unwrap_or(u64::MAX),
            count: max_count.unwrap_or(usize::MAX),
        };
        if !self.residents.make_room(offered.entry.bytes, &room, arrival + EVICTION_TIMEOUT).await {
            let message = "There is no room for this model while the others are busy. Try again later.";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).at("model"));
        }
        // Once begun, a load is finished and counted even if its client leaves.
        let this = self.clone();
        blocking(move || {
            let model = this.shelf.load(&offered).map_err(|error| refusal(&name, &error.to_string()))?;
            if is_newer {
                tracing::warn!("Serving the revision of {name} that was pulled since it was loaded.");
            }
            // Loading may have converted the model, and so changed its size.
            let now = this.shelf.offered().unwrap_or_default();
            let is_same = |other: &&Offered| other.entry.name == name && other.entry.path == offered.entry.path;
            let converted = now.iter().find(is_same).filter(|_| offered.entry.is_in_hub_cache());
            this.residents.add(model.clone(), converted.unwrap_or(&offered));
            drop(load_lock);
            Ok(model)
        })
        .await
    }
}

/// A model that can be asked for, with what is known of it without loading it.
pub(crate) struct Listed {
    pub offered: Offered,
    pub card: Arc<Card>,
    /// What the model is served for. A pooling makes any model one that embeds.
    pub task: Task,
}

impl AsRef<Entry> for Listed {
    fn as_ref(&self) -> &Entry {
        &self.offered.entry
    }
}

/// Ollama's clients look for the words "not found".
fn not_found(name: &str, offered: &[Offered], cause: &str) -> ApiError {
    let near = catalog::suggestion(offered, name);
    let message = format!("\"{name:.200}\" was not found.{cause}{near} See /v1/models, or fetch it with `ingle pull`.");
    ApiError::new(StatusCode::NOT_FOUND, message).at("model")
}
