//! Downloads one blob: resumed, and checked before it gets its name.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use ingle_gguf::Gguf;
use ring::digest::{self, Context};

use crate::client::FileBody;
use crate::error::At;
use crate::listing::Blob;
use crate::{Error, Progress, Watch, cache, retry};

/// How often to try again without having gained a byte.
const RETRIES: u32 = 4;
const BUFFER_BYTES: usize = 1 << 18;
/// The most bytes that are read for a GGUF header. A projector's takes less than a hundredth of this.
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// More than the padding after a GGUF file's last tensor.
const MAX_PADDING: u64 = 4096;

pub(crate) struct Transfer<'a> {
    /// Requests the blob's contents from an offset on.
    pub request: Box<dyn Fn(u64) -> Result<FileBody, Error> + 'a>,
    /// What progress and errors call the blob.
    pub file: &'a str,
    pub blob: &'a Blob,
    pub progress: Watch<'a>,
}

/// The start of a blob on disk, and the hash of that much.
struct Partial {
    file: File,
    path: PathBuf,
    len: u64,
    hasher: Context,
}

impl Transfer<'_> {
    /// Goes on from what the file `partial` holds, and renames it to `whole`. The caller holds the blob's lock.
    pub fn run(&self, partial: &Path, whole: &Path) -> Result<(), Error> {
        let resumed = partial.exists();
        match self.complete(partial) {
            // The damage may lie in what an earlier run left.
            Err(Error::Corrupt(_)) if resumed => self.complete(partial)?,
            result => result?,
        }
        fs::rename(partial, whole).at(whole)
    }

    /// The start of a GGUF file, to the end of its header or a little further.
    pub fn header(&self) -> Result<Vec<u8>, Error> {
        let mut failures = 0;
        loop {
            match self.receive_header() {
                Err(error) if error.is_transient() && failures < RETRIES => {
                    retry::back_off(&mut failures, &error, || self.report(0))?;
                }
                result => return result,
            }
        }
    }

    fn receive_header(&self) -> Result<Vec<u8>, Error> {
        let mut body = (self.request)(0)?.body;
        let limit = self.blob.size.min(MAX_HEADER_BYTES) as usize;
        let mut header = Vec::new();
        loop {
            let held = header.len();
            header.resize((2 * held).max(BUFFER_BYTES).min(limit), 0);
            body.read_exact(&mut header[held..]).map_err(|cause| self.interrupted(cause))?;
            // Once it has the whole header, the parser asks for all the tensors.
            let is_partial = match Gguf::parse(header.clone().into()) {
                Err(ingle_gguf::Error::Truncated { needed, .. }) => {
                    (needed as u64) < self.blob.size.saturating_sub(MAX_PADDING)
                }
                _ => false,
            };
            if !is_partial || header.len() == limit {
                return Ok(header);
            }
        }
    }

    fn interrupted(&self, cause: io::Error) -> Error {
        Error::Interrupted { file: self.file.to_owned(), cause: cause.to_string() }
    }

    pub fn report(&self, done: u64) -> Result<(), Error> {
        let progress = Progress { file: self.file, done: done.min(self.blob.size), total: self.blob.size };
        (self.progress)(progress).continue_value().ok_or_else(|| Error::Cancelled(self.file.to_owned()))
    }

    /// Fills the file at `path`, and deletes it if it turns out wrong.
    fn complete(&self, path: &Path) -> Result<(), Error> {
        cache::create_parent(path)?;
        let mut partial = Partial::open(path, self.blob).at(path)?;
        let mut failures = 0;
        while partial.len < self.blob.size {
            let before = partial.len;
            match self.receive(&mut partial) {
                // The server has no more to give, so the hash will tell.
                Ok(()) | Err(Error::Status { status: 416, .. }) => break,
                Err(error) if error.is_transient() && partial.len > before => failures = 0,
                Err(error) if error.is_transient() && failures < RETRIES => {
                    retry::back_off(&mut failures, &error, || self.report(before))?;
                }
                Err(error) => return Err(error),
            }
        }
        if partial.finish(self.blob).at(path)? {
            return Ok(());
        }
        cache::remove_if_present(path)?;
        Err(Error::Corrupt(self.file.to_owned()))
    }

    /// Appends what one request brings.
    fn receive(&self, partial: &mut Partial) -> Result<(), Error> {
        let interrupted = |cause| self.interrupted(cause);
        self.report(partial.len)?;
        let FileBody { mut body, start } = (self.request)(partial.len)?;
        io::copy(&mut body.by_ref().take(partial.len - start), &mut io::sink()).map_err(interrupted)?;

        let before = partial.len;
        let mut buffer = vec![0; BUFFER_BYTES];
        while partial.len <= self.blob.size {
            let count = body.read(&mut buffer).map_err(interrupted)?;
            if count == 0 {
                break;
            }
            partial.file.write_all(&buffer[..count]).at(&partial.path)?;
            partial.absorb(&buffer[..count]);
            self.report(partial.len)?;
        }
        // A body without a length can be cut short and still seem to end well.
        if partial.len > before && partial.len < self.blob.size {
            return Err(interrupted(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }
}

impl Partial {
    fn open(path: &Path, blob: &Blob) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut hasher = Context::new(if blob.lfs { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY });
        if !blob.lfs {
            hasher.update(format!("blob {}\0", blob.size).as_bytes());
        }
        let held = file.metadata()?.len();
        let mut partial = Self { file, path: path.to_owned(), len: 0, hasher };
        let mut buffer = vec![0; BUFFER_BYTES];
        while partial.len < held {
            let piece = &mut buffer[..(held - partial.len).min(BUFFER_BYTES as u64) as usize];
            partial.file.read_exact(piece)?;
            partial.absorb(piece);
        }
        Ok(partial)
    }

    fn absorb(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
    }

    /// Syncs the file, and says whether it is `blob`.
    fn finish(self, blob: &Blob) -> io::Result<bool> {
        self.file.sync_all()?;
        let hash: String = self.hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(self.len == blob.size && hash == blob.hash)
    }
}
