//! Folds small ops into the matmul, attention or element-wise op beside them. No rule changes a bit of the result.

use crate::{Elementwise, Epilogue, Graph, MatMul, Matrices, NewKv, Node, Op, Operand, Stage, Value};

impl Graph {
    /// This graph with its ops fused: the same computation in fewer nodes.
    pub fn fused(mut self) -> Self {
        let mut nodes = Nodes {
            nodes: self.nodes.into_iter().map(Some).collect(),
            writers: vec![0; self.values.len()],
            readers: vec![Vec::new(); self.values.len()],
            widths: self.values.iter().map(|value| value.width).collect(),
            stacks: self
                .weights
                .iter()
                .map(|weight| StackShape { matrices: weight.matrices.len(), columns: weight.columns })
                .collect(),
            outputs: self.entry_points.iter().flat_map(|entry| &entry.outputs).map(|port| port.value).collect(),
        };
        for rule in [Nodes::bias, Nodes::residual, Nodes::siblings, Nodes::gate, Nodes::norm, Nodes::rope, Nodes::chain]
        {
            nodes.index();
            for node in 0..nodes.nodes.len() {
                _ = rule(&mut nodes, node);
            }
        }
        let kept_before = |place: usize| nodes.nodes[..place].iter().flatten().count();
        for entry_point in &mut self.entry_points {
            entry_point.nodes = kept_before(entry_point.nodes.start)..kept_before(entry_point.nodes.end);
        }
        self.nodes = nodes.nodes.into_iter().flatten().collect();
        self
    }
}

/// What two weights must have in common for their matmuls to cut an input into the same parts.
#[derive(Clone, Copy, PartialEq)]
struct StackShape {
    matrices: usize,
    columns: usize,
}

/// Nodes keep their places while a rule runs; a removed one leaves a hole. A rule gives `None` where it does not apply.
struct Nodes {
    nodes: Vec<Option<Node>>,
    writers: Vec<usize>,
    readers: Vec<Vec<usize>>,
    widths: Vec<usize>,
    stacks: Vec<StackShape>,
    outputs: Vec<Value>,
}

impl Nodes {
    fn index(&mut self) {
        self.readers.iter_mut().for_each(Vec::clear);
        for (place, node) in self.nodes.iter().enumerate() {
            let Some(node) = node else { continue };
            node.op.inputs().iter().for_each(|input| self.readers[input.0].push(place));
            node.outputs.iter().for_each(|output| self.writers[output.0] = place);
        }
    }

    fn op(&self, place: usize) -> Option<&Op> {
        Some(&self.nodes[place].as_ref()?.op)
    }

    /// The input and the stage of an element-wise node that has only one.
    fn single_stage(&self, place: usize) -> Option<(Value, Stage)> {
        let Op::Elementwise(Elementwise { input, stages }) = self.op(place)? else { return None };
        let [stage] = &stages[..] else { return None };
        Some((*input, stage.clone()))
    }

    fn matmul(&mut self, place: usize) -> Option<&mut MatMul> {
        if let Op::MatMul(matmul) = &mut self.nodes[place].as_mut()?.op { Some(matmul) } else { None }
    }

    /// The place of the node that writes exactly `values`, if each has only one use.
    fn private_writer(&self, values: &[Value]) -> Option<usize> {
        let place = self.writers[values[0].0];
        let private = values.iter().all(|&value| self.readers[value.0].len() == 1 && !self.outputs.contains(&value));
        (private && self.nodes[place].as_ref()?.outputs == values).then_some(place)
    }

    /// Puts the matmul that writes `products` in the place of their reader, if `absorb` can give it that work.
    fn absorb(&mut self, reader: usize, products: &[Value], absorb: impl FnOnce(&mut MatMul) -> bool) -> Option<()> {
        let writer = self.private_writer(products)?;
        let matmul = self.matmul(writer)?;
        if matmul.epilogue != Epilogue::Separate || !absorb(matmul) {
            return None;
        }
        self.nodes[reader].as_mut()?.op = self.nodes[writer].take()?.op;
        Some(())
    }

    fn bias(&mut self, place: usize) -> Option<()> {
        let (input, Stage::Add { scale: 1.0, operand: Operand::Vector(bias) }) = self.single_stage(place)? else {
            return None;
        };
        self.absorb(place, &[input], |matmul| {
            let free = matmul.matrices == Matrices::One && matmul.projections[0].bias.is_none();
            if free {
                matmul.projections[0].bias = Some(bias);
            }
            free
        })
    }

    fn residual(&mut self, place: usize) -> Option<()> {
        let (input, Stage::Add { scale, operand: Operand::Value(residual) }) = self.single_stage(place)? else {
            return None;
        };
        if self.widths[residual.0] != self.widths[input.0] {
            return None;
        }
        self.epilogue(place, &[input], Epilogue::Add { residual, scale })
    }

    fn gate(&mut self, place: usize) -> Option<()> {
        let (gate, Stage::Gate { gating, up }) = self.single_stage(place)? else { return None };
        self.epilogue(place, &[gate, up], Epilogue::Gated(gating))
    }

    fn epilogue(&mut self, reader: usize, products: &[Value], epilogue: Epilogue) -> Option<()> {
        self.absorb(reader, products, |matmul| {
            matmul.epilogue = epilogue;
            true
        })
    }

    /// Joins a matmul to its layer's first one with the same input, which it cuts into the same parts for the same
    /// matrices.
    fn siblings(&mut self, place: usize) -> Option<()> {
        let key = |op: &Op| match op {
            Op::MatMul(MatMul { input, norm: None, matrices, projections, epilogue: Epilogue::Separate }) => {
                Some((*input, *matrices, self.stacks[projections[0].weight.0]))
            }
            _ => None,
        };
        let own = key(self.op(place)?)?;
        let layer = |place: usize| self.nodes[place].as_ref().map(|node| node.layer);
        let is_sibling = |&&other: &&usize| {
            other < place && layer(other) == layer(place) && self.op(other).and_then(key) == Some(own)
        };
        let first = *self.readers[own.0.0].iter().find(is_sibling)?;
        let projections = std::mem::take(&mut self.matmul(place)?.projections);
        let outputs = self.nodes[place].take()?.outputs;
        self.matmul(first)?.projections.extend(projections);
        self.nodes[first].as_mut()?.outputs.extend(outputs);
        Some(())
    }

    /// Moves a norm into its readers, if all are matmuls that multiply it.
    fn norm(&mut self, place: usize) -> Option<()> {
        let Node { op: Op::Norm { input, norm }, outputs, .. } = self.nodes[place].clone()? else { return None };
        let normed = outputs[0];
        let readers = self.readers[outputs[0].0].clone();
        let takes_it = |&reader: &usize| match self.op(reader) {
            Some(op @ Op::MatMul(MatMul { norm: None, .. })) => !op.inputs()[1..].contains(&normed),
            _ => false,
        };
        if self.outputs.contains(&normed) || norm.gain.len() != self.widths[input.0] || !readers.iter().all(takes_it) {
            return None;
        }
        for reader in readers {
            let matmul = self.matmul(reader)?;
            matmul.input = input;
            matmul.norm = Some(norm.clone());
        }
        self.nodes[place] = None;
        Some(())
    }

    fn rope(&mut self, place: usize) -> Option<()> {
        let Op::Attention(mut attention) = self.op(place)?.clone() else { return None };
        let NewKv { key, value } = attention.new_kv?;
        let writers = [self.private_writer(&[attention.query])?, self.private_writer(&[key])?];
        let (Op::Rope { input: query, rope }, Op::Rope { input: key, rope: other }) =
            (self.op(writers[0])?, self.op(writers[1])?)
        else {
            return None;
        };
        if rope != other || attention.rope.is_some() {
            return None;
        }
        attention.query = *query;
        attention.new_kv = Some(NewKv { key: *key, value });
        attention.rope = Some(rope.clone());
        self.nodes[place].as_mut()?.op = Op::Attention(attention);
        writers.iter().for_each(|&writer| self.nodes[writer] = None);
        Some(())
    }

    /// Puts an element-wise node's stages before those of its only reader.
    fn chain(&mut self, place: usize) -> Option<()> {
        let Op::Elementwise(later) = self.op(place)? else { return None };
        let writer = self.private_writer(&[later.input])?;
        let Op::Elementwise(earlier) = self.op(writer)? else { return None };
        let stages = [&earlier.stages[..], &later.stages].concat();
        if stages.len() > Elementwise::MAX_STAGES {
            return None;
        }
        self.nodes[place].as_mut()?.op = Op::Elementwise(Elementwise { input: earlier.input, stages });
        self.nodes[writer] = None;
        Some(())
    }
}

#[test]
fn products_that_cut_their_input_differently_stay_apart() {
    let nodes = |columns: [usize; 2]| {
        let mut graph = crate::Builder::default();
        let input = graph.input("input", 16);
        let routes = graph.input("routes", 4);
        let zeros = vec![0; 512].into();
        let [left, right] = columns.map(|columns| {
            let weight = graph.weight(crate::Weight::new("", ingle_quant::Format::F32, [2, 4, columns], &zeros));
            graph.matmul(input, weight, Some(routes))
        });
        let output = graph.concat(left, right);
        graph.finish(output).fused().nodes.iter().filter(|node| matches!(node.op, Op::MatMul(_))).count()
    };
    assert_eq!([[16, 16], [8, 8], [16, 8]].map(nodes), [1, 1, 2]);
}

#[test]
fn element_wise_nodes_become_chains_up_to_an_output_and_within_their_entry_point() {
    let mut graph = crate::Builder::default();
    for name in ["first", "second"] {
        let input = graph.input("input", 4);
        let kept = [2.0; 2].into_iter().fold(input, |value, factor| graph.scale(value, factor));
        let last = [2.0; 5].into_iter().fold(kept, |value, factor| graph.scale(value, factor));
        graph.output("kept", kept);
        graph.output("last", last);
        graph.end_entry_point(name, None);
    }
    let graph = graph.into_graph().fused();
    let stages = |node: &Node| if let Op::Elementwise(op) = &node.op { op.stages.len() } else { 0 };
    assert_eq!(Vec::from_iter(graph.nodes.iter().map(stages)), [0, 2, 4, 1, 0, 2, 4, 1]);
    assert_eq!(graph.entry_points[1].nodes, 4..8);
}
