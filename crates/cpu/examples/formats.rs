//! Times one matmul in each weight format, on weights far larger than the caches.
//!
//!     cargo run --release -p ingle-cpu --example formats -- [TOKENS,…] [FORMAT…]

use std::{error::Error, time::Instant};

use ingle_cpu::Cpu;
use ingle_graph::{Backend, Builder, Limits, PAGE_TOKENS, Step, Weight};
use ingle_quant::Format;

const COLUMNS: usize = 2048;
const ROWS: usize = 8192;
const ROUNDS: usize = 7;

fn weight(format: Format, rows: usize) -> Weight {
    let values: Vec<_> = (0..61 * COLUMNS).map(|index| (index as f32 * index as f32).sin()).collect();
    let mut pattern = vec![0; 61 * format.row_bytes(COLUMNS)];
    format.encode(&values, None, &mut pattern);
    Weight::new("weight", format, [1, rows, COLUMNS], &pattern.repeat(rows.div_ceil(61)).into())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let counts =
        arguments.next().unwrap_or("1,256".into()).split(',').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let named = arguments.map(|name| name.parse()).collect::<Result<Vec<Format>, _>>()?;
    let cpu = Cpu::new(None)?;
    let formats = if named.is_empty() { Format::ALL } else { &named };
    for tokens in counts {
        let matrices = (64 / tokens).clamp(1, 16);
        let mut step = Step::default();
        step.push(&vec![0; tokens], 0, &vec![0; tokens.div_ceil(PAGE_TOKENS)], 0);
        let mut programs = Vec::new();
        for &format in formats {
            let mut graph = Builder::default();
            let weight = weight(format, ROWS);
            let table = graph.weight(self::weight(Format::F32, 1));
            let input = graph.embed(table);
            let weights = [(); 16].map(|()| weight.clone());
            let mut output = input;
            for weight in weights.into_iter().take(matrices) {
                let weight = graph.weight(weight);
                output = graph.matmul(input, weight, None);
            }
            programs.push((cpu.compile(&graph.finish(output), Limits { tokens, outputs: 0 })?, f64::MAX));
        }
        // Formats take turns, so that a machine whose speed drifts is fair to them all.
        for _ in 0..ROUNDS {
            for (program, best) in &mut programs {
                let start = Instant::now();
                program.run(&step)?;
                *best = best.min(start.elapsed().as_secs_f64());
            }
        }
        for (format, (_, seconds)) in formats.iter().zip(programs) {
            let bytes = format.row_bytes(COLUMNS);
            let operations = 2 * COLUMNS * tokens;
            let [bytes, operations] = [bytes, operations].map(|each| (each * ROWS * matrices) as f64 / seconds / 1e9);
            println!("{:8} {tokens:4} tokens {bytes:6.1} GB/s {operations:6.0} Gop/s", format.name());
        }
    }
    Ok(())
}
