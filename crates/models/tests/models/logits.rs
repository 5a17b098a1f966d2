//! Every architecture's results against those that `fixtures/generate.py` got from `transformers`.

use ingle_cpu::Cpu;
use ingle_graph::{Backend, Limits, Reference, Step, Task};
use ingle_models::{Error, Model, Source, ports};
use ingle_testkit::{Fixture, Format, Tensor, Tiny, logits};

/// The results are of size 1 to 10. What is left is the rounding of cached keys and values to F16.
pub const TOLERANCE: f32 = 0.005;

pub fn folder(model: &Tiny) -> Result<Source, Error> {
    Source::open(&model.write_folder(tempfile::tempdir().unwrap().path()))
}

pub fn converted(model: &Tiny) -> Source {
    Source::open(&model.write_gguf(tempfile::tempdir().unwrap().path().join("model.gguf"), Format::F32)).unwrap()
}

fn results(fixture: &Fixture, source: &Source, backend: &dyn Backend) -> Result<Vec<f32>, Error> {
    let tokens = Fixture::tokens();
    let graph = Model::build_with(source, &[], Some(tokens.len()))?.graph.fused();
    if !fixture.is_encoder {
        return Ok(logits(backend, &graph, &tokens, 23));
    }
    let mut step = Step::default();
    step.push_uncached(&tokens, tokens.len());
    step.mark_second_segment(fixture.second);
    let mut program = backend.compile(&graph, Limits { tokens: 80, outputs: 80 }).unwrap();
    let rows = program.run(&step).unwrap().to_vec();
    if graph.entry_point(ports::POOLED).is_none() {
        return Ok(rows);
    }
    let width = rows.len() / tokens.len();
    let mean = Vec::from_iter(
        (0..width).map(|column| rows[column..].iter().step_by(width).sum::<f32>() / tokens.len() as f32),
    );
    step.clear();
    step.push_uncached(&[0], 1);
    let mut task = Task::start(&mut *program, ports::POOLED, step, &[(ports::HIDDEN, &mean)]).unwrap();
    Ok(task.read(&mut *program, ports::SCORES).unwrap().to_vec())
}

pub fn largest_difference(fixture: &Fixture, source: &Source, backend: &dyn Backend) -> Result<f32, Error> {
    let found = results(fixture, source, backend)?;
    Ok(fixture.expected.iter().map(|&(place, number)| (found[place] - number).abs()).max_by(f32::total_cmp).unwrap())
}

/// One run reports all that is wrong.
fn assert_none(errors: Vec<String>) {
    assert!(errors.is_empty(), "\n{}", errors.join("\n"));
}

#[test]
pub fn folders_shards_and_gguf_files_match_transformers() {
    let cpu = Cpu::new(Some(1)).unwrap();
    let mut errors = Vec::new();
    for fixture in Fixture::all() {
        let check = |way: &str, source: Source, backend: &dyn Backend| {
            let difference = largest_difference(&fixture, &source, backend).map_err(|error| error.to_string())?;
            println!("{}, {way}: off by {difference}", fixture.name);
            if difference < TOLERANCE { Ok(()) } else { Err(format!("{way}, it is off by {difference}")) }
        };
        let check_all = || {
            let open = |model: &Tiny| folder(model).map_err(|error| error.to_string());
            check("in shards, on the reference", open(&Tiny { shards: 3, ..fixture.model.clone() })?, &Reference)?;
            // The processor rounds what it multiplies with quantized weights.
            if !fixture.model.tensors.iter().any(Tensor::is_bytes) {
                check("as a folder", open(&fixture.model)?, &cpu)?;
            }
            check("converted", converted(&fixture.model), &cpu)
        };
        errors.extend(check_all().err().map(|error| format!("{}: {error}", fixture.name)));
    }
    assert_none(errors);
}

/// Shows that the fixtures can tell a wrong detail from a right one.
#[test]
fn a_slightly_wrong_setting_is_far_outside_the_tolerance() {
    let cpu = Cpu::new(Some(1)).unwrap();
    let mut errors = Vec::new();
    for fixture in Fixture::all() {
        for (setting, value) in &fixture.mistakes {
            let source = folder(&fixture.model.with(setting, value.clone()));
            match source.and_then(|source| largest_difference(&fixture, &source, &cpu)) {
                Ok(difference) if difference > 4.0 * TOLERANCE => {}
                Ok(difference) => errors.push(format!("{}: {setting} moves it by only {difference}", fixture.name)),
                Err(error) => errors.push(format!("{}: {error}", fixture.name)),
            }
        }
    }
    assert_none(errors);
}

#[test]
fn a_setting_that_is_not_implemented_is_refused_by_name() {
    let mut errors = Vec::new();
    for fixture in Fixture::all() {
        for (setting, value) in &fixture.refused {
            let built = folder(&fixture.model.with(setting, value.clone())).and_then(|source| Model::build(&source));
            let message = built.err().map_or("it loads".into(), |error| error.to_string());
            // The name of a method says more than that of its setting.
            let method = value.get("quant_method").unwrap_or(value).as_str();
            if !setting.rsplit('.').take(1).chain(method).any(|name| message.contains(name)) {
                errors.push(format!("{} with {setting} = {value}: {message}", fixture.name));
            }
        }
    }
    assert_none(errors);
}
