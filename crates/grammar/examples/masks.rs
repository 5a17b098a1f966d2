//! Times a constraint's work for each token of a text that fits it.
//!
//! `cargo run --release -p ingle-grammar --example masks -- MODEL.gguf CONSTRAINT TEXT`, where the constraint is a
//! `.gbnf` or `.json` file.

use std::fs::read_to_string;
use std::sync::Arc;
use std::time::Instant;

use ingle_gguf::Gguf;
use ingle_grammar::{Constraint, Matcher, Vocabulary};
use ingle_text::{EncodeOptions, Tokenizer};

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e3)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [model, file, text] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: masks MODEL.gguf CONSTRAINT TEXT".into());
    };
    let tokenizer = Arc::new(Tokenizer::from_gguf(&Gguf::open(model)?.metadata)?);
    let (vocabulary, vocabulary_ms) = timed(|| Vocabulary::new(&tokenizer, tokenizer.len()));
    let read = if file.ends_with(".json") { Constraint::json_schema } else { Constraint::gbnf };
    let source = read_to_string(file)?;
    let (matcher, start_ms) = timed(|| Matcher::new(&read(&source)?, &vocabulary));
    let mut matcher = matcher?;

    let mut times = Vec::new();
    for token in tokenizer.encode(read_to_string(text)?.trim_end(), EncodeOptions::default()) {
        let mut logits = vec![0.0; tokenizer.len()];
        let (result, ms) = timed(|| {
            matcher.forced();
            matcher.restrict(&mut logits).and_then(|()| matcher.accept(token))
        });
        result?;
        times.push(ms);
    }
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    let worst = times.iter().copied().fold(0.0, f64::max);
    println!("vocabulary {vocabulary_ms:.1} ms, start {start_ms:.1} ms");
    println!("{} tokens: mean {mean:.3} ms, worst {worst:.2} ms", times.len());
    Ok(())
}
