//! Adds LoRA updates to a finished graph: two low-rank matmuls and a sum after each use of an adapted weight.

use std::collections::{HashMap, HashSet};

use ingle_graph::{Epilogue, Graph, Index, MatMul, Node, Op, Projection, Value, ValueInfo, Weight, WeightId};

use super::{EMBEDDINGS, OUTPUT, Update, Updates};
use crate::{
    ModelError,
    net::{Parts, Scaled},
    rearrange,
};

/// Refuses an update to a matrix that the graph does not use as it is stored.
pub fn check(graph: &Graph, updates: &Updates) -> Result<(), ModelError> {
    let names: HashSet<_> = graph.nodes.iter().filter_map(|node| adapted_name(graph, &node.op)).collect();
    match updates.keys().find(|name| !names.contains(name.as_str())) {
        Some(name) => Err(ModelError::Rearranged(name.clone())),
        None => Ok(()),
    }
}

/// Adds `updates`, times `scale`, to `graph`. They must have been checked against the graph's weights.
pub fn graft(graph: &mut Graph, updates: &Updates, parts: &Parts, scaled: &Scaled, scale: f32) {
    // Each update by the value that it is added to, which is after the weight's own scale, with the weight's use.
    let mut pending = HashMap::new();
    for node in &graph.nodes {
        if let Some(update) = adapted_name(graph, &node.op).and_then(|name| updates.get_key_value(name)) {
            let product = node.outputs[0];
            pending.insert(scaled.get(&product).copied().unwrap_or(product), (update, node.op.clone()));
        }
    }
    for Node { op, outputs } in std::mem::take(&mut graph.nodes) {
        let Some(((name, Update { lora_a, lora_b, factor }), usage)) =
            outputs.first().and_then(|value| pending.remove(value))
        else {
            graph.nodes.push(Node { op, outputs });
            continue;
        };
        let rows = if let Op::MatMul(base) = &usage { parts.get(&base.projections[0].weight.0) } else { None };
        let lora_b = &rows.map_or_else(|| lora_b.clone(), |rows| rearrange::rows(lora_b, rows));
        // The sum takes over the node's value, so that its readers need no change.
        let result = outputs[0];
        let width = graph.width(result);
        let mut weight = |weight: &Weight, side: &str| {
            graph.weights.push(Weight { name: format!("{name}.{side}"), ..weight.clone() });
            WeightId(graph.weights.len() - 1)
        };
        let lora_a_id = weight(lora_a, "lora_a");
        let lora_b_id = weight(lora_b, "lora_b");
        let (routes, slots) = match &usage {
            Op::MatMul(base) => (base.routes, graph.experts_used(base)),
            _ => (None, 1),
        };
        let to_rank = match &usage {
            Op::MatMul(base) => product(base.input, lora_a_id, routes),
            _ => Op::Embed { table: lora_a_id, by: Index::Token },
        };
        let left = push(graph, result, "base", width, op);
        let low_rank = push(graph, result, "lora_a", slots * lora_b.columns, to_rank);
        let right = push(graph, result, "lora_b", width, product(low_rank, lora_b_id, routes));
        graph.nodes.push(Node { op: Op::Add { left, right, scale: scale * factor }, outputs });
    }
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

fn product(input: Value, weight: WeightId, routes: Option<Value>) -> Op {
    let projections = vec![Projection { weight, bias: None }];
    Op::MatMul(MatMul { input, norm: None, routes, projections, epilogue: Epilogue::Separate })
}

/// Appends `op`, as a step on the way to `result`.
fn push(graph: &mut Graph, result: Value, step: &str, width: usize, op: Op) -> Value {
    let value = Value(graph.values.len());
    let ValueInfo { name, rows, .. } = graph.values[result.0].clone();
    graph.values.push(ValueInfo { name: format!("{name}.{step}"), rows, width });
    graph.nodes.push(Node { op, outputs: vec![value] });
    value
}
