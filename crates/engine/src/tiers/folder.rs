//! A folder of entries, a file for each, which any number of models and processes share.
//!
//! A file holds [`MAGIC`], an XXH3 checksum of its key and its entry, and the entry. It is named by the key, and appears
//! by a rename. It is not synced, since one that a crash leaves half written fails its checksum.

use std::{
    fs::{self, DirBuilder, File},
    hash::Hasher,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use twox_hash::XxHash3_64;

use super::keys::Key;

const MAGIC: [u8; 8] = *b"INGLEPX1";
const HEADER_BYTES: usize = 16;
/// The folder within the user's that holds the entries. Nothing outside it is touched.
const SUBFOLDER: &str = "ingle-prefixes";
const ENTRY: &str = "kv";
const UNFINISHED: &str = "part";
/// An unfinished file this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
}

impl Folder {
    /// Makes the folder within `parent` if need be, and closes it to all but its owner.
    pub fn open(parent: &Path) -> io::Result<Self> {
        let folder = Self { path: std::path::absolute(parent)?.join(SUBFOLDER) };
        folder.create()?;
        #[cfg(unix)]
        fs::set_permissions(&folder.path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        tempfile::tempfile_in(&folder.path)?;
        Ok(folder)
    }

    fn create(&self) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.path)
    }

    /// The size of the file of an entry of so many bytes.
    pub fn file_bytes(entry: usize) -> u64 {
        (HEADER_BYTES + entry) as u64
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.file(key).is_file()
    }

    /// Fills `out` from an entry, if it is whole. A file that is not is removed, so that it will be written again.
    pub fn read(&self, key: &Key, out: &mut [u8]) -> bool {
        let mut found = [0; HEADER_BYTES];
        let read = File::open(self.file(key)).and_then(|mut file| {
            file.read_exact(&mut found)?;
            file.read_exact(out)
        });
        let is_whole = read.is_ok() && found[..] == header(key, out);
        if !is_whole {
            _ = fs::remove_file(self.file(key));
        }
        is_whole
    }

    pub fn write(&self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        // The user may have emptied the cache by deleting it.
        self.create()?;
        let mut file = tempfile::Builder::new().suffix(&format!(".{UNFINISHED}")).tempfile_in(&self.path)?;
        file.write_all(&header(key, bytes))?;
        file.write_all(bytes)?;
        file.persist(self.file(key))?;
        Ok(())
    }

    /// Marks the entries along a prefix as just used, the earlier ones most lately, so that it is evicted from its end.
    pub fn touch(&self, keys: &[Key]) {
        let now = SystemTime::now();
        for (key, age) in keys.iter().zip(0..) {
            let file = File::options().write(true).open(self.file(key));
            _ = file.and_then(|file| file.set_modified(now - Duration::from_micros(age)));
        }
    }

    /// Removes the least recently used entries until at most `limit` bytes are left, and gives the bytes that are.
    pub fn trim(&self, limit: u64) -> io::Result<u64> {
        let mut files = Vec::new();
        for file in fs::read_dir(&self.path)? {
            let path = file?.path();
            // Another process may have removed it meanwhile.
            let Ok(metadata) = fs::metadata(&path) else { continue };
            let used = metadata.modified()?;
            let has_extension = |wanted: &str| path.extension().is_some_and(|extension| extension == wanted);
            if has_extension(UNFINISHED) && used.elapsed().is_ok_and(|age| age > ABANDONED) {
                _ = fs::remove_file(&path);
            } else if has_extension(ENTRY) {
                files.push((used, metadata.len(), path));
            }
        }
        files.sort_unstable();
        let mut total = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in files {
            if total <= limit {
                break;
            }
            _ = fs::remove_file(path);
            total -= bytes;
        }
        Ok(total)
    }

    fn file(&self, key: &Key) -> PathBuf {
        self.path.join(String::from_iter(key.iter().map(|byte| format!("{byte:02x}")))).with_extension(ENTRY)
    }
}

fn header(key: &Key, entry: &[u8]) -> Vec<u8> {
    let mut hasher = XxHash3_64::new();
    hasher.write(key);
    hasher.write(entry);
    [MAGIC, hasher.finish().to_le_bytes()].concat()
}
