//! Partitions a graph, with a part for each owner. Values keep their indices; weights, caches and states get new ones.

use std::{collections::HashSet, ops::Range};

use ingle_graph::{Attention, Convolution, EntryPoint, Graph, KvAppend, LinearRecurrence, Node, Op, Value, WeightId};

use crate::Owner;

/// Whether a node does any work. The others only mark where values come in and go out.
pub fn computes(node: &Node) -> bool {
    !matches!(node.op, Op::Input | Op::Keep { .. })
}

/// One owner's nodes. It has all of the whole graph's entry points, some of which may be empty.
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
        for (index, entry_point) in graph.entry_points.iter().enumerate() {
            let mut place = entry_point.nodes.start;
            while place < entry_point.nodes.end {
                let node = &graph.nodes[place];
                if !computes(node) {
                    node.op.inputs().into_iter().for_each(|value| partition.keep(value));
                    place += 1;
                    continue;
                }
                let continues = |&next: &usize| match graph.nodes[next].op {
                    Op::Input => false,
                    Op::Keep { .. } => true,
                    _ => owners[next] == owners[place],
                };
                let nodes = place..place + (place..entry_point.nodes.end).take_while(continues).count();
                let part = partition.part(graph, owners[place]);
                place = nodes.end;
                partition.add_segment(graph, part, nodes, &mut imported);
            }
            partition.end_entry_point(graph, index);
        }
        partition.parts.iter_mut().for_each(|part| part.take_what_it_uses(graph));
        partition
    }

    /// The index of an owner's part, which is made if there is none.
    fn part(&mut self, whole: &Graph, owner: Owner) -> usize {
        self.parts.iter().position(|part| part.owner == owner).unwrap_or_else(|| {
            let empty =
                |entry: &EntryPoint| EntryPoint { nodes: 0..0, inputs: vec![], outputs: vec![], ..entry.clone() };
            let entry_points = whole.entry_points.iter().map(empty).collect();
            let graph = Graph { values: whole.values.clone(), entry_points, ..Graph::default() };
            self.parts.push(Part { owner, graph, weights: vec![], caches: vec![], states: vec![] });
            self.parts.len() - 1
        })
    }

    /// Gives one of each part's entry points the part's latest nodes, and the outputs that those compute.
    fn end_entry_point(&mut self, whole: &Graph, index: usize) {
        for (place, Part { graph, .. }) in self.parts.iter_mut().enumerate() {
            let start = graph.entry_points[..index].last().map_or(0, |earlier| earlier.nodes.end);
            let outputs = whole.entry_points[index].outputs.iter();
            let own = &mut graph.entry_points[index];
            own.nodes = start..graph.nodes.len();
            own.outputs = outputs.filter(|port| self.homes[port.value.0] == Some(place)).cloned().collect();
        }
    }

    /// Keeps a value readable at its home up to here.
    fn keep(&mut self, input: Value) {
        if let Some(home) = self.homes[input.0] {
            self.parts[home].graph.nodes.push(Node { op: Op::Keep { input }, outputs: Vec::new(), layer: None });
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
                    self.parts[part].graph.nodes.push(Node { op: Op::Input, outputs: vec![input], layer: None });
                }
            }
        }
        let mut ends = Vec::new();
        for node in own {
            match node.op {
                Op::Keep { input } => self.keep(input),
                _ => self.parts[part].push(node.clone()),
            }
            ends.push(self.parts[part].graph.nodes.len());
        }
        self.segments.push(Segment { part, nodes, imports, start, ends });
    }
}

impl Part {
    /// Appends a node, with the part's own indices.
    fn push(&mut self, mut node: Node) {
        match &mut node.op {
            Op::Embed { table, .. } => *table = WeightId(renumbered(&mut self.weights, table.0)),
            Op::MatMul(matmul) => {
                for projection in &mut matmul.projections {
                    projection.weight = WeightId(renumbered(&mut self.weights, projection.weight.0));
                }
            }
            Op::Attention(Attention { cache, .. }) | Op::KvAppend(KvAppend { cache, .. }) => {
                *cache = renumbered(&mut self.caches, *cache);
            }
            Op::Convolution(Convolution { state, .. }) | Op::LinearRecurrence(LinearRecurrence { state, .. }) => {
                *state = renumbered(&mut self.states, *state);
            }
            _ => {}
        }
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
