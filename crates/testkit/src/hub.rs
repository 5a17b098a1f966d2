//! A well-behaved stand-in for the hub, for tests of what happens before and after a download.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    thread,
};

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

/// The one repo that [`serve_repo`] knows.
pub const REPO: &str = "tiny/model";

/// Serves the files now in `folder` on a local port until the process ends. Gives the value for `HF_ENDPOINT`.
pub fn serve_repo(folder: &Path) -> String {
    let (commit, mut pages, mut listing) = ("c".repeat(40), Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (name, bytes) = (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
        let hash: String = digest(&SHA256, &bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        listing.push(json!({"type": "file", "path": name, "size": bytes.len(), "lfs": {"oid": hash}}));
        pages.push((format!("/{REPO}/resolve/{commit}/{name}"), bytes));
    }
    pages.push((format!("/api/models/{REPO}/revision/main"), json!({"sha": commit}).to_string().into()));
    pages.push((format!("/api/models/{REPO}/tree/{commit}?recursive=true"), Value::from(listing).to_string().into()));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
            let page = pages.iter().find(|(target, _)| request.split(' ').nth(1) == Some(target));
            let (status, body) = page.map_or((404, &[][..]), |(_, body)| (200, body));
            let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    endpoint
}
