//! Lanes on x86-64 with AVX2 and FMA.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use super::{Lanes, Task};

/// Private, so that the only way to this type is through the check in [`try_run`].
#[derive(Clone, Copy)]
struct Avx2(__m256);

/// Runs `task`, or hands it back if the CPU lacks the instructions.
pub fn try_run<T: Task>(task: T) -> Result<(), T> {
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
        return Err(task);
    }
    task.run::<Avx2>();
    Ok(())
}

/// Defines methods whose bodies need nothing but the instruction set to be safe.
macro_rules! methods {
    ($(fn $name:ident($($parameters:tt)*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $output {
            // SAFETY: `try_run` found AVX2 and FMA. The bodies use no pointers, and transmute only plain numbers.
            unsafe { $body }
        }
    )*};
}

macro_rules! operators {
    ($($name:ident $method:ident $intrinsic:ident;)*) => {$(
        impl $name for Avx2 {
            type Output = Self;
            methods! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}

operators! {
    Add add _mm256_add_ps;
    Sub sub _mm256_sub_ps;
    Mul mul _mm256_mul_ps;
    Div div _mm256_div_ps;
    BitAnd bitand _mm256_and_ps;
    BitOr bitor _mm256_or_ps;
    BitXor bitxor _mm256_xor_ps;
}

impl Lanes for Avx2 {
    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma")]
        fn call<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `try_run` found AVX2 and FMA.
        unsafe { call(body) }
    }

    methods! {
        fn load(values: [f32; 8]) -> Self { Self(transmute::<[f32; 8], __m256>(values)) }
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        fn array(self) -> [f32; 8] { transmute::<__m256, [f32; 8]>(self.0) }
        fn mul_add(self, factor: Self, term: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, term.0)) }
        fn min(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
        fn round(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn less(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
        fn select(self, yes: Self, no: Self) -> Self { Self(_mm256_blendv_ps(no.0, yes.0, self.0)) }

        fn clamp_positive(self, low: f32, high: f32) -> Self {
            // Such floats are ordered as their bits are, and integer comparisons leave the multiplying units free.
            let raised = _mm256_max_epi32(_mm256_castps_si256(self.0), _mm256_set1_epi32(low.to_bits() as i32));
            Self(_mm256_castsi256_ps(_mm256_min_epi32(raised, _mm256_set1_epi32(high.to_bits() as i32))))
        }

        fn look_up(self, table: &[i8; 16]) -> Self {
            let table = _mm256_broadcastsi128_si256(transmute::<[i8; 16], __m128i>(*table));
            // The index goes in each lane's top byte, so that one shift both extends the sign and drops the rest.
            let indices = _mm256_slli_epi32::<24>(_mm256_cvtps_epi32(self.0));
            Self(_mm256_cvtepi32_ps(_mm256_srai_epi32::<24>(_mm256_shuffle_epi8(table, indices))))
        }

        fn transpose(rows: [Self; 8]) -> [Self; 8] {
            let mut pairs = rows;
            let mut quads = rows;
            let mut columns = rows;
            for i in [0, 2, 4, 6] {
                pairs[i].0 = _mm256_unpacklo_ps(rows[i].0, rows[i + 1].0);
                pairs[i + 1].0 = _mm256_unpackhi_ps(rows[i].0, rows[i + 1].0);
            }
            for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                quads[to].0 = _mm256_shuffle_ps::<0x44>(pairs[from].0, pairs[from + 2].0);
                quads[to + 1].0 = _mm256_shuffle_ps::<0xee>(pairs[from].0, pairs[from + 2].0);
            }
            for i in 0..4 {
                columns[i].0 = _mm256_permute2f128_ps::<0x20>(quads[i].0, quads[i + 4].0);
                columns[i + 4].0 = _mm256_permute2f128_ps::<0x31>(quads[i].0, quads[i + 4].0);
            }
            columns
        }
    }
}
