//! The syntax of regular expressions, their errors and their limits.

use ingle_grammar::Constraint;

use crate::fixture::{check, refused};

#[test]
fn a_pattern_matches_the_whole_text() {
    for (pattern, valid, invalid) in [
        (r"^\d{2}/\w+$", "12/a_1", "١٢/a"),
        ("", "", "a"),
        (r#"(?i)a"\\/\p{Han}"#, "A\"\\/中", "a\"\\/a"),
        ("(?x) a # first\n b", "ab", "a\nb"),
        (r"a\n[\t\x00]", "a\n\0", "a"),
        ("a(?<stop>b)", "ab", "a"),
    ] {
        check(&Constraint::regex(pattern).unwrap(), &[valid], &[invalid, &format!("{valid}!")]);
    }
}

#[test]
fn an_error_gives_its_place_and_cause() {
    refused(Constraint::regex("é[a-"), "line 1, column 2: unclosed character class");
    refused(Constraint::regex("a(?=b)"), "column 2: look-around");
    refused(Constraint::regex(r"a\b"), "column 2: word boundaries");
    refused(Constraint::regex("a{100001}"), "limit of 100000");
    refused(Constraint::regex("(a{1000}b){1000}"), "column 3: the repeat count, times those around it");
    refused(Constraint::regex(&("(".repeat(5000) + &")".repeat(5000))), "limit of 128");
    refused(Constraint::regex("[a&&b]"), "no text matches");
}
