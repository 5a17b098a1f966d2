//! What an open file was like, to tell later whether it has been written to.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Mutex, PoisonError};

const SAMPLES: u64 = 16;
const SAMPLE_BYTES: usize = 256;

/// Seconds and nanoseconds.
type Time = (i64, i64);

pub struct Stamp {
    len: u64,
    modified: Time,
    /// Bytes from all over the file. `cp -p` can leave other contents with the same length and modification time.
    samples: Vec<u8>,
    /// The status change time at which the file was last found unchanged, or `None` once it has been found changed.
    verified: Mutex<Option<Time>>,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self {
            len: status.len(),
            modified: modified(&status),
            samples: samples(file, status.len())?,
            verified: Mutex::new(Some(status_changed(&status))),
        })
    }

    /// Whether `file` has never been found changed. Renaming, replacing, deleting or `chmod` leave its contents alone.
    pub fn holds_for(&self, file: &File) -> io::Result<bool> {
        let mut verified = self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(last_verified) = *verified else { return Ok(false) };
        let status = file.metadata()?;
        let holds = status.len() == self.len
            && modified(&status) == self.modified
            && (status_changed(&status) == last_verified || samples(file, self.len)? == self.samples);
        *verified = holds.then_some(status_changed(&status));
        Ok(holds)
    }
}

fn modified(status: &Metadata) -> Time {
    (status.mtime(), status.mtime_nsec())
}

fn status_changed(status: &Metadata) -> Time {
    (status.ctime(), status.ctime_nsec())
}

fn samples(file: &File, len: u64) -> io::Result<Vec<u8>> {
    let mut samples = Vec::new();
    for index in 0..SAMPLES {
        let mut sample = [0; SAMPLE_BYTES];
        let count = file.read_at(&mut sample, len / SAMPLES * index)?;
        samples.extend(&sample[..count]);
    }
    Ok(samples)
}
