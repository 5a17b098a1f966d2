//! Finds a graph's layers, and what in them belongs together.

use std::collections::HashMap;

use ingle_graph::{Graph, MatMul, Node, Op};

/// A graph's layers, the output layer last.
pub struct Layers {
    /// The layer of each node.
    pub of_node: Vec<usize>,
    /// The number of layers.
    pub count: usize,
    /// For each layer, whether it shares no KV cache with those before it, so that another device may take over there.
    pub starts_afresh: Vec<bool>,
}

impl Layers {
    /// A layer is a numbered scope, such as `blk.3.`. What lies outside any goes with the layer before it, or with the
    /// first; what follows the last is the output layer.
    pub fn of(graph: &Graph) -> Self {
        let scopes: Vec<_> = graph.nodes.iter().map(|node| scope(graph, node)).collect();
        let mut numbers = HashMap::new();
        let mut layer = 0;
        let mut of_node = Vec::new();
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
        for CacheUse { user, writer } in cache_uses(graph) {
            let first = of_node[user].min(of_node[writer]);
            let last = of_node[user].max(of_node[writer]);
            starts_afresh[first + 1..last + 1].fill(false);
        }
        Self { of_node, count, starts_afresh }
    }
}

/// An attention node's use of a KV cache.
pub struct CacheUse {
    /// The attention node.
    pub user: usize,
    /// The node whose keys `user` attends to: itself, or the one that last wrote or first read its cache.
    pub writer: usize,
}

/// Each attention node's use of its KV cache. An encoder's layers, which write one cache in turn, share nothing.
pub fn cache_uses(graph: &Graph) -> Vec<CacheUse> {
    let mut writers = vec![None; graph.caches.len()];
    let mut uses = Vec::new();
    for (user, node) in graph.nodes.iter().enumerate() {
        let Op::Attention(attention) = &node.op else { continue };
        let writer = match writers[attention.cache] {
            Some(earlier) if attention.new_kv.is_none() => earlier,
            _ => user,
        };
        writers[attention.cache] = Some(writer);
        uses.push(CacheUse { user, writer });
    }
    uses
}

/// The name of a node's value up to its first part that is a number.
fn scope<'a>(graph: &'a Graph, node: &Node) -> Option<&'a str> {
    let name = &graph.values[node.outputs.first()?.0].name;
    let mut end = 0;
    name.split_inclusive('.').find_map(|part| {
        end += part.len();
        part.strip_suffix('.')?.parse::<usize>().ok().map(|_| &name[..end])
    })
}

/// Whether each node lies between an MoE router and its experts' sum. The values in between are several times as wide
/// as those around them, so these nodes are best kept together.
pub fn among_experts(graph: &Graph) -> Vec<bool> {
    let mut is_routes = vec![false; graph.values.len()];
    let mut is_by_expert = vec![false; graph.values.len()];
    let among = |node: &Node| {
        // Fixed routes make a product within each head, which is no expert's.
        let is_product = matches!(node.op, Op::MatMul(MatMul { routes: Some(routes), .. }) if is_routes[routes.0]);
        let among = is_product || node.op.inputs().iter().any(|input| is_by_expert[input.0]);
        for output in &node.outputs {
            is_by_expert[output.0] = among && !matches!(node.op, Op::Combine { .. });
            is_routes[output.0] = match node.op {
                Op::Select { input } => is_routes[input.0],
                _ => matches!(node.op, Op::Route { .. }),
            };
        }
        among
    };
    graph.nodes.iter().map(among).collect()
}
