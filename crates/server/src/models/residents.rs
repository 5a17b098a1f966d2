//! The models that are in memory, and how they make room for another.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ingle::{Model, ReplyOptions, memory::Budget};
use ingle_hub::Cached;

use crate::Speech;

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

    /// Whether no request holds it.
    fn is_idle(&self) -> bool {
        match self {
            Self::Text(served) => Arc::strong_count(served) == 1,
            Self::Speech(speech) => Arc::strong_count(speech) == 1,
        }
    }
}

/// A loaded model, and where it came from.
pub struct Resident {
    model: Loaded,
    files: Cached,
    /// Whether another revision has been loaded, so that this one only finishes its replies.
    pub is_superseded: bool,
    /// Since when another model has waited for its room. Requests that come later wait behind that one.
    draining_since: Option<Instant>,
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
    pub fn all(&self) -> Vec<Loaded> {
        self.lock().iter().map(|resident| resident.model.clone()).collect()
    }

    /// The files from which the model `name` was last loaded, if it is in memory.
    pub fn files_of(&self, name: &str) -> Option<Cached> {
        let residents = self.lock();
        let current = residents.iter().find(|resident| !resident.is_superseded && resident.files.name == name);
        current.map(|resident| resident.files.clone())
    }

    /// Adds a model, which supersedes any of its name.
    pub fn add(&self, model: Loaded, files: Cached) {
        let mut residents = self.lock();
        for resident in residents.iter_mut() {
            resident.is_superseded |= resident.files.name == files.name;
        }
        residents.push(Resident { model, files, is_superseded: false, draining_since: None });
    }

    /// The model of these `files`, if it takes a request that came at `arrival`. It becomes the most recently used.
    pub fn touch(&self, files: &Cached, arrival: Instant) -> Option<Loaded> {
        let mut residents = self.lock();
        let place = residents.iter().position(|resident| resident.files == *files && !resident.is_superseded)?;
        if residents[place].draining_since.is_some_and(|since| since < arrival) {
            return None;
        }
        residents[place..].rotate_left(1);
        residents.last().map(|resident| resident.model.clone())
    }

    /// Unloads models until one of `bytes` fits or none is left, and says whether that was done by the `deadline`. While
    /// all are busy, the least recently used takes no new requests. Only one caller may be in here at a time.
    pub async fn make_room(&self, bytes: u64, room: &Room, deadline: Instant) -> bool {
        let drain = Drain(self);
        while !self.has_room(bytes, room) {
            if self.unload_an_idle(|_| true).await {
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
        let together = bytes + residents.iter().map(|resident| resident.files.bytes).sum::<u64>();
        // Loading takes idle prefixes' memory back. Beside its weights, a model needs some for its own work.
        let is_in_budget = bytes + bytes / 8 <= (room.budget.left() + room.budget.cached()) as u64;
        residents.is_empty() || (is_in_budget && together <= room.bytes && residents.len() < room.count)
    }

    /// Unloads each model that is `chosen`, as soon as no request holds it.
    pub async fn unload_when_idle(&self, chosen: fn(&Resident) -> bool) {
        while self.lock().iter().any(chosen) {
            if !self.unload_an_idle(chosen).await {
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
            && let Some(oldest) = residents.first_mut()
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
    let model = Model::load(ingle_testkit::Tiny::dense(64).write_folder(folder.path())).unwrap();
    let busy = Loaded::Text(Arc::new(Served { name: "tiny".into(), defaults: model.reply_options(), model }));
    let files = Cached { name: "tiny".into(), bytes: 1, path: folder.path().into() };
    let residents = Residents::default();
    residents.add(busy.clone(), files.clone());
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
