//! What every handler shares: the models, the queue and the counters.

use std::{ops::Deref, sync::Arc};

use axum::http::StatusCode;
use ingle::catalog::Task;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{ApiError, Served, allowance, metrics::Metrics, models::Models};

/// A place in the queue, until it is dropped.
pub type Permit = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct AppState(Arc<Shared>);

pub struct Shared {
    pub models: Arc<Models>,
    pub metrics: Metrics,
    /// How many replies of one model run side by side.
    pub parallel: usize,
    pub form_defaults: Vec<(String, String)>,
    /// The threads that may wait for vectors, so that embedding leaves most to other work.
    pub vector_threads: Semaphore,
    /// How many replies may run or wait.
    capacity: usize,
    queue: Arc<Semaphore>,
}

impl Deref for AppState {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl AppState {
    pub fn new(models: Models, parallel: usize, waiting: usize, form_defaults: Vec<(String, String)>) -> Self {
        let capacity = parallel.saturating_add(waiting).min(1 << 24);
        let models = Arc::new(models);
        let queue = Arc::new(Semaphore::new(capacity));
        Self(Arc::new(Shared {
            models,
            metrics: Metrics::default(),
            parallel,
            form_defaults,
            vector_threads: Semaphore::new(24),
            capacity,
            queue,
        }))
    }

    /// The model that a request's `model` means, loaded if need be. It is not unloaded while this is held.
    pub async fn model(&self, name: Option<&str>) -> Result<Arc<Served>, ApiError> {
        self.model_for(name, Task::Generate).await
    }

    /// The model that a request for `task` means, as [`AppState::model`] gives it.
    pub async fn model_for(&self, name: Option<&str>, task: Task) -> Result<Arc<Served>, ApiError> {
        self.models.get(name.filter(|name| !name.is_empty()), task).await
    }

    /// Runs work that needs a model's tokenizer or template, with a place in the queue.
    pub async fn with_model<T: Send + 'static>(
        &self,
        name: Option<&str>,
        work: impl FnOnce(&Served) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = self.permit()?;
        let served = self.model(name).await?;
        blocking(move || {
            let result = work(&served);
            drop(permit);
            result
        })
        .await
    }

    /// A place in the queue for work that generates nothing, or a 429. Move it into the [`blocking`] closure.
    pub fn permit(&self) -> Result<Permit, ApiError> {
        self.permits(1)
    }

    /// A place for each of a job's choices. A job that is larger than the whole queue gets in when that is empty.
    pub fn permits(&self, choices: usize) -> Result<Permit, ApiError> {
        self.queue.clone().try_acquire_many_owned(choices.min(self.capacity) as u32).map_err(|_| {
            self.metrics.refused.inc();
            let message = format!(
                "The server is busy: at most {} replies may run or wait. Try again shortly, or raise --max-queue.",
                self.capacity
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }

    /// Whether no request has a place in the queue.
    pub fn is_idle(&self) -> bool {
        self.queue.available_permits() == self.capacity
    }
}

/// Runs slow work where it holds up no stream. A panic in it fails this request alone.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(allowance::holding(work)).await.map_err(ApiError::internal)?
}
