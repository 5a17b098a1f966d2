//! `ingle devices --check`: tests and times one device on generated models, and prints how that went.

use std::io::{self, Write};

use ingle_conformance::{Agreement, agreement};
use ingle_cpu::Cpu;
use ingle_devices::{DeviceInfo, Kind, Opened};
use ingle_graph::{Backend, Error, Graph};
use ingle_models::Model;
use ingle_workshop::bench::{Bench, RandomModel, Test, Work};

/// The failed cases that are shown for one run of the suite.
const SHOWN: usize = 20;

/// A shape, a type, and how far logits may be from the CPU's as a share of their length.
type Subject = (&'static str, &'static str, f32);

/// Float weights, experts, recurrent layers, windows, and the model that speeds are usually given for.
const SUBJECTS: [Subject; 5] = [
    ("smollm2-135m", "F16", 0.01),
    ("granite-3.1-1b-a400m", "Q4_K_M", QUANTIZED),
    ("qwen3.5-0.8b", "Q8_0", QUANTIZED),
    ("gemma-3-1b", "Q4_K_M", QUANTIZED),
    ("llama-3-8b", "Q4_K_M", QUANTIZED),
];
const SMALL: Subject = ("smollm2-135m", "Q4_K_M", QUANTIZED);
/// Each device rounds activations to 8 bits in its own way.
const QUANTIZED: f32 = 0.25;

/// The tokens that a device is given.
#[derive(Clone, Copy)]
struct Load {
    compared: usize,
    prompt: usize,
    generated: usize,
    repetitions: usize,
}

/// Whether the CPU passes.
pub fn cpu(cpu: &Cpu) -> anyhow::Result<bool> {
    let passed = conforms(cpu, "conformance")?;
    let (graph, load) = (graph(&model(SMALL)?)?, Load { compared: 0, prompt: 256, generated: 32, repetitions: 1 });
    Ok(report(timing(cpu, &graph, load, None))? && passed)
}

/// Whether a GPU passes. One that fails is tried without its optional features too, which narrows the fault down.
pub fn gpu(gpu: &DeviceInfo) -> anyhow::Result<bool> {
    let Opened { backend, features } = match (gpu.open)(true) {
        Ok(opened) => opened,
        Err(fault) => return Ok(writeln!(io::stdout(), "  {fault}").map(|()| false)?),
    };
    writeln!(io::stdout(), "  features: {features}")?;
    let mut passed = conforms(&*backend, "conformance")?;
    if !passed && let Some(plain) = (gpu.open)(false).ok().filter(|plain| plain.features != features) {
        conforms(&*plain.backend, "without optional features")?;
    }
    // Software would take hours over what hardware needs to get up to speed.
    let (subjects, load) = match gpu.kind {
        Kind::Software => (&[SMALL][..], Load { compared: 3, prompt: 16, generated: 2, repetitions: 1 }),
        Kind::Discrete => (&SUBJECTS[..], Load { compared: 210, prompt: 512, generated: 128, repetitions: 3 }),
        _ => (&SUBJECTS[..4], Load { compared: 105, prompt: 256, generated: 32, repetitions: 1 }),
    };
    let cpu = Cpu::new(None)?;
    for &subject @ (.., tolerance) in subjects {
        let model = model(subject)?;
        // Logits, the cache and a step's values take the rest.
        let needed = model.bytes() / 8 * 9 + 600_000_000;
        if gpu.free.is_some_and(|free| free < needed) {
            writeln!(io::stdout(), "    not run, since it needs {} MB on the device", needed / 1_000_000)?;
            continue;
        }
        let graph = graph(&model)?;
        match model.check_memory() {
            Ok(()) => passed &= report(comparison(&*backend, &cpu, &graph, load.compared, tolerance))?,
            Err(want) => writeln!(io::stdout(), "    not compared with the CPU: {want}")?,
        }
        passed &= report(timing(&*backend, &graph, load, gpu.bandwidth))?;
    }
    Ok(passed)
}

fn conforms(backend: &(dyn Backend + Sync), title: &str) -> io::Result<bool> {
    let (outcomes, mut out) = (ingle_conformance::run(&[backend]).remove(0), io::stdout());
    let faults = Vec::from_iter(outcomes.iter().filter_map(|case| Some((&case.name, case.result.as_ref().err()?))));
    writeln!(out, "  {title}: {} of {} cases pass", outcomes.len() - faults.len(), outcomes.len())?;
    faults.iter().take(SHOWN).try_for_each(|(name, fault)| writeln!(out, "    {name}: {fault}"))?;
    Ok(faults.is_empty())
}

/// Starts a model's part of the report.
fn model((shape, mix, _): Subject) -> anyhow::Result<RandomModel> {
    writeln!(io::stdout(), "  {shape} in {mix}:")?;
    Ok(RandomModel::new(shape.parse()?, mix.parse()?))
}

fn graph(model: &RandomModel) -> anyhow::Result<Graph> {
    Ok(Model::build(&model.source())?.graph.fused())
}

/// Prints a finding, and says whether it is a pass.
fn report(finding: Result<String, impl ToString>) -> io::Result<bool> {
    let passed = finding.is_ok();
    writeln!(io::stdout(), "    {}", finding.unwrap_or_else(|fault| format!("FAILED: {}", fault.to_string())))?;
    Ok(passed)
}

fn comparison(gpu: &dyn Backend, cpu: &Cpu, graph: &Graph, tokens: usize, tolerance: f32) -> Result<String, String> {
    let Agreement { distances, has_same_bits } = agreement(gpu, cpu, graph, tokens)?;
    let [prompt, generated, allowed] = [distances[0], distances[1], tolerance].map(|share| 100.0 * share);
    let bits = if has_same_bits { "bits do not change" } else { "bits change" };
    let finding = format!(
        "logits are {prompt:.2}% from the CPU's in a prompt and {generated:.2}% after it, of {allowed:.0}% allowed; \
         {bits} with batch or neighbours"
    );
    if has_same_bits && distances.iter().all(|&distance| distance <= tolerance) { Ok(finding) } else { Err(finding) }
}

/// The median speeds, and how much of the memory's `bandwidth` it takes to read what the generated tokens need.
fn timing(backend: &dyn Backend, graph: &Graph, load: Load, bandwidth: Option<u64>) -> Result<String, Error> {
    let Load { prompt, generated, repetitions, .. } = load;
    let mut bench = Bench::new(backend, graph, prompt, 1)?;
    let test = |prompt, generated| Test { depth: 0, prompt, generated, sequences: 1 };
    let mut speed = |test| {
        let mut samples = bench.run(test, repetitions)?;
        samples.sort_by(f64::total_cmp);
        Ok::<_, Error>(samples[repetitions / 2])
    };
    let (prefill, decode) = (speed(test(prompt, 0))?, speed(test(0, generated))?);
    let speeds = format!("pp{prompt} at {prefill:.1} and tg{generated} at {decode:.1} tokens a second");
    let Some(bytes) = bandwidth.map(|bytes| bytes as f64) else { return Ok(speeds) };
    let ceilings = Work { bytes, integer_operations: f64::INFINITY, float_operations: f64::INFINITY };
    let share = bench.least_time(test(0, generated), ceilings)?.reading * decode / generated as f64;
    Ok(format!("{speeds}, which is {:.0}% of the memory's {:.0} GB/s", 100.0 * share, bytes / 1e9))
}

#[cfg(test)]
mod tests {
    use ingle_graph::Reference;
    use ingle_models::Source;
    use ingle_testkit::{Format, Tiny, VOCABULARY};

    use super::*;

    fn tiny(format: Format) -> Graph {
        let folder = tempfile::tempdir().unwrap();
        let source = Source::open(&Tiny::dense(64).write_gguf(folder.path().join("tiny.gguf"), format)).unwrap();
        Model::build(&source).unwrap().graph.fused()
    }

    #[test]
    fn logits_pass_within_the_tolerance_and_fail_outside_it() {
        // The CPU rounds activations, and the reference does not.
        let compare =
            |tolerance| comparison(&Reference, &Cpu::new(Some(1)).unwrap(), &tiny(Format::Q8_0), 6, tolerance);
        assert!(compare(QUANTIZED).unwrap().ends_with("of 25% allowed; bits do not change with batch or neighbours"));
        assert!(compare(1e-4).is_err());
    }

    #[test]
    fn the_share_of_bandwidth_is_a_tokens_bytes_times_the_speed() {
        let load = Load { compared: 0, prompt: 2, generated: 1, repetitions: 1 };
        let line = timing(&Reference, &tiny(Format::F16), load, Some(1000)).unwrap();
        let numbers = Vec::from_iter(line.split([' ', '%']).filter_map(|word| word.parse::<f64>().ok()));
        // Two layers of nine squares, the output layer, and a position's keys and values.
        let bytes = 2 * (2 * 9 * 64 * 64 + VOCABULARY * 64 + 2 * 64);
        let speed = numbers[2] / 100.0 * 1000.0 / bytes as f64;
        assert!((speed - numbers[1]).abs() < 0.051, "{line}");
    }
}
