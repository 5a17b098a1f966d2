//! Times the loading of a tokenizer, and its encoding of 100 kB and 1 MB of one repeated character.
//!
//! `cargo run --release -p ingle-text --example scaling -- MODEL...`, where a model is a GGUF file or a folder.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use ingle_gguf::Gguf;
use ingle_text::{EncodeOptions, Tokenizer};

/// The best of several runs.
fn milliseconds<T>(work: impl Fn() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..5).map(time).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args_os().skip(1).map(PathBuf::from) {
        let gguf = if path.is_file() { Some(Gguf::open(&path)?) } else { None };
        let load =
            || gguf.as_ref().map_or_else(|| Tokenizer::from_folder(&path), |gguf| Tokenizer::from_gguf(&gguf.metadata));
        let tokenizer = load()?;
        println!("{}: {} tokens load in {:.1} ms", path.display(), tokenizer.len(), milliseconds(load));
        for character in ["a", "A", " ", "7", "\n", ".", "<", "中"] {
            let [small, large] = [100_000, 1_000_000].map(|bytes| {
                let text = character.repeat(bytes / character.len());
                milliseconds(|| tokenizer.encode(&text, EncodeOptions::default()))
            });
            println!("  {character:?}\t{small:6.1} ms {large:7.1} ms {:5.1} times", large / small);
        }
    }
    Ok(())
}
