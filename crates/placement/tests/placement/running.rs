//! A split program does what a whole one does.

use std::{collections::HashSet, ops::Range};

use ingle_graph::{Backend, Error, Graph, Limits, Op, Program, Reference, Step, Store, Value};
use ingle_placement::{Device, PlacementOptions, Placer};

use crate::{
    LIMITS, Machine, Spy, last,
    model::{Design, VOCABULARY, WIDTH},
};

/// The reference, which holds its caller to the rules that real devices need because they reuse memory.
struct Strict;

struct Checked {
    inner: Box<dyn Program>,
    done: usize,
    written: HashSet<Value>,
}

impl Backend for Strict {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
        Ok(Box::new(Checked { inner: Reference.compile(graph, limits)?, done: 0, written: HashSet::new() }))
    }
}

impl Program for Checked {
    fn graph(&self) -> &Graph {
        self.inner.graph()
    }

    fn run_nodes(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        let graph = self.inner.graph();
        assert_eq!(nodes.start, self.done % graph.nodes.len());
        for node in graph.nodes[nodes.clone()].iter().filter(|node| matches!(node.op, Op::Input)) {
            assert!(self.written.remove(&node.outputs[0]) || step.count(graph.values[node.outputs[0].0].rows) == 0);
        }
        self.done = nodes.end;
        self.inner.run_nodes(step, nodes)
    }

    fn write(&mut self, value: Value, rows: &[f32]) -> Result<(), Error> {
        let nodes = &self.graph().nodes;
        let mut next = nodes[self.done % nodes.len()..].iter().take_while(|node| matches!(node.op, Op::Input));
        assert!(next.any(|node| node.outputs == [value]));
        self.written.insert(value);
        self.inner.write(value, rows)
    }

    fn read(&mut self, step: &Step, value: Value) -> Result<&[f32], Error> {
        let (before, after) = self.graph().nodes.split_at(self.done);
        let is_kept = value == self.graph().output || after.iter().any(|node| node.op.inputs().contains(&value));
        let writer = before.iter().position(|node| node.outputs.contains(&value)).expect("it has been computed");
        assert!(is_kept || before[writer + 1..].iter().all(|node| node.outputs.is_empty()));
        self.inner.read(step, value)
    }

    fn copy(&mut self, store: Store, from: u32, to: u32) -> Result<(), Error> {
        self.inner.copy(store, from, to)
    }

    fn save(&mut self, store: Store, entry: u32, out: &mut [u8]) -> Result<(), Error> {
        self.inner.save(store, entry, out)
    }

    fn load(&mut self, store: Store, entry: u32, bytes: &[u8]) -> Result<(), Error> {
        self.inner.load(store, entry, bytes)
    }
}

type History = (Vec<(Value, Vec<f32>)>, Vec<Vec<u8>>);

/// Every value of three steps, the second of which wants no result, and then every store.
fn history(backend: &dyn Backend, graph: &Graph, observed: bool) -> History {
    let mut program = backend.compile(graph, LIMITS).unwrap();
    let mut values = Vec::new();
    let outputs = Vec::from_iter(graph.nodes.iter().filter(|node| node.outputs.is_empty()));
    let tokens = Vec::from_iter((0..30).map(|index| index * 7 % VOCABULARY as u32));
    for (rows, wanted) in [(0..20, 3), (20..29, 0), (29..30, 1)] {
        let mut step = Step::default();
        step.push(&tokens[rows.clone()], rows.start, &[1, 0], wanted);
        if matches!(graph.nodes[0].op, Op::Input) {
            let elements = (rows.start * WIDTH..rows.end * WIDTH).map(|index| (index as f32).cos());
            program.write(graph.nodes[0].outputs[0], &Vec::from_iter(elements)).unwrap();
        }
        if observed {
            program.run_observed(&step, Some(&mut |value, rows| values.push((value, rows.to_vec())))).unwrap();
            continue;
        }
        let pause = graph.nodes.len() - outputs.len();
        program.run_nodes(&step, 0..pause).unwrap();
        for value in outputs.iter().flat_map(|node| node.op.inputs()).chain([graph.output]) {
            values.push((value, program.read(&step, value).unwrap().to_vec()));
        }
        program.run_nodes(&step, pause..graph.nodes.len()).unwrap();
    }
    let saved = [Store::Pages, Store::WindowPages, Store::States].map(|store| {
        let mut bytes = vec![0; graph.stored_bytes(store)];
        program.copy(store, 1, 2).and_then(|()| program.save(store, 2, &mut bytes)).unwrap();
        program.load(store, 3, &bytes).unwrap();
        bytes.fill(0);
        program.save(store, 3, &mut bytes).map(|()| bytes).unwrap()
    });
    (values, saved.into())
}

#[test]
fn every_value_and_saved_entry_is_the_whole_graphs() {
    for graph in [false, true].map(|all| Design { tied: all, shares_a_cache: all, has_ports: all }.graph()) {
        for observed in [false, true] {
            let expected = history(&Reference, &graph, observed);
            assert!(expected.0.iter().flat_map(|(_, rows)| rows).all(|element| element.is_finite()));
            for (devices, layers, cpu_moe_layers) in [(1, 1, 0), (1, 4, 0), (1, 7, 6), (2, 7, 0), (2, 6, 4), (3, 7, 6)]
            {
                let device = |_| Device { name: "strict".into(), backend: Box::new(Strict), free: None };
                let placer = Placer::new(
                    Strict,
                    (0..devices).map(device).collect(),
                    PlacementOptions { cpu_moe_layers, ..last(layers) },
                );
                assert!(
                    history(&placer, &graph, observed) == expected,
                    "{devices} {layers} {cpu_moe_layers} {observed}"
                );
            }
            for pattern in ["up_exps", "down_exps"] {
                let device = Device { name: "strict".into(), backend: Box::new(Strict), free: None };
                let options = PlacementOptions { cpu_tensors: vec![pattern.parse().unwrap()], ..last(7) };
                assert!(
                    history(&Placer::new(Strict, vec![device], options), &graph, observed) == expected,
                    "{pattern}"
                );
            }
        }
    }
}

#[test]
fn the_conformance_suite_passes_with_every_other_node_on_the_cpu() {
    let picky = Spy { refuses: |_, node| node.outputs[0].0 % 2 == 1, ..Spy::default() };
    let Machine { placer, spies } = Machine::of(&picky, &[None], PlacementOptions::default());
    let outcomes = ingle_conformance::run(&[&placer]).remove(0);
    for outcome in &outcomes {
        assert_eq!(outcome.result.as_ref().err(), None, "{}", outcome.name);
    }
    assert!(spies.iter().all(|spy| spy.graphs.lock().unwrap().len() > outcomes.len()));
}
