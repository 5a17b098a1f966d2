//! `ingle embed`, and what the other commands make of an encoder.

use ingle_testkit::Tiny;
use serde_json::{Value, from_str, json};

use crate::sandbox::Sandbox;

#[test]
fn every_source_of_text_and_every_format_gives_the_same_vectors() {
    let sandbox = Sandbox::with(&Tiny::encoder(0));
    let array = sandbox.output(r"embed tiny -p one\ntwo --embd-output-format array");
    let vectors: Vec<Vec<f32>> = from_str(&array).unwrap();
    assert_eq!(Vec::from_iter(vectors.iter().map(Vec::len)), [64, 64]);

    sandbox.write("stdin", "\u{feff}one\r\ntwo\r\n");
    for source in ["-f stdin", "-t 1", "-p one<#>two --embd-separator <#>"] {
        assert_eq!(sandbox.output(&format!("embed tiny {source} --embd-output-format array")), array, "{source}");
    }
    let raw = sandbox.output("embed tiny --embd-output-format raw");
    let numbers = |line: &str| Vec::from_iter(line.split(' ').map(|number| number.parse::<f32>().unwrap()));
    assert_eq!(Vec::from_iter(raw.lines().map(numbers)), vectors);

    let listed: Value = from_str(&sandbox.output("embed tiny")).unwrap();
    let array: Value = from_str(&array).unwrap();
    let data = [0, 1].map(|index| json!({"object": "embedding", "index": index, "embedding": array[index]}));
    assert_eq!(listed, json!({"object": "list", "data": data}));

    let compared: Value = from_str(&sandbox.output("embed tiny --embd-output-format json+")).unwrap();
    let dot: f32 = vectors[0].iter().zip(&vectors[1]).map(|(left, right)| left * right).sum();
    assert!((compared["cosineSimilarity"][0][1].as_f64().unwrap() as f32 - dot).abs() < 1e-5);
}

#[test]
fn line_ends_and_blank_lines_at_the_end_change_no_vector() {
    let sandbox = Sandbox::with(&Tiny::encoder(0));
    let expected = sandbox.output(r"embed tiny -p one\ntwo");
    for (text, flags) in [
        ("one\rtwo\r", ""),
        ("one\ntwo\n\n\n", ""),
        ("one\r\ntwo\r\n \r\n\t\r\n", ""),
        ("one|two\r\n\r\n", " --embd-separator |"),
        ("one|two|\n", " --embd-separator |"),
        ("one\r\ntwo\r\n", r" --embd-separator \r\n"),
    ] {
        sandbox.write("stdin", text);
        assert_eq!(sandbox.output(&format!("embed tiny{flags}")), expected, "{text:?}");
    }
    sandbox.write("stdin", "\n \n");
    sandbox.is_misuse("embed tiny", "no text to embed");
}

#[test]
fn a_reranker_keeps_its_classifier_through_conversion() {
    let sandbox = Sandbox::with(&Tiny::encoder(1));
    sandbox.output("convert tiny --outfile f32.gguf --outtype f32");
    let score = |model: &str, flags: &str| sandbox.output(&format!("embed {model} {flags} --embd-output-format raw"));
    let expected = score("tiny", r"-p a\tb");
    assert_eq!(score("f32.gguf", "-p a|b --cls-separator |"), expected);
    assert_ne!(score("f32.gguf", "-p ab"), expected);
    assert_eq!(score("f32.gguf", "-p ab --pooling cls").split(' ').count(), 64);
}

#[test]
fn an_encoder_can_be_quantized_by_importance() {
    let sandbox = Sandbox::with(&Tiny::encoder(1));
    sandbox.write("text", "some words ".repeat(20));
    sandbox.refuses("imatrix tiny -f text -c 100 -o importance.gguf", &["96 positions", "100 tokens"]);
    sandbox.output("imatrix tiny -f text -c 96 -b 8 -o importance.gguf");
    sandbox.output("quantize --imatrix importance.gguf tiny.gguf small.gguf Q5_0");
    let score = |model| sandbox.output(&format!(r"embed {model} -p a\tb --embd-output-format raw"));
    let [exact, close] = ["tiny", "small.gguf"].map(|model| score(model).trim().parse::<f32>().unwrap());
    assert!((exact - close).abs() < 0.2, "{exact} and {close}");
}

#[test]
fn what_an_encoder_cannot_do_is_refused() {
    let sandbox = Sandbox::with(&Tiny::encoder(0));
    sandbox.write("text", "some words ".repeat(20));
    for command in ["chat tiny -p a", "complete tiny -p a", "bench tiny", "perplexity tiny -f text -c 32"] {
        sandbox.refuses(command, &["is an encoder", "embed"]);
    }
    sandbox.refuses("embed tiny -f text", &["220 tokens", "holds 96"]);
    sandbox.refuses("embed tiny -p abcde -c 4", &["5 tokens", "holds 4", "up to 96"]);
    sandbox.refuses("embed tiny -p a --pooling rank", &["no classifier"]);
    sandbox.refuses("embed tiny -p a --dimensions 65", &["65", "1 to 64"]);
    sandbox.exits(2, "embed tiny");
}
