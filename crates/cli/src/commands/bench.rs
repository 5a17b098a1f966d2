//! `ingle bench`.

use std::io::{self, Write};

use clap::value_parser;
use ingle_cpu::Cpu;
use ingle_models::{Model, Source};
use ingle_workshop::bench::{self, Test};
use serde_json::json;

use crate::flags::{Device, ModelName, positive};

/// The most tokens that -p, -n or -d may be.
const MAX_TOKENS: i64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Md,
    Json,
}

/// Numbers may be lists with commas. Every combination is measured.
#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    name: ModelName,
    /// Tokens in the prefill test; 0 skips it
    #[arg(short = 'p', long, default_value = "512", value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u32).range(..=MAX_TOKENS))]
    n_prompt: Vec<u32>,
    /// Tokens in the decode test; 0 skips it
    #[arg(short, long, default_value = "128", value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u32).range(..=MAX_TOKENS))]
    n_gen: Vec<u32>,
    /// Tokens already in the context
    #[arg(short = 'd', long, default_value = "0", value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u32).range(..=MAX_TOKENS))]
    n_depth: Vec<u32>,
    /// Sequences side by side; the speed is their total (-npl)
    #[arg(long, alias = "npl", default_value = "1", value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=256))]
    n_parallel: Vec<u32>,
    /// Threads; 0 for one for each physical core
    #[arg(short, long, default_value = "0", value_name = "N,…", value_delimiter = ',', allow_negative_numbers = true)]
    threads: Vec<i64>,
    /// Times to repeat each test
    #[arg(short, long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    repetitions: u32,
    /// A Markdown table, or JSON with llama-bench's fields
    #[arg(short, long, default_value = "md", ignore_case = true)]
    output: Output,
    #[command(flatten)]
    device: Device,
}

impl Bench {
    fn tests(&self) -> Vec<Test> {
        let prompts = self.n_prompt.iter().map(|&tokens| (tokens as usize, 0));
        let sizes = prompts.chain(self.n_gen.iter().map(|&tokens| (0, tokens as usize))).filter(|&size| size != (0, 0));
        let mut tests = Vec::new();
        for (&depth, &sequences) in
            self.n_depth.iter().flat_map(|depth| self.n_parallel.iter().map(move |count| (depth, count)))
        {
            let (depth, sequences) = (depth as usize, sequences as usize);
            tests.extend(sizes.clone().map(|(prompt, generated)| Test { depth, prompt, generated, sequences }));
        }
        tests
    }

    pub fn run(self) -> anyhow::Result<()> {
        let source = Source::open(&self.name.locate()?)?;
        let graph = Model::build(&source)?.graph.with_cache(self.device.cache_types())?.fused();
        let (tests, mut out) = (self.tests(), io::stdout());
        if self.output == Output::Md {
            writeln!(out, "| device     | threads | test               |      tokens a second |")?;
            writeln!(out, "| ---------- | ------: | ------------------ | -------------------: |")?;
        }
        let mut rows = Vec::new();
        for &threads in &self.threads {
            let cpu = Cpu::new(positive(Some(threads)))?;
            let (isa, threads) = (cpu.isa().name(), cpu.threads());
            let sequences = tests.iter().map(|test| test.sequences).max().unwrap_or(1);
            let mut bench = bench::Bench::new(&cpu, &graph, self.device.batch(), sequences)?;
            for &test in &tests {
                let samples = bench.run(test, self.repetitions as usize)?;
                let mean = samples.iter().sum::<f64>() / samples.len() as f64;
                let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
                let deviation = (squares / (samples.len() - 1).max(1) as f64).sqrt();
                if self.output == Output::Md {
                    writeln!(
                        out,
                        "| cpu {isa:6} | {threads:7} | {:18} | {mean:11.2} ± {deviation:6.2} |",
                        label(test)
                    )?;
                }
                rows.push(json!({
                    "model_filename": source.path.to_string_lossy(), "backends": "CPU", "instruction_set": isa,
                    "n_threads": threads, "n_ubatch": self.device.batch(), "n_prompt": test.prompt,
                    "n_gen": test.generated, "n_depth": test.depth, "n_parallel": test.sequences,
                    "avg_ts": mean, "stddev_ts": deviation, "samples_ts": samples,
                }));
            }
        }
        if self.output == Output::Json {
            writeln!(out, "{:#}", json!(rows))?;
        }
        Ok(())
    }
}

fn label(Test { depth, prompt, generated, sequences }: Test) -> String {
    let kind = if prompt > 0 { format!("pp{prompt}") } else { format!("tg{generated}") };
    let depth = if depth > 0 { format!(" @ d{depth}") } else { String::new() };
    if sequences > 1 { format!("{kind}{depth} × {sequences}") } else { format!("{kind}{depth}") }
}
