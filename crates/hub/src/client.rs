//! The HTTP interfaces of the hub and of Ollama's library.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body, BodyReader, Proxy};

use crate::error::At;
use crate::listing::{self, Blob, Listing};
use crate::{Error, Settings, retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_JSON_BYTES: u64 = 64 << 20;
/// The most pages of a listing that are read. The hub puts a thousand files on a page.
const MAX_PAGES: usize = 200;
const API_RETRIES: u32 = 2;
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// Called now and then during a wait, which it may end with an error.
type Waiting<'a> = &'a dyn Fn() -> Result<(), Error>;

/// The newest commit of a repo's main branch, and its files.
pub(crate) struct Revision {
    pub commit: String,
    pub listing: Listing,
}

/// A file's contents, and the offset in the file at which they start.
pub(crate) struct FileBody {
    pub body: BodyReader<'static>,
    pub start: u64,
}

/// An API reply, and the query that asks for its next page.
struct Page {
    json: Value,
    next_query: Option<String>,
}

pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let endpoint = settings.endpoint.trim_end_matches('/').to_owned();
        if !endpoint.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https"))) {
            return Err(Error::BadEndpoint(settings.endpoint.clone()));
        }
        #[allow(deprecated, reason = "the provider that rustls prefers is a large C build")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().root_certs(root_certificates()?).unversioned_rustls_crypto_provider(crypto);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(if settings.use_proxy { Proxy::try_from_env() } else { None })
            .user_agent(concat!("ingle/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(settings.stall_timeout))
            .timeout_per_write(Some(settings.stall_timeout));
        Ok(Self { agent: config.build().new_agent(), endpoint, token: settings.token.clone() })
    }

    /// Fetches the newest revision of the main branch. `waiting` is called while the hub asks for a pause.
    pub fn latest(&self, repo: &str, waiting: Waiting) -> Result<Revision, Error> {
        let revision = self.json(repo, &format!("{}/api/models/{repo}/revision/main", self.endpoint), waiting)?.json;
        let commit = revision["sha"].as_str().filter(|commit| listing::is_commit(commit));
        let commit = commit.ok_or_else(|| Error::BadReply(format!("no commit for {repo}")))?;

        let mut listing = Listing::new();
        let mut query = "recursive=true".to_owned();
        for _ in 0..MAX_PAGES {
            let page =
                self.json(repo, &format!("{}/api/models/{repo}/tree/{commit}?{query}", self.endpoint), waiting)?;
            self.add_page(repo, &page.json, &mut listing)?;
            match page.next_query {
                Some(next) => query = next,
                None => return Ok(Revision { commit: commit.to_owned(), listing }),
            }
        }
        Err(Error::BadReply(format!("a list of files for {repo} that is longer than the limit of {MAX_PAGES} pages")))
    }

    fn add_page(&self, repo: &str, page: &Value, listing: &mut Listing) -> Result<(), Error> {
        let malformed = || Error::BadReply(format!("a malformed list of files for {repo}"));
        for entry in page.as_array().ok_or_else(malformed)?.iter().filter(|entry| entry["type"] == "file") {
            // The hub masks the hashes of files that the account may not read.
            if entry["lfs"]["oid"].as_str().is_some_and(|hash| hash.starts_with('*')) {
                return Err(self.gated(repo));
            }
            let (path, blob) = entry["path"].as_str().zip(Blob::from_tree(entry)).ok_or_else(malformed)?;
            if listing::is_contained(path) {
                listing.insert(path.to_owned(), blob);
            }
        }
        Ok(())
    }

    /// Requests a file's contents from `offset` on. The server may start them earlier.
    pub fn file(&self, repo: &str, commit: &str, path: &str, offset: u64) -> Result<FileBody, Error> {
        let url = format!("{}/{repo}/resolve/{commit}/{}", self.endpoint, utf8_percent_encode(path, ESCAPED_IN_PATH));
        self.contents(repo, &url, offset)
    }

    /// Fetches the manifest of a model in a registry. `waiting` is called while that asks for a pause.
    pub fn manifest(&self, repo: &str, tag: &str, waiting: Waiting) -> Result<Value, Error> {
        Ok(self.json(repo, &format!("{}/v2/{repo}/manifests/{tag}", self.endpoint), waiting)?.json)
    }

    /// Requests the contents of a registry's blob from `offset` on. The server may start them earlier.
    pub fn blob(&self, repo: &str, hash: &str, offset: u64) -> Result<FileBody, Error> {
        self.contents(repo, &format!("{}/v2/{repo}/blobs/sha256:{hash}", self.endpoint), offset)
    }

    fn contents(&self, repo: &str, url: &str, offset: u64) -> Result<FileBody, Error> {
        let response = self.get(repo, url, offset)?;
        let start = match response.status().as_u16() {
            206 => header(&response, "content-range")
                .and_then(|range| range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok())
                .filter(|&start| start <= offset)
                .ok_or_else(|| Error::BadReply(format!("the wrong part of {url}")))?,
            _ => 0,
        };
        Ok(FileBody { body: response.into_body().into_reader(), start })
    }

    /// Requests one page of the API, and retries after a transient failure.
    fn json(&self, repo: &str, url: &str, waiting: Waiting) -> Result<Page, Error> {
        let attempt = || {
            let mut response = self.get(repo, url, 0)?;
            let body = response.body_mut().with_config().limit(MAX_JSON_BYTES).read_to_vec();
            let value = serde_json::from_slice(&body.map_err(|cause| self.unreachable(cause))?)
                .map_err(|_| Error::BadReply(format!("something other than JSON for {url}")))?;
            Ok(Page { json: value, next_query: header(&response, "link").and_then(next_query) })
        };
        let mut failures = 0;
        loop {
            let started = Instant::now();
            match attempt() {
                Err(Error::Status { status: status @ (401 | 403 | 404), .. }) => {
                    return Err(Error::UnknownRepo { repo: repo.to_owned(), status });
                }
                // A failure that was slow to come is not waited for twice.
                Err(error)
                    if error.is_transient() && failures < API_RETRIES && started.elapsed() < CONNECT_TIMEOUT / 2 =>
                {
                    retry::back_off(&mut failures, &error, waiting)?;
                }
                result => return result,
            }
        }
    }

    fn get(&self, repo: &str, url: &str, offset: u64) -> Result<Response<Body>, Error> {
        let mut request = self.agent.get(url);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if url.strip_prefix(&self.endpoint).is_some_and(|path| path.starts_with("/v2/")) {
            request = request.header("accept", "application/vnd.docker.distribution.manifest.v2+json, */*");
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let response = request.call().map_err(|cause| self.unreachable(cause))?;
        let status = response.status().as_u16();
        match (status, retry::requested_wait(status, response.headers())) {
            (200 | 206, _) => Ok(response),
            _ if header(&response, "x-error-code") == Some("GatedRepo") => Err(self.gated(repo)),
            (429 | 500.., Some(wait)) => Err(Error::Busy { status, seconds: wait.as_secs_f64().ceil() as u64 }),
            _ => Err(Error::Status { url: url.to_owned(), status }),
        }
    }

    fn gated(&self, repo: &str) -> Error {
        Error::Gated { repo: repo.to_owned(), endpoint: self.endpoint.clone() }
    }

    fn unreachable(&self, cause: ureq::Error) -> Error {
        Error::Unreachable { endpoint: self.endpoint.clone(), cause: cause.into_io().to_string() }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The query of the next page in a `Link` header. Only that is followed, since a mirror may link to another host, which
/// must not see the token.
fn next_query(links: &str) -> Option<String> {
    let (url, _) = links.split('<').filter_map(|link| link.split_once('>')).find(|(_, rest)| rest.contains("next"))?;
    Some(url.split_once('?')?.1.to_owned())
}

/// The system's certificates. Its verifier reads `SSL_CERT_FILE` by itself, except on Windows and macOS.
fn root_certificates() -> Result<RootCerts, Error> {
    match env::var_os("SSL_CERT_FILE") {
        Some(path) if cfg!(any(windows, target_vendor = "apple")) && !path.is_empty() => {
            let pem = fs::read(&path).at(path.as_ref())?;
            let certificates = ureq::tls::parse_pem(&pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            });
            Ok(RootCerts::new_with_certs(&certificates.collect::<Vec<_>>()))
        }
        _ => Ok(RootCerts::PlatformVerifier),
    }
}
