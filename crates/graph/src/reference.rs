//! The definition of every op, in plain loops. Back ends are tested against it; nothing here is meant to be fast.

use std::collections::HashMap;

use crate::{
    Activation, Attention, Backend, CacheShape, Error, Finish, Graph, Limits, MatMul, Norm, Observer, Op, PAGE_TOKENS,
    Program, Rope, Step, Value, encode_cached, spread,
};

/// The reference interpreter. It decodes weights to floats, sums in `f64`, and never quantizes activations.
pub struct Reference;

impl Backend for Reference {
    fn compile(&self, graph: &Graph, _: Limits) -> Result<Box<dyn Program>, Error> {
        let values = vec![Vec::new(); graph.values.len()];
        Ok(Box::new(Interpreter { graph: graph.clone(), values, cache: HashMap::new(), result: Vec::new() }))
    }
}

type Row = Vec<f32>;

struct Interpreter {
    graph: Graph,
    values: Vec<Vec<Row>>,
    /// Each page, as it is saved.
    cache: HashMap<usize, Vec<u8>>,
    result: Vec<f32>,
}

impl Program for Interpreter {
    fn run_observed(&mut self, step: &Step, mut observer: Option<&mut Observer>) -> Result<&[f32], Error> {
        for node in self.graph.nodes.clone() {
            if let Op::Attention(attention) = &node.op {
                self.remember(attention, step);
            }
            for (index, &output) in node.outputs.iter().enumerate() {
                let rows = 0..step.count(self.graph.values[output.0].rows);
                self.values[output.0] = rows.map(|row| self.row(&node.op, index, step, row)).collect();
                if let Some(observer) = &mut observer {
                    observer(output, &self.values[output.0].concat());
                }
            }
        }
        self.result = self.values[self.graph.output.0].concat();
        Ok(&self.result)
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<(), Error> {
        let bytes = self.page(from as usize).to_vec();
        self.load_page(to, &bytes)
    }

    fn page_bytes(&self) -> usize {
        self.graph.page_bytes()
    }

    fn save_page(&mut self, page: u32, out: &mut [u8]) {
        out.copy_from_slice(self.page(page as usize));
    }

    fn load_page(&mut self, page: u32, bytes: &[u8]) -> Result<(), Error> {
        self.page(page as usize).copy_from_slice(bytes);
        Ok(())
    }
}

impl Interpreter {
    /// One row of one of an op's outputs.
    fn row(&self, op: &Op, output: usize, step: &Step, row: usize) -> Row {
        let of = |value: &Value| &self.values[value.0][row][..];
        match op {
            Op::Embed { table, by } => self.graph.weights[table.0].decode_row(0, step.index(*by, row)),
            Op::Activate { input, activation } => {
                of(input).iter().map(|&x| activated(x.into(), *activation) as f32).collect()
            }
            Op::Select { input } => self.values[input.0][step.outputs()[row]].clone(),
            Op::Scale { input, factor } => of(input).iter().map(|x| x * factor).collect(),
            Op::Bias { input, bias } => add(of(input), bias, 1.0),
            Op::Add { left, right, scale } => add(of(left), of(right), *scale),
            Op::Gated { gate, up } => gated(of(gate), of(up)),
            Op::Norm { input, norm } => normed(of(input), Some(norm)),
            Op::Rope { input, rope } => rotated(of(input), Some(rope), step.positions()[row]),
            Op::Route { scores, used } => route(of(scores), *used),
            Op::Combine { experts, routes } => {
                let shares = &of(routes)[of(routes).len() / 2..];
                weighted_sum(shares, of(experts).chunks(of(experts).len() / shares.len()))
            }
            Op::MatMul(matmul) => match matmul.finish {
                Finish::Separate => self.product(matmul, output, row),
                Finish::Gated => gated(&self.product(matmul, 0, row), &self.product(matmul, 1, row)),
                Finish::Add { left, scale } => add(of(&left), &self.product(matmul, 0, row), scale),
            },
            Op::Attention(attention) => self.attend(attention, step, row),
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
        projection.bias.as_ref().map(|bias| add(&product, bias, 1.0)).unwrap_or(product)
    }

    fn page(&mut self, page: usize) -> &mut [u8] {
        self.cache.entry(page).or_insert_with(|| vec![0; self.graph.page_bytes()])
    }

    /// Where a position's keys and values of a layer start in their page.
    fn place(&self, attention: &Attention, position: usize) -> usize {
        let before: usize = self.graph.caches[..attention.cache].iter().map(|shape| shape.token_bytes()).sum();
        position % PAGE_TOKENS * self.graph.page_bytes() / PAGE_TOKENS + before
    }

    fn remember(&mut self, attention: &Attention, step: &Step) {
        let CacheShape { head_size, types, .. } = self.graph.caches[attention.cache];
        for span in step.spans() {
            for row in span.rows.clone() {
                let (position, of) = (step.positions()[row], |value: Value| &self.values[value.0][row]);
                let keys = rotated(of(attention.key), attention.rope.as_ref(), position);
                let mut place = self.place(attention, position);
                for (format, mut heads) in [(types.keys, keys), (types.values, of(attention.value).clone())] {
                    for head in heads.chunks_mut(head_size) {
                        let bytes = format.row_bytes(head_size);
                        encode_cached(format, head, &mut self.page(step.page(span, position))[place..][..bytes]);
                        place += bytes;
                    }
                }
            }
        }
    }

    fn attend(&self, attention: &Attention, step: &Step, row: usize) -> Row {
        let span = step.spans().iter().find(|span| span.rows.contains(&row)).expect("every row is in a span");
        let (position, CacheShape { heads, head_size, types }) =
            (step.positions()[row], self.graph.caches[attention.cache]);
        let cached = |position| {
            let mut bytes = &self.cache[&step.page(span, position)][self.place(attention, position)..];
            [types.keys, types.values].map(|format| {
                let mut row = vec![0.0; heads * head_size];
                format.decode(bytes.split_off(..format.row_bytes(row.len())).expect("the page has it"), &mut row);
                row.chunks_mut(head_size).for_each(|head| spread(format, head));
                row
            })
        };
        let seen: Vec<_> = attention.visible(step, span, row).map(cached).collect();

        let queries = rotated(&self.values[attention.query.0][row], attention.rope.as_ref(), position);
        let group = queries.len() / head_size / heads;
        let mut output = Vec::new();
        for (head, query) in queries.chunks(head_size).enumerate() {
            let shared = head / group * head_size..(head / group + 1) * head_size;
            let scores: Row =
                seen.iter().map(|[key, _]| dot(query, &key[shared.clone()]) as f32 * attention.scale).collect();
            output.extend(weighted_sum(&softmax(&scores), seen.iter().map(|[_, value]| &value[shared.clone()])));
        }
        output
    }
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
}

fn add(left: &[f32], right: &[f32], scale: f32) -> Row {
    left.iter().zip(right).map(|(left, right)| left + right * scale).collect()
}

fn weighted_sum<'a>(shares: &[f32], rows: impl Iterator<Item = &'a [f32]>) -> Row {
    let mut sums = Vec::new();
    for (&share, row) in shares.iter().zip(rows) {
        sums.resize(row.len(), 0.0);
        sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(share) * f64::from(x));
    }
    sums.iter().map(|&sum| sum as f32).collect()
}

fn gated(gate: &[f32], up: &[f32]) -> Row {
    gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
}

fn activated(x: f64, activation: Activation) -> f64 {
    match activation {
        Activation::Gelu => x * (1.0 + libm::erf(x / std::f64::consts::SQRT_2)) / 2.0,
        Activation::Tanh => x.tanh(),
    }
}

fn normed(row: &[f32], norm: Option<&Norm>) -> Row {
    let Some(norm) = norm else { return row.to_vec() };
    let mean = if norm.centered { row.iter().map(|&x| f64::from(x)).sum::<f64>() / row.len() as f64 } else { 0.0 };
    let row: &Row = &row.iter().map(|x| x - mean as f32).collect();
    let root = (dot(row, row) / row.len() as f64 + f64::from(norm.epsilon)).sqrt() as f32;
    row.iter().zip(&*norm.gain).map(|(x, gain)| x / root * gain).collect()
}

fn rotated(row: &[f32], rope: Option<&Rope>, position: usize) -> Row {
    let mut row = row.to_vec();
    let Some(rope) = rope else { return row };
    for head in row.chunks_mut(rope.head_size) {
        for (pair, frequency) in rope.frequencies.iter().enumerate() {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            let (first, second) = rope.pair(pair);
            let (x, y) = (head[first] * rope.magnitude, head[second] * rope.magnitude);
            (head[first], head[second]) = (x * cos - y * sin, x * sin + y * cos);
        }
    }
    row
}

fn softmax(scores: &[f32]) -> Row {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let powers: Vec<_> = scores.iter().map(|score| f64::from(score - highest).exp()).collect();
    let total: f64 = powers.iter().sum();
    powers.iter().map(|power| (power / total) as f32).collect()
}

fn route(scores: &[f32], used: usize) -> Row {
    let mut experts: Vec<_> = (0..scores.len()).collect();
    experts.sort_by(|&left, &right| scores[right].total_cmp(&scores[left]));
    let chosen: Row = experts[..used].iter().map(|&expert| scores[expert]).collect();
    experts[..used].iter().map(|&expert| expert as f32).chain(softmax(&chosen)).collect()
}
