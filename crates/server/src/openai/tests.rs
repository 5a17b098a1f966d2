//! What the server's own options change in OpenAI's routes.

use axum::{body::to_bytes, extract::State};
use ingle_testkit::{END_OF_TURN, Format, Tiny};
use serde_json::{Value, json};

use super::{chat, responses};
use crate::{AppState, Body, ChatOptions, Models, Profile, ReasoningFormat};

/// The body of the reply to a chat, or to a response if it has an `input`. The model recites `script`.
fn answer(script: &str, profile: Profile, options: ChatOptions, request: Value) -> String {
    let folder = tempfile::tempdir().unwrap();
    let script = Vec::from_iter(script.bytes().map(u32::from).chain([END_OF_TURN]));
    let file = Tiny::reciting(&script).write_gguf(folder.path().join("tiny.gguf"), Format::F16);
    let state = State(AppState::new(Models::only(file, profile, options), 1, 0, Vec::new()));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let response = if request["input"].is_null() {
            chat::create(state, Body::of(&request)).await
        } else {
            responses::create(state, Body::of(&request)).await
        };
        String::from_utf8(to_bytes(response.unwrap().into_body(), usize::MAX).await.unwrap().into()).unwrap()
    })
}

fn at(reply: &str, pointer: &str) -> Value {
    serde_json::from_str::<Value>(reply).unwrap().pointer(pointer).cloned().unwrap_or_default()
}

fn streamed_text(stream: &str) -> String {
    let chunks = stream.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| data.starts_with('{'));
    chunks.filter_map(|chunk| at(chunk, "/choices/0/delta/content").as_str().map(String::from)).collect()
}

/// The expected texts are llama-server's.
#[test]
fn a_last_assistant_message_is_continued_if_the_server_prefills() {
    let messages = json!([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Oh,"}]);
    let ask = |prefill_assistant, request| {
        answer("\nHi, Zoë!", Profile::default(), ChatOptions { prefill_assistant }, request)
    };
    let content = |reply: String| at(&reply, "/choices/0/message/content");
    assert_eq!(content(ask(false, json!({"messages": messages}))), "Hi, Zoë!");
    assert_eq!(content(ask(true, json!({"messages": messages}))), "Oh, Zoë!");
    assert_eq!(streamed_text(&ask(true, json!({"messages": messages, "stream": true}))), " Zoë!");
    assert_eq!(streamed_text(&ask(true, json!({"messages": messages, "stream": true, "echo": true}))), "Oh, Zoë!");
    assert_eq!(at(&ask(true, json!({"input": messages})), "/output/0/content/0/text"), "Oh, Zoë!");
}

#[test]
fn the_servers_reasoning_format_holds_unless_a_request_has_its_own() {
    let ask = |format: Value| {
        let mut profile = Profile { reasoning_format: ReasoningFormat::Inline, ..Profile::default() };
        profile.options.chat_template = Some("{{ '<think>\\n' }}".into());
        let request = json!({"messages": [{"role": "user", "content": "Hello"}], "reasoning_format": format});
        at(&answer("\nSo</think>A", profile, ChatOptions::default(), request), "/choices/0/message")
    };
    let inline = ask(Value::Null);
    assert_eq!(
        (&inline["content"], &inline["reasoning_content"]),
        (&json!("<think>\nSo\n</think>\n\nA"), &Value::Null)
    );
    let separate = ask("auto".into());
    assert_eq!((&separate["content"], &separate["reasoning_content"]), (&json!("A"), &json!("So")));
}
