//! The bytes of a recording, from a file or a pipe.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    sync::{Mutex, PoisonError},
};

use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource, SeekBuffered};

pub type Stream = MediaSourceStream<'static>;

pub fn of_file(mut file: File) -> io::Result<Stream> {
    if !file.metadata()?.is_file() {
        return Ok(forward(file));
    }
    file.rewind()?;
    Ok(Stream::new(Box::new(file), Default::default()))
}

/// A stream that cannot seek.
pub fn forward(reader: impl Read + Send + 'static) -> Stream {
    Stream::new(Box::new(ReadOnlySource::new(Forward(Mutex::new(reader)))), Default::default())
}

/// Wraps `stream` in one that claims to have this `length`.
pub fn stretched(stream: Stream, length: u64) -> Stream {
    Stream::new(Box::new(Stretched { stream, length }), Default::default())
}

/// Makes `stream` able to seek. The bytes of a pipe go to a temporary file.
pub fn seekable(mut stream: Stream) -> io::Result<Stream> {
    if stream.is_seekable() {
        return Ok(stream);
    }
    let mut file = tempfile::tempfile()?;
    io::copy(&mut stream, &mut file)?;
    of_file(file)
}

/// The next `count` bytes, or as many as there are.
pub fn take(stream: &mut Stream, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(1 << 16) as usize);
    match stream.take(count).read_to_end(&mut bytes) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(bytes),
    }
}

/// The next `count` bytes, or as many as there are, left to be read again.
pub fn peek(stream: &mut Stream, count: u64) -> io::Result<Vec<u8>> {
    take(stream, count).inspect(|bytes| stream.seek_buffered_rev(bytes.len()))
}

/// A reader that is `Sync`. The mutex serves only that purpose, and is never locked.
struct Forward<R>(Mutex<R>);

impl<R: Read> Read for Forward<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.get_mut().unwrap_or_else(PoisonError::into_inner).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}

struct Stretched {
    stream: Stream,
    length: u64,
}

impl Read for Stretched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Seek for Stretched {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match to {
            SeekFrom::End(offset) => self.stream.seek(SeekFrom::Start(self.length.saturating_add_signed(offset))),
            _ => self.stream.seek(to),
        }
    }
}

impl MediaSource for Stretched {
    fn is_seekable(&self) -> bool {
        true
    }

    fn byte_len(&self) -> Option<u64> {
        Some(self.length)
    }
}
