//! Runs any back end against the reference interpreter, op by op.
//!
//! Each case also runs fused and unfused, in one batch and in pieces, alone and beside another sequence, and all of
//! those must give the same bits.

mod cases;
mod inputs;

use std::thread;

use ingle_graph::{Backend, Error, Graph, Limits, Op, PAGE_TOKENS, Reference, Step};

/// A graph, and how many tokens to feed it.
struct Case {
    name: String,
    graph: Graph,
    tokens: usize,
    /// The largest error allowed, as a share of the largest expected value.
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
    if !case.graph.caches.is_empty() {
        let last = handed_over(backend, case).map_err(|error| error.to_string())?;
        compare(&last, &expected[expected.len() - last.len()..], allowed)
            .map_err(|fault| format!("on the reference's saved pages, {fault}"))?;
    }
    let (found, fused) = (bits(found), case.graph.clone().fused());
    let is_open = fused.nodes.iter().any(|node| matches!(&node.op, Op::Attention(attention) if !attention.causal));
    let whole = &[case.tokens][..];
    for (pieces, neighbour) in [(whole, false), (if is_open { whole } else { &[1, 2, 3, 1, 5, 13, 8] }, true)] {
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

/// The last token's result, when the reference ran the others and their pages were saved, loaded, copied, and saved
/// and loaded again.
fn handed_over(backend: &dyn Backend, case: &Case) -> Result<Vec<f32>, Error> {
    let (limits, ids, last) = (Limits { tokens: case.tokens, outputs: 1 }, token_ids(case.tokens), case.tokens - 1);
    let (mut first, mut second) = (Reference.compile(&case.graph, limits)?, backend.compile(&case.graph, limits)?);
    let pages: Vec<u32> = (0..case.tokens.div_ceil(PAGE_TOKENS) as u32).collect();
    let (mut step, spare) = (Step::default(), pages.len() as u32);
    step.push(&ids[..last], 0, &pages, 0);
    first.run(&step)?;
    for &page in &pages {
        let (mut saved, mut again) = (vec![0; first.page_bytes()], vec![0; second.page_bytes()]);
        first.save_page(page, &mut saved);
        second.load_page(spare, &saved)?;
        second.copy_page(spare, spare + 1)?;
        second.save_page(spare + 1, &mut again);
        second.load_page(page, &again)?;
    }
    step.clear();
    step.push(&ids[last..], last, &pages, 1);
    Ok(second.run(&step)?.to_vec())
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
    let mut program = backend.compile(graph, limits).map_err(|error| error.to_string())?;
    // The two sequences' pages alternate, and run backwards.
    let pages =
        [0, 1].map(|own| (0..tokens.div_ceil(PAGE_TOKENS) as u32).rev().map(|page| 2 * page + own).collect::<Vec<_>>());
    let ids = token_ids(tokens);
    let (mut step, mut results, mut done) = (Step::default(), Vec::new(), 0);
    for (index, &size) in pieces.iter().cycle().enumerate() {
        let size = size.min(tokens - done);
        if size == 0 {
            break;
        }
        step.clear();
        if neighbour {
            step.push(&ids[tokens - 1 - index..][..1], index, &pages[1], 0);
        }
        step.push(&ids[done..done + size], done, &pages[0], size);
        step.mark_second_segment((done + size).saturating_sub(tokens / 2).min(size));
        results.extend(program.run(&step).map_err(|error| error.to_string())?);
        done += size;
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use ingle_graph::Program;

    use super::*;

    /// The reference, but blind to windows.
    struct Faulty;

    impl Backend for Faulty {
        fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
            let mut graph = graph.clone();
            for node in &mut graph.nodes {
                if let Op::Attention(attention) = &mut node.op {
                    attention.window = None;
                }
            }
            Reference.compile(&graph, limits)
        }
    }

    #[test]
    fn a_back_end_fails_exactly_the_cases_that_it_gets_wrong() {
        for outcome in &run(&[&Faulty])[0] {
            assert_eq!(outcome.result.is_err(), outcome.name.contains("window"), "{}", outcome.name);
        }
    }
}
