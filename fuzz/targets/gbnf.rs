//! The GBNF reader never panics, its errors point into the text, and what it accepts can be run.

#![no_main]
#![expect(dead_code)]

// These files, rather than the whole crate with llguidance and the tokenizers.
#[path = "../../crates/grammar/src/gbnf/automaton.rs"]
mod automaton;
#[path = "../../crates/grammar/src/error.rs"]
mod error;
#[path = "../../crates/grammar/src/gbnf/order.rs"]
mod order;
#[path = "../../crates/grammar/src/gbnf/parse.rs"]
mod parse;
#[path = "../../crates/grammar/src/gbnf/program.rs"]
mod program;
#[path = "../../crates/grammar/src/source.rs"]
mod source;

use automaton::{Automaton, DEAD};
use program::{Node, Program};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Program::compile(text) {
        Ok(program) => {
            let alive = Automaton::new(program.into()).limited(|automaton| {
                let mut state = automaton.start();
                for choice in text.bytes().rev().take(16) {
                    let expected: Vec<_> = automaton.expects(state).collect();
                    state = match expected.get(usize::from(choice) % expected.len().max(1)) {
                        Some(&Node::Byte { high, .. }) => automaton.after_byte(state, high),
                        Some(Node::Token { .. }) => automaton.after_token(state, &[], |_| true),
                        _ => break,
                    };
                }
                state != DEAD
            });
            assert_ne!(alive, Ok(false), "what a state expects must lead somewhere");
        }
        Err(error::Error::Syntax { line, column, .. }) => {
            assert!(column <= text.split('\n').nth(line - 1).unwrap().chars().count() + 1);
        }
        Err(fault) => assert!(!fault.to_string().is_empty()),
    }
});
