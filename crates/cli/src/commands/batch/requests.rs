//! Reads a batch's requests. A line that is wrong becomes a request that has already failed.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use twox_hash::XxHash3_64;

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const RESPONSES: &str = "/v1/responses";
const ROUTES: [&str; 5] = [CHAT, COMPLETIONS, RESPONSES, "/v1/embeddings", "/v1/rerank"];

pub struct Request {
    /// What its result is known by. It follows from the line's text and the model, so it outlasts edits to other lines.
    pub id: String,
    /// The line's own `custom_id`, or else `line-` and its number.
    pub custom_id: Value,
    /// The route and the body, or what is wrong with the line.
    pub content: Result<(&'static str, String), String>,
}

/// What is read of a line: OpenAI's envelope, or else what tells a bare body's route.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Line<'a> {
    custom_id: Option<Value>,
    method: Option<Value>,
    url: Option<Value>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Body<'a> {
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    prompt: Option<&'a RawValue>,
    stream: Option<Value>,
}

/// The requests in the file at `path`, for `model` to answer. Blank lines are skipped.
pub fn read(path: &Path, model: &Path) -> anyhow::Result<Vec<Request>> {
    let bytes = fs::read(path).map_err(|error| anyhow!("{} cannot be read: {error}.", path.display()))?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    // A model is known by what stays the same when its folder is moved.
    let size = model.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |file| file.len());
    let model = XxHash3_64::oneshot_with_seed(size, model.file_name().unwrap_or_default().as_encoded_bytes());
    let mut repeats = HashMap::<u64, usize>::new();
    let mut requests = Vec::new();
    for (number, line) in (1..).zip(crate::input::with_line_feeds(&text).lines().map(str::trim)) {
        if line.is_empty() {
            continue;
        }
        let hash = XxHash3_64::oneshot_with_seed(model, line.as_bytes());
        let repeat = repeats.entry(hash).and_modify(|count| *count += 1).or_default();
        let parsed = serde_json::from_str::<Line>(line);
        let custom_id = parsed.as_ref().ok().and_then(|parsed| parsed.custom_id.clone());
        let content = match parsed {
            _ if is_damaged && line.contains('\u{FFFD}') => Err("is not valid text. Save the file as UTF-8".into()),
            Ok(parsed) => content(parsed, line),
            Err(error) => {
                Err(format!("is not a request in JSON: {}", error.to_string().replace(" at line 1 ", " at ")))
            }
        };
        requests.push(Request {
            id: format!("batch_req_{hash:016x}_{repeat}"),
            custom_id: custom_id.unwrap_or(format!("line-{number}").into()),
            content: content.map_err(|problem| format!("Line {number} {problem}.")),
        });
    }
    ensure!(!requests.is_empty(), "{} has no request. Put one on each line.", path.display());
    Ok(requests)
}

fn content(Line { method, url, body, .. }: Line, whole: &str) -> Result<(&'static str, String), String> {
    if method.is_some_and(|method| !method.as_str().is_some_and(|name| name.eq_ignore_ascii_case("POST"))) {
        return Err("has a method other than POST".into());
    }
    let json = body.map_or(whole, RawValue::get);
    let body: Body = serde_json::from_str(json).map_err(|_| "has a body that is not a JSON object")?;
    if body.stream == Some(true.into()) {
        return Err("asks for a stream, which a batch cannot give".into());
    }
    let route = match url {
        Some(url) => {
            let is_named = |route: &&str| url == *route || url == route.trim_start_matches("/v1");
            ROUTES.into_iter().find(is_named).ok_or_else(|| format!("has a url other than {}", ROUTES.join(", ")))?
        }
        None if body.messages.is_some() => CHAT,
        None if body.prompt.is_some() => COMPLETIONS,
        None => return Err(format!("needs messages, a prompt, or a url such as {RESPONSES}")),
    };
    Ok((route, json.into()))
}
