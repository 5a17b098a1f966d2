//! Runs any back end against the reference interpreter, op by op.
//!
//! Each case also runs fused and unfused, in one batch and in pieces, alone and beside another sequence, and all of
//! those must give the same bits. The last third of a case's tokens count as generated.

mod cases;
mod inputs;
mod model;
mod stateful;

use std::{ops::Range, thread};

use ingle_graph::{Backend, Error, Graph, Limits, Mask, Op, PAGE_TOKENS, Program, Reference, Step, Store};
pub use model::{Agreement, agreement};

/// The positions that attend to one another, as an image's do. No step's edge falls among them.
const IMAGE: Range<usize> = 13..20;
/// Step sizes that mix decode with chunks of prefill.
const MIXED: &[usize] = &[1, 2, 3, 1, 5, 13, 8];

/// A graph, and how many tokens to feed it.
struct Case {
    name: String,
    graph: Graph,
    tokens: usize,
    /// The largest error allowed, as a fraction of the largest expected value.
    tolerance: f32,
}

/// How one case went.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// The op, and the type or sizes.
    pub name: String,
    /// The bits of the result, to compare with another run's, or what was wrong with it.
    pub result: Result<Vec<u32>, String>,
}

/// Runs every case on each back end. The result has one list for each.
pub fn run(backends: &[&(dyn Backend + Sync)]) -> Vec<Vec<Outcome>> {
    let cases = cases::all();
    let whole = |case: &Case| feed(&Reference, &case.graph, case.tokens, &[case.tokens], false);
    let expected: Vec<_> = cases.iter().map(|case| whole(case).expect("the reference cannot fail")).collect();
    let outcomes = |backend: &dyn Backend| -> Vec<_> {
        let outcome = |(case, expected): (&Case, &Vec<f32>)| Outcome {
            name: case.name.clone(),
            result: check(backend, case, expected),
        };
        cases.iter().zip(&expected).map(outcome).collect()
    };
    thread::scope(|scope| {
        let runs: Vec<_> = backends.iter().map(|&backend| scope.spawn(move || outcomes(backend))).collect();
        runs.into_iter().map(|run| run.join().expect("the back end panicked")).collect()
    })
}

fn check(backend: &dyn Backend, case: &Case, expected: &[f32]) -> Result<Vec<u32>, String> {
    let bits = |values: Vec<f32>| values.into_iter().map(f32::to_bits).collect::<Vec<_>>();
    let found = feed(backend, &case.graph, case.tokens, &[case.tokens], false)?;
    let allowed = case.tolerance * expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    if found.len() != expected.len() || !(allowed.is_normal() || case.tolerance == 0.0) {
        return Err(format!("{} values for {}, to be within {allowed}", found.len(), expected.len()));
    }
    compare(&found, expected, allowed)?;
    if !case.graph.caches.is_empty() || !case.graph.states.is_empty() {
        let last = handed_over(backend, case).map_err(|error| error.to_string())?;
        compare(&last, &expected[expected.len() - last.len()..], allowed)
            .map_err(|error| format!("on the reference's saved pages and state, {error}"))?;
    }
    let found = bits(found);
    let fused = case.graph.clone().fused();
    let is_bidirectional = fused
        .nodes
        .iter()
        .any(|node| matches!(&node.op, Op::Attention(attention) if attention.mask == Mask::Bidirectional));
    let whole = &[case.tokens][..];
    for (pieces, neighbour) in [(whole, false), (if is_bidirectional { whole } else { MIXED }, true)] {
        if bits(feed(backend, &fused, case.tokens, pieces, neighbour)?) != found {
            return Err(format!("the bits change when it is fused and runs in pieces of {pieces:?}"));
        }
    }
    Ok(found)
}

fn compare(found: &[f32], expected: &[f32], allowed: f32) -> Result<(), String> {
    let is_close = |&index: &usize| (found[index] - expected[index]).abs() <= allowed;
    match (0..found.len()).find(|index| !is_close(index)) {
        Some(index) => Err(format!("value {index} is {}, but should be {} ± {allowed}", found[index], expected[index])),
        None => Ok(()),
    }
}

fn token_ids(tokens: usize) -> Vec<u32> {
    (0..tokens).map(|position| (position * 7 % inputs::VOCABULARY) as u32).collect()
}

/// A program with its context loaded, and a step that knows of that.
fn start(backend: &dyn Backend, graph: &Graph, limits: Limits) -> Result<(Box<dyn Program>, Step), Error> {
    let mut program = backend.compile(graph, limits)?;
    let mut step = Step::default();
    for (page, bytes) in (0..).zip(inputs::context(graph)) {
        program.load(Store::Context, page, &bytes)?;
        step.set_context(inputs::CONTEXT);
    }
    Ok((program, step))
}

/// Adds the `positions` of a sequence of `tokens`, and asks for their results.
fn push(step: &mut Step, positions: Range<usize>, tokens: usize, pages: &[u32]) {
    let from = |first: usize| positions.end.saturating_sub(first).min(positions.len());
    step.push(&token_ids(tokens)[positions.clone()], positions.start, pages, positions.len());
    step.mark_second_segment(from(tokens / 2));
    step.mark_generated(from(tokens - tokens / 3));
    let first_row = step.tokens().len() - positions.len();
    let row = |position: usize| first_row + position - positions.start;
    for position in positions.clone() {
        step.set_coordinates(row(position), [position / 2, position % 5, 2 * position]);
    }
    if tokens - tokens / 3 > IMAGE.end && positions.contains(&IMAGE.start) {
        step.bidirectional_rows(row(IMAGE.start)..row(IMAGE.end));
    }
}

/// Runs a step, with inputs that follow from its tokens.
fn run_step(program: &mut dyn Program, step: &Step) -> Result<Vec<f32>, Error> {
    let graph = program.graph();
    let inputs = graph.nodes.iter().filter(|node| matches!(node.op, Op::Input)).map(|node| node.outputs[0]);
    for (input, width) in inputs.map(|input| (input, graph.width(input))).collect::<Vec<_>>() {
        let row =
            |&token: &u32| (0..width).map(move |column| ((token as usize * 31 + column + input.0) % 17) as f32 - 8.0);
        program.write(input, &step.tokens().iter().flat_map(row).collect::<Vec<_>>())?;
    }
    Ok(program.run(step)?.to_vec())
}

/// The last token's result, when the reference ran the others and what it kept was saved, loaded, copied, and saved
/// and loaded again.
fn handed_over(backend: &dyn Backend, case: &Case) -> Result<Vec<f32>, Error> {
    let limits = Limits { tokens: case.tokens, outputs: case.tokens };
    let last = case.tokens - 1;
    let (mut first, _) = start(&Reference, &case.graph, limits)?;
    let (mut second, mut step) = start(backend, &case.graph, limits)?;
    let pages: Vec<u32> = (0..case.tokens.div_ceil(PAGE_TOKENS) as u32).collect();
    let spare = pages.len() as u32;
    push(&mut step, 0..last, case.tokens, &pages);
    run_step(&mut *first, &step)?;
    for (store, entries) in [(Store::Pages, &pages[..]), (Store::WindowPages, &pages), (Store::States, &[0])] {
        for &entry in entries {
            let [mut saved, mut again] = [(); 2].map(|()| vec![0; case.graph.stored_bytes(store)]);
            first.save(store, entry, &mut saved)?;
            second.load(store, spare, &saved)?;
            second.copy(store, spare, spare + 1)?;
            second.save(store, spare + 1, &mut again)?;
            second.load(store, entry, &again)?;
        }
    }
    step.clear();
    push(&mut step, last..case.tokens, case.tokens, &pages);
    run_step(&mut *second, &step)
}

/// The results of `tokens` tokens, fed in steps whose sizes cycle through `pieces`.
fn feed(
    backend: &dyn Backend,
    graph: &Graph,
    tokens: usize,
    pieces: &[usize],
    neighbour: bool,
) -> Result<Vec<f32>, String> {
    let limits = Limits { tokens: tokens + 1, outputs: tokens + 1 };
    let (mut program, mut step) = start(backend, graph, limits).map_err(|error| error.to_string())?;
    // The two sequences' pages alternate, and run backwards. Their window pages are the other way round.
    let pages =
        [0, 1].map(|own| (0..tokens.div_ceil(PAGE_TOKENS) as u32).rev().map(|page| 2 * page + own).collect::<Vec<_>>());
    let ids = token_ids(tokens);
    let mut results = Vec::new();
    let mut done = 0;
    for (index, &size) in pieces.iter().cycle().enumerate() {
        let size = size.min(tokens - done);
        if size == 0 {
            break;
        }
        step.clear();
        if neighbour {
            step.push(&ids[tokens - 1 - index..][..1], index, &pages[1], 0);
            step.mark_generated(index % 2);
            step.set_window_pages(&pages[0]);
            step.set_states(1, 1);
        }
        push(&mut step, done..done + size, tokens, &pages[0]);
        let mut window_pages = pages[1].clone();
        window_pages[..graph.window().map_or(0, |window| (done + 1).saturating_sub(window)) / PAGE_TOKENS].fill(0);
        step.set_window_pages(&window_pages);
        // Its state stays, moves, stays and moves back.
        step.set_states([0, 0, 2, 2][index % 4], [0, 2, 2, 0][index % 4]);
        results.extend(run_step(&mut *program, &step).map_err(|error| error.to_string())?);
        done += size;
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference, but blind to soft caps.
    struct Faulty;

    impl Backend for Faulty {
        fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
            let mut graph = graph.clone();
            for node in &mut graph.nodes {
                if let Op::Attention(attention) = &mut node.op {
                    attention.scoring.soft_cap = None;
                }
            }
            Reference.compile(&graph, limits)
        }
    }

    #[test]
    fn a_back_end_fails_exactly_the_cases_that_it_gets_wrong() {
        for outcome in &run(&[&Faulty])[0] {
            assert_eq!(outcome.result.is_err(), outcome.name.contains("soft cap"), "{}", outcome.name);
        }
    }
}
