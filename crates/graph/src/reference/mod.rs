//! The definition of every op, in plain loops. Back ends are tested against it; nothing here is meant to be fast.

mod attention;
mod recurrent;
mod rows;

use std::{collections::HashMap, ops::Range};

use rows::{activated, add, dot, gated, normed, rotated, route, weighted_sum};

use crate::{Backend, Epilogue, Error, Graph, Limits, MatMul, Op, Program, Step, Store, Value};

/// The reference interpreter. It decodes weights to floats, sums in `f64`, and never quantizes activations.
pub struct Reference;

impl Backend for Reference {
    fn compile(&self, graph: &Graph, _: Limits) -> Result<Box<dyn Program>, Error> {
        let values = vec![Vec::new(); graph.values.len()];
        Ok(Box::new(Interpreter { graph: graph.clone(), values, stored: HashMap::new(), result: Vec::new() }))
    }
}

type Row = Vec<f32>;

struct Interpreter {
    graph: Graph,
    values: Vec<Vec<Row>>,
    /// Each entry, as it is saved.
    stored: HashMap<(Store, usize), Vec<u8>>,
    result: Vec<f32>,
}

impl Program for Interpreter {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn run_nodes(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        for place in nodes {
            let node = self.graph.nodes[place].clone();
            if let Op::Attention(attention) = &node.op {
                self.append_kv(attention, step);
            }
            for (index, &output) in node.outputs.iter().enumerate() {
                let rows = 0..step.count(self.graph.values[output.0].rows);
                self.values[output.0] = match &node.op {
                    Op::Input => continue,
                    Op::Convolution(op) => self.scan(op.state, step, |own, state, row| own.convolve(op, state, row)),
                    Op::Delta(op) => self.scan(op.state, step, |own, state, row| own.delta(op, state, row)),
                    op => rows.map(|row| self.row(op, index, step, row)).collect(),
                };
            }
        }
        Ok(())
    }

    fn write(&mut self, value: Value, rows: &[f32]) -> Result<(), Error> {
        self.values[value.0] = rows.chunks(self.graph.width(value)).map(Row::from).collect();
        Ok(())
    }

    fn read(&mut self, _: &Step, value: Value) -> Result<&[f32], Error> {
        self.result = self.values[value.0].concat();
        Ok(&self.result)
    }

    fn copy(&mut self, store: Store, from: u32, to: u32) -> Result<(), Error> {
        let bytes = self.entry(store, from as usize).to_vec();
        self.load(store, to, &bytes)
    }

    fn save(&mut self, store: Store, entry: u32, out: &mut [u8]) -> Result<(), Error> {
        out.copy_from_slice(self.entry(store, entry as usize));
        Ok(())
    }

    fn load(&mut self, store: Store, entry: u32, bytes: &[u8]) -> Result<(), Error> {
        self.entry(store, entry as usize).copy_from_slice(bytes);
        Ok(())
    }
}

impl Interpreter {
    fn entry(&mut self, store: Store, entry: usize) -> &mut [u8] {
        self.stored.entry((store, entry)).or_insert_with(|| vec![0; self.graph.stored_bytes(store)])
    }

    /// One row of one of an op's outputs.
    fn row(&self, op: &Op, output: usize, step: &Step, row: usize) -> Row {
        let of = |value: &Value| &self.values[value.0][row][..];
        match op {
            Op::Embed { table, by } => self.graph.weights[table.0].decode_row(0, step.index(*by, row)),
            Op::Activate { input, activation } => of(input).iter().map(|&x| activated(x, *activation)).collect(),
            Op::Select { input } => self.values[input.0][step.outputs()[row]].clone(),
            Op::Scale { input, factor } => of(input).iter().map(|x| x * factor).collect(),
            Op::Bias { input, bias, routes: None } => add(of(input), bias, 1.0),
            Op::Bias { input, bias, routes: Some(routes) } => {
                let part = of(input).len() / (of(routes).len() / 2);
                let biased = |(input, &expert): (&[f32], &f32)| add(input, &bias[expert as usize * part..], 1.0);
                of(input).chunks(part).zip(of(routes)).flat_map(biased).collect()
            }
            Op::Multiply { left, right } => {
                let run = of(left).len() / of(right).len();
                of(left).iter().enumerate().map(|(column, x)| x * of(right)[column / run]).collect()
            }
            Op::Slice { input, runs } => runs.iter().flat_map(|run| &of(input)[run.clone()]).copied().collect(),
            Op::Concat { left, right } => [of(left), of(right)].concat(),
            Op::Add { left, right, scale } => add(of(left), of(right), *scale),
            Op::Gated { gate, up, gating } => gated(of(gate), of(up), *gating),
            Op::Norm { input, norm } => normed(of(input), Some(norm)),
            Op::Rope { input, rope } => rotated(of(input), Some(rope), step, row),
            Op::Route { scores, used, routing } => route(of(scores), *used, routing),
            Op::Combine { experts, routes } => {
                let weights = &of(routes)[of(routes).len() / 2..];
                weighted_sum(weights, of(experts).chunks(of(experts).len() / weights.len()))
            }
            Op::MatMul(matmul) => match matmul.epilogue {
                Epilogue::Separate => self.product(matmul, output, row),
                Epilogue::Gated(gating) => gated(&self.product(matmul, 0, row), &self.product(matmul, 1, row), gating),
                Epilogue::Add { left, scale } => add(of(&left), &self.product(matmul, 0, row), scale),
            },
            Op::Attention(attention) => self.attend(attention, step, row),
            Op::Input | Op::Output { .. } | Op::Convolution(_) | Op::Delta(_) => {
                unreachable!("these are not row by row")
            }
        }
    }

    fn product(&self, matmul: &MatMul, projection: usize, row: usize) -> Row {
        let projection = &matmul.projections[projection];
        let weight = &self.graph.weights[projection.weight.0];
        let input = normed(&self.values[matmul.input.0][row], matmul.norm.as_ref());
        let mut product = Vec::new();
        for (slot, input) in (0..self.graph.experts_used(matmul)).zip(input.chunks(weight.columns).cycle()) {
            let matrix = matmul.routes.map_or(0, |routes| self.values[routes.0][row][slot] as usize);
            product.extend((0..weight.rows).map(|index| dot(&weight.decode_row(matrix, index), input) as f32));
        }
        match &projection.bias {
            Some(bias) => add(&product, bias, 1.0),
            None => product,
        }
    }
}
