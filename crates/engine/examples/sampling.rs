//! Times each sampler on a vocabulary of 150,000 tokens whose probabilities follow Zipf's law.

use std::{error::Error, hint::black_box, time::Instant};

use ingle_engine::{
    Random, Sampling,
    sampler::{Sampler, softmax::log_sum_exp},
};
use ingle_gguf::Metadata;
use ingle_text::{Token, Tokenizer};

const VOCABULARY: usize = 150_000;
const HISTORY: usize = 4096;

type Change = fn(&mut Sampling);

const CASES: [(&str, Change); 11] = [
    ("defaults", |_| {}),
    ("temperature 0", |sampling| sampling.temperature = 0.0),
    ("penalties", |sampling| (sampling.repeat_penalty, sampling.presence_penalty) = (1.1, 0.5)),
    ("DRY", |sampling| sampling.dry_multiplier = 0.8),
    ("top-n-sigma", |sampling| sampling.top_n_sigma = 1.0),
    ("Mirostat 1", |sampling| sampling.mirostat = 1),
    ("Mirostat 2", |sampling| sampling.mirostat = 2),
    ("min-p alone", |sampling| (sampling.top_k, sampling.top_p) = (0, 1.0)),
    ("top-p alone", |sampling| (sampling.top_k, sampling.min_p) = (0, 0.0)),
    ("typical, no top-k", |sampling| (sampling.top_k, sampling.typical_p) = (0, 0.9)),
    ("no cut at all", |sampling| (sampling.top_k, sampling.top_p, sampling.min_p) = (0, 1.0, 0.0)),
];

/// Prints the median time of `run` on a fresh copy of `logits`.
fn time<T>(name: &str, logits: &[f32], mut run: impl FnMut(&mut [f32]) -> T) {
    let mut row = logits.to_vec();
    let mut times = [(); 101].map(|()| {
        let start = Instant::now();
        row.copy_from_slice(logits);
        black_box(run(black_box(&mut row)));
        start.elapsed()
    });
    times.sort();
    println!("{name:<18} {:.3} ms", times[times.len() / 2].as_secs_f64() * 1e3);
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", Vec::from_iter((0..VOCABULARY).map(|token| token.to_string())));
    metadata.set("tokenizer.ggml.scores", vec![0.0_f32; VOCABULARY]);
    let tokenizer = std::sync::Arc::new(Tokenizer::from_gguf(&metadata)?);
    let mut random = Random::new(0);
    let logits: Vec<f32> = (0..VOCABULARY).map(|_| -1.3 * ((1 + random.below(VOCABULARY)) as f32).ln()).collect();
    let history: Vec<Token> = (0..HISTORY).map(|_| random.below(20) as Token).collect();
    for (name, change) in CASES {
        let mut sampling = Sampling::default();
        change(&mut sampling);
        let mut sampler = Sampler::new(sampling, &tokenizer);
        time(name, &logits, |row| sampler.sample(row, &history));
    }
    time("log-sum-exp", &logits, |logits| _ = black_box(log_sum_exp(logits)));
    Ok(())
}
