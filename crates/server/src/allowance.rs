//! The part of the memory budget that is set aside for requests in flight, and each request's reservation of it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use ingle::memory::{Budget, Lease, available};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::ApiError;

/// The allowance is a sixth of the budget, within these bounds.
const MIN_BYTES: usize = 32 << 20;
const MAX_BYTES: usize = 1 << 30;
/// The most that a small request takes.
const SMALL_BYTES: usize = 8 << 20;
/// The most that all uploads together keep in temporary files.
const DISK_BYTES: u64 = 64 << 30;
/// How long a request that is too large for the allowance waits for running replies to leave it the rest.
const LOAN_TIMEOUT: Duration = Duration::from_secs(600);
/// How long it waits once no cache has anything left to give.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a request takes of memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The most at once, while it is parsed, rendered and tokenized.
    pub peak: usize,
    /// What it keeps while its replies are generated.
    pub kept: usize,
}

/// Memory for requests in flight. Small and large requests wait in separate lanes, each in order of arrival.
pub struct Allowance {
    lease: Lease,
    /// Bytes for bodies that are arriving, or wait for their lane.
    buffers: Arc<Semaphore>,
    /// Bytes of temporary files, for the bodies that find no buffer and for recordings.
    disk: Arc<Semaphore>,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    /// The most that one request takes of the large lane. It borrows the rest from the budget.
    max_share: usize,
    /// One request borrows at a time.
    borrowing: Arc<tokio::sync::Mutex<()>>,
}

/// What a request holds.
struct Grant {
    cost: Cost,
    share: OwnedSemaphorePermit,
    loan: Option<Loan>,
}

/// Memory from outside the allowance, for which idle prefixes make way.
struct Loan {
    _lease: Arc<Lease>,
    _turn: OwnedMutexGuard<()>,
}

impl Allowance {
    /// Takes the allowance out of `budget`. Call it before loading models, whose caches get what is left.
    pub fn set_aside(budget: &Arc<Budget>) -> Self {
        let bytes = (budget.total() / 6).clamp(MIN_BYTES, MAX_BYTES);
        let lease = budget.lease();
        lease.promise(bytes);
        let lane = |bytes| Arc::new(Semaphore::new(bytes));
        let large = bytes / 8 * 5;
        Self {
            lease,
            buffers: lane(bytes / 8),
            disk: lane(usize::try_from(DISK_BYTES).unwrap_or(Semaphore::MAX_PERMITS)),
            small: lane(bytes / 4),
            large: lane(large),
            max_share: large / 2,
            borrowing: Arc::default(),
        }
    }

    async fn grant(&self, cost: Cost) -> Result<Grant, ApiError> {
        let lane = if cost.peak <= SMALL_BYTES { &self.small } else { &self.large };
        let bytes = cost.peak.min(self.max_share);
        let turn = if bytes < cost.peak { Some(self.borrowing.clone().lock_owned().await) } else { None };
        let share = lane.clone().acquire_many_owned(bytes as u32).await.map_err(ApiError::internal)?;
        let loan = match turn {
            Some(turn) => Some(Loan { _lease: self.borrow(cost.peak - bytes).await?, _turn: turn }),
            None => None,
        };
        Ok(Grant { cost, share, loan })
    }

    /// Takes `bytes` of the budget, and waits until the caches have shrunk by what was missing.
    async fn borrow(&self, bytes: usize) -> Result<Arc<Lease>, ApiError> {
        let budget = self.lease.budget();
        let too_large = |spare: usize| {
            let message = format!(
                "The request may take {} MiB of memory to read, but the server has {} MiB beside its models. \
                 Send less at once, or give the server more memory.",
                (bytes + self.max_share) >> 20,
                (spare + self.max_share) >> 20
            );
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
        };
        let spare = budget.left() + budget.cached();
        if bytes >= spare {
            return too_large(spare);
        }
        let lease = Arc::new(budget.lease());
        lease.borrow(bytes);
        let start = Instant::now();
        while budget.left() == 0 || !budget.has_free(bytes + self.max_share) {
            if budget.cached() == 0 && start.elapsed() > IDLE_TIMEOUT {
                return too_large(available().saturating_sub(self.max_share).min(bytes));
            } else if start.elapsed() > LOAN_TIMEOUT {
                let message = "There is no memory to read so large a request while others run. Try again later.";
                return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
            let lease = lease.clone();
            tokio::task::spawn_blocking(move || lease.reclaim(1)).await.map_err(ApiError::internal)?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(lease)
    }
}

tokio::task_local! {
    /// The reservation of the request that is being handled.
    static CURRENT: Reservation;
}

/// A request's part of the [`Allowance`]. It starts empty, and goes back when the last of its clones is dropped.
#[derive(Clone)]
pub struct Reservation {
    allowance: Arc<Allowance>,
    grant: Arc<Mutex<Option<Grant>>>,
}

impl Reservation {
    pub fn new(allowance: Arc<Allowance>) -> Self {
        Self { allowance, grant: Arc::default() }
    }

    /// The reservation of `request`, which has passed through [`reserve`].
    pub fn of(request: &Request) -> Self {
        request.extensions().get::<Self>().expect("every route is behind the middleware").clone()
    }

    /// Room in memory for `bytes` more of a body that is arriving, if there is some.
    pub fn buffer(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.allowance.buffers.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    /// Room in a temporary file for `bytes` more of a body that is arriving, or a 429.
    pub fn disk(&self, bytes: usize) -> Result<OwnedSemaphorePermit, ApiError> {
        self.allowance.disk.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            let message = format!("The server holds {} GiB of uploads already. Try again shortly.", DISK_BYTES >> 30);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }

    /// Waits for the request's turn to take `cost`.
    pub async fn admit(&self, cost: Cost) -> Result<(), ApiError> {
        let grant = self.allowance.grant(cost).await?;
        *self.lock() = Some(grant);
        Ok(())
    }

    fn is_large(&self) -> bool {
        self.lock().as_ref().is_some_and(|grant| grant.cost.peak > SMALL_BYTES)
    }

    /// Gives back all but `bytes`, unless those need the loan.
    fn shrink_to(&self, bytes: impl FnOnce(Cost) -> usize) {
        if let Some(grant) = &mut *self.lock()
            && let Some(excess) = grant.share.num_permits().checked_sub(bytes(grant.cost))
        {
            drop(grant.share.split(excess));
            grant.loan = None;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Grant>> {
        self.grant.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lets the current request keep only its [`Cost::kept`], now that the model has its prompt.
pub fn pass_peak() {
    _ = CURRENT.try_with(|reservation| reservation.shrink_to(|cost| cost.kept));
}

/// Makes `work` hold the current request's reservation. Work on another thread goes on when its client leaves.
pub fn holding<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let current = CURRENT.try_with(Reservation::clone);
    move || match current {
        Ok(reservation) => CURRENT.sync_scope(reservation, work),
        Err(_) => work(),
    }
}

/// Middleware that gives each request a [`Reservation`].
pub async fn reserve(
    State(allowance): State<Arc<Allowance>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let reservation = Reservation::new(allowance);
    request.extensions_mut().insert(reservation.clone());
    let mut handler = pin!(CURRENT.scope(reservation.clone(), next.run(request)));
    let response = poll_fn(|context| {
        // Even to copy or drop a large request takes long enough to stall the streams on this thread.
        if reservation.is_large() {
            tokio::task::block_in_place(|| handler.as_mut().poll(context))
        } else {
            handler.as_mut().poll(context)
        }
    })
    .await;

    let Some(length) = response.body().size_hint().exact().filter(|&length| length > 1 << 16) else {
        return Ok(response);
    };
    reservation.shrink_to(|_| length as usize);
    let (parts, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
    Ok(Response::from_parts(parts, Body::from(Bytes::from_owner(Unsent { bytes, _reservation: reservation }))))
}

/// A long reply, which keeps its request's reservation until it has been written.
struct Unsent {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    fn cost(peak: usize) -> Cost {
        Cost { peak: peak * MIB, kept: MIB }
    }

    #[tokio::test]
    async fn a_large_request_waits_for_others_to_pass_their_peak_and_a_small_one_does_not() {
        let allowance = Arc::new(Allowance::set_aside(&Budget::new(960 * MIB)));
        let [first, second, third, small] = [(); 4].map(|()| Reservation::new(allowance.clone()));
        first.admit(cost(45)).await.unwrap();
        second.admit(cost(45)).await.unwrap();
        let mut waiting = pin!(third.admit(cost(45)));
        assert!(waiting.as_mut().now_or_never().is_none());
        small.admit(cost(8)).now_or_never().unwrap().unwrap();
        CURRENT.sync_scope(first.clone(), pass_peak);
        waiting.now_or_never().unwrap().unwrap();
    }

    #[tokio::test]
    async fn a_request_beyond_the_allowance_takes_memory_from_caches_and_is_refused_only_if_there_is_none() {
        let budget = Budget::new(960 * MIB);
        let reservation = Reservation::new(Arc::new(Allowance::set_aside(&budget)));
        let cache = Arc::new(budget.lease());
        assert!(cache.try_grow(800 * MIB));
        let shrinking = Arc::downgrade(&cache);
        cache.on_pressure(move |bytes| shrinking.upgrade().unwrap().shrink(bytes));
        assert_eq!(reservation.admit(cost(851)).await.unwrap_err().status, StatusCode::PAYLOAD_TOO_LARGE);
        reservation.admit(cost(350)).await.unwrap();
        assert_eq!(budget.cached(), 500 * MIB - 1);
        CURRENT.sync_scope(reservation.clone(), pass_peak);
        assert_eq!(budget.left(), 300 * MIB + 1);
    }
}
