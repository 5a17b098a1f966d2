//! How many BOS tokens open a prompt.

use ingle_gguf::Metadata;
use ingle_text::{ChatTemplate, Conversation, EncodeOptions, Message, Tokenizer, folder_metadata};
use serde_json::json;

use crate::fixture::{FRAME, folder, tokenizer, tokenizer_json};

const MARK: &str = "tokenizer.ingle.template_writes_bos";
const WITHOUT_BOS: &str = "[{{ messages[0].content }}]";

/// The keys of a conversion, by ingle, of a model that wants BOS.
fn converted() -> Metadata {
    let config = json!({"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": true});
    let folder = folder(&[("tokenizer.json", tokenizer_json("llama-bpe")), ("tokenizer_config.json", config)]);
    folder_metadata(folder.path(), 1024).unwrap()
}

/// The same as llama.cpp's converter writes it, with the switches after the tokens.
fn published() -> Metadata {
    let mut metadata = converted();
    metadata.remove(MARK);
    for key in ["tokenizer.ggml.add_bos_token", "tokenizer.ggml.add_sep_token"] {
        let value = metadata.remove(key).unwrap();
        metadata.set(key, value);
    }
    metadata
}

/// The prompt for one message, with each real BOS as `^`.
fn chat(tokenizer: &Tokenizer, source: &str, content: &str) -> String {
    let template = ChatTemplate::new(source).unwrap();
    let messages = vec![Message::new("user", content)];
    let tokens = template.encode(tokenizer, &messages).unwrap();
    assert_eq!(template.prompt(tokenizer, &Conversation::new(messages)).unwrap().tokens, tokens);
    let runs = tokens.split(|&token| Some(token) == tokenizer.bos());
    Vec::from_iter(runs.map(|run| tokenizer.decode(run))).join("^")
}

#[test]
fn a_chat_with_a_published_gguf_has_exactly_one_bos() {
    let tokenizer = Tokenizer::from_gguf(&published()).unwrap();
    for (start, expected) in
        [("", "^[Hi]"), ("{{ bos_token }}", "^[Hi]"), ("<s>{{ bos_token }}", "^[Hi]"), ("\n<s>", "\n^[Hi]")]
    {
        assert_eq!(chat(&tokenizer, &format!("{start}{WITHOUT_BOS}"), "Hi"), expected);
    }
    assert_eq!(chat(&tokenizer, "{{ messages[0].content }}", "<s>Hi"), "^<s>Hi");
}

#[test]
fn a_gguf_that_wants_no_bos_gets_none() {
    let mut metadata = published();
    metadata.set("tokenizer.ggml.add_bos_token", false);
    assert_eq!(chat(&Tokenizer::from_gguf(&metadata).unwrap(), WITHOUT_BOS, "Hi"), "[Hi]");
}

#[test]
fn a_folder_and_its_conversions_leave_bos_to_the_template_as_transformers_does() {
    let mut by_first_release = converted();
    by_first_release.remove(MARK);
    let mut reordered = published();
    reordered.set(MARK, converted().get(MARK).unwrap().clone());
    let files = [converted(), by_first_release, reordered].map(|metadata| Tokenizer::from_gguf(&metadata).unwrap());
    for tokenizer in files.into_iter().chain([tokenizer("llama-bpe")]) {
        assert_eq!(chat(&tokenizer, WITHOUT_BOS, "Hi"), "[Hi]");
        assert_eq!(chat(&tokenizer, &format!("<s>{WITHOUT_BOS}"), "Hi"), "^[Hi]");
    }
}

#[test]
fn a_text_that_starts_with_bos_gets_no_second_one() {
    let tokenizer = Tokenizer::from_gguf(&published()).unwrap();
    let as_prompt = EncodeOptions { add_special: true, parse_special: true };
    assert_eq!(tokenizer.decode(&tokenizer.encode("<s>Hi", as_prompt)), "<s>Hi");
    assert_eq!(tokenizer.decode(&tokenizer.encode("Hi<s>", as_prompt)), "<s>Hi<s>");
    // Here the second is only text.
    assert_eq!(tokenizer.decode(&tokenizer.encode("<s>Hi", FRAME)), "<s><s>Hi");
}
