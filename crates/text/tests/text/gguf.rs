//! Tokenizers read from GGUF metadata as other programs write it.

use ingle_gguf::{Array, Metadata, Value};
use ingle_text::Tokenizer;

use crate::fixture::{FRAME, PARSE, PLAIN};

/// Text, score and type.
const TOKENS: [(&str, f32, i32); 13] = [
    ("<unk>", 0.0, 2),
    ("<s>", 0.0, 3),
    ("</s>", 0.0, 3),
    ("▁", -9.0, 1),
    ("a", -9.0, 1),
    ("b", -9.0, 1),
    ("ab", -2.0, 1),
    ("ba", 1.0, 1),
    ("aa", -3.0, 1),
    ("<0xC3>", 0.0, 6),
    ("<0xA9>", 0.0, 6),
    ("<|im_end|>", 0.0, 1),
    ("bb", 5.0, 3),
];

fn strings(texts: &[&str]) -> Value {
    Value::Array(Array::String(texts.iter().map(|&text| text.into()).collect()))
}

fn sentencepiece() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", strings(&TOKENS.map(|token| token.0)));
    metadata.set("tokenizer.ggml.scores", Value::Array(Array::F32(TOKENS.map(|token| token.1).into())));
    metadata.set("tokenizer.ggml.token_type", Value::Array(Array::I32(TOKENS.map(|token| token.2).into())));
    metadata
}

#[test]
fn the_highest_score_merges_first_and_the_leftmost_on_a_tie() {
    let tokenizer = Tokenizer::from_gguf(&sentencepiece()).unwrap();
    assert_eq!(tokenizer.encode("aba", PLAIN), [3, 4, 7]);
    assert_eq!(tokenizer.encode("aab", PLAIN), [3, 4, 6]);
    assert_eq!(tokenizer.encode("aaa", FRAME), [1, 3, 8, 4]);
}

#[test]
fn a_character_without_a_token_becomes_bytes_or_else_unknown() {
    let tokenizer = Tokenizer::from_gguf(&sentencepiece()).unwrap();
    assert_eq!(tokenizer.encode("ézz", PLAIN), [3, 9, 10, 0]);
    assert_eq!([9, 3, 1, 13, u32::MAX].map(|token| tokenizer.piece(token)), [&[0xC3][..], b" ", b"<s>", b"", b""]);
}

#[test]
fn merging_never_makes_a_control_token() {
    let tokenizer = Tokenizer::from_gguf(&sentencepiece()).unwrap();
    assert_eq!(tokenizer.encode("bb", PLAIN), [3, 5, 5]);
    assert_eq!(tokenizer.encode("bb", PARSE), [12]);
}

#[test]
fn a_well_known_end_of_turn_token_is_control_whatever_its_type() {
    let tokenizer = Tokenizer::from_gguf(&sentencepiece()).unwrap();
    assert!(tokenizer.is_control(11));
    assert_eq!((0..20).filter(|&token| tokenizer.ends_generation(token)).collect::<Vec<_>>(), [2, 11]);
}

#[test]
fn each_family_ends_its_turn_at_its_own_tokens() {
    for (names, ends) in [
        (["<|end|>", "<|user|>", "<|call|>"], [true, false, true]),
        (["<|end|>", "<|return|>", "<|call|>"], [false, true, true]),
        (["<|assistant|>", "<|user|>", "<|observation|>"], [false, true, true]),
        (["<tool_call|>", "<|tool_response>", "<turn|>"], [false, true, true]),
    ] {
        let mut metadata = sentencepiece();
        metadata.set("tokenizer.ggml.tokens", strings(&names));
        metadata.set("tokenizer.ggml.scores", vec![0.0_f32; 3]);
        metadata.set("tokenizer.ggml.token_type", vec![3; 3]);
        let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
        assert_eq!([0, 1, 2].map(|token| tokenizer.ends_generation(token)), ends, "{names:?}");
    }
}

#[test]
fn gemma_4_merges_by_its_list_and_its_markup_cannot_be_typed() {
    let mut metadata = sentencepiece();
    metadata.set("tokenizer.ggml.model", "gemma4");
    metadata.set("tokenizer.ggml.merges", strings(&["a b", "b a"]));
    metadata.set(
        "tokenizer.ggml.tokens",
        strings(&TOKENS.map(|token| if token.0 == "bb" { "<|channel>" } else { token.0 })),
    );
    metadata.set("tokenizer.ggml.token_type", [&TOKENS.map(|token| token.2)[..12], &[4]].concat());
    metadata.set("tokenizer.ggml.bos_token_id", 1_u32);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    assert_eq!(tokenizer.encode("aba", FRAME), [1, 6, 4]);
    assert!(!tokenizer.encode("<|channel>", PLAIN).contains(&12));
}

#[test]
fn a_rerankers_query_and_document_stay_text() {
    let mut metadata = sentencepiece();
    metadata.set("tokenizer.chat_template.rerank", "<s>{query}</s>{document}");
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let tokens = ingle_text::RankPrompt::of(&metadata).unwrap().encode(&tokenizer, "bb{document}", "bb");
    assert_eq!(tokens, [1, 3, 5, 5, 0, 2, 3, 5, 5]);
}

#[test]
fn phi_3_swallows_the_white_space_after_its_role_tokens() {
    let mut metadata = sentencepiece();
    metadata.set("general.name", "Phi-3 Mini");
    assert_eq!(Tokenizer::from_gguf(&metadata).unwrap().encode("<s> a</s>\n a", PARSE), [1, 3, 3, 4, 2, 3, 4]);
}

#[test]
fn malformed_metadata_is_an_error_that_names_the_key() {
    let numbers = |numbers: &[i32]| Value::Array(Array::I32(numbers.into()));
    for (key, value) in [
        ("tokenizer.ggml.model", "rwkv".into()),
        ("tokenizer.ggml.model", 1u32.into()),
        ("tokenizer.ggml.tokens", strings(&[])),
        ("tokenizer.ggml.tokens", strings(&["x"; 13])),
        ("tokenizer.ggml.tokens", numbers(&[1])),
        ("tokenizer.ggml.token_type", numbers(&[1])),
        ("tokenizer.ggml.token_type", numbers(&[9; 13])),
        ("tokenizer.ggml.scores", Value::Array(Array::F32(vec![0.0]))),
        ("tokenizer.ggml.eos_token_id", "two".into()),
        ("tokenizer.ggml.add_bos_token", "yes".into()),
        ("tokenizer.ingle.eos_token_ids", numbers(&[-1])),
        ("tokenizer.ingle.merges", strings(&["ab"])),
        ("tokenizer.ingle.metaspace", "sometimes".into()),
    ] {
        let mut metadata = sentencepiece();
        metadata.set(key, value);
        let message = Tokenizer::from_gguf(&metadata).unwrap_err().to_string();
        assert!(message.contains(key), "{message}");
    }
}

#[test]
fn integer_scores_order_merges_as_floats_do() {
    let mut metadata = sentencepiece();
    metadata.set("tokenizer.ggml.scores", TOKENS.map(|token| token.1 as i32).to_vec());
    assert_eq!(Tokenizer::from_gguf(&metadata).unwrap().encode("aba", PLAIN), [3, 4, 7]);

    // As Devstral's, whose byte-level BPE has no use for them.
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", "tekken");
    metadata.set("tokenizer.ggml.merges", strings(&["a b"]));
    assert_eq!(Tokenizer::from_gguf(&metadata).unwrap().encode("aba", PLAIN), [6, 4]);
}

#[test]
fn a_special_id_outside_the_vocabulary_names_no_token() {
    for id in [Value::U32(u32::MAX), Value::I32(-1), Value::I64(-1), Value::U32(13)] {
        let mut metadata = byte_level();
        metadata.set("tokenizer.ggml.pre", "llama-bpe");
        for role in ["bos", "eos", "eot", "eom", "unknown", "seperator", "padding", "mask", "cls"] {
            metadata.set(format!("tokenizer.ggml.{role}_token_id"), id.clone());
        }
        let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
        assert_eq!((tokenizer.bos(), tokenizer.eos()), (None, None));
        assert_eq!(tokenizer.encode("aba", FRAME), [6, 4]);
    }
}

fn byte_level() -> Metadata {
    let mut metadata = sentencepiece();
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.merges", strings(&["a b"]));
    metadata
}

#[test]
fn an_unknown_pre_tokenizer_is_refused_by_name() {
    let mut metadata = byte_level();
    metadata.set("tokenizer.ggml.pre", "novel");
    assert!(Tokenizer::from_gguf(&metadata).unwrap_err().to_string().contains("\"novel\""));
}

#[test]
fn kimi_needs_no_merges() {
    let mut metadata = byte_level();
    metadata.set("tokenizer.ggml.pre", "kimi-k2");
    metadata.remove("tokenizer.ggml.merges");
    assert_eq!(Tokenizer::from_gguf(&metadata).unwrap().encode("baab", PLAIN), [7, 6]);
}

#[test]
fn a_file_without_a_pre_tokenizer_gets_that_of_its_vocabulary() {
    // Llama 3 opens a text and takes three digits at a time, Qwen 2 takes one, and the default cuts `'s` apart.
    for (size, [hello, world], expected) in [
        (128_256, [9906, 1917], &[0, 2, 1, 5][..]),
        (100_352, [9906, 1917], &[2, 1, 5]),
        (151_936, [9707, 1879], &[1, 1, 1, 5]),
        (128_256, [9000, 1917], &[2, 1, 3, 4]),
    ] {
        let mut texts = ["<s>", "1", "11", "'", "s", "'s"].map(String::from).to_vec();
        texts.extend((texts.len()..size).map(|id| format!("t{id}")));
        texts[hello] = "Hello".into();
        texts[world] = "Ġworld".into();
        let mut metadata = Metadata::default();
        metadata.set("tokenizer.ggml.model", "gpt2");
        metadata.set("tokenizer.ggml.tokens", texts);
        metadata.set("tokenizer.ggml.merges", strings(&["1 1", "' s"]));
        metadata.set("tokenizer.ggml.bos_token_id", 0_u32);
        assert_eq!(Tokenizer::from_gguf(&metadata).unwrap().encode("111's", FRAME), expected);
    }
}
