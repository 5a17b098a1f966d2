//! A stand-in for the hub on a local port. It serves one repo, and misbehaves on request.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

/// The repo that [`serve_repo`] serves.
pub const REPO: &str = "tiny/model";
/// Files on a page of the listing.
const PAGE: usize = 3;

/// Serves the files now in `folder` on a local port until the process ends. Gives the value for `HF_ENDPOINT`.
pub fn serve_repo(folder: &Path) -> String {
    let file = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let server = Server::start(REPO);
    server.state().commit = "c".repeat(40);
    server.state().files = fs::read_dir(folder).unwrap().map(Result::unwrap).map(file).collect();
    format!("http://127.0.0.1:{}", server.port)
}

/// What happens to one request.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Fault {
    DropAfter(usize),
    StallAfter(usize),
    IgnoreRange,
    WrongBytes,
    Status(u16),
    /// A status and one header line.
    Refusal(u16, &'static str),
    Gated,
    Redirect(&'static str),
}

/// A request that was answered.
#[derive(Clone, Debug)]
pub struct Request {
    /// The request's path and query.
    pub target: String,
    /// Where the request's range starts.
    pub offset: usize,
    /// The request's header of that name.
    pub authorization: Option<String>,
}

/// What a server holds and has seen.
#[derive(Default)]
pub struct State {
    repo: &'static str,
    /// The head of the repo.
    pub commit: String,
    /// Each file's path and contents.
    pub files: Vec<(String, Vec<u8>)>,
    /// The fault to inject into each of the next requests for a file.
    pub faults: VecDeque<Fault>,
    /// The faults for the next requests for a commit or a listing. Only a refusal has an effect.
    pub api_faults: VecDeque<Fault>,
    /// The requests so far, oldest first.
    pub requests: Vec<Request>,
    /// Replaces the hash of every file in the listing.
    pub listed_hash: Option<String>,
}

/// A stand-in for the hub, which serves until the process ends.
pub struct Server {
    /// The server's port on 127.0.0.1.
    pub port: u16,
    state: Arc<Mutex<State>>,
}

fn is_lfs(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}

/// The hash by which the hub knows a file.
pub fn hash(path: &str, contents: &[u8]) -> String {
    let git_object = [format!("blob {}\0", contents.len()).as_bytes(), contents].concat();
    let hash = if is_lfs(path) { digest(&SHA256, contents) } else { digest(&SHA1_FOR_LEGACY_USE_ONLY, &git_object) };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Server {
    /// Starts a server whose repo is empty until its [`State`] is set.
    pub fn start(repo: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        server.state().repo = repo;
        let state = Arc::clone(&server.state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                thread::spawn(move || serve(&stream, &state));
            }
        });
        server
    }

    /// Locks the server's state. Requests wait while the lock is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let request = Request {
        target: head[0].split(' ').nth(1).unwrap().to_owned(),
        offset: header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
        authorization: header("authorization: ").map(str::to_owned),
    };
    let mut state = state.lock().unwrap();
    let fault =
        if request.target.contains("/resolve/") { state.faults.pop_front() } else { state.api_faults.pop_front() };
    let (status, headers, body) = state.answer(&request, fault, stream.local_addr()?.port());
    state.requests.push(request);
    drop(state);

    write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len())?;
    match fault {
        Some(Fault::DropAfter(count)) => stream.write_all(&body[..count]),
        Some(Fault::StallAfter(count)) => {
            stream.write_all(&body[..count])?;
            io::copy(&mut stream, &mut io::sink()).map(drop)
        }
        _ => stream.write_all(&body),
    }
}

impl State {
    fn answer(&self, request: &Request, fault: Option<Fault>, port: u16) -> (u16, String, Vec<u8>) {
        let Request { target, offset, .. } = request;
        let Self { repo, commit, .. } = self;
        let after = |prefix: String| target.strip_prefix(&prefix);
        if let Some(Fault::Refusal(status, header)) = fault {
            return (status, format!("{header}\r\n"), Vec::new());
        }
        if *target == format!("/api/models/{repo}/revision/main") {
            return (200, String::new(), json!({ "sha": commit }).to_string().into());
        }
        if let Some(query) = after(format!("/api/models/{repo}/tree/{commit}?recursive=true")) {
            return self.page(query.strip_prefix("&cursor=").map_or(0, |cursor| cursor.parse().unwrap()), port);
        }
        let wanted = after(format!("/{repo}/resolve/{commit}/"));
        let Some((_, contents)) = self.files.iter().find(|(path, _)| Some(&*path.replace(' ', "%20")) == wanted) else {
            return (401, String::new(), Vec::new());
        };
        let len = contents.len();
        match fault {
            Some(Fault::Status(status)) => (status, String::new(), Vec::new()),
            Some(Fault::Gated) => (403, "x-error-code: GatedRepo\r\n".into(), Vec::new()),
            Some(Fault::Redirect(host)) => (302, format!("location: http://{host}:{port}{target}\r\n"), Vec::new()),
            Some(Fault::WrongBytes) => (200, String::new(), vec![b'?'; len]),
            _ if *offset == 0 || fault == Some(Fault::IgnoreRange) => (200, String::new(), contents.clone()),
            _ => (206, format!("content-range: bytes {offset}-{}/{len}\r\n", len - 1), contents[*offset..].to_vec()),
        }
    }

    fn page(&self, start: usize, port: u16) -> (u16, String, Vec<u8>) {
        let entries = self.files.iter().skip(start).take(PAGE).map(|(path, contents)| {
            let hash = self.listed_hash.clone().unwrap_or_else(|| hash(path, contents));
            let lfs = is_lfs(path).then(|| json!({ "oid": hash }));
            let oid = if is_lfs(path) { "0".repeat(40) } else { hash };
            json!({ "type": "file", "path": path, "size": contents.len(), "oid": oid, "lfs": lfs })
        });
        let page: Value = entries.chain([json!({ "type": "directory", "path": "folder" })]).collect();
        let next = start + PAGE;
        let Self { repo, commit, .. } = self;
        let url = format!("http://localhost:{port}/api/models/{repo}/tree/{commit}?recursive=true&cursor={next}");
        let link = if next < self.files.len() { format!("link: <{url}>; rel=\"next\"\r\n") } else { String::new() };
        (200, link, page.to_string().into())
    }
}
