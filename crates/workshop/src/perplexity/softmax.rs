//! Sums over a row of logits, written so that the compiler can vectorise them.

const LANES: usize = 16;
/// Tokens that the base finds less likely than this are left out of a divergence, as llama.cpp leaves them out.
pub const LEAST_LOG: f32 = -16.0;

/// `e^x` for `x` up to about 0, to within 3 parts in 10 million. NaN stays NaN.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts, the first short enough for its multiples to be exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let x = if x < -80.0 { -80.0 } else { x };
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let power = shifted - ROUNDER;
    let rest = x - power * LN_2[0] - power * LN_2[1];
    let taylor =
        [120.0, 24.0, 6.0, 2.0, 1.0, 1.0].iter().fold(1.0 / 720.0, |sum, factorial| sum * rest + 1.0 / factorial);
    taylor * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// The sum of `term` over pairs of numbers.
#[inline(always)]
fn sum(left: &[f32], right: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += f64::from(term(left[lane], right[lane]));
        }
    }
    sums.into_iter().chain(left_rest.iter().zip(right_rest).map(|(&left, &right)| term(left, right).into())).sum()
}

/// Numbers that differ from log-probabilities by a constant.
pub struct Distribution<'a> {
    pub logits: &'a [f32],
    /// The first of the likeliest tokens.
    pub top: usize,
    shift: f32,
}

impl<'a> Distribution<'a> {
    /// `None` if a logit is NaN or infinitely large.
    pub fn of_logits(logits: &'a [f32]) -> Option<Self> {
        let unshifted = Self::of_logs(logits);
        let peak = logits[unshifted.top];
        let shift = (f64::from(peak) + sum(logits, logits, |logit, _| exp(logit - peak)).ln()) as f32;
        shift.is_finite().then_some(Self { shift, ..unshifted })
    }

    pub fn of_logs(logs: &'a [f32]) -> Self {
        let peak = logs.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        Self { logits: logs, top: logs.iter().position(|&log| log == peak).unwrap_or(0), shift: 0.0 }
    }

    /// The log of a token's probability.
    pub fn log(&self, token: usize) -> f32 {
        self.logits[token] - self.shift
    }

    /// The Kullback–Leibler divergence of this from `base`, in nats.
    pub fn divergence(&self, base: &Distribution) -> f64 {
        sum(self.logits, base.logits, |ours, theirs| {
            let (ours, theirs) = (ours - self.shift, theirs - base.shift);
            let term = exp(theirs) * (theirs - ours);
            if theirs > LEAST_LOG { term } else { 0.0 }
        })
    }
}

#[test]
fn exp_agrees_with_the_standard_library() {
    for x in (0..80_000).map(|step| step as f32 * -0.001) {
        assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{x}");
    }
    assert!(exp(f32::NAN).is_nan() && exp(f32::NEG_INFINITY) < 1e-34);
}
