//! Special tokens, clones, forced tokens and triggers.

use std::sync::Arc;

use ingle_gguf::Metadata;
use ingle_grammar::{Constraint, Error, Matcher, Vocabulary};
use ingle_text::Tokenizer;

use crate::fixture::*;

/// The same language for each of the two matchers.
fn both(gbnf: &str, regex: &str) -> [Constraint; 2] {
    [Constraint::gbnf(&format!("root ::= {gbnf}")).unwrap(), Constraint::regex(regex).unwrap()]
}

#[test]
fn the_end_is_allowed_only_after_a_match_and_other_special_tokens_never() {
    for constraint in both(".+", ".+") {
        let special = |tokens| {
            Vec::from_iter(allowed(&mut after(&constraint, tokens).unwrap()).into_iter().filter(|&token| token >= END))
        };
        assert_eq!(special(&[]), [THINK]);
        assert_eq!(special(&[97]), [END, THINK]);
    }
    for constraint in both("\"a\"", "a") {
        assert_eq!(allowed(&mut after(&constraint, &[97]).unwrap()), [END]);
    }
}

#[test]
fn clones_go_their_own_ways_and_a_forbidden_token_changes_nothing() {
    for constraint in both(r#""ax" | "by""#, "ax|by") {
        let mut first = start(&constraint);
        let mut second = first.clone();
        for token in [99, END, CALL, CHOICES as u32, u32::MAX] {
            assert_eq!(first.accept(token), Err(Error::Forbidden(token)));
        }
        first.accept(97).unwrap();
        second = std::thread::spawn(move || second.accept(98).map(|()| second)).join().unwrap().unwrap();
        assert_eq!([allowed(&mut first), allowed(&mut second)], [[120], [121]]);
    }
}

#[test]
fn forced_text_is_tokenized_as_usual_and_stops_where_a_token_could_run_on() {
    for constraint in both(r#"[xy] " name: 中abc""#, "[xy] name: 中abc") {
        assert!(start(&constraint).forced().is_empty());
        assert_eq!(after(&constraint, &[120]).unwrap().forced(), encode(" name: 中abc"));
    }
    for constraint in both(r#""name ab""#, "name ab") {
        assert_eq!(start(&constraint).forced(), encode("name ab"));
    }
    for constraint in both(r#""name ab" [cd]?"#, "name ab[cd]?") {
        assert_eq!(start(&constraint).forced(), encode("name "));
    }
    for constraint in both(r#""name" [éè]"#, "name[éè]") {
        assert_eq!(start(&constraint).forced(), encode("name"));
    }
}

#[test]
fn named_tokens_and_endless_text_are_forced_but_never_the_end() {
    let constraint = Constraint::gbnf("root ::= <call> \"ab\" <|im_end|>").unwrap();
    assert_eq!(start(&constraint).forced(), [CALL]);
    assert_eq!(after(&constraint, &[CALL]).unwrap().forced(), encode("ab"));
    assert!(after(&constraint, &encode("<call>ab")).unwrap().forced().is_empty());
    assert_eq!(start(&Constraint::gbnf("root ::= \"x\" root").unwrap()).forced(), [120; 1024]);
}

#[test]
fn a_sentencepiece_vocabulary_forces_no_extra_space_and_may_lack_a_character() {
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", vec!["<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "▁a", "ab"]);
    metadata.set("tokenizer.ggml.scores", vec![0f32, 0., 0., 0., 0., 0., 0., -1., -2.]);
    let vocabulary = Vocabulary::new(&Arc::new(Tokenizer::from_gguf(&metadata).unwrap()), 9);
    for constraint in both("\"ab a\"", "ab a") {
        assert_eq!(Matcher::new(&constraint, &vocabulary).unwrap().forced(), [8, 7]);
    }
    for constraint in both("\"z\"", "z") {
        assert_eq!(Matcher::new(&constraint, &vocabulary).unwrap().restrict(&mut [0.; 9]), Err(Error::Stuck));
    }
}

#[test]
fn a_trigger_starts_the_constraint_across_and_inside_tokens() {
    for constraint in both(r#""{\"" [a-c]+ "\"}" | "aab!""#, r#"\{"[a-c]+"\}|aab!"#) {
        let lazy = |trigger: &str| constraint.clone().lazy(vec![trigger.into(), "aab".into()]);
        check(&lazy("{"), &["", "free", r#"so {"abc"}"#, "aaaab!"], &["so {!", r#"{"a"} more"#, "{", "aaab", "aabc"]);
        check(&lazy("{\"a"), &[r#"{! {"b {{"ab"}"#], &[r#"{"ax"}"#]);
        assert!(start(&lazy("{")).forced().is_empty());
        assert!(fits(&lazy("{"), &encode("x<call>y")));
    }
}

#[test]
fn a_control_token_can_be_the_trigger() {
    let named = Constraint::gbnf("root ::= <call> [0-9]").unwrap();
    for constraint in both("\"<call>\" [0-9]", "<call>[0-9]").into_iter().chain([named]) {
        let lazy = constraint.lazy(vec!["<call>".into()]);
        assert!(fits(&lazy, &encode("so <ca<call>7")));
        assert!(!fits(&lazy, &encode("so <call>x")));
    }
}

#[test]
fn a_trigger_that_could_never_start_the_constraint_is_refused() {
    for constraint in both("\"ab\"", "ab") {
        for trigger in ["", "b", "abc"] {
            let lazy = constraint.clone().lazy(vec![trigger.into()]);
            assert_eq!(Matcher::new(&lazy, &VOCABULARY).unwrap_err(), Error::Trigger(trigger.into()));
        }
    }
}
