//! Partitions a graph, with a part for each owner. Values keep their indices; weights, caches and states get new ones.

use std::{collections::HashSet, ops::Range};

use ingle_graph::{Convolution, Delta, Graph, Node, Op, Value, WeightId};

use crate::Owner;

/// Whether a node does any work. The others only mark where values come in and go out.
pub fn computes(node: &Node) -> bool {
    !matches!(node.op, Op::Input | Op::Output { .. })
}

/// One owner's nodes.
pub struct Part {
    pub owner: Owner,
    pub graph: Graph,
    /// The whole graph's index for each of the part's weights. `caches` and `states` map theirs likewise.
    weights: Vec<usize>,
    pub caches: Vec<usize>,
    pub states: Vec<usize>,
}

/// Neighbouring nodes of the whole graph that one part runs without a break.
pub struct Segment {
    pub part: usize,
    pub nodes: Range<usize>,
    /// The values from elsewhere that the part is handed before it runs these nodes.
    pub imports: Vec<Value>,
    /// Where the imports' [`Op::Input`]s start in the part.
    pub start: usize,
    /// For each of `nodes`, the part's nodes that have run when it has.
    pub ends: Vec<usize>,
}

/// A graph in parts.
pub struct Partition {
    pub parts: Vec<Part>,
    pub segments: Vec<Segment>,
    /// The part that computes each value, and keeps it for as long as any part uses it. An input has none.
    pub homes: Vec<Option<usize>>,
}

impl Partition {
    pub fn new(graph: &Graph, owners: &[Owner]) -> Self {
        let mut partition = Self { parts: Vec::new(), segments: Vec::new(), homes: vec![None; graph.values.len()] };
        let mut imported = HashSet::new();
        let mut place = 0;
        while let Some(node) = graph.nodes.get(place) {
            if !computes(node) {
                for value in node.op.inputs() {
                    partition.keep(value);
                }
                place += 1;
                continue;
            }
            let continues = |&next: &usize| match graph.nodes[next].op {
                Op::Input => false,
                Op::Output { .. } => true,
                _ => owners[next] == owners[place],
            };
            let nodes = place..place + (place..graph.nodes.len()).take_while(continues).count();
            let part = partition.part(graph, owners[place]);
            place = nodes.end;
            partition.add_segment(graph, part, nodes, &mut imported);
        }
        if let Some(home) = partition.homes[graph.output.0] {
            partition.parts[home].graph.output = graph.output;
        }
        partition.parts.iter_mut().for_each(|part| part.take_what_it_uses(graph));
        partition
    }

    fn part(&mut self, whole: &Graph, owner: Owner) -> usize {
        self.parts.iter().position(|part| part.owner == owner).unwrap_or_else(|| {
            let values = whole.values.clone();
            let output = whole.output;
            let graph = Graph { weights: vec![], values, caches: vec![], states: vec![], nodes: vec![], output };
            self.parts.push(Part { owner, graph, weights: vec![], caches: vec![], states: vec![] });
            self.parts.len() - 1
        })
    }

    /// Keeps a value readable at its home up to here.
    fn keep(&mut self, input: Value) {
        if let Some(home) = self.homes[input.0] {
            self.parts[home].graph.nodes.push(Node { op: Op::Output { input }, outputs: Vec::new() });
        }
    }

    /// Adds `nodes` to a part. Their imports are handed over at the start, so that a device is waited for only once.
    fn add_segment(&mut self, whole: &Graph, part: usize, nodes: Range<usize>, imported: &mut HashSet<(usize, Value)>) {
        let own = &whole.nodes[nodes.clone()];
        let start = self.parts[part].graph.nodes.len();
        let mut imports = Vec::new();
        for output in own.iter().flat_map(|node| &node.outputs) {
            self.homes[output.0] = Some(part);
        }
        for input in own.iter().filter(|node| computes(node)).flat_map(|node| node.op.inputs()) {
            if self.homes[input.0] != Some(part) {
                self.keep(input);
                if imported.insert((part, input)) {
                    imports.push(input);
                    self.parts[part].graph.nodes.push(Node { op: Op::Input, outputs: vec![input] });
                }
            }
        }
        let mut ends = Vec::new();
        for node in own {
            match node.op {
                Op::Output { input } => self.keep(input),
                _ => self.parts[part].push(node.clone()),
            }
            ends.push(self.parts[part].graph.nodes.len());
        }
        self.segments.push(Segment { part, nodes, imports, start, ends });
    }
}

impl Part {
    /// Appends a node, with the part's own indices. Until the real output is known, the latest value is the part's.
    fn push(&mut self, mut node: Node) {
        match &mut node.op {
            Op::Embed { table, .. } => *table = WeightId(renumbered(&mut self.weights, table.0)),
            Op::MatMul(matmul) => {
                for projection in &mut matmul.projections {
                    projection.weight = WeightId(renumbered(&mut self.weights, projection.weight.0));
                }
            }
            Op::Attention(attention) => attention.cache = renumbered(&mut self.caches, attention.cache),
            Op::Convolution(Convolution { state, .. }) | Op::Delta(Delta { state, .. }) => {
                *state = renumbered(&mut self.states, *state);
            }
            _ => {}
        }
        self.graph.output = node.outputs[0];
        self.graph.nodes.push(node);
    }

    fn take_what_it_uses(&mut self, whole: &Graph) {
        self.graph.weights = self.weights.iter().map(|&index| whole.weights[index].clone()).collect();
        self.graph.caches = self.caches.iter().map(|&index| whole.caches[index]).collect();
        self.graph.states = self.states.iter().map(|&index| whole.states[index]).collect();
    }
}

/// The place of `number` in `known`, where it is added if it is new.
fn renumbered(known: &mut Vec<usize>, number: usize) -> usize {
    known.iter().position(|&other| other == number).unwrap_or_else(|| {
        known.push(number);
        known.len() - 1
    })
}
