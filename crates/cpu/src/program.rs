//! A compiled graph: runs its nodes in order, sharing each among the pool's threads.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use ingle_graph::{Error, Graph, Limits, MemoryPlan, Op, Program, Step, Store, Value};

use crate::{
    attention::AttentionRunner,
    matmul::MatMulRunner,
    memory::{Buffer, Disjoint},
    packed::Packed,
    pool::{Pool, lock},
    recurrent::Recurrence,
    rope::RopeTables,
    route::route,
    rows,
    simd::{Simd, vectorized},
    values::Values,
};

pub struct Compiled<S> {
    s: S,
    pool: Arc<Mutex<Pool>>,
    graph: Graph,
    limits: Limits,
    plan: MemoryPlan,
    memory: Buffer<f32>,
    matmul: MatMulRunner<S>,
    attention: AttentionRunner,
    recurrence: Recurrence,
    rope_tables: RopeTables,
    /// Each thread's scratch for routing.
    scratch: Vec<Vec<f32>>,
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
        let experts =
            graph.nodes.iter().map(|node| if let Op::Route { scores, .. } = node.op { graph.width(scores) } else { 0 });
        Ok(Box::new(Self {
            s,
            pool: pool.clone(),
            graph: graph.without_weights(),
            limits,
            memory: Buffer::new(plan.len, "a batch of tokens")?,
            plan,
            matmul: MatMulRunner::new(graph, limits, free_bytes, threads)?,
            attention: AttentionRunner::new(graph, limits, threads.threads()),
            recurrence: Recurrence::new(graph, limits)?,
            rope_tables: RopeTables::new(graph, limits),
            scratch: vec![vec![0.0; 3 * experts.max().unwrap_or(0)]; threads.threads()],
        }))
    }
}

impl<S: Simd> Program for Compiled<S> {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn run_nodes(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        assert!(step.tokens().len() <= self.limits.tokens && step.outputs().len() <= self.limits.outputs);
        let s = self.s;
        let pool = &mut *lock(&self.pool);
        if nodes.start == 0 {
            for store in Store::ALL {
                let entries = match store {
                    Store::States => &mut self.recurrence.states,
                    _ => &mut self.attention.caches[store as usize].pages,
                };
                entries.grow_to(step.needed(store))?;
            }
            self.rope_tables.prepare(step, pool);
        }
        let values = Values { graph: &self.graph, step, plan: &self.plan, memory: Disjoint::new(&mut self.memory) };
        for node in &self.graph.nodes[nodes] {
            let Some(&output) = node.outputs.first() else { continue };
            match &node.op {
                Op::Input => {}
                Op::MatMul(matmul) => self.matmul.run(s, pool, matmul, &node.outputs, &values),
                Op::Attention(op) => {
                    self.attention.run(s, pool, op, output, self.rope_tables.rotation(op.rope.as_ref()), &values)
                }
                Op::Convolution(op) => self.recurrence.convolve(s, pool, op, output, &values),
                Op::Delta(op) => self.recurrence.delta(s, pool, op, output, &values),
                op => pool.share_with(&mut self.scratch, values.rows(output), |rows, scratch| {
                    let node = RowNode {
                        op,
                        output,
                        values: &values,
                        weights: &self.matmul.packed,
                        rope_tables: &self.rope_tables,
                    };
                    rows.for_each(|row| node.run(s, row, scratch));
                }),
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
        match store {
            Store::States => self.recurrence.states.copy(from as usize, to as usize),
            _ => self.attention.caches[store as usize].pages.copy(from as usize, to as usize),
        }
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
    fn run<S: Simd>(&self, s: S, row: usize, scratch: &mut [f32]) {
        let &Self { op, output, values, weights, rope_tables } = self;
        let step = values.step;
        let of = |value: &Value| values.row(*value, row);
        // SAFETY: each row is one task's.
        let out = unsafe { values.output(output).part(row * values.width(output), values.width(output)) };
        vectorized!(
            s,
            match op {
                Op::Embed { table, by } => weights.decode_row(*table, step.index(*by, row), out),
                Op::Activate { input, activation } => rows::activate(s, of(input), *activation, out),
                Op::Select { input } => out.copy_from_slice(values.row(*input, step.outputs()[row])),
                Op::Scale { input, factor } => rows::scale(s, of(input), *factor, out),
                Op::Bias { input, bias, routes } => {
                    let experts = routes.as_ref().map_or(&[0.0][..], |routes| &of(routes)[..of(routes).len() / 2]);
                    let part = out.len() / experts.len();
                    for ((input, out), &expert) in of(input).chunks(part).zip(out.chunks_mut(part)).zip(experts) {
                        rows::add(s, input, &bias[expert as usize * part..], 1.0, out);
                    }
                }
                Op::Add { left, right, scale } => rows::add(s, of(left), of(right), *scale, out),
                Op::Multiply { left, right } => rows::multiply(s, of(left), of(right), out),
                Op::Slice { input, runs } => rows::concatenate(runs.iter().map(|run| &of(input)[run.clone()]), out),
                Op::Concat { left, right } => rows::concatenate([of(left), of(right)], out),
                Op::Gated { gate, up, gating } => rows::gate(s, of(gate), of(up), *gating, out),
                Op::Norm { input, norm } => {
                    for (part, out) in of(input).chunks(norm.gain.len()).zip(out.chunks_mut(norm.gain.len())) {
                        rows::norm(s, part, norm, out);
                    }
                }
                Op::Route { scores, routing, .. } => route(s, of(scores), routing, scratch, out),
                Op::Combine { experts, routes } => rows::combine(of(experts), of(routes), out),
                Op::Rope { input, rope } => {
                    out.copy_from_slice(of(input));
                    rope_tables.rotation(Some(rope)).apply(row, out);
                }
                Op::Input
                | Op::Output { .. }
                | Op::MatMul(_)
                | Op::Attention(_)
                | Op::Convolution(_)
                | Op::Delta(_) => {
                    unreachable!("these are not row by row")
                }
            }
        );
    }
}
