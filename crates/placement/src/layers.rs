//! Finds a graph's layers, and what in them belongs together.

use ingle_graph::{Graph, MatMul, Matrices, Node, Op, Store};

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
    /// A node outside any layer goes with its entry point's layer before it, or else with the one after. What follows
    /// the graph's last layer is the output layer.
    pub fn of(graph: &Graph) -> Self {
        let output_layer = graph.nodes.iter().filter_map(|node| node.layer).max().map_or(0, |last| last + 1);
        let mut of_node = Vec::new();
        for entry_point in &graph.entry_points {
            let nodes = &graph.nodes[entry_point.nodes.clone()];
            let mut layer = nodes.iter().find_map(|node| node.layer).unwrap_or(output_layer);
            for node in nodes {
                layer = node.layer.unwrap_or(layer);
                of_node.push(layer);
            }
        }
        let after_layers = graph.nodes.iter().rposition(|node| node.layer.is_some()).map_or(0, |last| last + 1);
        of_node[after_layers..].fill(output_layer);

        let count = output_layer + 1;
        let mut starts_afresh = vec![true; count];
        for CacheUse { user, first_user } in cache_uses(graph) {
            let first = of_node[user].min(of_node[first_user]);
            let last = of_node[user].max(of_node[first_user]);
            starts_afresh[first + 1..last + 1].fill(false);
        }
        Self { of_node, count, starts_afresh }
    }
}

/// A node's use of a KV cache.
pub struct CacheUse {
    /// The node.
    pub user: usize,
    /// The first node that uses the same cache, which may be `user`.
    pub first_user: usize,
}

/// Each node's use of a KV cache. Scratch pages carry nothing from one node to the next, so they are left out.
pub fn cache_uses(graph: &Graph) -> Vec<CacheUse> {
    let mut first_users = vec![None; graph.caches.len()];
    let mut uses = Vec::new();
    for (user, node) in graph.nodes.iter().enumerate() {
        if let Some(cache) = node.op.cache()
            && graph.caches[cache].store != Store::Scratch
        {
            uses.push(CacheUse { user, first_user: *first_users[cache].get_or_insert(user) });
        }
    }
    uses
}

/// Whether each node lies between an MoE router and its experts' sum. The values in between are several times as wide
/// as those around them, so these nodes are best kept together.
pub fn among_experts(graph: &Graph) -> Vec<bool> {
    let mut is_by_expert = vec![false; graph.values.len()];
    let among = |node: &Node| {
        let is_product = matches!(node.op, Op::MatMul(MatMul { matrices: Matrices::Routed(_), .. }));
        let among = is_product || node.op.inputs().iter().any(|input| is_by_expert[input.0]);
        for output in &node.outputs {
            is_by_expert[output.0] = among && !matches!(node.op, Op::Sum { .. });
        }
        among
    };
    graph.nodes.iter().map(among).collect()
}
