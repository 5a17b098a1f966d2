//! Element-wise chains and activations. A matmul's epilogue uses the same functions, and so gives the same bits.

use ingle_graph::{Activation, Elementwise, Gating, Operand, Stage};

use crate::{
    rows::each_vector,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// Takes one row through a chain. Stages write to `out` and `scratch` in turn, so that the last one writes to `out`.
pub fn chain<S: Simd>(s: S, op: &Elementwise, values: &Values, row: usize, scratch: &mut [f32], out: &mut [f32]) {
    let (first, rest) = op.stages.split_first().expect("a chain has a stage");
    let scratch = &mut scratch[..out.len()];
    let (mut latest, mut spare) = if rest.len() % 2 == 0 { (out, scratch) } else { (scratch, out) };
    stage(s, first, values.row(op.input, row), values, row, latest);
    for next in rest {
        stage(s, next, latest, values, row, spare);
        std::mem::swap(&mut latest, &mut spare);
    }
}

/// Takes `x`, which stands for one `row` of the step, through a stage.
fn stage<S: Simd>(s: S, stage: &Stage, x: &[f32], values: &Values, row: usize, out: &mut [f32]) {
    // Stores `$body` for each vector `$x` of the row, with `$y` as the operand's elements for the same columns.
    macro_rules! with_operand {
        ($operand:expr, |$x:ident, $y:ident| $body:expr) => {{
            let operand = OperandRow::of($operand, values, row, out.len());
            for (index, ($x, out)) in x.chunks(operand.run).zip(out.chunks_mut(operand.run)).enumerate() {
                match operand.in_run(index) {
                    &[constant] => {
                        let $y = s.splat(constant);
                        each_vector!(s, out, |$x| $body)
                    }
                    $y => each_vector!(s, out, |$x, $y| $body),
                }
            }
        }};
    }
    vectorized!(
        s,
        match stage {
            Stage::Activate(activation) => activate(s, x, *activation, out),
            Stage::Multiply(operand) => with_operand!(operand, |x, y| s.mul(x, y)),
            &Stage::Add { scale, ref operand } => with_operand!(operand, |x, y| s.fma(x, s.splat(scale), y)),
            &Stage::Gate { gating, up } => {
                let up = values.row(up, row);
                each_vector!(s, out, |x, up| gated(s, x, up, gating))
            }
        }
    );
}

/// An operand's elements for one row, which is cut into equal runs of columns.
struct OperandRow<'a> {
    elements: &'a [f32],
    /// Columns in a run.
    run: usize,
    /// Elements for a run: one for each column, or one for all.
    len: usize,
    /// The expert whose elements each run takes. Without experts, runs take the elements in order.
    experts: Option<&'a [f32]>,
}

impl<'a> OperandRow<'a> {
    #[inline(always)]
    fn of(operand: &'a Operand, values: &'a Values, row: usize, width: usize) -> Self {
        let elements = match operand {
            Operand::Constant(constant) => std::slice::from_ref(constant),
            Operand::Vector(vector) => vector,
            Operand::Value(value) => values.row(*value, row),
            Operand::PerExpert { vectors, routes } => {
                let experts = &values.row(*routes, row)[..values.width(*routes) / 2];
                let run = width / experts.len();
                return Self { elements: vectors, run, len: run, experts: Some(experts) };
            }
        };
        if elements.len() == width {
            Self { elements, run: width, len: width, experts: None }
        } else {
            Self { elements, run: width / elements.len(), len: 1, experts: None }
        }
    }

    #[inline(always)]
    fn in_run(&self, index: usize) -> &'a [f32] {
        let part = self.experts.map_or(index, |experts| experts[index] as usize);
        &self.elements[part * self.len..][..self.len]
    }
}

#[inline(always)]
pub fn activate<S: Simd>(s: S, input: &[f32], activation: Activation, out: &mut [f32]) {
    each_vector!(s, out, |input| activated(s, input, activation));
}

#[inline(always)]
pub fn gated<S: Simd>(s: S, gate: S::F, up: S::F, gating: Gating) -> S::F {
    match gating {
        Gating::By(activation) => s.mul(activated(s, gate, activation), up),
        Gating::ClampedSwiGlu(limit) => {
            let gate = s.min(s.splat(limit), gate);
            let up = activated(s, up, Activation::Clamp(limit));
            s.mul(s.times_sigmoid(gate, s.mul(gate, s.splat(1.702))), s.add(up, s.splat(1.0)))
        }
    }
}

#[inline(always)]
fn activated<S: Simd>(s: S, x: S::F, activation: Activation) -> S::F {
    let one = s.splat(1.0);
    match activation {
        Activation::Relu => s.max(s.splat(0.0), x),
        Activation::ReluSquared => {
            let positive = s.max(s.splat(0.0), x);
            s.mul(positive, positive)
        }
        Activation::Silu => s.times_sigmoid(x, x),
        Activation::Sigmoid => s.times_sigmoid(one, x),
        Activation::Tanh => s.tanh(x),
        Activation::Clamp(limit) => s.min(s.splat(limit), s.max(s.splat(-limit), x)),
        Activation::GeluTanh => {
            const ROOT: f32 = 1.595_769_2;
            s.times_sigmoid(x, s.mul(x, s.fma(s.mul(x, x), s.splat(0.044_715 * ROOT), s.splat(ROOT))))
        }
        // The normal distribution's tail, by formula 26.2.17 of Abramowitz and Stegun, is within 1e-7.
        Activation::Gelu => {
            let size = s.with_bits(s.field(s.to_bits(x), 0, 31));
            let step = s.div(one, s.fma(size, s.splat(0.231_641_9), one));
            let mut series = s.splat(1.330_274_5);
            for coefficient in [-1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53, 0.0] {
                series = s.fma(series, step, s.splat(coefficient));
            }
            let density = s.mul(s.exp(s.mul(s.mul(size, size), s.splat(-0.5))), s.splat(0.398_942_3));
            s.fnma(size, s.mul(series, density), s.max(x, s.splat(0.0)))
        }
    }
}
