//! The models that are served: one, or all of the cache's, loaded on demand.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use ingle::{LoadOptions, Model, ReplyOptions};
use ingle_hub::{Cached, Hub};

use crate::{ApiError, state::blocking};

/// How long a model waits for a busy one to make room.
const PATIENCE: Duration = Duration::from_secs(120);

/// Gives the options that a model's replies start from.
pub type Defaults = Box<dyn Fn(&Model) -> Result<ReplyOptions, String> + Send + Sync>;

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

/// What a server serves.
pub struct Models {
    shelf: Option<Shelf>,
    bytes: u64,
    /// Each with the size of its weights, least recently used first.
    loaded: Mutex<Vec<(Arc<Served>, u64)>>,
    /// Models are loaded one at a time.
    loading: Arc<tokio::sync::Mutex<()>>,
}

impl Models {
    /// One model, which answers to any name.
    pub fn one(served: Served) -> Self {
        Self { shelf: None, bytes: 0, loaded: Mutex::new(vec![(Arc::new(served), 0)]), loading: Arc::default() }
    }

    /// The cache's models, each loaded when a request names it.
    pub fn cached(shelf: Shelf) -> Self {
        let bytes = shelf.bytes.unwrap_or_else(|| free_memory() / 4 * 3);
        Self { shelf: Some(shelf), bytes, loaded: Mutex::default(), loading: Arc::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Arc<Served>, u64)>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those in memory, least recently used first.
    pub(crate) fn loaded(&self) -> Vec<Arc<Served>> {
        self.lock().iter().map(|(served, _)| served.clone()).collect()
    }

    /// Whether there is just one, whatever a request calls it.
    pub(crate) fn is_single(&self) -> bool {
        self.shelf.is_none()
    }

    /// What the cache holds now, if that is what is served.
    pub(crate) async fn in_cache(self: &Arc<Self>) -> Result<Vec<Cached>, ApiError> {
        let this = self.clone();
        blocking(move || {
            this.shelf.as_ref().map_or(Ok(Vec::new()), |shelf| shelf.hub.list()).map_err(ApiError::internal)
        })
        .await
    }

    pub(crate) async fn get(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Served>, ApiError> {
        if let Some(served) = self.touch(name) {
            return Ok(served);
        }
        let cached = find(self.in_cache().await?, name)?;
        if let Some(served) = self.touch(Some(&cached.name)) {
            return Ok(served);
        }
        let turn = self.loading.clone().lock_owned().await;
        if let Some(served) = self.touch(Some(&cached.name)) {
            return Ok(served);
        }
        self.make_room(cached.bytes).await?;
        // Once begun, a load is finished and counted even if its client leaves.
        let this = self.clone();
        blocking(move || this.load(cached).inspect(|_| drop(turn))).await
    }

    /// The loaded model of this name, which becomes the most recently used.
    fn touch(&self, name: Option<&str>) -> Option<Arc<Served>> {
        let mut loaded = self.lock();
        let place = loaded.iter().position(|(served, _)| self.is_single() || name == Some(&served.name))?;
        loaded[place..].rotate_left(1);
        loaded.last().map(|(served, _)| served.clone())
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
                let place = loaded.iter().position(|(served, _)| Arc::strong_count(served) == 1);
                place.map(|place| loaded.remove(place).0)
            };
            match idle {
                Some(served) => {
                    tracing::info!("Unloading {}.", served.name);
                    tokio::task::spawn_blocking(|| drop(served)).await.map_err(ApiError::internal)?;
                }
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        let message = "There is no room for this model while the others are busy. Try again later.";
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).at("model"))
    }

    fn load(&self, Cached { name, bytes, path }: Cached) -> Result<Arc<Served>, ApiError> {
        let shelf = self.shelf.as_ref().expect("only a shelf has cached models");
        // The cache is shared with other programs, so it may well hold models that ingle cannot run.
        let refusal = |cause: String| ApiError::invalid("model", format!("{name} cannot be loaded. {cause}"));
        let model = Model::load_with(path, &shelf.options).map_err(|error| refusal(error.to_string()))?;
        let defaults = (shelf.defaults)(&model).map_err(refusal)?;
        let served = Arc::new(Served { name, model, defaults });
        self.lock().push((served.clone(), bytes));
        Ok(served)
    }
}

/// A request's name is only ever compared with the cache's names, so it cannot lead to a path or a download.
pub(crate) fn find(mut models: Vec<Cached>, name: Option<&str>) -> Result<Cached, ApiError> {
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
