//! A compiled graph: runs its nodes in order, sharing each among the pool's threads.

use std::sync::{Arc, Mutex};

use ingle_graph::{Error, Graph, Limits, MemoryPlan, Observer, Op, Program, Step, Value};

use crate::{
    angles::Angles,
    attention::Attender,
    matmul::Multiplier,
    memory::{Buffer, Disjoint},
    pool::{Pool, lock},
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
    multiplier: Multiplier<S>,
    attender: Attender,
    angles: Angles,
}

impl<S: Simd> Compiled<S> {
    pub fn boxed(s: S, pool: &Arc<Mutex<Pool>>, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
        let threads = &mut *lock(pool);
        let plan = MemoryPlan::new(graph, limits);
        Ok(Box::new(Self {
            s,
            pool: pool.clone(),
            // Without its weights, the graph does not keep the model's file open.
            graph: Graph { weights: Vec::new(), ..graph.clone() },
            limits,
            memory: Buffer::new(plan.len, "a batch of tokens")?,
            plan,
            multiplier: Multiplier::new(graph, limits, threads)?,
            attender: Attender::new(graph, limits, threads.threads()),
            angles: Angles::new(graph, limits),
        }))
    }
}

impl<S: Simd> Program for Compiled<S> {
    fn run_observed(&mut self, step: &Step, mut observer: Option<&mut Observer>) -> Result<&[f32], Error> {
        assert!(step.tokens().len() <= self.limits.tokens && step.outputs().len() <= self.limits.outputs);
        let (s, pool) = (self.s, &mut *lock(&self.pool));
        self.attender.cache.grow_to(step.pages_needed())?;
        self.angles.prepare(step, pool);
        let values = Values { graph: &self.graph, step, plan: &self.plan, memory: Disjoint::new(&mut self.memory) };
        for node in &self.graph.nodes {
            let output = node.outputs[0];
            match &node.op {
                Op::MatMul(matmul) => self.multiplier.run(s, pool, matmul, &node.outputs, &values),
                Op::Attention(op) => {
                    self.attender.run(s, pool, op, output, self.angles.rotation(op.rope.as_ref()), &values)
                }
                op => pool.share(values.rows(output), |rows| {
                    rows.for_each(|row| run_row(s, op, output, row, &values, &self.multiplier, &self.angles));
                }),
            }
            if let Some(observer) = &mut observer {
                node.outputs.iter().for_each(|&output| observer(output, values.read(output)));
            }
        }
        let len = values.read(self.graph.output).len();
        Ok(&self.memory[self.plan.offsets[self.graph.output.0]..][..len])
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<(), Error> {
        self.attender.cache.copy_page(from as usize, to as usize)
    }

    fn page_bytes(&self) -> usize {
        self.graph.page_bytes()
    }

    fn save_page(&mut self, page: u32, out: &mut [u8]) {
        self.attender.cache.save_page(page as usize, out);
    }

    fn load_page(&mut self, page: u32, bytes: &[u8]) -> Result<(), Error> {
        self.attender.cache.load_page(page as usize, bytes)
    }
}

/// One row of an op that works row by row.
fn run_row<S: Simd>(
    s: S,
    op: &Op,
    output: Value,
    row: usize,
    values: &Values,
    weights: &Multiplier<S>,
    angles: &Angles,
) {
    let (step, packed, of) = (values.step, &weights.packed, |value: &Value| values.row(*value, row));
    // SAFETY: each row is one task's.
    let out = unsafe { values.output(output).part(row * values.width(output), values.width(output)) };
    vectorized!(
        s,
        match op {
            Op::Embed { table, by } => packed.decode_row(&packed.layouts[table.0], step.index(*by, row), out),
            Op::Activate { input, activation } => rows::activate(s, of(input), *activation, out),
            Op::Select { input } => out.copy_from_slice(values.row(*input, step.outputs()[row])),
            Op::Scale { input, factor } => rows::scale(s, of(input), *factor, out),
            Op::Bias { input, bias } => rows::add(s, of(input), bias, 1.0, out),
            Op::Add { left, right, scale } => rows::add(s, of(left), of(right), *scale, out),
            Op::Gated { gate, up } => rows::gated(s, of(gate), of(up), out),
            Op::Norm { input, norm } => rows::norm(s, of(input), norm, out),
            Op::Route { scores, .. } => rows::route(s, of(scores), out),
            Op::Combine { experts, routes } => rows::combine(of(experts), of(routes), out),
            Op::Rope { input, rope } => {
                out.copy_from_slice(of(input));
                angles.rotation(Some(rope)).apply(row, out);
            }
            Op::MatMul(_) | Op::Attention(_) => unreachable!("these share out their own work"),
        }
    );
}
