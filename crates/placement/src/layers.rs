//! Finds a graph's layers, and what in them belongs together.

use std::collections::HashMap;

use ingle_graph::{Graph, MatMul, Node, Op};

/// A graph's layers, the output layer last.
pub struct Layers {
    /// The layer of each node.
    pub of_node: Vec<usize>,
    /// How many there are.
    pub count: usize,
    /// For each layer, whether it shares no cache with those before it, so that another device may take over there.
    pub starts_afresh: Vec<bool>,
}

impl Layers {
    /// A layer is a numbered scope, such as `blk.3.`. What lies outside any goes with the layer before it, or with the
    /// first; what follows the last is the output layer.
    pub fn of(graph: &Graph) -> Self {
        let scopes: Vec<_> = graph.nodes.iter().map(|node| scope(graph, node)).collect();
        let (mut numbers, mut layer, mut of_node) = (HashMap::new(), 0, Vec::new());
        for scope in &scopes[..scopes.iter().rposition(Option::is_some).map_or(0, |last| last + 1)] {
            if let Some(scope) = scope {
                let next = numbers.len();
                layer = *numbers.entry(scope).or_insert(next);
            }
            of_node.push(layer);
        }
        of_node.resize(scopes.len(), numbers.len());

        let count = numbers.len() + 1;
        let mut starts_afresh = vec![true; count];
        for (user, writer) in cache_users(graph) {
            let layers = [of_node[user], of_node[writer]];
            starts_afresh[layers[0].min(layers[1]) + 1..layers[0].max(layers[1]) + 1].fill(false);
        }
        Self { of_node, count, starts_afresh }
    }
}

/// Each attention node, with the node whose keys it sees: itself, or the one that last wrote or first read its cache.
/// So an encoder's layers, which write one cache in turn, share nothing.
pub fn cache_users(graph: &Graph) -> Vec<(usize, usize)> {
    let (mut writers, mut users) = (vec![None; graph.caches.len()], Vec::new());
    for (place, node) in graph.nodes.iter().enumerate() {
        if let Op::Attention(attention) = &node.op {
            let writer = &mut writers[attention.cache];
            users.push((place, *writer.insert(writer.filter(|_| attention.new_kv.is_none()).unwrap_or(place))));
        }
    }
    users
}

/// The name of a node's value up to its first part that is a number.
fn scope<'a>(graph: &'a Graph, node: &Node) -> Option<&'a str> {
    let (name, mut end) = (&graph.values[node.outputs.first()?.0].name, 0);
    name.split_inclusive('.').find_map(|part| {
        end += part.len();
        part.strip_suffix('.')?.parse::<usize>().ok().map(|_| &name[..end])
    })
}

/// Whether each node lies between a choice of experts and their sum. The values in between are several times as wide
/// as those around them, so these nodes are best kept together.
pub fn among_experts(graph: &Graph) -> Vec<bool> {
    let (mut is_choice, mut is_by_expert) = (vec![false; graph.values.len()], vec![false; graph.values.len()]);
    let among = |node: &Node| {
        // Fixed routes make a product within each head, which is no expert's.
        let is_product = matches!(node.op, Op::MatMul(MatMul { routes: Some(routes), .. }) if is_choice[routes.0]);
        let among = is_product || node.op.inputs().iter().any(|input| is_by_expert[input.0]);
        for output in &node.outputs {
            is_by_expert[output.0] = among && !matches!(node.op, Op::Combine { .. });
            is_choice[output.0] = match node.op {
                Op::Select { input } => is_choice[input.0],
                _ => matches!(node.op, Op::Route { .. }),
            };
        }
        among
    };
    graph.nodes.iter().map(among).collect()
}
