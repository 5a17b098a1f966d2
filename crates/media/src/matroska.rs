//! Tells whether a WebM or Matroska stream was cut short. A browser states no sizes for the parts that hold the sound,
//! so to the demuxer a whole recording ends as abruptly as a cut one.

use std::{
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

/// The ids of the elements whose size may be unknown.
const SEGMENT: [u8; 4] = [0x18, 0x53, 0x80, 0x67];
const CLUSTER: [u8; 4] = [0x1F, 0x43, 0xB6, 0x75];

/// Passes bytes on, and follows the elements in them.
pub struct Watcher<R> {
    reader: R,
    position: u64,
    /// Where the next header starts, and what has come of it.
    next: u64,
    header: Vec<u8>,
    /// The furthest end that any element has stated.
    promised: u64,
    is_cut: Arc<AtomicBool>,
}

impl<R> Watcher<R> {
    /// Wraps `reader`, and returns with it a flag that is raised if the bytes end inside an element.
    pub fn new(reader: R) -> (Self, Arc<AtomicBool>) {
        let is_cut = Arc::<AtomicBool>::default();
        (Self { reader, position: 0, next: 0, header: Vec::new(), promised: 0, is_cut: is_cut.clone() }, is_cut)
    }

    /// Takes the next byte of a header, which is an id and a size. The leading zeros of each tell its length, and a
    /// size of all ones is unknown.
    fn push(&mut self, byte: u8) {
        self.header.push(byte);
        let length = |first: u8| (first.leading_zeros() as usize + 1).min(8);
        let Some((id, size @ [first, ..])) = self.header.split_at_checked(length(self.header[0])) else { return };
        if size.len() < length(*first) {
            return;
        }
        let unknown = (1 << (7 * size.len())) - 1;
        let size = size.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)) & unknown;
        let end = self.position + if size == unknown { 0 } else { size };
        self.next = if id == SEGMENT || id == CLUSTER { self.position } else { end };
        self.promised = self.promised.max(end);
        self.header.clear();
    }
}

impl<R: Read> Read for Watcher<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        for &byte in &buffer[..count] {
            self.position += 1;
            if self.position > self.next {
                self.push(byte);
            }
        }
        if count == 0 && !buffer.is_empty() {
            self.is_cut.store(self.position < self.promised || !self.header.is_empty(), Ordering::Relaxed);
        }
        Ok(count)
    }
}
