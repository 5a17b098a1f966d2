//! The objects that C holds. A handle looks like a pointer, but is a number that is never used twice, so a stale or
//! mistaken one is found out without being followed.

use std::{
    any::{Any, type_name},
    collections::BTreeMap,
    ptr,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{
    arguments::not_null,
    status::{Failure, guard, ingle_status, ingle_status::*},
};

static OPEN: Table<Arc<dyn Any + Send + Sync>> = Table::new();
static NEXT: AtomicUsize = AtomicUsize::new(1);

/// Values by address.
pub struct Table<T>(Mutex<BTreeMap<usize, T>>);

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a value out. An emptied map keeps a node, which a leak checker would report.
    pub fn remove(&self, address: usize) -> Option<T> {
        let mut map = self.lock();
        let value = map.remove(&address);
        if map.is_empty() {
            map.clear();
        }
        value
    }
}

pub fn open<T: Any + Send + Sync>(object: T) -> *mut T {
    // Aligned, as a pointer to anything would be.
    let address = NEXT.fetch_add(1, Relaxed) << 4;
    OPEN.lock().insert(address, Arc::new(object));
    ptr::without_provenance_mut(address)
}

/// The object behind a handle. It lives on for this call, even if another thread closes it.
pub fn get<T: Any + Send + Sync>(handle: *const T) -> Result<Arc<T>, Failure> {
    let name = type_name::<T>().rsplit('_').next().unwrap_or_default();
    not_null(handle, name)?;
    let object = OPEN.lock().get(&handle.addr()).cloned();
    let object = object.ok_or_else(|| Failure(INGLE_ERROR_CLOSED, format!("The {name} is closed.")))?;
    object.downcast().map_err(|_| Failure(INGLE_ERROR_TYPE, format!("This handle is not an ingle_{name}.")))
}

/// Closes a handle. `closing` sees the object once no other call can find it.
pub fn close<T: Any + Send + Sync>(handle: *mut T, closing: impl FnOnce(&T)) -> ingle_status {
    guard(|| {
        if !handle.is_null() {
            let object = get(handle)?;
            OPEN.remove(handle.addr());
            closing(&object);
        }
        Ok(())
    })
}
