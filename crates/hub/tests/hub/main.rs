//! The hub through its public API, against a local stand-in.

mod cache;
mod downloads;
mod pauses;
mod published;
mod selection;

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;

use ingle_hub::{Error, Fetched, Hub, Settings, Watch};
use ingle_testkit::hub::{Fault, Request, Server};
use tempfile::TempDir;

const UNWATCHED: Watch = &|_| ControlFlow::Continue(());
const SAFETENSORS: &[&str] = &["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
const INDEX: &str = "model.safetensors.index.json";
const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

/// What the stand-in serves for `path`.
fn contents(path: &str) -> Vec<u8> {
    match path {
        INDEX => serde_json::json!({ "weight_map": { "a": SHARDS[0], "b": SHARDS[1] } }).to_string().into(),
        _ => path.bytes().cycle().take(1000).collect(),
    }
}

/// A hub, its server and an empty cache.
struct World {
    server: Server,
    settings: Settings,
    _folder: TempDir,
}

impl World {
    fn new(files: &[&str]) -> Self {
        let server = Server::start("o/m");
        let folder = tempfile::tempdir().unwrap();
        let endpoint = format!("http://127.0.0.1:{}/", server.port);
        let settings = Settings { endpoint, ..Settings::new(folder.path().join("hub")) };
        let world = Self { server, settings, _folder: folder };
        world.publish('a', files);
        world
    }

    /// Makes a commit, whose hash repeats `digit`, the head of the repo.
    fn publish(&self, digit: char, files: &[&str]) {
        let mut state = self.server.state();
        state.commit = digit.to_string().repeat(40);
        state.files = files.iter().map(|path| (path.to_string(), contents(path))).collect();
    }

    fn inject(&self, faults: &[Fault]) {
        self.server.state().faults.extend(faults);
    }

    fn hub(&self) -> Hub {
        Hub::new(self.settings.clone()).unwrap()
    }

    fn fetch(&self, name: &str) -> Result<PathBuf, Error> {
        self.hub().fetch(&name.parse()?, false, UNWATCHED).map(|(Fetched::Gguf(path) | Fetched::Folder(path))| path)
    }

    #[track_caller]
    fn assert_refused(&self, name: &str, expected: &str) {
        let message = self.fetch(name).unwrap_err().to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.server.state().requests)
    }

    /// The files requested since the last call, and from which offsets.
    fn downloads(&self) -> (Vec<String>, Vec<usize>) {
        let file =
            |request: Request| Some((request.target.split_once("/resolve/")?.1[41..].to_owned(), request.offset));
        self.requests().into_iter().filter_map(file).unzip()
    }

    fn repo(&self) -> PathBuf {
        self.settings.cache.join("models--o--m")
    }

    fn snapshot(&self, digit: char) -> PathBuf {
        self.repo().join("snapshots").join(digit.to_string().repeat(40))
    }

    /// Writes a file of the cache as another program would have.
    fn plant(&self, path: PathBuf, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}
