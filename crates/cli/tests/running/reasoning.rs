//! The flags for a model's reasoning, and for a last message from the assistant.

use ingle_testkit::{END_OF_TURN, START_OF_TURN, Tiny};
use serde_json::{Value, json};

use crate::{sandbox::Sandbox, server::Server};

const THINKING: &str = "--chat-template-file thinking.jinja";

/// A model that thinks "abc" and then answers "X", with a template that opens its reasoning.
fn thinker() -> Sandbox {
    // A chat sets reasoning apart where a control token closes it, so the one that starts a turn is renamed.
    let script = Vec::from_iter("\nabc".bytes().map(u32::from).chain([START_OF_TURN, b'X'.into(), END_OF_TURN]));
    let sandbox = Sandbox::with(&Tiny::reciting(&script));
    let tokenizer = std::fs::read_to_string(sandbox.path("tiny/tokenizer.json")).unwrap();
    sandbox.write("tiny/tokenizer.json", tokenizer.replace("<|im_start|>", "</think>"));
    let turns = "{% for m in messages %}{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}\
                 {{ m.content }}<|im_end|>{% endfor %}";
    sandbox.write("thinking.jinja", [turns, "{% if add_generation_prompt %}<think>\n{% endif %}"].concat());
    sandbox.output("links bin");
    sandbox
}

fn message(sandbox: &Sandbox, line: &str) -> Value {
    let asked = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 40});
    let reply = Server::start(sandbox, &format!("{line} {THINKING}")).post("/v1/chat/completions", &asked);
    reply["choices"][0]["message"].clone()
}

#[test]
fn reasoning_is_apart_from_the_answer_unless_its_format_is_none() {
    let sandbox = thinker();
    let inline = "<think>\nabc\n</think>\n\nX";
    let [answer, said] = sandbox.exits(0, &format!("chat tiny -p Hi {THINKING}"));
    assert!(answer == "X\n" && said.starts_with("abc\n"), "{answer}{said}");
    assert_eq!(sandbox.output(&format!("chat tiny -p Hi {THINKING} --reasoning-format none")).trim_end(), inline);
    for (line, content, reasoning) in [
        ("serve", "X", Some("abc")),
        ("serve --reasoning-format none", inline, None),
        ("LLAMA_ARG_THINK=deepseek-legacy bin/llama-server", inline, Some("abc")),
    ] {
        let message = message(&sandbox, line);
        assert_eq!((message["content"].as_str(), message["reasoning_content"].as_str()), (Some(content), reasoning));
    }
}

#[test]
fn thinking_between_tags_that_are_text_is_apart_too_and_is_saved() {
    let script = Vec::from_iter("\n<think>a".bytes().map(u32::from).chain([END_OF_TURN]));
    let sandbox = Sandbox::with(&Tiny::reciting(&script));
    sandbox.write("stdin", "Hi\n/save one.json\n/clear\n/load one.json\n/regen\n/save two.json\n");
    let [answer, said] = sandbox.exits(0, "chat tiny -cnv");
    assert!(answer.is_empty() && said.starts_with("a\n"), "{answer}{said}");
    let [one, two] = ["one.json", "two.json"].map(|name| std::fs::read_to_string(sandbox.path(name)).unwrap());
    let saved: Value = one.parse().unwrap();
    assert_eq!(saved["messages"][1], json!({"role": "assistant", "content": "", "reasoning": "a"}));
    assert_eq!(one, two);
}

#[test]
fn a_last_message_from_the_assistant_is_continued_as_llama_server_or_on_request() {
    let sandbox = thinker();
    let asked = json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]});
    for (line, continues) in [
        ("serve", false),
        ("serve --prefill-assistant", true),
        ("bin/llama-server", true),
        ("bin/llama-server --no-prefill-assistant", false),
        ("LLAMA_ARG_PREFILL_ASSISTANT=0 bin/llama-server", false),
        ("LLAMA_ARG_NO_PREFILL_ASSISTANT=1 bin/llama-server --prefill-assistant", true),
    ] {
        let reply = Server::start(&sandbox, line).post("/apply-template", &asked);
        assert_eq!(reply["prompt"].as_str().unwrap().ends_with("Well"), continues, "{line}: {reply}");
    }
}

#[test]
fn a_budget_cuts_the_reasoning_short() {
    let sandbox = thinker();
    for (budget, reasoning) in [(-1, "abc"), (2, "ab"), (100, "abc")] {
        let [_, said] = sandbox.exits(0, &format!("chat tiny -p Hi -n 40 {THINKING} --reasoning-budget {budget}"));
        assert_eq!(said.lines().next(), Some(reasoning), "{budget}");
        let message = message(&sandbox, &format!("LLAMA_ARG_THINK_BUDGET={budget} serve"));
        assert_eq!(message["reasoning_content"], reasoning, "{budget}");
    }
    assert!(message(&sandbox, "serve --reasoning-budget 0")["reasoning_content"].is_null());
}
