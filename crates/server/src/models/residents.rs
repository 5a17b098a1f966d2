//! The models that are in memory, and how they make room for another.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ingle::{Model, ReplyOptions, catalog::Entry, memory::Budget};

use super::Offered;
use crate::{ReasoningFormat, Speech};

/// How often a waiter looks again.
pub const POLL: Duration = Duration::from_millis(20);

/// A model in memory.
pub struct Served {
    /// The model's name in replies and in `/v1/models`.
    pub name: String,
    /// The model itself.
    pub model: Model,
    /// The options that a request's settings are laid over.
    pub defaults: ReplyOptions,
    /// Where a reply has the model's reasoning, unless its request says.
    pub reasoning_format: ReasoningFormat,
    /// How many tokens its running replies may hold together.
    pub token_capacity: usize,
}

/// A model in memory, of either kind.
#[derive(Clone)]
pub enum Loaded {
    Text(Arc<Served>),
    Speech(Arc<Speech>),
}

impl Loaded {
    pub fn name(&self) -> &str {
        match self {
            Self::Text(served) => &served.name,
            Self::Speech(speech) => &speech.name,
        }
    }

    pub fn text(&self) -> Option<Arc<Served>> {
        if let Self::Text(served) = self { Some(served.clone()) } else { None }
    }

    pub fn speech(&self) -> Option<Arc<Speech>> {
        if let Self::Speech(speech) = self { Some(speech.clone()) } else { None }
    }

    /// Whether no request holds it.
    fn is_idle(&self) -> bool {
        match self {
            Self::Text(served) => Arc::strong_count(served) == 1,
            Self::Speech(speech) => Arc::strong_count(speech) == 1,
        }
    }
}

/// A loaded model as others see it. It counts as busy while this is held.
pub struct Residence {
    pub model: Loaded,
    pub offered: Offered,
    /// How long it will stay if no request comes, unless that is for ever.
    pub time_left: Option<Duration>,
}

/// A loaded model, and where it came from.
struct Resident {
    model: Loaded,
    offered: Offered,
    revision: String,
    is_pinned: bool,
    idle_limit: Option<Duration>,
    /// When it was last seen with a request.
    last_used: Instant,
    /// Whether another revision has been loaded, so that this one only finishes its replies.
    is_superseded: bool,
    /// Since when another model has waited for its room. Requests that come later wait behind that one.
    draining_since: Option<Instant>,
}

impl Resident {
    fn has_expired(&self) -> bool {
        self.is_superseded || self.idle_limit.is_some_and(|limit| self.last_used.elapsed() >= limit)
    }
}

/// The bounds on the models that are loaded together.
pub struct Room {
    pub budget: Arc<Budget>,
    /// The most that their files take.
    pub bytes: u64,
    pub count: usize,
}

/// The models in memory, least recently used first.
#[derive(Default)]
pub struct Residents(Mutex<Vec<Resident>>);

impl Residents {
    pub fn all(&self) -> Vec<Residence> {
        let residence = |resident: &Resident| Residence {
            model: resident.model.clone(),
            offered: resident.offered.clone(),
            time_left: resident.idle_limit.map(|limit| limit.saturating_sub(resident.last_used.elapsed())),
        };
        self.lock().iter().map(residence).collect()
    }

    /// Adds a model, which supersedes any of its name.
    pub fn add(&self, model: Loaded, offered: &Offered) {
        let profile = offered.profile.clone().unwrap_or_default();
        let resident = Resident {
            model,
            offered: offered.clone(),
            revision: offered.entry.revision(),
            is_pinned: profile.is_pinned,
            idle_limit: profile.idle_limit,
            last_used: Instant::now(),
            is_superseded: false,
            draining_since: None,
        };
        let mut residents = self.lock();
        for older in residents.iter_mut() {
            older.is_superseded |= older.model.name() == resident.model.name();
        }
        residents.push(resident);
    }

    pub fn set_idle_limit(&self, name: &str, idle_limit: Option<Duration>) {
        for resident in self.lock().iter_mut().filter(|resident| resident.model.name() == name) {
            resident.idle_limit = idle_limit;
        }
    }

    /// The model of this `entry`, if it takes a request that came at `arrival`. It becomes the most recently used.
    pub fn touch(&self, entry: &Entry, arrival: Instant) -> Option<Loaded> {
        let revision = entry.revision();
        let mut residents = self.lock();
        let place = residents.iter().position(|resident| {
            resident.model.name() == entry.name && resident.revision == revision && !resident.is_superseded
        })?;
        if residents[place].draining_since.is_some_and(|since| since < arrival) {
            return None;
        }
        residents[place].last_used = Instant::now();
        residents[place..].rotate_left(1);
        residents.last().map(|resident| resident.model.clone())
    }

    /// Unloads models until one of `bytes` fits or none is left, and says whether that was done by the `deadline`. While
    /// all are busy, the least recently used takes no new requests. Only one caller may be in here at a time.
    pub async fn make_room(&self, bytes: u64, room: &Room, deadline: Instant) -> bool {
        let drain = Drain(self);
        while !self.has_room(bytes, room) {
            if self.unload_an_idle(|resident| !resident.is_pinned).await {
                continue;
            } else if Instant::now() >= deadline {
                return false;
            }
            drain.begin();
            tokio::time::sleep(POLL).await;
        }
        true
    }

    fn has_room(&self, bytes: u64, room: &Room) -> bool {
        let residents = self.lock();
        let sizes = Vec::from_iter(residents.iter().filter(|one| !one.is_pinned).map(|one| one.offered.entry.bytes));
        let together = bytes + sizes.iter().sum::<u64>();
        // Loading takes idle prefixes' memory back. Beside its weights, a model needs some for its own work.
        let is_in_budget = bytes + bytes / 8 <= (room.budget.left() + room.budget.cached()) as u64;
        sizes.is_empty() || (is_in_budget && together <= room.bytes && sizes.len() < room.count)
    }

    /// Unloads the idle models that are superseded, or past their limit. A busy one's time starts again.
    pub async fn unload_expired(&self) {
        for resident in self.lock().iter_mut().filter(|resident| !resident.model.is_idle()) {
            resident.last_used = Instant::now();
        }
        while self.unload_an_idle(Resident::has_expired).await {}
    }

    /// Unloads each model as soon as no request holds it.
    pub async fn unload_all(&self) {
        while !self.lock().is_empty() {
            if !self.unload_an_idle(|_| true).await {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// Unloads the least recently used of the idle models that are `chosen`, and says whether there was one.
    async fn unload_an_idle(&self, chosen: fn(&Resident) -> bool) -> bool {
        let idle = self.lock().extract_if(.., |resident| chosen(resident) && resident.model.is_idle()).next();
        let Some(resident) = idle else { return false };
        tracing::info!("Unloading {}.", resident.model.name());
        _ = tokio::task::spawn_blocking(|| drop(resident)).await;
        true
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Resident>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps new requests from one model, until the waiter has its room or leaves.
struct Drain<'a>(&'a Residents);

impl Drain<'_> {
    fn begin(&self) {
        let mut residents = self.0.lock();
        if residents.iter().all(|resident| resident.draining_since.is_none())
            && let Some(oldest) = residents.iter_mut().find(|resident| !resident.is_pinned)
        {
            oldest.draining_since = Some(Instant::now());
        }
    }
}

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        for resident in self.0.lock().iter_mut() {
            resident.draining_since = None;
        }
    }
}

#[tokio::test]
async fn a_busy_model_takes_no_new_requests_while_another_waits_for_its_memory() {
    use futures_util::FutureExt;

    let folder = tempfile::tempdir().unwrap();
    let path = ingle_testkit::Tiny::dense(64).write_folder(folder.path());
    let profile = super::Profile::default();
    let busy = profile.load("tiny".into(), &path).unwrap();
    let files = Entry { bytes: 1, ..Entry::at("tiny".into(), &path) };
    let residents = Residents::default();
    residents.add(busy.clone(), &Offered { entry: files.clone(), profile: Ok(profile.into()) });
    let room = Room { budget: Budget::new(1000), bytes: u64::MAX, count: 4 };
    let cache = room.budget.lease();
    assert!(cache.try_grow(900));
    let start = Instant::now();
    let later = start + Duration::from_secs(600);
    assert_eq!(residents.make_room(800, &room, start).now_or_never(), Some(true));
    // A waiter whose time ran out behind another gets no more of it.
    assert_eq!(residents.make_room(2000, &room, start).now_or_never(), Some(false));

    let mut waiter = Box::pin(residents.make_room(2000, &room, later));
    assert_eq!(waiter.as_mut().now_or_never(), None);
    assert!(residents.touch(&files, later).is_none() && residents.touch(&files, start).is_some());
    drop(waiter);
    assert!(residents.touch(&files, later).is_some());
    drop(busy);
    assert!(residents.make_room(2000, &room, later).await && residents.all().is_empty());
}
