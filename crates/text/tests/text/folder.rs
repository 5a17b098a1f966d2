//! Tokenizers read from a Hugging Face folder, and their GGUF metadata.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use ingle_text::{Token, Tokenizer, folder_metadata, ranked_metadata};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixture::*;

fn id(file: &Value, text: &str) -> Token {
    file["model"]["vocab"][text].as_u64().unwrap() as Token
}

#[test]
fn a_folder_and_its_metadata_give_the_ids_that_tokenizers_gives() {
    for pipeline in pipelines() {
        let name = pipeline["name"].as_str().unwrap();
        let folder = folder(&[("tokenizer.json", tokenizer_json(name))]);
        let metadata = folder_metadata(folder.path(), 1024).unwrap();
        assert_eq!(metadata.require::<&str>("tokenizer.ggml.pre").unwrap(), pipeline["pre"]);
        let padded = Tokenizer::from_gguf(&metadata).unwrap();
        assert_eq!((padded.len(), padded.piece(1023)), (1024, &[][..]));
        for tokenizer in [Tokenizer::from_folder(folder.path()).unwrap(), padded] {
            for (index, text) in FIXTURE["texts"].as_array().unwrap().iter().enumerate() {
                let ids = tokenizer.encode(text.as_str().unwrap(), PARSE);
                assert_eq!(json!(ids), pipeline["ids"][index], "{name} on {text}");
            }
        }
    }
}

#[test]
fn kimis_list_of_ranks_gives_the_ids_of_the_tokenizer_json_with_those_tokens() {
    let file = tokenizer_json("kimi-k2");
    let added = file["added_tokens"].as_array().unwrap();
    let listed = Value::from_iter(added.iter().map(|token| (token["id"].to_string(), token.clone())));
    let config = ("tokenizer_config.json", json!({"added_tokens_decoder": listed}));
    let folder = folder(&[config, ("config.json", json!({"model_type": "kimi_k2"}))]);
    let known = tokenizer("kimi-k2");
    let ordinary = (0..known.len() as Token).filter(|&rank| added.iter().all(|token| token["id"] != rank));
    let lines =
        String::from_iter(ordinary.map(|rank| format!("{} {rank}\r\n", BASE64_STANDARD.encode(known.piece(rank)))));
    std::fs::write(folder.path().join("tiktoken.model"), &lines).unwrap();

    let found = Tokenizer::from_folder(folder.path()).unwrap();
    // tiktoken takes a word that is a token whole, so a text with one that no merges make would differ.
    let mut whole_words = file.clone();
    whole_words["model"]["ignore_merges"] = true.into();
    let oracle = Tokenizer::from_folder(crate::fixture::folder(&[("tokenizer.json", whole_words)]).path()).unwrap();
    for text in FIXTURE["texts"].as_array().unwrap().iter().map(|text| text.as_str().unwrap()) {
        assert_eq!(found.encode(text, PARSE), oracle.encode(text, PARSE), "{text:?}");
    }

    std::fs::write(folder.path().join("tiktoken.model"), "YQ== 0\nYg==\n").unwrap();
    assert!(Tokenizer::from_folder(folder.path()).unwrap_err().to_string().contains("line 2"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_round_trips(text in "(.|[ \n\r\ta-cA-C0-9'.]{1,8}|<s>|</s>|<plain>){0,24}") {
        // The others normalize, or cannot tell a leading space from their prefix.
        static LOSSLESS: LazyLock<Vec<(&str, Tokenizer)>> = LazyLock::new(|| {
            let names = pipelines().iter().map(|pipeline| pipeline["name"].as_str().unwrap());
            let lossy = ["qwen2", "metaspace-first", "metaspace-always", "uncased", "cased"];
            names.filter(|name| !lossy.contains(name) && !name.starts_with("unigram")).map(|name| (name, tokenizer(name))).collect()
        });
        let text = text.replace('▁', "_");
        for (name, tokenizer) in LOSSLESS.iter() {
            let plain = tokenizer.encode(&text, PLAIN);
            prop_assert!(!plain.iter().any(|&token| tokenizer.is_control(token)), "{}", name);
            prop_assert_eq!(&tokenizer.decode(&plain), &text, "{}", name);
            prop_assert_eq!(&tokenizer.decode(&tokenizer.encode(&text, PARSE)), &text, "{}", name);
        }
    }
}

#[test]
fn wordpiece_decodes_to_its_normalized_words() {
    let tokenizer = tokenizer("uncased");
    assert_eq!(tokenizer.decode(&tokenizer.encode("Hello  thÉre,world", PLAIN)), "hello there , world");
}

#[test]
fn the_post_processor_says_what_frames_a_text() {
    for name in ["uncased", "llama-bpe", "prepend"] {
        let mut file = tokenizer_json(name);
        let open = id(&file, "<s>");
        let close = id(&file, "</s>");
        let single = json!([{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}, {"SpecialToken": {"id": "</s>"}}]);
        let template = json!({"type": "TemplateProcessing", "single": single});
        for (processor, expected) in [(template, vec![open, close]), (Value::Null, vec![])] {
            file["post_processor"] = processor;
            let tokenizer = Tokenizer::from_folder(folder(&[("tokenizer.json", file.clone())]).path()).unwrap();
            assert_eq!(tokenizer.encode("", FRAME), expected, "{name}");
        }
    }
}

#[test]
fn a_text_may_open_with_several_tokens_and_a_pair_may_be_divided_by_two() {
    let mut file = tokenizer_json("gpt-2");
    let [open, close, plain, a, b] = ["<s>", "</s>", "<plain>", "a", "b"].map(|text| id(&file, text));
    let items = |names: &str| {
        let item = |name| if name == "$" { json!({"Sequence": {}}) } else { json!({"SpecialToken": {"id": name}}) };
        names.split(' ').map(item).collect::<Value>()
    };
    let single = items("<s> <plain> $ </s>");
    let pair = items("<s> <plain> $ </s> </s> $ </s>");
    file["post_processor"] = json!({"type": "TemplateProcessing", "single": single, "pair": pair});
    let tokenizer = Tokenizer::from_folder(folder(&[("tokenizer.json", file)]).path()).unwrap();
    assert_eq!(tokenizer.encode_pair("a", "b"), [vec![open, plain, a, close], vec![close, b, close]]);
}

#[test]
fn a_wordpiece_pair_has_two_separators_if_its_file_says_so_as_mpnets_does() {
    let mut file = tokenizer_json("uncased");
    let [open, close, a, b] = ["<s>", "</s>", "a", "b"].map(|text| id(&file, text));
    for (kind, second) in [("BertProcessing", vec![b, close]), ("RobertaProcessing", vec![close, b, close])] {
        file["post_processor"] = json!({"type": kind, "cls": ["<s>", open], "sep": ["</s>", close]});
        let tokenizer = Tokenizer::from_folder(folder(&[("tokenizer.json", file.clone())]).path()).unwrap();
        assert_eq!(tokenizer.encode_pair("a", "b"), [vec![open, a, close], second]);
    }
}

#[test]
fn unigram_without_ingles_keys_gives_the_ids_that_sentencepiece_gives() {
    let folder = folder(&[("tokenizer.json", tokenizer_json("unigram-split"))]);
    let mut metadata = folder_metadata(folder.path(), 1024).unwrap();
    metadata.remove("tokenizer.ingle.white_space");
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    for (index, text) in FIXTURE["texts"].as_array().unwrap().iter().map(|text| text.as_str().unwrap()).enumerate() {
        // It knows no added tokens, and rounding breaks its ties between cuts of one repeated letter.
        if !text.contains("<plain>") && !text.contains("bbb") {
            assert_eq!(json!(tokenizer.encode(text, PLAIN)), FIXTURE["sentencepiece"][index], "{text:?}");
        }
    }
    metadata.set("tokenizer.ggml.precompiled_charsmap", vec![9_u8, 0, 0, 0, 1]);
    assert!(Tokenizer::from_gguf(&metadata).unwrap_err().to_string().contains("precompiled_charsmap"));
}

#[test]
fn a_bare_list_of_tokens_merges_in_the_order_of_its_ids() {
    let pieces: [&[u8]; 8] = [b"a", b"b", b" ", b"\xFF", b"ba", b"ab", b" a", b""];
    let tokenizer = Tokenizer::from_gguf(&ranked_metadata(&pieces, 10)).unwrap();
    assert_eq!(tokenizer.encode("aba ab a", FRAME), [0, 4, 2, 5, 6]);
    assert_eq!((tokenizer.len(), tokenizer.piece(3), tokenizer.piece(9)), (10, &b"\xFF"[..], &b""[..]));
}

#[test]
fn every_configured_end_token_ends_generation() {
    let file = tokenizer_json("gpt-2");
    let eos = id(&file, "<unk>");
    let size = file["model"]["vocab"].as_object().unwrap().len() as Token;
    let folder = folder(&[
        ("tokenizer.json", file),
        ("special_tokens_map.json", json!({"eos_token": {"content": "<unk>"}})),
        ("tokenizer_config.json", json!({"added_tokens_decoder": {size.to_string(): {"content": "<|eot_id|>"}}})),
        ("generation_config.json", json!({"eos_token_id": [5, 6, 7, 99_999]})),
        ("config.json", json!({"bos_token_id": 3, "eos_token_id": 4})),
    ]);
    let tokenizer = Tokenizer::from_folder(folder.path()).unwrap();
    assert_eq!((tokenizer.bos(), tokenizer.eos()), (Some(3), Some(eos)));
    let ends: Vec<Token> = (0..100_000).filter(|&token| tokenizer.ends_generation(token)).collect();
    assert_eq!(ends, [5, 6, 7, eos, id(&tokenizer_json("gpt-2"), "</s>"), size]);
}

#[test]
fn json_may_have_a_bom_and_crlf() {
    let folder = folder(&[]);
    let json = format!("\u{FEFF}{:#}", tokenizer_json("gpt-2")).replace('\n', "\r\n");
    std::fs::write(folder.path().join("tokenizer.json"), json).unwrap();
    let ids = Tokenizer::from_folder(folder.path()).unwrap().encode(FIXTURE["texts"][2].as_str().unwrap(), PARSE);
    assert_eq!(json!(ids), pipelines()[0]["ids"][2]);
}

#[test]
fn an_unknown_or_malformed_part_is_refused_by_name() {
    for (name, pointer, value, mention) in [
        ("gpt-2", "/model/type", json!("WordLevel"), "WordLevel"),
        ("gpt-2", "/model/end_of_word_suffix", json!("</w>"), "end_of_word_suffix"),
        ("prepend", "/model/ignore_merges", json!(true), "ignore_merges"),
        ("unigram-split", "/normalizer/normalizers/0/precompiled_charsmap", json!("?"), "Base64"),
        ("unigram-collapse", "/normalizer/normalizers/1", json!({"type": "NFKD"}), "NFKD"),
        ("gpt-2", "/model/vocab/a", json!(4_000_000_000u32), "limit"),
        ("gpt-2", "/model/vocab/a", json!(0), "id 0"),
        ("gpt-2", "/model/vocab", json!([]), "expected a map"),
        ("gpt-2", "/model/merges", json!([["a"]]), "length"),
        ("gpt-2", "/normalizer", json!({"type": "NFKC"}), "NFKC"),
        ("gpt-2", "/pre_tokenizer", json!({"type": "Whitespace"}), "Whitespace"),
        ("gpt-2", "/pre_tokenizer/pretokenizers/0/add_prefix_space", json!(true), "add_prefix_space"),
        ("gpt-2", "/added_tokens/0/single_word", json!(true), "single_word"),
        ("qwen2", "/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("x+y"), "x+y"),
        ("prepend", "/normalizer/normalizers/0", json!({"type": "Precompiled"}), "Precompiled"),
        ("metaspace-first", "/pre_tokenizer/split", json!(true), "Metaspace"),
        ("cased", "/normalizer", json!({"type": "Lowercase"}), "Lowercase"),
    ] {
        let mut file = tokenizer_json(name);
        *file.pointer_mut(pointer).unwrap() = value;
        let message = Tokenizer::from_folder(folder(&[("tokenizer.json", file)]).path()).unwrap_err().to_string();
        assert!(message.contains("tokenizer.json") && message.contains(mention), "{message}");
    }
}

#[test]
fn an_unreadable_file_is_named() {
    let folder = folder(&[]);
    let message = || Tokenizer::from_folder(folder.path()).unwrap_err().to_string();
    assert!(message().contains("tokenizer.json"));
    for (content, mention) in
        [("", "empty"), ("{", "line 1"), ("<html>", "web page"), ("version https://git-lfs.github.com/spec/v1", "LFS")]
    {
        std::fs::write(folder.path().join("tokenizer.json"), content).unwrap();
        assert!(message().contains("tokenizer.json") && message().contains(mention), "{}", message());
    }
}

#[test]
fn a_vocabulary_larger_than_the_model_is_refused() {
    let folder = folder(&[("tokenizer.json", tokenizer_json("gpt-2"))]);
    assert!(folder_metadata(folder.path(), 10).unwrap_err().to_string().contains("room for 10"));
}
