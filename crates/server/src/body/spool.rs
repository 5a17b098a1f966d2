//! Keeps a body while it arrives and waits its turn: in memory if there is room, and otherwise in a temporary file.
//! It never waits for room, so a stalled upload holds up no other.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
};

use axum::body::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::{ApiError, allowance::Reservation, state::blocking};

/// A body this short is always in memory, as its connection's own buffer is.
const UNCOUNTED_BYTES: usize = 1 << 14;

/// The bytes of a body that have arrived.
#[derive(Default)]
pub struct Spool {
    memory: Vec<u8>,
    /// The room for the capacity of `memory`.
    room: Option<OwnedSemaphorePermit>,
    /// Holds what came after `memory` could grow no more.
    overflow: Option<TempFile>,
    len: usize,
}

impl Spool {
    pub async fn push(&mut self, chunk: Bytes, reservation: &Reservation) -> Result<(), ApiError> {
        self.len += chunk.len();
        if self.overflow.is_none() && self.make_room(reservation) {
            self.memory.extend_from_slice(&chunk);
        } else {
            let file = self.overflow.take().map_or_else(TempFile::new, Ok)?;
            self.overflow = Some(file.append(chunk, reservation).await?);
        }
        Ok(())
    }

    /// Grows the memory to hold the whole body, if the allowance has that much.
    fn make_room(&mut self, reservation: &Reservation) -> bool {
        if self.len <= self.memory.capacity().max(UNCOUNTED_BYTES) {
            return true;
        }
        let capacity = self.len.next_power_of_two();
        let held = self.room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let Some(more) = reservation.buffer(capacity - held) else { return false };
        merge(&mut self.room, more);
        self.memory.reserve_exact(capacity - self.memory.len());
        true
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The whole body. It may read a file.
    pub fn into_bytes(mut self) -> Result<Vec<u8>, ApiError> {
        if let Some(TempFile { file, .. }) = &mut self.overflow {
            self.memory.reserve_exact(self.len - self.memory.len());
            file.rewind().and_then(|()| file.read_to_end(&mut self.memory)).map_err(unsaved)?;
        }
        Ok(self.memory)
    }
}

/// A file without a name, whose size counts against the limit for all uploads.
pub struct TempFile {
    pub file: File,
    room: Option<OwnedSemaphorePermit>,
}

impl TempFile {
    pub fn new() -> Result<Self, ApiError> {
        Ok(Self { file: tempfile::tempfile().map_err(unsaved)?, room: None })
    }

    pub async fn append(mut self, chunk: Bytes, reservation: &Reservation) -> Result<Self, ApiError> {
        merge(&mut self.room, reservation.disk(chunk.len())?);
        blocking(move || self.file.write_all(&chunk).map(|()| self).map_err(unsaved)).await
    }
}

fn merge(room: &mut Option<OwnedSemaphorePermit>, more: OwnedSemaphorePermit) {
    match room {
        Some(room) => room.merge(more),
        None => *room = Some(more),
    }
}

fn unsaved(error: io::Error) -> ApiError {
    ApiError::internal(format!("The upload cannot be saved to a temporary file: {error}."))
}

#[tokio::test]
async fn a_body_that_finds_no_more_memory_goes_on_in_a_file() {
    let reservation = Reservation::new(crate::Allowance::set_aside(&ingle::memory::Budget::new(0)).into());
    let body = Vec::from_iter((0..5_000_000u32).map(|index| (index % 251) as u8));
    let mut spool = Spool::default();
    for chunk in body.chunks(10_000) {
        spool.push(Bytes::copy_from_slice(chunk), &reservation).await.unwrap();
    }
    assert!(spool.overflow.is_some() && reservation.buffer(1).is_none());
    assert!(spool.into_bytes().unwrap() == body && reservation.buffer(1).is_some());
}
