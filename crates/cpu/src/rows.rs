//! The ops that make one row from one or two others. Fused and unfused nodes share them, and so share their bits.

use ingle_graph::{Activation, Gating, Norm, Rope, RopeLayout, Step};

use crate::simd::{LANES, Simd};

/// Stores `$body` for each vector of `$out`, with each `$input` standing for its own vector at that place.
macro_rules! each_vector {
    ($s:ident, $out:ident, |$($input:ident),+| $body:expr) => {{
        let whole = $out.len() / LANES * LANES;
        $(let $input = &$input[..$out.len()];)+
        for start in (0..whole).step_by(LANES) {
            $(let $input = $s.load_some(&$input[start..start + LANES]);)+
            $s.store_some($body, &mut $out[start..start + LANES]);
        }
        if whole < $out.len() {
            $(let $input = $s.load_some(&$input[whole..]);)+
            $s.store_some($body, &mut $out[whole..]);
        }
    }};
}

#[inline(always)]
pub fn scale<S: Simd>(s: S, input: &[f32], factor: f32, out: &mut [f32]) {
    each_vector!(s, out, |input| s.mul(input, s.splat(factor)));
}

#[inline(always)]
pub fn add<S: Simd>(s: S, left: &[f32], right: &[f32], scale: f32, out: &mut [f32]) {
    each_vector!(s, out, |left, right| s.fma(right, s.splat(scale), left));
}

#[inline(always)]
pub fn multiply<S: Simd>(s: S, left: &[f32], right: &[f32], out: &mut [f32]) {
    let run = left.len() / right.len();
    if run == 1 {
        return each_vector!(s, out, |left, right| s.mul(left, right));
    }
    for ((left, &factor), out) in left.chunks(run).zip(right).zip(out.chunks_mut(run)) {
        scale(s, left, factor, out);
    }
}

pub fn concatenate<'a>(pieces: impl IntoIterator<Item = &'a [f32]>, mut out: &mut [f32]) {
    for piece in pieces {
        out.split_off_mut(..piece.len()).expect("the row has room for all").copy_from_slice(piece);
    }
}

#[inline(always)]
pub fn gate<S: Simd>(s: S, gate: &[f32], up: &[f32], gating: Gating, out: &mut [f32]) {
    each_vector!(s, out, |gate, up| gated(s, gate, up, gating));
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

/// RMSNorm or LayerNorm of one part of a row.
#[inline(always)]
pub fn norm<S: Simd>(s: S, input: &[f32], norm: &Norm, out: &mut [f32]) {
    let mut sums = s.splat(0.0);
    let mut squares = s.splat(0.0);
    let count = input.len() as f32;
    if norm.centered {
        for values in input.chunks(LANES) {
            sums = s.add(sums, s.load_some(values));
        }
    }
    let means = [s.sum_across(sums) / count; LANES];
    for values in input.chunks(LANES) {
        let values = s.sub(s.load_some(values), s.load_some(&means[..values.len()]));
        squares = s.fma(values, values, squares);
    }
    let inverse = 1.0 / (s.sum_across(squares) / count + norm.epsilon).sqrt();
    let gain = &norm.gain;
    each_vector!(s, out, |input, gain| s.mul(s.mul(s.sub(input, s.load(&means)), s.splat(inverse)), gain));
}

/// `out = out × out_factor + other × other_factor`.
#[inline(always)]
pub fn blend(out: &mut [f32], out_factor: f32, other: &[f32], other_factor: f32) {
    for (out, other) in out.iter_mut().zip(other) {
        *out = other.mul_add(other_factor, *out * out_factor);
    }
}

/// Sums the chosen experts' outputs under their routing weights.
#[inline(always)]
pub fn combine(experts: &[f32], routes: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    for (part, &weight) in experts.chunks(out.len()).zip(&routes[routes.len() / 2..]) {
        blend(out, 1.0, part, weight);
    }
}

/// Writes the cosines, then the sines, that `rope` rotates a row by. `libm` gives the same bits everywhere.
pub fn angles(rope: &Rope, step: &Step, row: usize, out: &mut [f32]) {
    let (cosines, sines) = out.split_at_mut(rope.frequencies.len());
    for (pair, (cosine, sine)) in cosines.iter_mut().zip(sines).enumerate() {
        let (sin, cos) = libm::sincosf(rope.angle(step, row, pair));
        *cosine = cos * rope.magnitude;
        *sine = sin * rope.magnitude;
    }
}

/// Applies RoPE to one head in place, by [`angles`].
#[inline(always)]
pub fn rotate(head: &mut [f32], layout: RopeLayout, angles: &[f32]) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    let rotated = |x: f32, y: f32, cos: f32, sin: f32| (x * cos - y * sin, x * sin + y * cos);
    match layout {
        RopeLayout::Adjacent => {
            for (([x, y], &cos), &sin) in head.as_chunks_mut().0.iter_mut().zip(cosines).zip(sines) {
                (*x, *y) = rotated(*x, *y, cos, sin);
            }
        }
        RopeLayout::Halves => {
            let (first, second) = head.split_at_mut(cosines.len());
            for (((x, y), &cos), &sin) in first.iter_mut().zip(second).zip(cosines).zip(sines) {
                (*x, *y) = rotated(*x, *y, cos, sin);
            }
        }
    }
}
