//! The models that are served: those that were named, or all of the cache's, loaded on demand.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use ingle::{LoadOptions, Model, ReplyOptions, Transcriber, is_speech_model};
use ingle_hub::{Cached, Hub};

use crate::{ApiError, ReasoningFormat, Speech, state::blocking};

/// How long a model waits for a busy one to become idle, so that it can be evicted.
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

/// A model in memory.
pub struct Served {
    /// The model's name in replies and in `/v1/models`.
    pub name: String,
    /// The model itself.
    pub model: Model,
    /// The options that a request's settings are laid over.
    pub defaults: ReplyOptions,
}

/// The models of a Hugging Face cache, and how many of them may be in memory.
pub struct Shelf {
    /// The hub, of which only the cache is read. Nothing is ever downloaded.
    pub hub: Hub,
    /// How each model is loaded.
    pub options: LoadOptions,
    /// Gives each model's default reply options.
    pub defaults: Defaults,
    /// The memory budget for all models' weights. By default, three quarters of the memory that is free at the start.
    pub bytes: Option<u64>,
    /// The most models that are loaded at once.
    pub count: usize,
}

/// A model in memory, of either kind.
#[derive(Clone)]
enum Loaded {
    Text(Arc<Served>),
    Speech(Arc<Speech>),
}

impl Loaded {
    fn name(&self) -> &str {
        match self {
            Self::Text(served) => &served.name,
            Self::Speech(speech) => &speech.name,
        }
    }

    /// Whether no request holds it.
    fn is_idle(&self) -> bool {
        match self {
            Self::Text(served) => Arc::strong_count(served) == 1,
            Self::Speech(speech) => Arc::strong_count(speech) == 1,
        }
    }
}

/// A loaded model, and what it takes of the memory budget.
struct Resident {
    model: Loaded,
    bytes: u64,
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
    bytes: u64,
    /// The models in memory, least recently used first.
    loaded: Mutex<Vec<Resident>>,
    /// Models are loaded one at a time.
    loading: Arc<tokio::sync::Mutex<()>>,
    /// The speech model that was named at the start. It is never unloaded.
    speech: Option<Arc<Speech>>,
    pub(crate) chat: ChatOptions,
}

impl Models {
    /// One model, which answers to any name.
    pub fn one(served: Served) -> Self {
        let resident = Resident { model: Loaded::Text(Arc::new(served)), bytes: 0 };
        Self { loaded: Mutex::new(vec![resident]), ..Self::default() }
    }

    /// The cache's models, each loaded when a request names it.
    pub fn cached(shelf: Shelf) -> Self {
        let bytes = shelf.bytes.unwrap_or_else(|| free_memory() / 4 * 3);
        Self { shelf: Some(shelf), bytes, ..Self::default() }
    }

    /// Adds a speech model that transcribes every recording, whatever its request calls it.
    pub fn with_speech(self, speech: Speech) -> Self {
        Self { speech: Some(Arc::new(speech)), ..self }
    }

    /// Sets how conversations are read and answered.
    pub fn with_chat_options(self, chat: ChatOptions) -> Self {
        Self { chat, ..self }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Resident>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The text models in memory, least recently used first.
    pub(crate) fn loaded(&self) -> Vec<Arc<Served>> {
        let text = |resident: &Resident| match &resident.model {
            Loaded::Text(served) => Some(served.clone()),
            Loaded::Speech(_) => None,
        };
        self.lock().iter().filter_map(text).collect()
    }

    /// The speech models in memory.
    pub(crate) fn loaded_speech(&self) -> Vec<Arc<Speech>> {
        let speech = |resident: &Resident| match &resident.model {
            Loaded::Speech(speech) => Some(speech.clone()),
            Loaded::Text(_) => None,
        };
        self.lock().iter().filter_map(speech).chain(self.speech.clone()).collect()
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
        let model = match (self.touch(name), &self.speech) {
            (Some(model), _) => model,
            (None, Some(speech)) if self.is_single() || name == Some(&speech.name) => Loaded::Speech(speech.clone()),
            (None, _) => self.fetch(find(self.of_kind(name, false).await?, name)?).await?,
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
        let takes_any = self.speech.is_some() || self.is_single() || name == Some("whisper-1");
        let name = if takes_any { None } else { name };
        if let Some(speech) = self.loaded_speech().pop().filter(|speech| name.is_none_or(|name| name == speech.name)) {
            self.touch(Some(&speech.name));
            return Ok(speech);
        }
        let refusal = |cause: &str| {
            ApiError::invalid("model", format!("{cause} Start the server with --speech-model openai/whisper-base."))
        };
        let cached = self.of_kind(name, true).await?;
        let cached = match name {
            Some(_) => find(cached, name)?,
            None => cached.into_iter().next().ok_or_else(|| refusal("No speech model is served."))?,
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

    /// A model of the cache, which is loaded if need be.
    async fn fetch(self: &Arc<Self>, cached: Cached) -> Result<Loaded, ApiError> {
        if let Some(model) = self.touch(Some(&cached.name)) {
            return Ok(model);
        }
        let load_lock = self.loading.clone().lock_owned().await;
        if let Some(model) = self.touch(Some(&cached.name)) {
            return Ok(model);
        }
        self.evict_for(cached.bytes).await?;
        // Once begun, a load is finished and counted even if its client leaves.
        let this = self.clone();
        blocking(move || {
            let model = this.load(cached);
            drop(load_lock);
            model
        })
        .await
    }

    /// The loaded model of this name, which becomes the most recently used.
    fn touch(&self, name: Option<&str>) -> Option<Loaded> {
        let mut loaded = self.lock();
        let place = loaded.iter().position(|resident| self.is_single() || name == Some(resident.model.name()))?;
        loaded[place..].rotate_left(1);
        loaded.last().map(|resident| resident.model.clone())
    }

    /// Unloads idle models until one of `bytes` fits, or none is left.
    async fn evict_for(&self, bytes: u64) -> Result<(), ApiError> {
        let start = Instant::now();
        let count = self.shelf.as_ref().map_or(1, |shelf| shelf.count);
        while start.elapsed() < EVICTION_TIMEOUT {
            let idle = {
                let mut loaded = self.lock();
                let needed = bytes + loaded.iter().map(|resident| resident.bytes).sum::<u64>();
                if loaded.is_empty() || (needed <= self.bytes && loaded.len() < count) {
                    return Ok(());
                }
                let place = loaded.iter().position(|resident| resident.model.is_idle());
                place.map(|place| loaded.remove(place).model)
            };
            match idle {
                Some(model) => {
                    tracing::info!("Unloading {}.", model.name());
                    tokio::task::spawn_blocking(|| drop(model)).await.map_err(ApiError::internal)?;
                }
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        let message = "There is no room for this model while the others are busy. Try again later.";
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).at("model"))
    }

    fn load(&self, Cached { name, bytes, path }: Cached) -> Result<Loaded, ApiError> {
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
        self.lock().push(Resident { model: model.clone(), bytes });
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

fn free_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let quota = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    // It is 0 where the system does not say.
    Some(system.available_memory()).filter(|&bytes| bytes > 0).unwrap_or(quota).min(quota)
}
