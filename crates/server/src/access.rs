//! Who may call the server: the checks of the Host and Origin headers, and of the key.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header::AUTHORIZATION, uri::Authority},
    middleware::Next,
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use crate::ApiError;

/// Who may call the server. By default that is any program, and no web page but its own.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The API keys. If there are any, a request needs one of them.
    pub keys: Vec<String>,
    /// The origins that may call, such as `https://chat.example`. `localhost` is this machine's, and `*` is all.
    pub origins: Vec<String>,
    /// Host names that the server may be reached by, beyond addresses and `localhost`. `*` is all.
    pub hosts: Vec<String>,
    /// The routes that nobody may call.
    pub closed: Closed,
}

/// The routes that are turned off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Closed {
    /// The chat page and its files.
    pub page: bool,
    /// `/slots`.
    pub slots: bool,
    /// `/metrics`.
    pub metrics: bool,
}

/// An [`Access`], for a server that is listening.
pub struct Guard {
    pub access: Access,
    pub is_loopback: bool,
}

/// The API key that a request came with. A server without keys has no callers.
#[derive(Clone)]
pub struct Caller {
    digest: String,
    /// Whether the server has other keys, from whose requests this one must learn nothing.
    pub has_peers: bool,
}

impl Caller {
    /// The salt for a request whose own is `given`. It starts with the key's digest, whose length is fixed, so no salt
    /// under one key equals any under another. It is the same in every run, as prefixes on disk need.
    pub fn salt(&self, given: Option<&str>) -> String {
        match given {
            Some(given) => format!("{}:{given}", self.digest),
            None => self.digest.clone(),
        }
    }
}

/// The header `name`. One that is not text is there all the same, and matches nothing.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// The host of `host[:port]`, in lower case.
fn host_name(authority: &str) -> Option<String> {
    if authority.contains('@') {
        return None;
    }
    let authority: Authority = authority.parse().ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

impl Guard {
    /// A foreign page can point its own domain at this machine, and so pass for the server's own page. It cannot do
    /// that with an address, or with a name that nobody can register.
    fn allows_host(&self, host: &str) -> bool {
        let Some(name) = host_name(host) else { return false };
        let is_private = !name.contains('.') || name.ends_with(".local") || name.ends_with(".internal");
        name.parse::<IpAddr>().is_ok()
            || ["localhost", "host.docker.internal"].contains(&&*name)
            || name.ends_with(".localhost")
            || (is_private && !self.is_loopback)
            || self.access.hosts.iter().any(|allowed| allowed == "*" || host_name(allowed).as_ref() == Some(&name))
    }

    pub fn lists_origin(&self, origin: &str) -> bool {
        let host = origin.split_once("://").and_then(|(_, authority)| host_name(authority));
        self.access.origins.iter().any(|allowed| match allowed.as_str() {
            "*" => true,
            "localhost" => matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "::1")),
            _ => allowed.trim_end_matches('/').eq_ignore_ascii_case(origin),
        })
    }

    fn check_source(&self, request: &Request) -> Result<(), String> {
        let headers = request.headers();
        let is_page = request.method() == Method::GET && request.uri().path() == "/";
        let host = header(headers, "host");
        if let Some(host) = host.filter(|host| !self.allows_host(host)) {
            return Err(format!("The Host \"{host}\" is not allowed. Start the server with --allow-host to allow it."));
        }
        let is_own = |origin: &str| origin.split_once("://").zip(host).is_some_and(|((_, from), to)| from == to);
        // A browser leaves the origin out when a page asks for an image or a script, and when a link is followed.
        let is_embedded = matches!(header(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
            && !(is_page && header(headers, "sec-fetch-mode") == Some("navigate"));
        let implied_origin = if is_embedded { Some("null") } else { None };
        match header(headers, "origin").or(implied_origin) {
            Some(origin) if !is_own(origin) && !self.lists_origin(origin) => Err(format!(
                "The Origin \"{origin}\" is not allowed. Start the server with --allow-origin to allow it."
            )),
            _ => Ok(()),
        }
    }

    fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        let authorization = header(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key);
        let is_key = |given: &&str| self.access.keys.iter().any(|key| key.as_bytes().ct_eq(given.as_bytes()).into());
        let key = [bearer, header(headers, "x-api-key")].into_iter().flatten().map(str::trim).find(is_key)?;
        Some(Caller {
            digest: BASE64_STANDARD.encode(digest(&SHA256, key.as_bytes())),
            has_peers: self.access.keys.iter().any(|other| other != key),
        })
    }
}

/// Middleware that turns foreign web pages away.
pub async fn check_source(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Result<Response, ApiError> {
    let checked = guard.check_source(&request);
    checked.map_err(|message| ApiError::new(StatusCode::FORBIDDEN, message))?;
    Ok(next.run(request).await)
}

/// Middleware that asks for the key, and notes the [`Caller`].
pub async fn check_key(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if let Some(caller) = guard.caller(request.headers()) {
        request.extensions_mut().insert(caller);
    } else if !guard.access.keys.is_empty() {
        let message =
            "The API key is missing or wrong. Send it as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\".";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
    }
    Ok(next.run(request).await)
}

#[test]
fn only_names_that_no_foreign_page_can_own_are_allowed() {
    let access = Access { hosts: vec!["LLM.example:443".into()], ..Access::default() };
    let [local, open] = [true, false].map(|is_loopback| Guard { access: access.clone(), is_loopback });
    for host in ["127.0.0.1:8080", "[::1]:8080", "LocalHost", "app.localhost:1", "llm.example"] {
        assert!(local.allows_host(host) && open.allows_host(host), "{host}");
    }
    for host in ["desk:8080", "desk.local"] {
        assert!(!local.allows_host(host) && open.allows_host(host), "{host}");
    }
    for host in ["a.example", "localhost.a.example", "127.0.0.1.a.example", "a.example@localhost", "", "a b"] {
        assert!(!local.allows_host(host) && !open.allows_host(host), "{host}");
    }
}
