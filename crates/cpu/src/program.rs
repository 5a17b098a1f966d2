//! A compiled graph: runs its nodes in order, sharing each among the pool's threads.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use ingle_graph::{Elementwise, Error, Graph, Limits, MemoryPlan, Node, Op, Program, Step, Store, Value};

use crate::{
    attention::AttentionRunner,
    elementwise,
    gather::GatherRunner,
    matmul::MatMulRunner,
    memory::{Buffer, Disjoint, Entries},
    packed::Packed,
    pool::{Pool, lock},
    recurrent::Recurrence,
    rope::{RopeTables, Rotation},
    route::route,
    rows,
    simd::{Simd, vectorized},
    values::Values,
};

pub struct Compiled<S> {
    s: S,
    pool: Arc<Mutex<Pool>>,
    graph: Graph,
    entry_points: Vec<EntryPointState>,
    plan: MemoryPlan,
    memory: Buffer<f32>,
    matmul: MatMulRunner<S>,
    attention: AttentionRunner,
    recurrence: Recurrence,
    gather: GatherRunner,
    /// Each thread's scratch for the nodes that work row by row.
    scratch: Vec<Vec<f32>>,
}

/// What an entry point has to itself, beside its values, so that another can run while it is paused.
struct EntryPointState {
    limits: Limits,
    /// The stores that its nodes use.
    stores: Vec<Store>,
    rope_tables: RopeTables,
}

impl<S: Simd> Compiled<S> {
    pub fn boxed(
        s: S,
        pool: &Arc<Mutex<Pool>>,
        graph: &Graph,
        limits: Limits,
        free_bytes: usize,
    ) -> Result<Box<dyn Program>, Error> {
        let threads = &mut *lock(pool);
        let plan = MemoryPlan::new(graph, limits);
        let entry_points = graph.entry_points.iter().map(|entry_point| {
            let limits = entry_point.limits(limits);
            let rope_tables = RopeTables::new(&graph.nodes[entry_point.nodes.clone()], limits);
            EntryPointState { limits, stores: graph.stores(entry_point), rope_tables }
        });
        let scratch_len = graph.nodes.iter().map(|node| RowNode::scratch_len(graph, &node.op)).max().unwrap_or(0);
        Ok(Box::new(Self {
            s,
            pool: pool.clone(),
            graph: graph.without_weights(),
            entry_points: entry_points.collect(),
            memory: Buffer::new(plan.len, "a batch of tokens")?,
            plan,
            matmul: MatMulRunner::new(graph, limits, free_bytes, threads)?,
            attention: AttentionRunner::new(graph, limits, threads.threads())?,
            recurrence: Recurrence::new(graph, limits)?,
            gather: GatherRunner::new(graph, limits),
            scratch: (0..threads.threads()).map(|_| vec![0.0; scratch_len]).collect(),
        }))
    }

    fn entries(&mut self, store: Store) -> &mut Entries {
        match store {
            Store::States => &mut self.recurrence.states,
            _ => &mut self.attention.caches[store as usize].pages,
        }
    }

    /// Makes room in the stores for a step of an entry point, and computes its RoPE angles.
    fn begin(&mut self, entry_point: usize, step: &Step) -> Result<(), Error> {
        for store in Store::ALL {
            if self.entry_points[entry_point].stores.contains(&store) {
                self.entries(store).grow_to(step.needed(store))?;
            }
        }
        self.entry_points[entry_point].rope_tables.prepare(step, &mut lock(&self.pool));
        Ok(())
    }
}

impl<S: Simd> Program for Compiled<S> {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn submit(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        let entry_point = self.graph.entry_point_of(nodes.start);
        let limits = self.entry_points[entry_point].limits;
        assert!(step.tokens().len() <= limits.tokens && step.outputs().len() <= limits.outputs);
        if nodes.start == self.graph.entry_points[entry_point].nodes.start {
            self.begin(entry_point, step)?;
        }
        let s = self.s;
        let pool = &mut *lock(&self.pool);
        let rope_tables = &self.entry_points[entry_point].rope_tables;
        let values = Values { graph: &self.graph, step, plan: &self.plan, memory: Disjoint::new(&mut self.memory) };
        for Node { op, outputs, .. } in &self.graph.nodes[nodes] {
            match op {
                Op::Input | Op::Keep { .. } => {}
                Op::MatMul(matmul) => self.matmul.run(s, pool, matmul, outputs, &values),
                Op::Attention(op) => {
                    self.attention.run(s, pool, op, outputs[0], rope_tables.rotation(op.rope.as_ref()), &values)
                }
                Op::KvAppend(op) => self.attention.append(s, pool, *op, Rotation::default(), &values),
                Op::Convolution(op) => self.recurrence.convolve(s, pool, op, outputs[0], &values),
                Op::LinearRecurrence(op) => self.recurrence.recur(s, pool, op, outputs[0], &values),
                Op::Gather { input, selection } => self.gather.run(pool, *input, *selection, outputs[0], &values),
                op => {
                    let weights = &self.matmul.packed;
                    let node = RowNode { op, output: outputs[0], values: &values, weights, rope_tables };
                    pool.share_with(&mut self.scratch, values.rows(node.output), |rows, scratch| {
                        rows.for_each(|row| node.run(s, row, scratch));
                    });
                }
            }
        }
        Ok(self.matmul.packed.files.check_unchanged()?)
    }

    fn write(&mut self, value: Value, rows: &[f32]) -> Result<(), Error> {
        self.memory[self.plan.offsets[value.0]..][..rows.len()].copy_from_slice(rows);
        Ok(())
    }

    fn read(&mut self, step: &Step, value: Value) -> Result<&[f32], Error> {
        let len = step.count(self.graph.values[value.0].rows) * self.graph.width(value);
        Ok(&self.memory[self.plan.offsets[value.0]..][..len])
    }

    fn copy(&mut self, store: Store, from: u32, to: u32) -> Result<(), Error> {
        self.entries(store).copy(from as usize, to as usize)
    }

    fn truncate(&mut self, store: Store, entries: usize) -> Result<(), Error> {
        self.entries(store).truncate(entries);
        Ok(())
    }

    fn save(&mut self, store: Store, entry: u32, out: &mut [u8]) -> Result<(), Error> {
        match store {
            Store::States => self.recurrence.save(entry as usize, out),
            _ => self.attention.caches[store as usize].save_page(entry as usize, out),
        }
    }

    fn load(&mut self, store: Store, entry: u32, bytes: &[u8]) -> Result<(), Error> {
        match store {
            Store::States => self.recurrence.load(entry as usize, bytes),
            _ => self.attention.caches[store as usize].load_page(entry as usize, bytes),
        }
    }
}

/// A node that works row by row, in one step.
struct RowNode<'a> {
    op: &'a Op,
    output: Value,
    values: &'a Values<'a>,
    weights: &'a Packed,
    rope_tables: &'a RopeTables,
}

impl RowNode<'_> {
    /// The elements of scratch that a row of `op` takes.
    fn scratch_len(graph: &Graph, op: &Op) -> usize {
        match *op {
            Op::Route { scores, .. } => 3 * graph.width(scores),
            Op::Elementwise(Elementwise { input, .. }) => graph.width(input),
            _ => 0,
        }
    }

    fn run<S: Simd>(&self, s: S, row: usize, scratch: &mut [f32]) {
        let &Self { op, output, values, weights, rope_tables } = self;
        let of = |value: &Value| values.row(*value, row);
        // SAFETY: each row is one task's.
        let out = unsafe { values.output(output).part(row * values.width(output), values.width(output)) };
        match op {
            Op::Embed { table, by } => vectorized!(s, weights.decode_row(*table, values.step.index(*by, row), out)),
            Op::Elementwise(op) => elementwise::chain(s, op, values, row, scratch, out),
            Op::Slice { input, runs } => rows::concatenate(runs.iter().map(|run| &of(input)[run.clone()]), out),
            Op::Concat { left, right } => rows::concatenate([of(left), of(right)], out),
            Op::Norm { input, norm } => vectorized!(s, {
                for (part, out) in of(input).chunks(norm.gain.len()).zip(out.chunks_mut(norm.gain.len())) {
                    rows::norm(s, part, norm, out);
                }
            }),
            Op::Route { scores, routing, .. } => vectorized!(s, route(s, of(scores), routing, scratch, out)),
            Op::Sum { input, routes } => vectorized!(s, rows::sum(of(input), routes.as_ref().map(of), out)),
            Op::Rope { input, rope } => {
                out.copy_from_slice(of(input));
                vectorized!(s, rope_tables.rotation(Some(rope)).apply(row, out));
            }
            Op::Input
            | Op::Keep { .. }
            | Op::Gather { .. }
            | Op::MatMul(_)
            | Op::Attention(_)
            | Op::KvAppend(_)
            | Op::Convolution(_)
            | Op::LinearRecurrence(_) => unreachable!("these are not row by row"),
        }
    }
}
