//! Calls within the thinking, and the budget for it.

use ingle_grammar::{Calls, Constraint, Matcher};
use ingle_text::{CallForm, Piece, ReplyParser, Thinking, Tool};
use serde_json::{Value, json};

use crate::family::{FORMS, Family, arguments};

fn tools() -> [Tool; 1] {
    [Tool::new("f", "", json!({"properties": {"n": {"type": "integer"}}}).to_string())]
}

fn auto(form: &'static CallForm) -> (Constraint, ReplyParser) {
    let thinking = Some(Thinking::THINK);
    let constraint =
        Constraint::text_or_calls(Calls { form, tools: &tools(), parallel: true }).unwrap().after(thinking);
    let parser = ReplyParser::new(thinking).with_calls(form, &tools(), true).with_judge(constraint.call_judge());
    (constraint, parser)
}

#[test]
fn a_call_in_open_thinking_counts_only_if_the_reply_ends_there() {
    for (form, call) in FORMS {
        let family = Family::new(form.markers);
        let (constraint, parser) = auto(form);
        let [first, second, invalid] =
            [("n", "1"), ("n", "2"), ("m", "1")].map(|entry| call.replace('@', &arguments(form, &[entry])));
        let read = |reply: String| {
            assert!(family.fits(&constraint, &reply), "{reply}");
            family.read(parser.clone(), &reply)
        };
        assert_eq!(read(format!("<think>Hm.\n{first}")), ["Hm.", "", "f", r#"{"n": 1}"#]);
        assert_eq!(read(format!("<think>{first}</think>No.")), [&first, "No."]);
        assert_eq!(read(format!("<think>{invalid}</think>No.")), [&invalid, "No."]);
        let thought = format!("{invalid}\nNo.\n{first}\nNo.");
        assert_eq!(read(format!("<think>{thought}\n{second}")), [&thought, "", "f", r#"{"n": 2}"#]);

        // Rather than lose a call, the model has to close its thinking.
        assert!(!family.fits(&constraint, &format!("<think>{invalid}")));
        assert!(family.fits(&constraint, "<think>Hm"));
    }
}

#[test]
fn a_call_in_thinking_that_is_cut_short_is_reasoning_and_one_that_more_thinking_follows_is_not_held_back_for_long() {
    let call = FORMS[1].1.replace('@', "{}");
    let (_, mut parser) = auto(&CallForm::HERMES);
    assert_eq!(parser.push(&format!("<think>{call}")), []);
    assert_eq!(parser.clone().finish(false), [Piece::Reasoning(call.clone())]);
    let more = " No.".repeat(call.len() / 3);
    assert_eq!(parser.push(&more), [Piece::Reasoning(call + &more)]);
}

/// A grammar and a parser for calls of a tool whose one argument `s` has this schema.
fn with_argument(schema: Value) -> (Constraint, ReplyParser) {
    let form = &CallForm::HERMES;
    let tools = [Tool::new("f", "", json!({"properties": {"s": schema}}).to_string())];
    let constraint = Constraint::text_or_calls(Calls { form, tools: &tools, parallel: true }).unwrap();
    let parser = ReplyParser::new(Some(Thinking::THINK)).with_calls(form, &tools, true);
    (constraint.clone().after(Some(Thinking::THINK)), parser.with_judge(constraint.call_judge()))
}

#[test]
fn a_call_whose_pattern_is_costly_counts_in_open_thinking_and_in_an_unclosed_fence() {
    let family = Family::new(&[]);
    let (constraint, parser) =
        with_argument(json!({"type": "string", "pattern": r"^(?:\S+\s+){0,99}\S+$", "maxLength": 5000}));
    let arguments = format!(r#"{{"s": "{}end"}}"#, "a few words ".repeat(5));
    let call = FORMS[1].1.replace('@', &arguments);
    assert_eq!(family.read(parser.clone(), &format!("```\n{call}"))[2..], ["f", &arguments]);
    let thinking = format!("<think>{call}");
    assert!(family.fits(&constraint, &thinking));
    assert_eq!(family.read(parser, &thinking)[2..], ["f", &arguments]);
}

/// What is forced after each prefix of `text`, up to the first at which anything is.
fn first_forced(family: &Family, matcher: &mut Matcher, text: &str) -> Option<(usize, String)> {
    for (index, token) in family.encode(text).into_iter().enumerate() {
        let forced = matcher.forced();
        if !forced.is_empty() {
            for &token in &forced {
                assert_eq!(family.allowed(matcher), [token]);
                matcher.accept(token).unwrap();
            }
            return Some((index, family.tokenizer.decode(&forced)));
        }
        matcher.accept(token).unwrap();
    }
    None
}

#[test]
fn thinking_is_closed_when_its_budget_is_spent() {
    for controls in [&[][..], &["</think>"]] {
        let family = Family::new(controls);
        let start = |constraint: Constraint, is_open, budget| {
            let constraint = constraint.after(Some(Thinking { is_open, ..Thinking::THINK }));
            Matcher::new(&constraint.with_reasoning_budget(Some(budget)), &family.vocabulary).unwrap()
        };
        let closed_at =
            |is_open, budget, text| first_forced(&family, &mut start(Constraint::any_text(), is_open, budget), text);
        let closing = |index| Some((index, "\n</think>".to_owned()));
        assert_eq!(closed_at(true, 3, "abcdef"), closing(3));
        assert_eq!(closed_at(true, 0, "abcdef"), closing(0));
        assert_eq!(closed_at(false, 2, "<think>abcdef"), closing(9));
        assert_eq!(closed_at(true, 2, "a中def"), closing(4));
        assert_eq!(closed_at(true, 12, "a</think>and a long answer"), None);
        assert_eq!(closed_at(false, 2, "An answer with no thinking"), None);

        let mut matcher = start(Constraint::regex("y").unwrap(), true, 1);
        assert_eq!(first_forced(&family, &mut matcher, "abc"), closing(1));
        assert_eq!(family.allowed(&mut matcher), b"\t\n\x0C\r y".map(u32::from));
    }
}

#[test]
fn gpt_oss_cannot_begin_more_thinking_once_its_budget_is_spent() {
    let family = Family::new(&["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]);
    let constraint = Constraint::any_text().after(Some(Thinking::HARMONY)).with_reasoning_budget(Some(1));
    let begun = "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>";
    assert!(family.fits(&constraint, &format!("{begun}final<|message|>a")));
    assert!(!family.fits(&constraint, &format!("{begun}analysis<|message|>a")));
    assert!(!family.fits(&constraint, "<|channel|>analysis<|message|>ab"));
}
