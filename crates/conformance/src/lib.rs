//! Runs any back end against the reference interpreter, op by op.
//!
//! Each case also runs fused, with its work cut into other steps, and that must give the same bits.

mod case;
mod cases;
mod inputs;
mod model;
mod steps;
mod workloads;

use std::thread;

use case::Case;
use ingle_graph::{Backend, Reference};
pub use model::{Agreement, agreement};
use workloads::{Schedule, Workload, sequence};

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
    let reference = |case: &Case| case.workload.run(&Reference, &case.graph, Schedule::Plain);
    let expected: Vec<_> = cases.iter().map(|case| reference(case).expect("the reference cannot fail")).collect();
    let outcomes = |backend: &dyn Backend| -> Vec<_> {
        let outcome = |(case, expected): (&Case, &Vec<f32>)| Outcome {
            name: case.name.clone(),
            result: check(backend, case, expected).map_err(|error| error.to_string()),
        };
        cases.iter().zip(&expected).map(outcome).collect()
    };
    thread::scope(|scope| {
        let runs: Vec<_> = backends.iter().map(|&backend| scope.spawn(move || outcomes(backend))).collect();
        runs.into_iter().map(|run| run.join().expect("the back end panicked")).collect()
    })
}

fn check(backend: &dyn Backend, case: &Case, expected: &[f32]) -> Result<Vec<u32>, Box<dyn std::error::Error>> {
    let Case { graph, workload, tolerance, .. } = case;
    let bits = |values: Vec<f32>| values.into_iter().map(f32::to_bits).collect::<Vec<_>>();
    let found = workload.run(backend, graph, Schedule::Plain)?;
    let allowed = tolerance * expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    if found.len() != expected.len() || !(allowed.is_normal() || *tolerance == 0.0) {
        return Err(format!("{} values for {}, to be within {allowed}", found.len(), expected.len()).into());
    }
    compare(&found, expected, allowed)?;
    if let Workload::Sequence { tokens } = *workload
        && !(graph.caches.is_empty() && graph.states.is_empty())
    {
        let last = sequence::handed_over(backend, graph, tokens)?;
        compare(&last, &expected[expected.len() - last.len()..], allowed)
            .map_err(|error| format!("on the reference's saved pages and state, {error}"))?;
    }
    let found = bits(found);
    let fused = graph.clone().fused();
    if bits(workload.run(backend, &fused, Schedule::Plain)?) != found {
        return Err("the bits change when it is fused".into());
    }
    if bits(workload.run(backend, &fused, Schedule::Rearranged)?) != found {
        return Err(format!("the bits change when it is fused and runs {}", workload.rearrangement()).into());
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

#[cfg(test)]
mod tests {
    use ingle_graph::{Error, Graph, Limits, Op, Program};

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
        for Outcome { name, result } in &run(&[&Faulty])[0] {
            assert_eq!(result.is_err(), name.contains("soft cap"), "{name}: {:?}", result.as_ref().err());
        }
    }
}
