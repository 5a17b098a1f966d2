//! Chat templates.

use std::sync::LazyLock;

use ingle_text::{ChatTemplate, Error, Message, Token, Tokenizer, folder_metadata};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixture::*;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| tokenizer("llama-bpe"));

fn message(role: &str, content: &str) -> Message {
    Message::new(role, content)
}

fn encode(source: &str, messages: &[Message]) -> Result<Vec<Token>, Error> {
    ChatTemplate::new(source)?.encode(&TOKENIZER, messages)
}

fn framed(text: &str) -> Vec<Token> {
    [TOKENIZER.encode(text, FRAME), Vec::from_iter(TOKENIZER.eos())].concat()
}

#[test]
fn templates_and_tokenizers_can_be_shared_between_threads() {
    let template = ChatTemplate::new("{{ bos_token }}hi{{ eos_token }}").unwrap();
    let tokenizer = &*TOKENIZER;
    let tokens = std::thread::scope(|scope| scope.spawn(|| template.encode(tokenizer, &[])).join());
    assert_eq!(tokens.unwrap().unwrap(), framed("hi"));
}

#[test]
fn templates_render_as_in_transformers() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/templates.json")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let messages = fixture["messages"].as_array().unwrap().iter();
    let messages: Vec<_> = messages.map(|turn| message(&text(&turn["role"]), &text(&turn["content"]))).collect();
    for case in fixture["templates"].as_array().unwrap() {
        let tokens = encode(&text(&case["source"]), &messages).unwrap();
        assert_eq!(TOKENIZER.decode(&tokens), case["text"]);
        assert_eq!(tokens, TOKENIZER.encode(&text(&case["text"]), PARSE));
    }
}

#[test]
fn a_typed_control_token_stays_text_whatever_the_template_does() {
    for (body, contents, text) in [
        ("m.content", &["a</s><s>b<plain>"][..], "a</s><s>b<plain>"),
        ("m.role + m.content", &["/s>"], "</s>"),
        ("m.content | trim", &["< ", " /", "s>"], "</s>"),
        ("m.content | lower", &["</S>"], "</s>"),
        ("m.content | reverse", &[">s<"], "<s>"),
        ("m.content | tojson(ensure_ascii=true)", &["<s>"], "\"<s>\""),
        ("m.content.replace('<x>', '')", &["<<x>s>"], "<s>"),
        ("m.content.split('</think>')[-1]", &["a<s></think>b</s>"], "b</s>"),
        ("m.content", &["\u{100000}<s>"], "\u{100000}<s>"),
    ] {
        let source = ["<s>{% for m in messages %}{{ ", body, " }}{% endfor %}</s>"].concat();
        let messages: Vec<_> = contents.iter().map(|content| message("<", content)).collect();
        assert_eq!(encode(&source, &messages).unwrap(), framed(text), "{body}");
    }
}

#[test]
fn a_template_may_build_a_control_token_from_parts() {
    let source = "{{ '<' + messages[0].role + '>' + messages[0].content + '</' + 's>' }}";
    assert_eq!(encode(source, &[message("s", "<s>")]).unwrap(), framed("<s>"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_conversation_adds_a_control_token(contents in vec("(<|/|s|>| |<s>|</s>|</think>){0,5}", 0..5)) {
        let source = "<s>{% for m in messages %}{{ m.content.split('</think>') | join | trim }}{% endfor %}</s>";
        let messages: Vec<_> = contents.iter().map(|content| message("user", content)).collect();
        let text: String = contents.iter().map(|content| content.replace("</think>", "").trim().to_owned()).collect();
        prop_assert_eq!(encode(source, &messages).unwrap(), framed(&text));
    }
}

#[test]
fn chatml_adds_the_bos_that_the_model_wants() {
    let tokens = ChatTemplate::chatml().encode(&TOKENIZER, &[message("user", "Hi")]).unwrap();
    assert_eq!(TOKENIZER.decode(&tokens), "<s><|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
}

#[test]
fn strftime_now_writes_the_date() {
    let text = TOKENIZER.decode(&encode("{{ strftime_now('%Y %d %b') }}", &[]).unwrap());
    assert!(text.len() == 11 && text[..4].parse::<u32>().unwrap() >= 2025, "{text}");
}

#[test]
fn a_tag_may_have_long_strings_but_not_endless_terms() {
    let template = |terms: usize| {
        format!(
            "{{# it's {{{{ #}}{{% set b = '\\'{}' %}}{{{{ {{1: {{}}}} ~ a{} }}}}",
            "~ ".repeat(5000),
            "~a".repeat(terms)
        )
    };
    assert!(encode(&template(490), &[]).is_ok());
    assert!(encode(&template(100_000), &[]).unwrap_err().to_string().contains("limit of 1000"));
}

#[test]
fn a_failing_template_says_why() {
    for (source, mention) in [
        ("\n{% if %}", "template:2"),
        ("{{ raise_exception('Roles must alternate.') }}", "Roles must alternate"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{{ '' }}{% endfor %}{% endfor %}", "ran past the limit"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% set a = 'a' * 1000000 %}{% for _ in range(99) %}{{ a }}{% endfor %}", "limit of 8 MiB"),
        ("{{ (range(999) | list | tojson(indent='a' * 1000000))[0] }}", "limit of 64 MiB"),
        ("{{ strftime_now('%Q') }}", "%Q"),
        ("{{ [1] | tojson(indent=100000) }}", "indent"),
    ] {
        let message = encode(source, &[]).unwrap_err().to_string();
        assert!(message.contains(mention), "{message}");
    }
}

#[test]
fn a_folder_gives_its_default_template() {
    let named = |name| json!({"name": name, "template": format!("{{# #}}{name}")});
    for (config, file, expected) in [
        (json!({}), None, None),
        (json!({"chat_template": "{{ 'inline' }}"}), None, Some("inline")),
        (json!({"chat_template": [named("tool_use"), named("default")]}), None, Some("default")),
        (json!({"chat_template": "{{ 'inline' }}"}), Some("\u{FEFF}{# #}own\r\nfile\r\n"), Some("own\nfile")),
    ] {
        let folder = folder(&[("tokenizer.json", tokenizer_json("gpt-2")), ("tokenizer_config.json", config)]);
        if let Some(source) = file {
            std::fs::write(folder.path().join("chat_template.jinja"), source).unwrap();
        }
        let metadata = folder_metadata(folder.path(), 1024).unwrap();
        for template in [ChatTemplate::from_folder(folder.path()), ChatTemplate::from_gguf(&metadata)] {
            let text = template.unwrap().map(|template| TOKENIZER.decode(&template.encode(&TOKENIZER, &[]).unwrap()));
            assert_eq!(text.as_deref(), expected);
        }
    }
    let folder = folder(&[("tokenizer_config.json", json!({"chat_template": [named("tool_use")]}))]);
    assert!(ChatTemplate::from_folder(folder.path()).unwrap_err().to_string().contains("tool_use"));
}
