//! The built-in chat layouts, against what `fixtures/generate_layouts.py` got from llama.cpp.

use ingle_gguf::Metadata;
use ingle_text::{ChatTemplate, Conversation, Error, Message};
use serde_json::{Value, from_value};

use crate::fixture::tokenizer;

fn named(name: &str) -> Result<ChatTemplate, Error> {
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.chat_template", name);
    ChatTemplate::from_gguf(&metadata).map(Option::unwrap)
}

/// llama.cpp's text, corrected where it departs from the models' own templates.
fn corrected(name: &str, text: &str) -> String {
    match name {
        "gpt-oss" => text
            .replace("assistant<|message|>", "assistant<|channel|>final<|message|>")
            .replace("<|return|>", "<|end|>"),
        "hunyuan-dense" => text.replace("<｜hy_Assistant｜><｜hy_Assistant｜>", "<｜hy_Assistant｜>"),
        "zephyr" => text.replace("<|endoftext|>", "</s>"),
        _ => text.into(),
    }
}

#[test]
fn each_layout_renders_as_in_llama_cpp_after_one_bos() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/layouts.json")).unwrap();
    let conversations: Vec<Vec<[String; 2]>> = from_value(fixture["conversations"].clone()).unwrap();
    let tokenizer = tokenizer("llama-bpe");
    for (name, texts) in fixture["layouts"].as_object().unwrap() {
        let template = named(name).unwrap();
        for (index, turns) in conversations.iter().enumerate() {
            let messages = Vec::from_iter(turns.iter().map(|[role, content]| Message::new(role, content)));
            let text = corrected(name, texts[index].as_str().unwrap());
            let expected = format!("<s>{}", text.trim_start_matches("<s>"));
            assert_eq!(tokenizer.decode(&template.encode(&tokenizer, &messages).unwrap()), expected, "{name}");
        }
    }
}

#[test]
fn no_layout_loses_a_system_message() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/layouts.json")).unwrap();
    let turns = [("system", "FIRST"), ("user", "ONE"), ("assistant", "TWO"), ("system", "LATER"), ("user", "THREE")];
    let conversation = Conversation::new(turns.map(|(role, content)| Message::new(role, content)).into());
    let tokenizer = tokenizer("llama-bpe");
    for name in fixture["layouts"].as_object().unwrap().keys() {
        let text = named(name).unwrap().prompt(&tokenizer, &conversation).unwrap().text;
        assert!(turns.iter().all(|(_, content)| text.matches(content).count() == 1), "{name}: {text}");
    }
}

#[test]
fn an_unknown_name_is_never_taken_for_a_template() {
    let message = named("llama-3").unwrap_err().to_string();
    assert!(message.contains("\"llama-3\", which is not built in") && message.contains("llama3"), "{message}");
}
