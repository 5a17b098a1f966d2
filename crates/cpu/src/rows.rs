//! The ops that make one row from one or two others. Fused and unfused nodes share them, and so share their bits.

use ingle_graph::{Norm, Rope, RopeLayout, Step};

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

pub(crate) use each_vector;

#[inline(always)]
pub fn scale<S: Simd>(s: S, input: &[f32], factor: f32, out: &mut [f32]) {
    each_vector!(s, out, |input| s.mul(input, s.splat(factor)));
}

pub fn concatenate<'a>(pieces: impl IntoIterator<Item = &'a [f32]>, mut out: &mut [f32]) {
    for piece in pieces {
        out.split_off_mut(..piece.len()).expect("the row has room for all").copy_from_slice(piece);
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

/// Sums a row's `parts` in order. With `routes`, each is multiplied by its routing weight.
#[inline(always)]
pub fn sum(parts: &[f32], routes: Option<&[f32]>, out: &mut [f32]) {
    out.fill(0.0);
    for (index, part) in parts.chunks(out.len()).enumerate() {
        blend(out, 1.0, part, routes.map_or(1.0, |routes| routes[routes.len() / 2 + index]));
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
