//! A small byte-level vocabulary, and ways to ask a constraint about text.

use std::sync::{Arc, LazyLock};

use ingle_gguf::Metadata;
use ingle_grammar::{Constraint, Error, Matcher, Vocabulary};
use ingle_text::{EncodeOptions, Token, Tokenizer};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};

/// Each makes a token. Some of them begin or end inside `é`, `中` or `😀`.
const MERGES: &[(&[u8], &[u8])] = &[
    (b"a", b"b"),
    (b"a", b"a"),
    (b"b", b"a"),
    (b"ab", b"c"),
    (b"aa", b"a"),
    (b"c", b"c"),
    (b"\xC3", b"\xA9"),
    (b"a", b"\xC3"),
    (b"\xA9", b"b"),
    (b"\xA9", b"\xE4"),
    (b"\xE4", b"\xB8"),
    (b"\xE4\xB8", b"\xAD"),
    (b"\xAD", b"a"),
    (b"\xF0", b"\x9F"),
    (b"\x98", b"\x80"),
    (b"\x98\x80", b"c"),
    (b"{", b"\""),
    (b"\"", b":"),
    (b"\"", b"}"),
    (b"\"", b","),
    (b" ", b"{"),
    (b" {", b"!"),
    (b" {", b"\""),
    (b"n", b"a"),
    (b"m", b"e"),
    (b"na", b"me"),
];

pub const TEXT_TOKENS: Token = 256 + MERGES.len() as Token;
pub const END: Token = TEXT_TOKENS;
/// `<call>`, a control token.
pub const CALL: Token = END + 1;
/// `<think>`, an added token that is text.
pub const THINK: Token = END + 2;
/// The logits run past the tokenizer, as they do in padded models.
pub const CHOICES: usize = THINK as usize + 6;

pub static TOKENIZER: LazyLock<Arc<Tokenizer>> = LazyLock::new(|| {
    let moved = |byte: &u8| !matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    let letter = |&byte: &u8| match moved(&byte) {
        true => char::from_u32(256 + (0..byte).filter(moved).count() as u32).unwrap(),
        false => char::from(byte),
    };
    let spell = |bytes: &[u8]| bytes.iter().map(letter).collect::<String>();
    let mut tokens: Vec<_> = (0..=255).map(|byte| spell(&[byte])).collect();
    tokens.extend(MERGES.iter().map(|(left, right)| spell(left) + &spell(right)));
    tokens.extend(["<|im_end|>", "<call>", "<think>"].map(String::from));
    let merges: Vec<_> = MERGES.iter().map(|(left, right)| format!("{} {}", spell(left), spell(right))).collect();

    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", "gpt-2");
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", [vec![1; TEXT_TOKENS as usize], vec![3, 3, 4]].concat());
    metadata.set("tokenizer.ggml.merges", merges);
    Arc::new(Tokenizer::from_gguf(&metadata).unwrap())
});

pub static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| Vocabulary::new(&TOKENIZER, CHOICES));

pub fn encode(text: &str) -> Vec<Token> {
    TOKENIZER.encode(text, EncodeOptions { add_special: false, parse_special: true })
}

pub fn start(constraint: &Constraint) -> Matcher {
    Matcher::new(constraint, &VOCABULARY).unwrap()
}

pub fn allowed(matcher: &mut Matcher) -> Vec<Token> {
    let mut logits = [1.5; CHOICES];
    matcher.restrict(&mut logits).unwrap();
    assert!(logits.iter().all(|logit| [1.5, f32::NEG_INFINITY].contains(logit)));
    (0..).zip(logits).filter(|(_, logit)| logit.is_finite()).map(|(token, _)| token).collect()
}

/// The matcher after `tokens`, if the mask allowed each. Checks that `accept` agrees with the mask.
pub fn after(constraint: &Constraint, tokens: &[Token]) -> Option<Matcher> {
    let mut matcher = start(constraint);
    for &token in tokens {
        let expected = if allowed(&mut matcher).contains(&token) { Ok(()) } else { Err(Error::Forbidden(token)) };
        assert_eq!(matcher.accept(token), expected);
        expected.ok()?;
    }
    Some(matcher)
}

pub fn fits(constraint: &Constraint, tokens: &[Token]) -> bool {
    after(constraint, &[tokens, &[END]].concat()).is_some()
}

/// Tries each text byte by byte, and in the longest tokens.
#[track_caller]
pub fn check(constraint: &Constraint, valid: &[&str], invalid: &[&str]) {
    for (texts, expected) in [(valid, true), (invalid, false)] {
        for text in texts {
            let mut longest = Vec::new();
            let mut rest = text.as_bytes();
            while let Some(token) = (0..TEXT_TOKENS).rfind(|&token| rest.starts_with(TOKENIZER.piece(token))) {
                longest.push(token);
                rest = &rest[TOKENIZER.piece(token).len()..];
            }
            assert_eq!(fits(constraint, &longest), expected, "{text:?}");
            assert_eq!(fits(constraint, &Vec::from_iter(text.bytes().map(Token::from))), expected, "{text:?}");
        }
    }
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

/// The same `cases` in every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}
