//! Adds updates to a finished graph: two thin products and a sum after each use of a weight that has one.

use std::collections::{HashMap, HashSet};

use ingle_graph::{Epilogue, Graph, Index, MatMul, Node, Op, Projection, Value, ValueInfo, Weight, WeightId};

use super::{EMBEDDINGS, OUTPUT, Update, Updates};
use crate::{
    Fault,
    net::{Parts, Scaled},
    rearrange,
};

/// Refuses an update to a matrix that the graph does not use as it is stored.
pub fn check(graph: &Graph, updates: &Updates) -> Result<(), Fault> {
    let names: HashSet<_> = graph.nodes.iter().filter_map(|node| used(graph, &node.op)).collect();
    updates
        .keys()
        .find(|name| !names.contains(name.as_str()))
        .map_or(Ok(()), |name| Err(Fault::Rearranged(name.clone())))
}

/// The updates have been checked against the graph's weights.
pub fn graft(graph: &mut Graph, updates: &Updates, parts: &Parts, scaled: &Scaled, scale: f32) {
    // Each update by the value that it is added to, which is after the weight's own scale, with the weight's use.
    let mut due = HashMap::new();
    for node in &graph.nodes {
        if let Some(update) = used(graph, &node.op).and_then(|name| updates.get_key_value(name)) {
            let product = node.outputs[0];
            due.insert(scaled.get(&product).copied().unwrap_or(product), (update, node.op.clone()));
        }
    }
    for Node { op, outputs } in std::mem::take(&mut graph.nodes) {
        let Some(((name, Update { down, up, factor }), usage)) = outputs.first().and_then(|value| due.remove(value))
        else {
            graph.nodes.push(Node { op, outputs });
            continue;
        };
        let rows = if let Op::MatMul(base) = &usage { parts.get(&base.projections[0].weight.0) } else { None };
        let up = &rows.map_or_else(|| up.clone(), |rows| rearrange::rows(up, rows));
        // The sum takes over the node's value, so that its readers need no change.
        let result = outputs[0];
        let width = graph.width(result);
        let mut weight = |weight: &Weight, side: &str| {
            graph.weights.push(Weight { name: format!("{name}.{side}"), ..weight.clone() });
            WeightId(graph.weights.len() - 1)
        };
        let (down_id, up_id) = (weight(down, "lora_a"), weight(up, "lora_b"));
        let (narrowing, routes, slots) = match &usage {
            Op::MatMul(base) => (product(base.input, down_id, base.routes), base.routes, graph.experts_used(base)),
            _ => (Op::Embed { table: down_id, by: Index::Token }, None, 1),
        };
        let left = push(graph, result, "base", width, op);
        let narrow = push(graph, result, "lora_a", slots * up.columns, narrowing);
        let right = push(graph, result, "lora_b", width, product(narrow, up_id, routes));
        graph.nodes.push(Node { op: Op::Add { left, right, scale: scale * factor }, outputs });
    }
}

/// The name that an adapter has for the weight that `op` uses.
fn used<'a>(graph: &'a Graph, op: &Op) -> Option<&'a str> {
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
    let (value, ValueInfo { name, rows, .. }) = (Value(graph.values.len()), graph.values[result.0].clone());
    graph.values.push(ValueInfo { name: format!("{name}.{step}"), rows, width });
    graph.nodes.push(Node { op, outputs: vec![value] });
    value
}
