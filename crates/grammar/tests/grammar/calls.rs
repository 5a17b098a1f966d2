//! Calls of tools, and thinking before a constraint.

use ingle_grammar::{Calls, Constraint};
use ingle_text::{CallForm, Piece, ReplyParser, Thinking, Tool};
use serde_json::{Value, json};

use crate::fixture::*;

/// Granite's form, with this vocabulary's control token.
static MARKED: CallForm = CallForm { openers: &["<call>"], markers: &["<call>"], ..CallForm::GRANITE };

fn tools() -> [Tool; 2] {
    let count = json!({"properties": {"n": {"type": "integer", "minimum": 1, "maximum": 3}}, "required": ["n"]});
    [Tool::new("count", "", count.to_string()), Tool::new("c", "", "")]
}

fn required(form: &'static CallForm, tools: &[Tool], parallel: bool) -> Constraint {
    Constraint::calls(Calls { form, tools, parallel }).unwrap()
}

#[test]
fn any_reply_that_a_form_allows_parses_to_valid_calls() {
    use CallForm as Form;
    let mut random = 1_u64;
    let json = [&Form::GENERIC, &Form::HERMES, &Form::GRANITE, &Form::LLAMA, &Form::MISTRAL, &Form::MISTRAL_ARGS];
    let more = [&Form::PHI, &Form::DEEPSEEK, &Form::DEEPSEEK_FENCED, &Form::QWEN_XML, &Form::GLM, &Form::GEMMA];
    for form in json.into_iter().chain(more).chain([
        &Form::LFM2,
        &Form::OLMO,
        &Form::MINIMAX,
        &Form::DSML,
        &Form::KIMI,
        &Form::NEMOTRON,
        &MARKED,
    ]) {
        let start = start(&required(form, &tools(), true));
        let mut most = 0;
        for _ in 0..20 {
            let mut matcher = start.clone();
            let mut tokens = Vec::new();
            loop {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                let choices = allowed(&mut matcher);
                let token =
                    matcher.forced().first().copied().unwrap_or(choices[(random >> 33) as usize % choices.len()]);
                matcher.accept(token).unwrap();
                if token == END {
                    break;
                }
                tokens.push(token);
            }
            let text = TOKENIZER.decode(&tokens);
            let mut parser = ReplyParser::new(None).with_calls(form, &tools(), false);
            let pieces = [parser.push(&text), parser.finish(true)].concat();
            assert!(!pieces.is_empty(), "{text}");
            for pair in pieces.chunks(2) {
                let [Piece::Call(_, name), Piece::Arguments(_, arguments)] = pair else { panic!("{text}: {pieces:?}") };
                let arguments: Value = serde_json::from_str(arguments).unwrap();
                let valid =
                    if name == "c" { arguments == json!({}) } else { (1..=3).any(|n| arguments == json!({"n": n})) };
                assert!(valid, "{text}");
            }
            most = most.max(pieces.len() / 2);
        }
        assert!(most > 1, "{form:?} never made parallel calls");
    }
}

#[test]
fn a_required_call_is_all_there_is() {
    let one = "<tool_call>\n{\"name\": \"count\", \"arguments\": {\"n\": 2}}\n</tool_call>";
    let two = format!("{one}\n{one}");
    let wrong = ["", "Hi", &one.replace('2', "4"), &one.replace("count", "other"), &one.replace('2', "2, \"m\": 1")];
    check(&required(&CallForm::HERMES, &tools(), true), &[one, &two], &wrong);
    check(&required(&CallForm::HERMES, &tools(), false), &[one], &[&two]);
}

#[test]
fn free_text_turns_into_calls_only_at_a_trigger() {
    let auto = |form| Constraint::text_or_calls(Calls { form, tools: &tools(), parallel: true }).unwrap();
    let valid = ["Hi", r#"{"name": "Ann"}"#, r#"So {"name": "c", "parameters": {}}"#];
    check(&auto(&CallForm::LLAMA), &valid, &[r#"{"name": "c"}"#, "<|python_tag|>print()"]);
    let marked = auto(&MARKED);
    assert!(fits(&marked, &encode(r#"So <call>[{"name": "c", "arguments": {}}]"#)));
    assert!(!fits(&marked, &encode(r#"So:<call>[{"what": 1}]"#)));
}

#[test]
fn a_marker_that_must_come_is_forced_as_its_control_token() {
    assert_eq!(start(&required(&MARKED, &tools(), true)).forced(), [CALL]);
}

#[test]
fn keywords_that_cannot_be_enforced_are_refused_only_in_a_strict_tool() {
    let call = |value: &str| format!(r#"{{"name": "f", "parameters": {{"a": {value}}}}}"#);
    for (schema, valid, invalid) in [
        (json!({"type": "array", "uniqueItems": true, "novel": 1}), "[1, 1]", "1"),
        (json!({"type": "string", "format": "path", "pattern": "(?<=a)b"}), "\"b\"", "1"),
        (json!({"type": "array", "oneOf": [{"items": {"minimum": 1}}, {"items": {"maximum": 2}}]}), "[1]", "true"),
        (json!({"type": "integer", "$ref": "other.json"}), "1", "true"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "1", "oops"),
    ] {
        let mut tools = [Tool::new("f", "", json!({"properties": {"a": schema}, "required": ["a"]}).to_string())];
        check(&required(&CallForm::LLAMA, &tools, false), &[&call(valid)], &[&call(invalid)]);
        tools[0].strict = true;
        refused(Constraint::calls(Calls { form: &CallForm::LLAMA, tools: &tools, parallel: false }), "tool \"f\"");
    }
}

#[test]
fn a_reply_may_be_calls_or_a_constrained_answer() {
    let either = required(&CallForm::LLAMA, &tools(), true).or(Constraint::regex(r#"\{"n": \d\}"#).unwrap());
    check(&either, &[r#"{"n": 1}"#, r#"{"name": "c", "parameters": {}}"#], &["Hi", r#"{"name": 1}"#]);
}

#[test]
fn a_constraint_applies_only_after_the_thinking() {
    let answer = |is_open| Constraint::regex("yes|<b>").unwrap().after(Some(Thinking { is_open, ..Thinking::THINK }));
    let valid = ["yes", "<b>", "<think>no <</think>\n\nyes", "<think></think><b>"];
    check(
        &answer(false),
        &valid,
        &["no", " yes", "<thyes", "<think>yes", "<think></think>no", "<think></think>     yes"],
    );
    check(&answer(true), &["no</think>yes"], &["yes", "no</think>"]);
    assert!(fits(&answer(false), &[&[THINK][..], &encode("a</think>yes")].concat()));
    let closed_by_control =
        answer(true).after(Some(Thinking { open: "<think>", close: "<call>", is_open: true, ..Thinking::THINK }));
    assert!(fits(&closed_by_control, &encode("no<call>yes")));
}
