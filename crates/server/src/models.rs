//! The models that are served: those that were named, or all of the cache's, loaded on demand.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use ingle::{LoadOptions, Model, ReplyOptions, Transcriber, is_speech_model};
use ingle_hub::{Cached, Hub};

use crate::{ApiError, ReasoningFormat, Speech, state::blocking};

/// How long a model waits for a busy one to make room.
const PATIENCE: Duration = Duration::from_secs(120);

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
    /// What replies and `/v1/models` call it.
    pub name: String,
    /// The model itself.
    pub model: Model,
    /// What a request's settings are laid over.
    pub defaults: ReplyOptions,
}

/// The models of a Hugging Face cache, and how many of them may be in memory.
pub struct Shelf {
    /// Only its cache is read. Nothing is ever downloaded.
    pub hub: Hub,
    /// How each is loaded.
    pub options: LoadOptions,
    /// How each replies.
    pub defaults: Defaults,
    /// Room for their weights. By default, three quarters of the memory that is free at the start.
    pub bytes: Option<u64>,
    /// The most that are loaded at once.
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
    /// Each with the size of its weights, least recently used first.
    loaded: Mutex<Vec<(Loaded, u64)>>,
    /// Models are loaded one at a time.
    loading: Arc<tokio::sync::Mutex<()>>,
    /// It is never unloaded.
    speech: Option<Arc<Speech>>,
    pub(crate) chat: ChatOptions,
}

impl Models {
    /// One model, which answers to any name.
    pub fn one(served: Served) -> Self {
        Self { loaded: Mutex::new(vec![(Loaded::Text(Arc::new(served)), 0)]), ..Self::default() }
    }

    /// The cache's models, each loaded when a request names it.
    pub fn cached(shelf: Shelf) -> Self {
        let bytes = shelf.bytes.unwrap_or_else(|| free_memory() / 4 * 3);
        Self { shelf: Some(shelf), bytes, ..Self::default() }
    }

    /// The same, and a speech model that hears every recording, whatever its request calls it.
    pub fn with_speech(self, speech: Speech) -> Self {
        Self { speech: Some(Arc::new(speech)), ..self }
    }

    /// The same, with other options for conversations.
    pub fn with_chat_options(self, chat: ChatOptions) -> Self {
        Self { chat, ..self }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Loaded, u64)>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The text models in memory, least recently used first.
    pub(crate) fn loaded(&self) -> Vec<Arc<Served>> {
        let text =
            |(model, _): &(Loaded, u64)| if let Loaded::Text(served) = model { Some(served.clone()) } else { None };
        self.lock().iter().filter_map(text).collect()
    }

    /// The speech models in memory.
    pub(crate) fn loaded_speech(&self) -> Vec<Arc<Speech>> {
        let speech =
            |(model, _): &(Loaded, u64)| if let Loaded::Speech(speech) = model { Some(speech.clone()) } else { None };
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

    /// Those that were named when the server started.
    fn named(&self) -> Vec<Listed> {
        let text = self.loaded().pop().filter(|_| self.is_single()).map(|served| (served.name.clone(), false));
        let all = text.into_iter().chain(self.speech.as_ref().map(|speech| (speech.name.clone(), true)));
        all.map(|(name, is_speech)| Listed { name, is_speech }).collect()
    }

    pub(crate) async fn list(self: &Arc<Self>) -> Result<Vec<Listed>, ApiError> {
        let (cached, named) = (self.in_cache().await?, self.named());
        let mut listed: Vec<Listed> = blocking(|| Ok(cached.into_iter().map(Listed::from).collect())).await?;
        listed.retain(|model| !model.is_speech || self.speech.is_none());
        listed.extend(named);
        Ok(listed)
    }

    pub(crate) async fn look_up(self: &Arc<Self>, name: &str) -> Result<Listed, ApiError> {
        let mut named = self.named();
        let first = (self.is_single() && !named.is_empty()).then_some(0);
        if let Some(place) = named.iter().position(|model| model.name == name).or(first) {
            return Ok(named.swap_remove(place));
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

    /// With OpenAI's name for Whisper, or none, it is the speech model that was used last, or else the cache's first.
    pub(crate) async fn speech(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Speech>, ApiError> {
        let name = name.filter(|&name| self.speech.is_none() && !self.is_single() && name != "whisper-1");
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
        let (mut cached, is_named) = (self.in_cache().await?, name.is_some());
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
        let turn = self.loading.clone().lock_owned().await;
        if let Some(model) = self.touch(Some(&cached.name)) {
            return Ok(model);
        }
        self.make_room(cached.bytes).await?;
        // Once begun, a load is finished and counted even if its client leaves.
        let this = self.clone();
        blocking(move || this.load(cached).inspect(|_| drop(turn))).await
    }

    /// The loaded model of this name, which becomes the most recently used.
    fn touch(&self, name: Option<&str>) -> Option<Loaded> {
        let mut loaded = self.lock();
        let place = loaded.iter().position(|(model, _)| self.is_single() || name == Some(model.name()))?;
        loaded[place..].rotate_left(1);
        loaded.last().map(|(model, _)| model.clone())
    }

    /// Unloads idle models until one of `bytes` fits, or none is left.
    async fn make_room(&self, bytes: u64) -> Result<(), ApiError> {
        let (start, count) = (Instant::now(), self.shelf.as_ref().map_or(1, |shelf| shelf.count));
        while start.elapsed() < PATIENCE {
            let idle = {
                let mut loaded = self.lock();
                let needed = bytes + loaded.iter().map(|(_, bytes)| bytes).sum::<u64>();
                if loaded.is_empty() || (needed <= self.bytes && loaded.len() < count) {
                    return Ok(());
                }
                let place = loaded.iter().position(|(model, _)| model.is_idle());
                place.map(|place| loaded.remove(place).0)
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
        self.lock().push((model.clone(), bytes));
        Ok(model)
    }
}

/// A request's name is only ever compared with the cache's names, so it cannot lead to a path or a download.
fn find(mut models: Vec<Cached>, name: Option<&str>) -> Result<Cached, ApiError> {
    let Some(name) = name else {
        let refusal = || ApiError::invalid("model", "This field is required. Name one of those at /v1/models.");
        return models.pop().filter(|_| models.is_empty()).ok_or_else(refusal);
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
