//! Runs a whole model on a device beside another back end, which the suite's cases of a few ops cannot stand for.

use ingle_graph::{Backend, Graph};

use crate::{MIXED, feed};

/// How closely a device's logits agree with another back end's.
#[derive(Debug)]
pub struct Agreement {
    /// The relative L2 distance between the two back ends' logits: the mean over the prefill's tokens, and then over
    /// the decoded ones.
    pub distances: [f32; 2],
    /// Whether the device gave the same bits in one step, decoding token by token, and in mixed steps beside a
    /// neighbour.
    pub has_same_bits: bool,
}

/// Feeds `tokens` tokens, at least 3, to a decoder. An error is a back end's own.
pub fn agreement(device: &dyn Backend, other: &dyn Backend, graph: &Graph, tokens: usize) -> Result<Agreement, String> {
    let [found, expected] = [device, other].map(|backend| feed(backend, graph, tokens, &[tokens], false));
    let found = found?;
    let expected = expected?;
    let width = graph.width(graph.output);
    let distance = |(found, expected): (&[f32], &[f32])| {
        let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2));
        (errors.sum::<f32>() / expected.iter().map(|logit| logit.powi(2)).sum::<f32>()).sqrt()
    };
    let distances = Vec::from_iter(found.chunks(width).zip(expected.chunks(width)).map(distance));
    let (prompt, generated) = distances.split_at(tokens - tokens / 3);

    let singly = [vec![prompt.len()], vec![1; generated.len()]].concat();
    let mut has_same_bits = true;
    for (pieces, neighbour) in [(&singly[..], false), (MIXED, true)] {
        let again = feed(device, graph, tokens, pieces, neighbour)?;
        has_same_bits &= again.iter().map(|logit| logit.to_bits()).eq(found.iter().map(|logit| logit.to_bits()));
    }
    let distances = [prompt, generated].map(|rows| rows.iter().sum::<f32>() / rows.len() as f32);
    Ok(Agreement { distances, has_same_bits })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use ingle_graph::{Error, Limits, Program, Reference};

    use super::*;
    use crate::inputs::Inputs;

    fn scaled(factor: f32) -> Graph {
        let mut inputs = Inputs::default();
        let rows = inputs.floats(8, 1.0);
        let rows = inputs.graph.scale(rows, factor);
        let output = inputs.graph.select(rows);
        inputs.graph.finish(output)
    }

    /// A back end that multiplies its results by `factor`, which grows by `drift` with each program.
    struct Drifting {
        factor: Cell<f32>,
        drift: f32,
    }

    impl Backend for Drifting {
        fn compile(&self, _: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
            Reference.compile(&scaled(self.factor.replace(self.factor.get() + self.drift)), limits)
        }
    }

    #[test]
    fn wrong_logits_and_changing_bits_both_show() {
        for (factor, drift) in [(1.0, 0.0), (1.25, 0.0), (1.0, 1e-6)] {
            let found = agreement(&Drifting { factor: factor.into(), drift }, &Reference, &scaled(1.0), 40).unwrap();
            assert!(found.distances.iter().all(|distance| (distance - (factor - 1.0)).abs() < 1e-5), "{found:?}");
            assert_eq!(found.has_same_bits, drift == 0.0);
        }
    }
}
