//! What each node keeps on a device.

use std::ops::Range;

use ingle_graph::{Error, Graph, Op};

use crate::{StackedWeights, constant_words, stacks::stacks};

/// What one node keeps on a device.
pub struct Plan<Buffer> {
    /// The node's [`constant_words`], if it has any.
    pub constants: Option<Buffer>,
    /// A matmul's stacks, or an embedding table's one.
    pub matmuls: Vec<StackedMatMul<Buffer>>,
}

/// The projections of a matmul that one kernel computes at once.
pub struct StackedMatMul<Buffer> {
    /// An index into the graph's stacks.
    pub stack: usize,
    /// The projections that the stack holds.
    pub projections: Range<usize>,
    /// One element for each of the stack's rows.
    pub bias: Option<Buffer>,
}

/// What a whole graph keeps on a device.
pub struct GraphPlan<Buffer> {
    /// Each node's plan.
    pub plans: Vec<Plan<Buffer>>,
    /// The stacked weights. Nodes that use the same weights share a stack, as tied embeddings do.
    pub stacks: Vec<StackedWeights>,
}

/// Plans a graph. `upload` puts a node's small vectors on the device.
pub fn plan_graph<Buffer>(
    graph: &Graph,
    mut upload: impl FnMut(&[u32]) -> Result<Buffer, Error>,
) -> Result<GraphPlan<Buffer>, Error> {
    let mut plans = Vec::new();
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
            matmuls.push(StackedMatMul { stack, projections: 0..1, bias: None });
        } else if let Op::MatMul(op) = &node.op {
            for (projections, members) in stacks(graph, op) {
                let bias = members.bias(graph, &op.projections[projections.clone()]);
                let bias = bias.map(|bias| upload(bytemuck::cast_slice(&bias))).transpose()?;
                matmuls.push(StackedMatMul { stack: index_of(members), projections, bias });
            }
        }
        let words = constant_words(graph, &node.op);
        let constants = if words.is_empty() { None } else { Some(upload(&words)?) };
        plans.push(Plan { constants, matmuls });
    }
    Ok(GraphPlan { plans, stacks: all })
}
