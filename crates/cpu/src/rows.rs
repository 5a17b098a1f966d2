//! The ops that make one row from one or two others. Fused and unfused nodes share them, and so share their bits.

use ingle_graph::{Activation, Norm, Rope, RopeLayout};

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
pub fn gated<S: Simd>(s: S, gate: &[f32], up: &[f32], out: &mut [f32]) {
    each_vector!(s, out, |gate, up| s.gated(gate, up));
}

#[inline(always)]
pub fn activate<S: Simd>(s: S, input: &[f32], activation: Activation, out: &mut [f32]) {
    let one = s.splat(1.0);
    match activation {
        Activation::Tanh => {
            each_vector!(s, out, |input| s.sub(one, s.div(s.splat(2.0), s.add(s.exp(s.add(input, input)), one))))
        }
        // The normal distribution's tail, by formula 26.2.17 of Abramowitz and Stegun, is within 1e-7.
        Activation::Gelu => each_vector!(s, out, |input| {
            let size = s.with_bits(s.field(s.to_bits(input), 0, 31));
            let step = s.div(one, s.fma(size, s.splat(0.231_641_9), one));
            let mut series = s.splat(1.330_274_5);
            for coefficient in [-1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53, 0.0] {
                series = s.fma(series, step, s.splat(coefficient));
            }
            let density = s.mul(s.exp(s.mul(s.mul(size, size), s.splat(-0.5))), s.splat(0.398_942_3));
            s.fnma(size, s.mul(series, density), s.max(input, s.splat(0.0)))
        }),
    }
}

#[inline(always)]
pub fn norm<S: Simd>(s: S, input: &[f32], norm: &Norm, out: &mut [f32]) {
    let (mut sums, mut squares, count) = (s.splat(0.0), s.splat(0.0), input.len() as f32);
    for values in input.chunks(LANES).take_while(|_| norm.centered) {
        sums = s.add(sums, s.load_some(values));
    }
    let means = [s.sum_across(sums) / count; LANES];
    for values in input.chunks(LANES) {
        let values = s.sub(s.load_some(values), s.load_some(&means[..values.len()]));
        squares = s.fma(values, values, squares);
    }
    let (inverse, gain) = (1.0 / (s.sum_across(squares) / count + norm.epsilon).sqrt(), &norm.gain);
    each_vector!(s, out, |input, gain| s.mul(s.mul(s.sub(input, s.load(&means)), s.splat(inverse)), gain));
}

/// `out = out × own + other × share`.
#[inline(always)]
pub fn blend(out: &mut [f32], own: f32, other: &[f32], share: f32) {
    for (out, other) in out.iter_mut().zip(other) {
        *out = other.mul_add(share, *out * own);
    }
}

#[inline(always)]
pub fn combine(experts: &[f32], routes: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    for (part, &share) in experts.chunks(out.len()).zip(&routes[routes.len() / 2..]) {
        blend(out, 1.0, part, share);
    }
}

#[inline(always)]
pub fn route<S: Simd>(s: S, scores: &[f32], out: &mut [f32]) {
    let (experts, shares) = out.split_at_mut(out.len() / 2);
    // An insertion sort that keeps only the best. A NaN goes first, so that it shows in the result.
    for (expert, &score) in scores.iter().enumerate() {
        let mut place = expert.min(shares.len());
        while place > 0 && (score > shares[place - 1] || score.is_nan()) {
            if place < shares.len() {
                (experts[place], shares[place]) = (experts[place - 1], shares[place - 1]);
            }
            place -= 1;
        }
        if place < shares.len() {
            (experts[place], shares[place]) = (expert as f32, score);
        }
    }
    let highest = s.splat(shares[0]);
    for shares in shares.chunks_mut(LANES) {
        s.store_some(s.exp(s.sub(s.load_some(shares), highest)), shares);
    }
    let total: f32 = shares.iter().sum();
    shares.iter_mut().for_each(|share| *share /= total);
}

/// Writes the cosines, then the sines, that `rope` turns by at a position. `libm` gives the same bits everywhere.
pub fn angles(rope: &Rope, position: usize, out: &mut [f32]) {
    let (cosines, sines) = out.split_at_mut(rope.frequencies.len());
    for ((frequency, cosine), sine) in rope.frequencies.iter().zip(cosines).zip(sines) {
        let (sin, cos) = libm::sincosf(position as f32 * frequency);
        (*cosine, *sine) = (cos * rope.magnitude, sin * rope.magnitude);
    }
}

/// Turns one head in place by [`angles`].
#[inline(always)]
pub fn rotate(head: &mut [f32], layout: RopeLayout, angles: &[f32]) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    let turn = |x: f32, y: f32, cos: f32, sin: f32| (x * cos - y * sin, x * sin + y * cos);
    match layout {
        RopeLayout::Adjacent => {
            for (([x, y], &cos), &sin) in head.as_chunks_mut().0.iter_mut().zip(cosines).zip(sines) {
                (*x, *y) = turn(*x, *y, cos, sin);
            }
        }
        RopeLayout::Halves => {
            let (first, second) = head.split_at_mut(cosines.len());
            for (((x, y), &cos), &sin) in first.iter_mut().zip(second).zip(cosines).zip(sines) {
                (*x, *y) = turn(*x, *y, cos, sin);
            }
        }
    }
}
