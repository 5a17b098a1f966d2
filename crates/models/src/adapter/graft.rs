//! Adds LoRA updates to a finished graph: two low-rank matmuls and a sum after each use of an adapted weight.

use std::collections::{HashMap, HashSet};

use ingle_graph::{
    Elementwise, Epilogue, Graph, Index, MatMul, Matrices, Node, Op, Operand, Projection, Stage, Value, ValueInfo,
    Weight, WeightId,
};

use super::{EMBEDDINGS, OUTPUT, Update, Updates};
use crate::{ModelError, net::WeightUses, rearrange};

/// Refuses an update to a matrix that the graph does not use as it is stored.
pub fn check(graph: &Graph, updates: &Updates) -> Result<(), ModelError> {
    let names: HashSet<_> = graph.nodes.iter().filter_map(|node| adapted_name(graph, &node.op)).collect();
    match updates.keys().find(|name| !names.contains(name.as_str())) {
        Some(name) => Err(ModelError::Rearranged(name.clone())),
        None => Ok(()),
    }
}

/// An update that waits for the value that it is added to, which comes after the weight's own scale.
struct Pending<'a> {
    /// The name of the adapted weight.
    name: &'a str,
    update: &'a Update,
    /// The op that uses the weight.
    usage: Op,
}

/// Adds `updates`, times `scale`, to `graph`. They must have been checked against the graph's weights.
pub fn graft(graph: &mut Graph, updates: &Updates, uses: &WeightUses, scale: f32) {
    let mut pending = HashMap::new();
    for node in &graph.nodes {
        if let Some((name, update)) = adapted_name(graph, &node.op).and_then(|name| updates.get_key_value(name)) {
            let product = node.outputs[0];
            let result = uses.scaled.get(&product).copied().unwrap_or(product);
            pending.insert(result, Pending { name, update, usage: node.op.clone() });
        }
    }
    let mut nodes = std::mem::take(&mut graph.nodes).into_iter();
    for entry_point in 0..graph.entry_points.len() {
        let start = graph.nodes.len();
        for node in nodes.by_ref().take(graph.entry_points[entry_point].nodes.len()) {
            match node.outputs.first().and_then(|value| pending.remove(value)) {
                Some(update) => push_updated(graph, node, update, uses, scale),
                None => graph.nodes.push(node),
            }
        }
        graph.entry_points[entry_point].nodes = start..graph.nodes.len();
    }
}

/// Appends `node`, the update's two products, and their sum. The sum takes over the node's value, so that its readers
/// need no change.
fn push_updated(
    graph: &mut Graph,
    node: Node,
    Pending { name, update, usage }: Pending,
    uses: &WeightUses,
    scale: f32,
) {
    let mut lora_b = update.lora_b.clone();
    if let Some(rows) = uses.parts.get(&usage.weights()[0].0) {
        lora_b = rearrange::rows(&lora_b, rows);
    }
    let rank = lora_b.columns;
    let mut add_weight = |weight: Weight, side: &str| {
        graph.weights.push(Weight { name: format!("{name}.{side}"), ..weight });
        WeightId(graph.weights.len() - 1)
    };
    let lora_a = add_weight(update.lora_a.clone(), "lora_a");
    let lora_b = add_weight(lora_b, "lora_b");
    let (to_rank, matrices, parts) = match &usage {
        Op::MatMul(base) => (product(base.input, lora_a, base.matrices), base.matrices, graph.matrices_used(base)),
        _ => (Op::Embed { table: lora_a, by: Index::Token }, Matrices::One, 1),
    };

    let Node { op, outputs, layer } = node;
    let result = graph.values[outputs[0].0].clone();
    let mut push = |step: &str, width: usize, op: Op| {
        let value = Value(graph.values.len());
        graph.values.push(ValueInfo { name: format!("{}.{step}", result.name), rows: result.rows, width });
        graph.nodes.push(Node { op, outputs: vec![value], layer });
        value
    };
    let base = push("base", result.width, op);
    let low_rank = push("lora_a", parts * rank, to_rank);
    let input = push("lora_b", result.width, product(low_rank, lora_b, matrices));
    let stages = vec![Stage::Add { scale: scale * update.factor, operand: Operand::Value(base) }];
    graph.nodes.push(Node { op: Op::Elementwise(Elementwise { input, stages }), outputs, layer });
}

/// The name that an adapter has for the weight that `op` uses.
fn adapted_name<'a>(graph: &'a Graph, op: &Op) -> Option<&'a str> {
    match op {
        Op::Embed { table, by: Index::Token } => Some(&graph.weights[table.0].name),
        Op::MatMul(matmul) => match graph.weights[matmul.projections[0].weight.0].name.as_str() {
            EMBEDDINGS => Some(OUTPUT),
            name => Some(name),
        },
        _ => None,
    }
}

fn product(input: Value, weight: WeightId, matrices: Matrices) -> Op {
    let projections = vec![Projection { weight, bias: None }];
    Op::MatMul(MatMul { input, norm: None, matrices, projections, epilogue: Epilogue::Separate })
}
