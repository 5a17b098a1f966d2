//! The OpenAPI document of every route. The bodies that the operations name are in `schemas.json`.

use axum::{Extension, Json, Router, routing::get};
use serde_json::{Value, json};

use crate::{AppState, Closed, Dialect};

pub fn routes() -> Router<AppState> {
    Router::new().route("/openapi.json", get(async |Extension(closed)| Json(document(closed))))
}

enum Operation {
    /// Gives JSON of this schema.
    Get(&'static str),
    /// Gives text of this media type.
    File(&'static str),
    /// The schemas of the request and the reply.
    Post(&'static str, &'static str),
    /// The same, and that of each event's data if the request asks for a stream.
    Generate(&'static str, &'static str, &'static str),
    /// Takes a form with a recording, and gives its transcript in any format.
    Upload,
}

/// Each operation's tag, its paths with spaces between them, and its summary.
#[rustfmt::skip]
const OPERATIONS: [(&str, &str, &str, Operation); 28] = {
    use Operation::{File, Generate, Get, Post, Upload};
    [
        ("OpenAI", "/v1/chat/completions /chat/completions", "Answer a conversation",
            Generate("ChatRequest", "ChatCompletion", "ChatCompletion")),
        ("OpenAI", "/v1/completions", "Continue a text", Generate("TextRequest", "TextCompletion", "TextCompletion")),
        ("OpenAI", "/v1/responses /responses", "Answer a list of items",
            Generate("ResponseRequest", "Response", "TypedEvent")),
        ("OpenAI", "/v1/embeddings", "Embed texts", Post("EmbeddingRequest", "EmbeddingList")),
        ("OpenAI", "/v1/audio/transcriptions", "Transcribe a recording", Upload),
        ("OpenAI", "/v1/audio/translations", "Translate a recording into English text", Upload),
        ("OpenAI", "/v1/models /models", "List the models", Get("ModelList")),
        ("OpenAI", "/v1/models/{name}", "Describe a model", Get("Model")),
        ("Anthropic", "/v1/messages", "Answer a conversation", Generate("MessageRequest", "Message", "TypedEvent")),
        ("Anthropic", "/v1/messages/count_tokens", "Count a conversation's tokens",
            Post("MessageConversation", "TokenCount")),
        ("llama-server", "/completion /completions", "Continue a text",
            Generate("CompletionRequest", "Completions", "Completion")),
        ("llama-server", "/infill", "Write between two texts", Generate("InfillRequest", "Completions", "Completion")),
        ("llama-server", "/tokenize", "Turn text into tokens", Post("TokenizeRequest", "Tokens")),
        ("llama-server", "/detokenize", "Turn tokens into text", Post("DetokenizeRequest", "Detokenized")),
        ("llama-server", "/apply-template", "Show a conversation's prompt", Post("ChatConversation", "Rendered")),
        ("llama-server", "/embedding /embeddings", "Embed texts with any pooling", Post("EmbeddingRequest", "Vectors")),
        ("llama-server", "/rerank /reranking /v1/rerank /v1/reranking /v2/rerank", "Rank documents for a query",
            Post("RerankRequest", "Ranking")),
        ("llama-server", "/props", "Describe a model and its default settings", Get("Props")),
        ("llama-server", "/slots", "Show the replies that are running", Get("Slots")),
        ("llama-server", "/metrics", "Give counters for Prometheus", File("application/openmetrics-text")),
        ("vLLM", "/v1/chat/completions/render", "Tokenize a chat's prompt", Post("ChatConversation", "Tokenized")),
        ("vLLM", "/v1/completions/render", "Tokenize each prompt", Post("TextRequest", "AllTokenized")),
        ("vLLM", "/v1/responses/render", "Tokenize a response's prompt", Post("ResponseRequest", "Tokenized")),
        ("whisper.cpp", "/inference", "Transcribe or translate a recording", Upload),
        ("ingle", "/openapi.json", "Give this document", Get("OpenApi")),
        (OPEN, "/health /v1/health", "Show that the server is up", Get("Health")),
        (OPEN, "/", "Give the chat page", File("text/html")),
        (OPEN, "/page/{file}", "Give a script, style or image of the chat page", File("*/*")),
    ]
};

/// The tag of the operations that need no key.
const OPEN: &str = "Without a key";

fn document(closed: Closed) -> Value {
    let is_served = |path: &&str| match *path {
        "/" | "/page/{file}" => !closed.page,
        "/slots" => !closed.slots,
        "/metrics" => !closed.metrics,
        _ => true,
    };
    let mut paths = json!({});
    for (tag, names, summary, operation) in &OPERATIONS {
        for path in names.split(' ').filter(is_served) {
            let (method, mut described) = operation.describe(path);
            described["tags"] = json!([tag]);
            described["summary"] = json!(summary);
            if *tag == OPEN {
                described["security"] = json!([]);
            }
            paths[path][method] = described;
        }
    }
    let schemas: Value = serde_json::from_str(include_str!("schemas.json")).expect("a test reads it");
    let description = "A field that is null counts as absent. A key is needed only if the server has --api-key.";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "ingle", "version": env!("CARGO_PKG_VERSION"), "description": description},
        "security": [{"bearer": []}, {"header": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
            "schemas": schemas,
        },
    })
}

impl Operation {
    /// Its method, and its Operation Object.
    fn describe(&self, path: &str) -> (&'static str, Value) {
        let of = |name: &str| json!({"schema": {"$ref": format!("#/components/schemas/{name}")}});
        let (request, reply) = match *self {
            Self::Get(reply) => (None, json!({"application/json": of(reply)})),
            Self::File(kind) => (None, json!({kind: {"schema": {"type": "string"}}})),
            Self::Post(request, reply) => (Some(request), json!({"application/json": of(reply)})),
            Self::Generate(request, reply, event) => {
                (Some(request), json!({"application/json": of(reply), "text/event-stream": of(event)}))
            }
            Self::Upload => {
                let mut reply = json!({"application/json": of("Transcript"), "text/event-stream": of("TypedEvent")});
                for kind in ["text/plain", "application/x-subrip", "text/vtt"] {
                    reply[kind] = json!({"schema": {"type": "string"}});
                }
                (Some("AudioForm"), reply)
            }
        };
        let error = match Dialect::of(path) {
            Dialect::OpenAi => "OpenAiError",
            Dialect::Anthropic => "AnthropicError",
            Dialect::Native => "NativeError",
        };
        let method = if request.is_some() { "post" } else { "get" };
        let mut operation = json!({
            "operationId": format!("{method}{}", path.replace(['{', '}'], "").replace(['/', '-', '.'], "_")),
            "responses": {
                "200": {"description": "The reply. A stream's schema is that of each event's data.", "content": reply},
                "default": {"description": "A refusal or a failure.", "content": {"application/json": of(error)}},
            },
        });
        if let Some(request) = request {
            let kind = if matches!(self, Self::Upload) { "multipart/form-data" } else { "application/json" };
            operation["requestBody"] = json!({"required": true, "content": {kind: of(request)}});
        }
        let in_path = path.split(['{', '}']).nth(1).map(|name| (name, "path"));
        if let Some((name, place)) = in_path.or((path == "/props").then_some(("model", "query"))) {
            let schema = json!({"type": "string"});
            operation["parameters"] =
                json!([{"name": name, "in": place, "required": place == "path", "schema": schema}]);
        }
        (method, operation)
    }
}

#[test]
fn the_documented_paths_are_exactly_the_routed_ones() {
    use std::collections::BTreeSet;

    for [page, slots, metrics] in [[false; 3], [true, false, false], [false, true, false], [false, false, true]] {
        let closed = Closed { page, slots, metrics };
        let guard = crate::access::Guard { access: crate::Access { closed, ..Default::default() }, is_loopback: true };
        // A router lists its paths nowhere but in its debugging text.
        let router = format!("{:?}", crate::listen::router(guard.into()));
        let (router, _) = router.split_once("fallback_router").unwrap();
        let quoted =
            router.split('"').skip(1).step_by(2).filter(|text| text.starts_with('/') && !text.contains("__private"));
        let template =
            |path: &str| if path.starts_with("/page/") { "/page/{file}".into() } else { path.replace("{*", "{") };
        let documented = BTreeSet::from_iter(document(closed)["paths"].as_object().unwrap().keys().cloned());
        assert_eq!(documented, quoted.map(template).collect());
    }
}
