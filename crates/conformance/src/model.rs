//! Runs a whole model on a device beside another back end, which the suite's cases of a few ops cannot stand for.

use ingle_graph::{Backend, Error, Graph};

use crate::{steps::Text, workloads::sequence};

/// How closely a device's logits agree with another back end's.
#[derive(Debug)]
pub struct Agreement {
    /// The relative L2 distance between the two back ends' logits, as a mean over the prompt's tokens.
    pub prefill_distance: f32,
    /// The same distance, as a mean over the generated tokens.
    pub decode_distance: f32,
    /// Whether the device gave the same bits in one step, decoding token by token, and in mixed steps beside a
    /// neighbour.
    pub has_same_bits: bool,
}

impl Agreement {
    /// Whether the device kept its bits, and neither distance is over `tolerance`.
    pub fn is_within(&self, tolerance: f32) -> bool {
        self.has_same_bits && self.prefill_distance <= tolerance && self.decode_distance <= tolerance
    }
}

/// Feeds `tokens` tokens, at least 3, to a decoder. An error is a back end's own.
pub fn agreement(device: &dyn Backend, other: &dyn Backend, graph: &Graph, tokens: usize) -> Result<Agreement, Error> {
    let found = sequence::alone(device, graph, tokens, &[tokens])?;
    let expected = sequence::alone(other, graph, tokens, &[tokens])?;
    let width = graph.width(graph.output());
    let distance = |(found, expected): (&[f32], &[f32])| {
        let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2));
        (errors.sum::<f32>() / expected.iter().map(|logit| logit.powi(2)).sum::<f32>()).sqrt()
    };
    let distances = Vec::from_iter(found.chunks(width).zip(expected.chunks(width)).map(distance));
    let (prompt, generated) = distances.split_at(Text { len: tokens, seed: 0 }.prompt_len());

    let singly = [vec![prompt.len()], vec![1; generated.len()]].concat();
    let reruns =
        [sequence::alone(device, graph, tokens, &singly)?, sequence::beside_a_neighbour(device, graph, tokens)?];
    let bits = |logit: &f32| logit.to_bits();
    let has_same_bits = reruns.iter().all(|rerun| rerun.iter().map(bits).eq(found.iter().map(bits)));
    let mean = |distances: &[f32]| distances.iter().sum::<f32>() / distances.len() as f32;
    Ok(Agreement { prefill_distance: mean(prompt), decode_distance: mean(generated), has_same_bits })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use ingle_graph::{Limits, Program, Reference};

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
            for distance in [found.prefill_distance, found.decode_distance] {
                assert!((distance - (factor - 1.0)).abs() < 1e-5, "{found:?}");
            }
            assert_eq!(found.is_within(0.1), factor == 1.0 && drift == 0.0);
            assert_eq!(found.has_same_bits, drift == 0.0);
        }
    }
}
