//! Runs a model over a text, and adds up the squares of what each matrix is multiplied with.

use ingle_graph::{Graph, Matrices, Op, Port, Value};

use super::{Entry, Importance};
use crate::{Chunks, Error, Machine, Progress, Subject, subject::Runner};

/// Collects the statistics of one matmul input, for all the weights that share it.
struct Tap {
    input: Value,
    matrices: Matrices,
    /// How many matrices a row goes through.
    used: usize,
    names: Vec<String>,
    entry: Entry,
    /// Whichever of the input and the routes was computed first in this step.
    held: Option<Vec<f32>>,
}

impl Tap {
    fn observe(&mut self, value: Value, activations: &[f32]) {
        if value != self.input && Some(value) != self.matrices.routes() {
            return;
        }
        let columns = self.entry.sums.len() / self.entry.counts.len();
        let Entry { sums, counts } = &mut self.entry;
        let mut add = |matrix: usize, row: &[f32]| {
            counts[matrix] += 1.0;
            sums[matrix * columns..]
                .iter_mut()
                .zip(row)
                .for_each(|(sum, &element)| *sum += f64::from(element * element));
        };
        if self.matrices.routes().is_none() {
            for (part, matrix) in activations.chunks(columns).zip((0..self.used).cycle()) {
                add(matrix, part);
            }
            return;
        }
        let Some(held) = &self.held.take() else {
            self.held = Some(activations.to_vec());
            return;
        };
        let (input, routes) = if value == self.input { (activations, &held[..]) } else { (&held[..], activations) };
        let routes = routes.chunks(2 * self.used);
        for (row, routes) in input.chunks(input.len() / routes.len()).zip(routes) {
            // A row is shared by the token's experts, or has a part for each.
            for (&expert, part) in routes[..self.used].iter().zip(row.chunks(columns).cycle()) {
                add(expert as usize, part);
            }
        }
    }
}

fn taps(graph: &Graph) -> Vec<Tap> {
    let mut taps = Vec::<Tap>::new();
    for node in &graph.nodes {
        let Op::MatMul(matmul) = &node.op else { continue };
        let input = matmul.input;
        let matrices = matmul.matrices;
        let weight = &graph.weights[matmul.projections[0].weight.0];
        let entry =
            Entry { sums: vec![0.0; weight.matrices.len() * weight.columns], counts: vec![0.0; weight.matrices.len()] };
        let name = weight.name.clone();
        match taps.iter_mut().find(|tap| (tap.input, tap.matrices) == (input, matrices)) {
            Some(tap) => tap.names.push(name),
            None => taps.push(Tap {
                input,
                matrices,
                used: graph.matrices_used(matmul),
                names: vec![name],
                entry,
                held: None,
            }),
        }
    }
    taps
}

/// `graph` up to the input of its last matmul, which would give logits that nobody reads.
fn without_logits(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    while let Some(node) = graph.nodes.pop() {
        if let Op::MatMul(matmul) = node.op {
            graph.values.truncate(node.outputs[0].0);
            graph.entry_points[0].nodes.end = graph.nodes.len();
            graph.entry_points[0].outputs = vec![Port { name: "hidden".into(), value: matmul.input }];
            break;
        }
    }
    graph
}

/// Adds to `importance` the model's activations on `chunks` of the text called `dataset`. The LM head is left out
/// unless `with_output`. `progress` counts tokens.
pub fn collect(
    importance: &mut Importance,
    subject: &Subject,
    (dataset, chunks): (&str, &Chunks),
    with_output: bool,
    machine: Machine,
    progress: Progress,
) -> Result<(), Error> {
    let whole = &subject.model.graph;
    let graph = if subject.model.generates { without_logits(whole) } else { whole.clone() };
    let mut taps = taps(if with_output { whole } else { &graph });
    // Every row is wanted, because the end of the last layer runs on no others.
    let mut runner = Runner::new(subject, &graph, machine, chunks, 0..chunks.size())?;
    for batch in runner.batches() {
        progress(batch.done, batch.total);
        runner.observe(&batch, &mut |value, activations| {
            taps.iter_mut().for_each(|tap| tap.observe(value, activations))
        })?;
    }
    let path = &subject.source.path;
    if let Some(tap) = taps.iter().find(|tap| !tap.entry.sums.iter().all(|sum| sum.is_finite())) {
        return Err(Error::Diverged { path: path.clone(), what: format!("the input of {}", tap.names[0]) });
    }
    // An older file's `attn_kv_b` runs as two other matrices, whose inputs say nothing about its columns.
    let is_stored =
        |(name, _): &(String, Entry)| subject.source.tensors.iter().any(|tensor| tensor.weight.name == *name);
    let entries = taps.iter().flat_map(|tap| tap.names.iter().map(|name| (name.clone(), tap.entry.clone())));
    let entries = entries.filter(is_stored).collect();
    let datasets = vec![dataset.into()];
    let chunk_size = chunks.size() as u32;
    importance
        .merge(Importance { entries, datasets, chunks: chunks.count() as u32, chunk_size })
        .map_err(|error| error.at(path))
}
