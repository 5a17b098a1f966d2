//! What each node keeps on a device: its constants and its weights.

use std::ops::Range;

use ingle_graph::{Error, Graph, Op};

use crate::{
    constants::constant_words,
    layout::Layout,
    queue::Queue,
    stacks::{StackedWeights, stacks},
    view::View,
    weights::PackedWeights,
};

/// What one node keeps on a device.
pub struct NodePlan {
    /// The node's [`constant_words`], if it has any.
    pub constants: View,
    /// A matmul's stacks, or an embedding table's one.
    pub matmuls: Vec<StackedMatMul>,
}

/// The projections of a matmul that one kernel computes at once.
pub struct StackedMatMul {
    /// An index into [`GraphPlan::stacks`].
    pub stack: usize,
    /// The projections that the stack holds.
    pub projections: Range<usize>,
    /// One element for each of the stack's rows, if any projection has a bias.
    pub bias: View,
}

/// What a whole graph keeps on a device.
pub struct GraphPlan {
    pub nodes: Vec<NodePlan>,
    /// The stacked weights. Nodes that use the same weights share a stack, as tied embeddings do.
    pub stacks: Vec<PackedWeights>,
}

impl GraphPlan {
    /// Uploads a graph's constants and weights.
    pub fn new<L: Layout>(queue: &mut impl Queue, graph: &Graph) -> Result<Self, Error> {
        let mut nodes = Vec::new();
        let mut all = Vec::new();
        let mut index_of = |members: StackedWeights| {
            all.iter().position(|other| *other == members).unwrap_or_else(|| {
                all.push(members);
                all.len() - 1
            })
        };
        for node in &graph.nodes {
            let mut matmuls = Vec::new();
            if let Op::Embed { table, .. } = node.op {
                let stack = index_of(StackedWeights { weights: vec![table], interleaved: false });
                matmuls.push(StackedMatMul { stack, projections: 0..1, bias: View::NONE });
            } else if let Op::MatMul(op) = &node.op {
                for (projections, members) in stacks(graph, op) {
                    let bias = members.bias(graph, &op.projections[projections.clone()]).unwrap_or_default();
                    let bias = queue.upload_constants(bytemuck::cast_slice(&bias))?;
                    matmuls.push(StackedMatMul { stack: index_of(members), projections, bias });
                }
            }
            nodes.push(NodePlan { constants: queue.upload_constants(&constant_words(graph, &node.op))?, matmuls });
        }
        let stacks = all.iter().map(|members| PackedWeights::new::<L>(queue, graph, members));
        Ok(Self { nodes, stacks: stacks.collect::<Result<_, _>>()? })
    }
}
