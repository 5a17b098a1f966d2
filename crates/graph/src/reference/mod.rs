//! The definition of every op, in plain loops. Back ends are tested against it; nothing here is meant to be fast.

mod attention;
mod recurrent;
mod rows;

use std::{collections::HashMap, ops::Range};

use rows::{activated, add, dot, gated, normed, rotated, route, weighted_sum};

use crate::{
    Backend, Elementwise, Epilogue, Error, Graph, Limits, MatMul, Matrices, Op, Operand, Program, Selection, Stage,
    Step, Store, Value,
};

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

    fn submit(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        for place in nodes {
            let node = self.graph.nodes[place].clone();
            match &node.op {
                Op::Attention(op) => {
                    if let Some(new_kv) = op.new_kv {
                        self.append_kv(new_kv, op.cache, op.rope.as_ref(), step);
                    }
                }
                Op::KvAppend(op) => self.append_kv(op.new_kv, op.cache, None, step),
                _ => {}
            }
            for (index, &output) in node.outputs.iter().enumerate() {
                let rows = 0..step.count(self.graph.values[output.0].rows);
                self.values[output.0] = match &node.op {
                    Op::Input => continue,
                    Op::Gather { input, selection } => self.gather(*input, *selection, step),
                    Op::Convolution(op) => self.scan(op.state, step, |own, state, row| own.convolve(op, state, row)),
                    Op::LinearRecurrence(op) => self.scan(op.state, step, |own, state, row| own.recur(op, state, row)),
                    op => rows.map(|row| self.row(op, index, self.graph.width(output), step, row)).collect(),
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

    fn gather(&self, input: Value, selection: Selection, step: &Step) -> Vec<Row> {
        let zeros = vec![0.0; self.graph.width(input)];
        let mut parts = Vec::new();
        selection.sources(step, |source| parts.push(source.map_or(&zeros[..], |row| &self.values[input.0][row])));
        parts.chunks(selection.parts()).map(|parts| parts.concat()).collect()
    }

    /// One row of one of an op's outputs, which has `width` elements.
    fn row(&self, op: &Op, output: usize, width: usize, step: &Step, row: usize) -> Row {
        let of = |value: &Value| &self.values[value.0][row][..];
        match op {
            Op::Embed { table, by } => self.graph.weights[table.0].decode_row(0, step.index(*by, row)),
            Op::Elementwise(elementwise) => self.elementwise(elementwise, row),
            Op::Slice { input, runs } => runs.iter().flat_map(|run| &of(input)[run.clone()]).copied().collect(),
            Op::Concat { left, right } => [of(left), of(right)].concat(),
            Op::Norm { input, norm } => normed(of(input), Some(norm)),
            Op::Rope { input, rope } => rotated(of(input), Some(rope), step, row),
            Op::Route { scores, used, routing } => route(of(scores), *used, routing),
            Op::Sum { input, routes } => {
                let parts = of(input).chunks(width);
                match routes {
                    Some(routes) => weighted_sum(&of(routes)[parts.len()..], parts),
                    None => weighted_sum(&vec![1.0; parts.len()], parts),
                }
            }
            Op::MatMul(matmul) => match matmul.epilogue {
                Epilogue::Separate => self.product(matmul, output, row),
                Epilogue::Gated(gating) => gated(&self.product(matmul, 0, row), &self.product(matmul, 1, row), gating),
                Epilogue::Add { residual, scale } => add(of(&residual), &self.product(matmul, 0, row), scale),
            },
            Op::Attention(attention) => self.attend(attention, step, row),
            Op::Input
            | Op::Keep { .. }
            | Op::Gather { .. }
            | Op::KvAppend(_)
            | Op::Convolution(_)
            | Op::LinearRecurrence(_) => {
                unreachable!("these are not row by row")
            }
        }
    }

    fn elementwise(&self, Elementwise { input, stages }: &Elementwise, row: usize) -> Row {
        let mut x = self.values[input.0][row].clone();
        for stage in stages {
            x = match stage {
                Stage::Activate(activation) => x.iter().map(|&x| activated(x, *activation)).collect(),
                Stage::Multiply(operand) => {
                    x.iter().zip(self.operand(operand, row, x.len())).map(|(x, y)| x * y).collect()
                }
                Stage::Add { scale, operand } => add(&self.operand(operand, row, x.len()), &x, *scale),
                Stage::Gate { gating, up } => gated(&x, &self.values[up.0][row], *gating),
            };
        }
        x
    }

    /// An operand's element for each of a row's `width` columns.
    fn operand(&self, operand: &Operand, row: usize, width: usize) -> Row {
        match operand {
            Operand::Constant(constant) => vec![*constant; width],
            Operand::Vector(vector) => vector.to_vec(),
            Operand::PerExpert { vectors, routes } => {
                let experts = &self.values[routes.0][row][..self.graph.width(*routes) / 2];
                let part = width / experts.len();
                experts.iter().flat_map(|&expert| &vectors[expert as usize * part..][..part]).copied().collect()
            }
            Operand::Value(value) => {
                let elements = &self.values[value.0][row];
                (0..width).map(|column| elements[column / (width / elements.len())]).collect()
            }
        }
    }

    fn product(&self, matmul: &MatMul, projection: usize, row: usize) -> Row {
        let projection = &matmul.projections[projection];
        let weight = &self.graph.weights[projection.weight.0];
        let input = normed(&self.values[matmul.input.0][row], matmul.norm.as_ref());
        let mut product = Vec::new();
        for (slot, input) in (0..self.graph.matrices_used(matmul)).zip(input.chunks(weight.columns).cycle()) {
            let matrix = match matmul.matrices {
                Matrices::Routed(routes) => self.values[routes.0][row][slot] as usize,
                Matrices::One | Matrices::Batched(_) => slot,
            };
            product.extend((0..weight.rows).map(|index| dot(&weight.decode_row(matrix, index), input) as f32));
        }
        match &projection.bias {
            Some(bias) => add(&product, bias, 1.0),
            None => product,
        }
    }
}
