//! The syntax of GBNF, its errors and its limits.

use ingle_grammar::{Constraint, Error, Matcher};

use crate::fixture::*;

const JSON: &str = include_str!("../fixtures/json.gbnf");

fn gbnf(text: &str) -> Constraint {
    Constraint::gbnf(text).unwrap()
}

#[test]
fn json_is_the_same_saved_on_windows() {
    for text in [JSON.to_owned(), JSON.replace('\n', "\r"), format!("\u{FEFF}{}", JSON.replace('\n', "\r\n"))] {
        let valid = ["{}", r#"{"name": [1.5e3, null, {"é\u00e9": "中😀"}]}"#, "{\n  \"a\":-0\n}"];
        check(&gbnf(&text), &valid, &["", "{", r#"{"a": 01}"#, "{\"a\": \"\n\"}", r#"{"a": [1,]}"#]);
    }
}

#[test]
fn escapes_and_ranges_mean_code_points() {
    check(&gbnf(r##"root ::= "\x41\xE9\u4e2d\U0001F600\t\r\n\\\"\[\]#""##), &["Aé中😀\t\r\n\\\"[]#"], &["A"]);
    check(&gbnf(r"root ::= [-+ぁ-ゟ\]^-]+"), &["-+ぁの]^"], &[",", "ア"]);
    check(&gbnf(r"root ::= [^\x00-\uFFFF] ."), &["😀\n", "😀😀"], &["中a", "\u{D7FF}a", "\u{E000}a", "😀"]);
    check(&gbnf(r"root ::= [^\uD7FF\uE000]"), &["\u{D7FE}", "\u{E001}"], &["\u{D7FF}", "\u{E000}"]);
    check(&gbnf(r"root ::= [\uD800-\UFFFFFFFF]"), &["\u{E000}", "\u{10FFFF}"], &["\u{D7FF}"]);
}

#[test]
fn a_rule_goes_on_after_its_sign_around_a_bar_and_within_parentheses() {
    let text = "# top\nroot ::= # why\n  \"a\" |\n  \"b\" (\n \"c\" # more\n x_y\n )\n  | \"d\"\n\nx_y ::= | \"!\"\n";
    check(&gbnf(text), &["a", "bc", "bc!", "d"], &["b", "a!"]);
}

#[test]
fn a_repeat_applies_to_the_whole_term_before_it() {
    check(&gbnf(r#"root ::= "ab"{ 2 , 3 } "c"{2}?"#), &["abab", "abababcc"], &["ab", "abb", "ababc", "abababab"]);
}

#[test]
fn a_shorter_match_is_not_lost_to_a_longer_one() {
    check(&gbnf(r#"root ::= [a-c]+ "abc" | "aa"* "a" "b""#), &["aabc", "abcabc", "aaab"], &["abc", "aab"]);
}

#[test]
fn a_repeat_of_something_optional_does_not_loop() {
    check(&gbnf(r#"root ::= ("a"?)* (""*)+ (("b"*)*){2,} ("c"?){0,100000}"#), &["", "aabbbcc"], &["ba"]);
}

#[test]
fn ambiguity_and_recursion_last_through_a_long_text() {
    let letters = "ab".repeat(5000);
    check(&gbnf("root ::= (word \" \"?)*\nword ::= [a-z]+"), &[&letters], &[]);
    check(&gbnf("root ::= [a-z] root | [a-z] root | \"\""), &[&letters], &[]);
    let nested = "(".repeat(3000) + &")".repeat(3000);
    check(&gbnf(r#"root ::= "(" root ")" | "(" root ")" "!" | """#), &[&nested], &[&nested[1..]]);
}

#[test]
fn tokens_are_named_by_text_or_id() {
    let constraint = gbnf(&format!("root ::= <think> !<[97]>* <[{CALL}]> \"a\""));
    assert!(fits(&constraint, &encode("<think>abc<think><call>a")));
    assert!(!fits(&constraint, &encode("<think>a<call>a")));
    check(&constraint, &[], &["<think><call>a"]);
    let mut inside = after(&gbnf("root ::= <think> !<think>"), &[THINK]).unwrap();
    assert_eq!(allowed(&mut inside), Vec::from_iter((0..TEXT_TOKENS).filter(|&token| token != 0xFF)));

    refused(Matcher::new(&gbnf("\nroot ::= <nope>"), &VOCABULARY), "line 2, column 10: the model has no token <nope>");
    refused(Matcher::new(&gbnf("root ::= <[9999]>"), &VOCABULARY), "no token <[9999]>");
}

#[test]
fn an_error_gives_its_line_column_and_cause() {
    for (text, place, words) in [
        ("root ::= \"é\" [a-z", (1, 14), "no closing `]`"),
        ("root ::= [a-z x\nx ::= [0-9]", (1, 10), "no closing `]`"),
        ("root ::= x\r\nx ::= \"a", (2, 7), "no closing `\"`"),
        ("root ::= \"a x\n\nx ::= \"b\"", (1, 10), "no closing `\"`"),
        ("root ::= (\"a\" | x\nx ::= \"b\"", (1, 10), "no closing `)`"),
        ("root ::= \"a\")", (1, 13), "closes no group"),
        ("root ::= x\nx ::= \"a\" nope", (2, 11), "`nope` is not defined"),
        ("start ::= \"a\"", (1, 1), "no rule named `root`"),
        ("", (1, 1), "no rule named `root`"),
        ("root ::= x\nx ::= \"a\"? (x \"b\")+ | \"c\"", (2, 1), "`x` can begin with itself. Left recursion"),
        ("root ::= \"a\"\nroot ::= \"b\"", (2, 1), "already defined"),
        ("root = \"a\"", (1, 6), "name ::="),
        ("root ::= \"a\"\n  \"b\"", (2, 3), "parentheses"),
        ("root ::= * \"a\"", (1, 10), "nothing before it"),
        ("root ::= \"a\"{3,2}", (1, 13), "from 3 down to 2"),
        ("root ::= \"a\"{x}", (1, 13), "a repeat is written"),
        ("root ::= [z-a]", (1, 11), "backwards"),
        ("root ::= []", (1, 10), "no character"),
        ("root ::= [\\d]", (1, 11), "`\\d` is not an escape"),
        ("root ::= \"\\u12\"", (1, 11), "4 hexadecimal digits"),
        ("root ::= \"\\uD83D\"", (1, 11), "no Unicode character"),
        ("root ::= <[x]>", (1, 10), "id is a number"),
        ("root ::= \"a\"{99999999999999999999}", (1, 14), "limit of 100000"),
        (&format!("root ::= {}", "(".repeat(100_000)), (1, 138), "limit of 128"),
        (&format!("root ::= {}", ".{0,100000}".repeat(50)), (1, 1), "limit of 4000000"),
    ] {
        let Err(Error::Syntax { line, column, cause, .. }) = Constraint::gbnf(text) else { panic!("{text:?}") };
        assert!((line, column) == place && cause.contains(words), "{text:?} gave {line}:{column}: {cause}");
    }
    refused(Constraint::gbnf(&" ".repeat(5 << 20)), "limit of 4 MiB");
}

#[test]
fn long_chains_and_nested_repeats_need_no_stack() {
    let chain = String::from_iter((0..50_000).map(|index| format!("r{index} ::= r{}\n", index + 1)));
    check(&gbnf(&format!("root ::= r0\n{chain}r50000 ::= \"a\"")), &["a"], &["b"]);
    check(&gbnf(&format!("root ::= \"a\"{}", "?".repeat(50_000))), &["", "a"], &["aa"]);
    check(&gbnf("root ::= ((\"a\"{1,1000}){1,1000}){1,1000}"), &["aaaaaa"], &[""]);
}
