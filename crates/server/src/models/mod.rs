//! The models that are served: those that were named, or all of the cache's, loaded on demand.

mod residents;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use ingle::{LoadOptions, Model, ReplyOptions, Transcriber, is_speech_model, memory::Budget};
use ingle_hub::{Cached, Hub};

pub use self::residents::Served;
use self::residents::{Loaded, POLL, Residents, Room};
use crate::{ApiError, ReasoningFormat, Speech, state::blocking};

/// How long after its arrival a request stops waiting for a busy model to make room for its own.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(120);

/// Gives the options that a model's replies start from.
pub type Defaults = Box<dyn Fn(&Model) -> Result<ReplyOptions, String> + Send + Sync>;

/// How every model's conversations are read and answered, where a request is silent.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChatOptions {
    /// Where a reply has the model's reasoning.
    pub reasoning_format: ReasoningFormat,
    /// Whether OpenAI's routes continue a last message from the assistant, as llama-server's do. A reply that is not
    /// streamed then begins with that message.
    pub prefill_assistant: bool,
}

/// The models of a Hugging Face cache, and how many of them may be in memory.
pub struct Shelf {
    /// The hub, of which only the cache is read. Nothing is ever downloaded.
    pub hub: Hub,
    /// How each model is loaded.
    pub options: LoadOptions,
    /// Gives each model's default reply options.
    pub defaults: Defaults,
    /// The most that all models' files may take together. The memory budget bounds them too.
    pub bytes: Option<u64>,
    /// The most models that are loaded at once.
    pub count: usize,
}

/// A model that can be asked for.
pub(crate) struct Listed {
    pub name: String,
    pub is_speech: bool,
}

impl From<Cached> for Listed {
    fn from(cached: Cached) -> Self {
        Self { is_speech: is_speech_model(&cached.path), name: cached.name }
    }
}

/// What a server serves. By default, nothing.
#[derive(Default)]
pub struct Models {
    shelf: Option<Shelf>,
    residents: Residents,
    /// Models are loaded one at a time, in the order in which they were asked for.
    loading: Arc<tokio::sync::Mutex<()>>,
    /// The speech model that was named at the start. It is never unloaded.
    speech: Option<Arc<Speech>>,
    pub(crate) chat: ChatOptions,
    /// Whether one context bounds all of a model's running replies, and not the memory budget.
    shares_context: bool,
}

impl Models {
    /// One model, which answers to any name.
    pub fn one(served: Served) -> Self {
        let models = Self::default();
        let files = Cached { name: served.name.clone(), bytes: 0, path: Default::default() };
        models.residents.add(Loaded::Text(Arc::new(served)), files);
        models
    }

    /// The cache's models, each loaded when a request names it.
    pub fn cached(shelf: Shelf) -> Self {
        Self { shelf: Some(shelf), ..Self::default() }
    }

    /// Adds a speech model that transcribes every recording, whatever its request calls it.
    pub fn with_speech(self, speech: Speech) -> Self {
        Self { speech: Some(Arc::new(speech)), ..self }
    }

    /// Sets how conversations are read and answered.
    pub fn with_chat_options(self, chat: ChatOptions) -> Self {
        Self { chat, ..self }
    }

    /// Says whether the models are loaded with a context size, which then bounds their running replies together.
    pub fn with_shared_context(self, shares_context: bool) -> Self {
        Self { shares_context, ..self }
    }

    /// How many tokens the running replies of `model` may hold together.
    pub(crate) fn token_capacity(&self, model: &Model) -> usize {
        match model.room() {
            Some(room) if !self.shares_context => room,
            _ => model.context_size(),
        }
    }

    /// The text models in memory, least recently used first.
    pub(crate) fn loaded(&self) -> Vec<Arc<Served>> {
        let text = |model| match model {
            Loaded::Text(served) => Some(served),
            Loaded::Speech(_) => None,
        };
        self.residents.all().into_iter().filter_map(text).collect()
    }

    /// The speech models in memory.
    pub(crate) fn loaded_speech(&self) -> Vec<Arc<Speech>> {
        let speech = |model| match model {
            Loaded::Speech(speech) => Some(speech),
            Loaded::Text(_) => None,
        };
        self.residents.all().into_iter().filter_map(speech).chain(self.speech.clone()).collect()
    }

    /// Drops each model of the cache, or the one text model, as soon as it is idle.
    pub(crate) async fn unload_all(&self) {
        self.residents.unload_when_idle(|_| true).await;
    }

    /// Whether there is at most one of each kind, whatever a request calls it.
    fn is_single(&self) -> bool {
        self.shelf.is_none()
    }

    /// What the cache holds now, if that is what is served.
    async fn in_cache(self: &Arc<Self>) -> Result<Vec<Cached>, ApiError> {
        let this = self.clone();
        blocking(move || {
            this.shelf.as_ref().map_or(Ok(Vec::new()), |shelf| shelf.hub.list()).map_err(ApiError::internal)
        })
        .await
    }

    /// The models that were named when the server started.
    fn named(&self) -> Vec<Listed> {
        let mut named = Vec::new();
        if self.is_single()
            && let Some(served) = self.loaded().pop()
        {
            named.push(Listed { name: served.name.clone(), is_speech: false });
        }
        if let Some(speech) = &self.speech {
            named.push(Listed { name: speech.name.clone(), is_speech: true });
        }
        named
    }

    pub(crate) async fn list(self: &Arc<Self>) -> Result<Vec<Listed>, ApiError> {
        let cached = self.in_cache().await?;
        let named = self.named();
        let mut listed: Vec<Listed> = blocking(|| Ok(cached.into_iter().map(Listed::from).collect())).await?;
        listed.retain(|model| !model.is_speech || self.speech.is_none());
        listed.extend(named);
        Ok(listed)
    }

    pub(crate) async fn look_up(self: &Arc<Self>, name: &str) -> Result<Listed, ApiError> {
        let mut named = self.named();
        if let Some(place) = named.iter().position(|model| model.name == name) {
            return Ok(named.swap_remove(place));
        } else if self.is_single() && !named.is_empty() {
            return Ok(named.swap_remove(0));
        }
        let cached = find(self.in_cache().await?, Some(name))?;
        blocking(|| Ok(cached.into())).await
    }

    pub(crate) async fn get(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Served>, ApiError> {
        let only = if self.is_single() { self.residents.all().pop() } else { None };
        let model = match (only, &self.speech) {
            (Some(model), _) => model,
            (None, Some(speech)) if self.is_single() || name == Some(&speech.name) => Loaded::Speech(speech.clone()),
            (None, _) => self.fetch(self.resolve(name, false).await?).await?,
        };
        let Loaded::Text(served) = model else {
            let message =
                format!("{} is a speech model. Send it a recording at /v1/audio/transcriptions.", model.name());
            return Err(ApiError::invalid("model", message));
        };
        Ok(served)
    }

    /// The speech model that `name` means. With OpenAI's name for Whisper, or none, that is the one used last, or else
    /// the cache's first.
    pub(crate) async fn speech(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Speech>, ApiError> {
        if let Some(speech) = &self.speech {
            return Ok(speech.clone());
        }
        let last_used = self.loaded_speech().pop().map(|speech| speech.name.clone());
        let name = match name {
            Some(name) if !self.is_single() && name != "whisper-1" => Some(name),
            _ => last_used.as_deref(),
        };
        let refusal = |cause: &str| {
            ApiError::invalid("model", format!("{cause} Start the server with --speech-model openai/whisper-base."))
        };
        let cached = match name {
            Some(_) => self.resolve(name, true).await?,
            None => {
                let first = self.of_kind(None, true).await?.into_iter().next();
                first.ok_or_else(|| refusal("No speech model is served."))?
            }
        };
        match self.fetch(cached).await? {
            Loaded::Speech(speech) => Ok(speech),
            other => Err(refusal(&format!("{} is not a speech model.", other.name()))),
        }
    }

    /// The cached models that a request could mean. Without a name, those are the ones of its kind.
    async fn of_kind(self: &Arc<Self>, name: Option<&str>, is_speech: bool) -> Result<Vec<Cached>, ApiError> {
        let mut cached = self.in_cache().await?;
        let is_named = name.is_some();
        blocking(move || {
            cached.retain(|model| is_named || is_speech_model(&model.path) == is_speech);
            Ok(cached)
        })
        .await
    }

    /// The files that `name` means now. A loaded model that has left the cache keeps its name until it is unloaded.
    async fn resolve(self: &Arc<Self>, name: Option<&str>, is_speech: bool) -> Result<Cached, ApiError> {
        let mut cached = self.of_kind(name, is_speech).await?;
        cached.extend(name.and_then(|name| self.residents.files_of(name)));
        find(cached, name)
    }

    /// A model of the cache, which is loaded if need be.
    async fn fetch(self: &Arc<Self>, cached: Cached) -> Result<Loaded, ApiError> {
        let arrival = Instant::now();
        let mut turn = pin!(self.loading.clone().lock_owned());
        let load_lock = loop {
            if let Some(model) = self.residents.touch(&cached, arrival) {
                return Ok(model);
            }
            if let Ok(load_lock) = tokio::time::timeout(POLL, &mut turn).await {
                break load_lock;
            }
        };
        // A pull may have ended during the wait, and an older revision must not replace a newer.
        let cached = self.resolve(Some(&cached.name), false).await?;
        if let Some(model) = self.residents.touch(&cached, arrival) {
            return Ok(model);
        }
        let shelf = self.shelf.as_ref().expect("only a shelf has cached models");
        let is_newer = self.residents.files_of(&cached.name).is_some();
        let room = Room { budget: Budget::host(), bytes: shelf.bytes.unwrap_or(u64::MAX), count: shelf.count };
        if !self.residents.make_room(cached.bytes, &room, arrival + EVICTION_TIMEOUT).await {
            let message = "There is no room for this model while the others are busy. Try again later.";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).at("model"));
        }
        // Once begun, a load is finished and counted even if its client leaves.
        let this = self.clone();
        blocking(move || {
            let model = this.load(cached.clone())?;
            if is_newer {
                tracing::warn!("Serving the revision of {} that was pulled since it was loaded.", cached.name);
            }
            this.residents.add(model.clone(), cached);
            drop(load_lock);
            tokio::spawn(async move { this.residents.unload_when_idle(|resident| resident.is_superseded).await });
            Ok(model)
        })
        .await
    }

    fn load(&self, Cached { name, path, .. }: Cached) -> Result<Loaded, ApiError> {
        let shelf = self.shelf.as_ref().expect("only a shelf has cached models");
        // The cache is shared with other programs, so it may well hold models that ingle cannot run.
        let refusal = |cause: String| ApiError::invalid("model", format!("{name} cannot be loaded. {cause}"));
        let model = if is_speech_model(&path) {
            let transcriber =
                Transcriber::load_with(path, &shelf.options).map_err(|error| refusal(error.to_string()))?;
            Loaded::Speech(Arc::new(Speech::new(name, transcriber)))
        } else {
            let model = Model::load_with(path, &shelf.options).map_err(|error| refusal(error.to_string()))?;
            let defaults = (shelf.defaults)(&model).map_err(refusal)?;
            Loaded::Text(Arc::new(Served { name, model, defaults }))
        };
        Ok(model)
    }
}

/// The cached model that `name` means.
///
/// A request's name is only ever compared with the cache's names, so it cannot lead to a path or a download.
fn find(mut models: Vec<Cached>, name: Option<&str>) -> Result<Cached, ApiError> {
    let Some(name) = name else {
        if models.len() == 1 {
            return Ok(models.remove(0));
        }
        return Err(ApiError::invalid("model", "This field is required. Name one of those at /v1/models."));
    };
    let wanted = ["", ":Q4_K_M", ":Q8_0"].map(|quant| format!("{name}{quant}"));
    let exact = wanted.iter().find_map(|name| models.iter().find(|model| model.name.eq_ignore_ascii_case(name)));
    let of_repo = |model: &&Cached| model.name.split_once(':').is_some_and(|(repo, _)| repo.eq_ignore_ascii_case(name));
    exact.or_else(|| models.iter().find(of_repo)).cloned().ok_or_else(|| {
        let message = format!("\"{name:.200}\" is not in the cache. See /v1/models, or fetch it with `ingle pull`.");
        ApiError::new(StatusCode::NOT_FOUND, message).at("model")
    })
}
