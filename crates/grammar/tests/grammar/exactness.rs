//! Along random walks, a mask holds exactly the tokens after which the recognizer can go on.
//!
//! So whatever is generated parses, and every valid text is allowed however it is cut into tokens.

use ingle_grammar::Constraint;
use ingle_text::Token;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::fixture::{END, TEXT_TOKENS, TOKENIZER, allowed, seeded, start};
use crate::recognizer::{Expression, LETTERS, expressions, grammars, recognize, texts};

fn walk(constraint: &Constraint, rules: &[Expression], steps: &[Index]) {
    // The tokens made of the letters' bytes, and one that is none of them.
    let bytes = (String::from_iter(LETTERS) + "z").into_bytes();
    let tried: Vec<Token> =
        (0..TEXT_TOKENS).filter(|&token| TOKENIZER.piece(token).iter().all(|byte| bytes.contains(byte))).collect();
    let mut matcher = start(constraint);
    let mut text = Vec::new();
    for step in steps {
        let goes_on = |token: &Token| recognize(rules, &[&text, TOKENIZER.piece(*token)].concat()).1;
        let expected: Vec<_> = tried.iter().copied().filter(goes_on).collect();
        let forced = matcher.forced();
        let mask = allowed(&mut matcher);
        assert_eq!(Vec::from_iter(mask.iter().copied().filter(|token| tried.contains(token))), expected, "{text:?}");
        assert_eq!(mask.contains(&END), recognize(rules, &text).0, "the end after {text:?}");

        let forced: Vec<u8> = forced.iter().flat_map(|&token| TOKENIZER.piece(token)).copied().collect();
        let agrees = |&token: &Token| TOKENIZER.piece(token).iter().zip(&forced).all(|(a, b)| a == b);
        assert!(mask.iter().all(agrees), "{forced:?} is not forced after {text:?}");
        if expected.is_empty() {
            return;
        }
        let token = *step.get(&expected);
        matcher.accept(token).unwrap();
        text.extend(TOKENIZER.piece(token));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn grammars_allow_exactly_the_valid_texts(rules in grammars(), steps in vec(any::<Index>(), 12)) {
        let lines = rules.iter().enumerate().map(|(index, rule)| format!("rule-{index} ::= {}\n", rule.write("\"")));
        walk(&Constraint::gbnf(&(String::from_iter(lines) + "root ::= rule-0")).unwrap(), &rules, &steps);
    }

    #[test]
    fn regular_expressions_allow_exactly_the_valid_texts(
        expression in expressions(texts(1).boxed()),
        steps in vec(any::<Index>(), 12),
    ) {
        walk(&Constraint::regex(&expression.write("")).unwrap(), &[expression], &steps);
    }
}
