//! Writes a speech model's encoder states for a recording's first window, as little-endian `f32`s.
//!
//! The conformance tests compare them with another program's: `states MODEL RECORDING`.

use std::{error::Error, io::Write, path::PathBuf};

use ingle_graph::{Backend, Limits, PAGE_TOKENS, Step, Task};
use ingle_media::{Audio, Mel};
use ingle_models::{Source, Speech, ports};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [model, recording] = &arguments[..] else { return Err("Name a model and a recording.".into()) };
    let Speech { sizes, graph, .. } = Speech::build(&Source::open(model)?)?;
    let mut program = ingle_cpu::Cpu::new(None)?.compile(&graph.fused(), Limits { tokens: 1, outputs: 1 })?;
    let samples = Audio::open(recording)?.collect::<Result<Vec<_>, _>>()?.concat();
    let positions = sizes.audio_positions;
    let frames = Mel::new(sizes.mel_bins).spectrogram(&samples, 2 * positions);

    let mut step = Step::default();
    step.push_uncached(&vec![0; positions], 0);
    step.set_context(&Vec::from_iter(0..positions.div_ceil(PAGE_TOKENS) as u32), positions);
    let mut task = Task::start(&mut *program, ports::ENCODER, step, &[(ports::MEL, &frames)])?;
    let states = task.read(&mut *program, ports::HIDDEN)?;
    Ok(std::io::stdout().write_all(&Vec::from_iter(states.iter().flat_map(|state| state.to_le_bytes())))?)
}
