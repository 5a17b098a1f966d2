//! The thin instruction layer: vectors of 16 lanes on every processor, so that kernels are written once.
//!
//! Every float operation here is exactly rounded and works lane by lane, so all implementations give the same bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub const LANES: usize = 16;

/// Compiles `$body` as a function of its own, with the instructions of `$s` enabled.
///
/// Whatever it calls on vectors must be `#[inline(always)]`, and so cannot be an ordinary closure.
macro_rules! vectorized {
    ($s:expr, $body:expr) => {
        $s.enter(
            #[inline(always)]
            || $body,
        )
    };
}

/// Repeats `$body` eight times, with the constant `$index` counting from 0.
macro_rules! eight_times {
    ($index:ident, $body:block) => {
        $crate::simd::eight_times!($index, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident, $body:block, $($value:literal)*) => {{
        $({
            const $index: usize = $value;
            $body
        })*
    }};
}

pub(crate) use {eight_times, vectorized};

/// An instruction set. Holding a value proves that the processor has it.
pub trait Simd: Copy + Send + Sync + 'static {
    /// Sixteen `f32`s.
    type F: Copy;
    /// Sixteen 32-bit words.
    type I: Copy;

    /// Whether [`Simd::dot`] keeps two 16-bit sums in a lane, of bytes 0–1 and of bytes 2–3, in place of one sum.
    const PAIRS: bool;
    /// Whether the registers hold 32 such vectors rather than 8.
    const ROOMY: bool;

    fn detect() -> Option<Self>;
    /// See [`vectorized`].
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::F;
    fn load(self, values: &[f32; LANES]) -> Self::F;
    fn to_array(self, a: Self::F) -> [f32; LANES];
    fn load_f16(self, values: &[u16; LANES]) -> Self::F;
    /// Rounds to nearest, ties to even.
    fn to_f16(self, a: Self::F) -> [u16; LANES];
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a × b + c`, rounded once.
    fn fma(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// As [`Simd::fma`], for a kernel's running sums: the compiler may not reorder these among themselves.
    #[inline(always)]
    fn fma_in_order(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F {
        self.fma(a, b, c)
    }
    /// `c − a × b`, rounded once.
    fn fnma(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// `a` if it is greater, otherwise `b`: a NaN in `a` gives `b`, and one in `b` stays.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a` if it is less, otherwise `b`.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    /// The greatest lane, when none is NaN.
    fn max_across(self, a: Self::F) -> f32;
    /// Rounds to nearest, ties to even.
    fn round(self, a: Self::F) -> Self::I;
    fn to_float(self, a: Self::I) -> Self::F;
    /// Reads each word, which is below 65,536, as an F16.
    fn f16_to_float(self, a: Self::I) -> Self::F;
    fn to_bits(self, a: Self::F) -> Self::I;
    fn with_bits(self, a: Self::I) -> Self::F;

    fn word(self, value: u32) -> Self::I;
    fn load_words(self, values: &[u32; LANES]) -> Self::I;
    fn load_u16(self, values: &[u16; LANES]) -> Self::I;
    fn load_u8(self, values: &[u8; LANES]) -> Self::I;
    fn load_i8(self, values: &[u8; LANES]) -> Self::I;
    /// `a`, with the compiler knowing nothing of it.
    fn opaque(self, a: Self::I) -> Self::I;
    fn to_words(self, a: Self::I) -> [u32; LANES];
    /// Narrows each lane, with saturation.
    fn to_i8(self, a: Self::I) -> [i8; LANES];
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    fn shl(self, a: Self::I, bits: usize) -> Self::I;
    fn shr(self, a: Self::I, bits: usize) -> Self::I;
    /// Shifts right, keeping the sign.
    fn sar(self, a: Self::I, bits: usize) -> Self::I;
    fn add_words(self, a: Self::I, b: Self::I) -> Self::I;
    fn mul_words(self, a: Self::I, b: Self::I) -> Self::I;
    /// Replaces each byte, which is below 16, with its entry in `table`.
    fn look_up(self, a: Self::I, table: [u8; 16]) -> Self::I;

    /// Adds the products of each lane's four unsigned bytes with the signed bytes of `four`, which are within ±127.
    /// With [`Simd::PAIRS`] the codes are at most 128, and the sums wrap.
    fn dot(self, sums: Self::I, codes: Self::I, four: Self::I) -> Self::I;
    /// With [`Simd::PAIRS`], as [`Simd::dot`] from zero for signed codes. Without, it is `dot`.
    #[inline(always)]
    fn dot_signed(self, sums: Self::I, codes: Self::I, four: Self::I) -> Self::I {
        self.dot(sums, codes, four)
    }
    /// Turns words that fit in 16 bits into the form that [`Simd::add_scaled`] takes.
    #[inline(always)]
    fn multiplier(self, a: Self::I) -> Self::I {
        a
    }
    /// Adds the whole of what [`Simd::dot`] summed, times `multiplier`.
    #[inline(always)]
    fn add_scaled(self, total: Self::I, sums: Self::I, multiplier: Self::I) -> Self::I {
        self.add_words(total, self.mul_words(sums, multiplier))
    }
    /// Adds the products of each lane's two signed 16-bit halves.
    fn dot_halves(self, total: Self::I, a: Self::I, b: Self::I) -> Self::I;

    /// Asks for the cache line at any address, valid or not.
    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        }
        _ = address;
    }

    /// `count` bits of each word, from bit `first` up.
    #[inline(always)]
    fn field(self, a: Self::I, first: usize, count: usize) -> Self::I {
        self.and(self.shr(a, first), self.word((1 << count) - 1))
    }

    /// `count` bits of each byte, from bit `first` of that byte up.
    #[inline(always)]
    fn byte_field(self, a: Self::I, first: usize, count: usize) -> Self::I {
        self.and(self.shr(a, first), self.word(((1 << count) - 1) * 0x0101_0101))
    }

    /// Loads up to 16 values. Missing lanes are zero.
    #[inline(always)]
    fn load_some(self, values: &[f32]) -> Self::F {
        if let Some(whole) = values.first_chunk() {
            return self.load(whole);
        }
        let mut padded = [0.0; LANES];
        padded[..values.len()].copy_from_slice(values);
        self.load(&padded)
    }

    /// Stores as many lanes as there is room for.
    #[inline(always)]
    fn store_some(self, a: Self::F, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(a),
            None => out.copy_from_slice(&self.to_array(a)[..out.len()]),
        }
    }

    /// The sum of the lanes, by one fixed tree.
    #[inline(always)]
    fn sum_across(self, a: Self::F) -> f32 {
        let mut lanes = self.to_array(a);
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
        }
        lanes[0]
    }

    /// `e^a` within two units in the last place. It is exactly 1 at 0, exactly 0 below −87.7, and stops growing at 88.
    #[inline(always)]
    fn exp(self, a: Self::F) -> Self::F {
        // ln 2 in two parts: the first has so few bits that its multiples are exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
        let a = self.min(self.splat(88.0), self.max(self.splat(-88.0), a));
        let twos = self.round(self.mul(a, self.splat(std::f32::consts::LOG2_E)));
        let whole = self.to_float(twos);
        let rest = self.fnma(whole, self.splat(LN_2[1]), self.fnma(whole, self.splat(LN_2[0]), a));
        let mut series = self.splat(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = self.fma(series, rest, self.splat(1.0 / factorial));
        }
        self.mul(series, self.with_bits(self.shl(self.add_words(twos, self.word(127)), 23)))
    }

    /// `silu(gate) × up`.
    #[inline(always)]
    fn gated(self, gate: Self::F, up: Self::F) -> Self::F {
        let falling = self.exp(self.sub(self.splat(0.0), gate));
        self.mul(self.div(gate, self.add(self.splat(1.0), falling)), up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_within_two_units_in_the_last_place() {
        let exp = |x: f32| Portable.exp(Portable.splat(x))[0];
        for x in (-87_000..=88_000).step_by(7).map(|x| x as f32 / 1000.0) {
            assert!(exp(x).to_bits().abs_diff((f64::from(x).exp() as f32).to_bits()) <= 2, "at {x}");
        }
        assert_eq!([exp(0.0), exp(-87.8), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(exp(f32::INFINITY).is_finite() && exp(f32::NAN).is_nan());
    }
}
