//! The chat page: the files of `page/`, built into the binary.

use axum::{
    Router,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    routing::{MethodRouter, get},
};
use utoipa::openapi::path::ParameterIn;

use crate::{
    AppState,
    openapi::{Document, OPEN, Operation},
};

/// Only the page's own files and attached images load, and no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The name, media type and text of each file.
macro_rules! files {
    ($($kind:literal: $($name:literal)+;)+) => {
        [$($(($name, $kind, include_str!(concat!("../page/", $name)))),+),+]
    };
}

pub fn routes() -> Router<AppState> {
    let files = files! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "controls.css" "layout.css" "messages.css";
        "text/javascript; charset=utf-8":
            "api.js" "chats.js" "clipboard.js" "code.js" "composer.js" "dom.js" "icons.js" "images.js" "inline.js"
            "main.js" "markdown.js" "message.js" "microphone.js" "models.js" "notices.js" "replies.js"
            "settings.js" "sidebar.js" "store.js" "transcript.js" "typing.js";
    };
    let page = Router::new().route("/", file("text/html; charset=utf-8", include_str!("../page/index.html")));
    files.into_iter().fold(page, |page, (name, kind, text)| page.route(&format!("/page/{name}"), file(kind, text)))
}

pub fn describe(document: &mut Document) {
    document.add(&["/"], Operation::new(OPEN, "Give the chat page").gives_text("text/html"));
    let file = Operation::new(OPEN, "Give a script, style or image of the chat page");
    document.add(&["/page/{file}"], file.parameter("file", ParameterIn::Path).gives_text("*/*"));
}

fn file(kind: &'static str, text: &'static str) -> MethodRouter<AppState> {
    // A cache could mix the files of two releases.
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get(move || async move { (headers, text) })
}
