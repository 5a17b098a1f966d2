//! Encoders, judged by what the decoders make of their bytes.

use ingle_quant::Format::{self, *};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LEN: usize = 4096;

fn encode(format: Format, row: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    let mut bytes = vec![0xa5; format.row_bytes(row.len())];
    format.encode(row, importance, &mut bytes);
    bytes
}

fn round_trip(format: Format, row: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    let mut decoded = vec![0.0; row.len()];
    format.decode(&encode(format, row, importance), &mut decoded);
    decoded
}

/// The root of the squared error over the squared values, both weighted by `weights`.
fn error(row: &[f32], decoded: &[f32], weights: &[f32]) -> f64 {
    let mut missed = 0.0;
    let mut total = 0.0;
    for ((&x, &y), &weight) in row.iter().zip(decoded).zip(weights) {
        missed += f64::from(weight) * f64::from(x - y).powi(2);
        total += f64::from(weight) * f64::from(x).powi(2);
    }
    (missed / total).sqrt()
}

/// The most error allowed on normal weights: at most a tenth above the mean of ggml's encoders, floats apart.
fn bound(format: Format) -> f64 {
    match format {
        F32 => 0.0,
        F16 => 0.0003,
        BF16 => 0.002,
        Q8_0 => 0.0058,
        Q1_0 => 0.64,
        Q2_0 => 0.40,
        Q4_0 => 0.087,
        Q4_1 => 0.074,
        Q5_0 => 0.043,
        Q5_1 => 0.036,
        Q2_K => 0.28,
        Q3_K => 0.155,
        Q4_K => 0.075,
        Q5_K => 0.037,
        Q6_K => 0.018,
        IQ4_NL => 0.078,
        IQ4_XS => 0.079,
        IQ3_S => 0.14,
        IQ3_XXS => 0.19,
        IQ2_S => 0.26,
        IQ2_XS => 0.31,
        IQ2_XXS => 0.35,
        IQ1_M => 0.46,
        IQ1_S => 0.48,
        MXFP4 => 0.12,
        NVFP4 => 0.095,
        TQ1_0 | TQ2_0 => 0.48,
    }
}

fn searched() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|&format| !format.is_float() && format != Q8_0)
}

fn normal() -> impl Strategy<Value = Vec<f32>> {
    let one = (1e-9f32..1.0, 0.0..std::f32::consts::TAU).prop_map(|(u, angle)| (-2.0 * u.ln()).sqrt() * angle.cos());
    prop::collection::vec(one, LEN).no_shrink()
}

fn log_normal() -> impl Strategy<Value = Vec<f32>> {
    normal().prop_map(|values| values.iter().map(|value| (1.5 * value).exp()).collect())
}

/// Runs of finite values of any size, some of them constant or zero.
fn extreme() -> impl Strategy<Value = Vec<f32>> {
    let size = prop_oneof![Just(0.0), Just(f32::MAX), (-45f32..38.0).prop_map(|power| 10f32.powf(power))];
    let run = (size, prop::collection::vec(-1f32..=1.0, 1..300), any::<bool>()).prop_map(|(size, shape, constant)| {
        shape.iter().map(|x| size * if constant { shape[0] } else { *x }).collect::<Vec<f32>>()
    });
    prop::collection::vec(run, 1..12).prop_map(|runs| runs.concat().into_iter().cycle().take(1024).collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 64, ..Default::default()
    })]

    #[test]
    fn error_on_normal_weights_is_bounded(unit in normal(), power in -1.7f32..2.0) {
        let row: Vec<f32> = unit.iter().map(|x| x * 10f32.powf(power)).collect();
        for &format in Format::ALL {
            let error = error(&row, &round_trip(format, &row, None), &[1.0; LEN]);
            prop_assert!(error <= bound(format), "{format}: {error}");
        }
    }

    #[test]
    fn importance_lowers_the_error_that_it_weighs(row in normal(), importance in log_normal()) {
        for format in searched() {
            let [with, without] = [Some(&importance[..]), None].map(|given| round_trip(format, &row, given));
            let with = error(&row, &with, &importance);
            let without = error(&row, &without, &importance);
            // With so few scales to choose from, these may find nothing better.
            let slack = if matches!(format, Q1_0 | TQ1_0 | TQ2_0 | MXFP4) { 1.03 } else { 1.0 };
            prop_assert!(with < without * slack, "{format}: {with} against {without}");
        }
    }

    #[test]
    fn formats_with_a_gain_keep_the_size_of_the_weights(row in normal(), importance in log_normal()) {
        for format in [IQ1_M, IQ2_XS] {
            let along = |other: &[f32]| row.iter().zip(other).zip(&importance).map(|((x, y), w)| x * y * w).sum::<f32>();
            let kept = along(&round_trip(format, &row, Some(&importance))) / along(&row);
            prop_assert!((0.97..1.08).contains(&kept), "{format}: {kept}");
        }
    }

    #[test]
    fn extreme_values_decode_to_finite_ones(row in extreme(), importance in prop::option::of(extreme())) {
        let importance: Option<Vec<f32>> = importance.map(|values| values.iter().map(|x| x.abs()).collect());
        for &format in Format::ALL {
            prop_assert!(round_trip(format, &row, importance.as_deref()).iter().all(|x| x.is_finite()), "{format}");
        }
    }

    #[test]
    fn zero_importance_counts_as_even_importance(row in normal()) {
        for format in searched() {
            let error = error(&row, &round_trip(format, &row, Some(&[0.0; LEN])), &[1.0; LEN]);
            prop_assert!(error <= bound(format), "{format}: {error}");
        }
    }

    #[test]
    fn a_row_may_be_split_between_any_blocks(row in normal(), importance in log_normal(), blocks in 0..16usize) {
        for &format in Format::ALL {
            let at = blocks * format.block_len();
            let parts = [0..at, at..LEN].map(|part| encode(format, &row[part.clone()], Some(&importance[part])));
            prop_assert!(parts.concat() == encode(format, &row, Some(&importance)), "{format}");
        }
    }

    #[test]
    fn ternary_weights_are_kept_exactly(trits in prop::collection::vec(-1i8..=1, 512), size in 1u16..2048) {
        let row: Vec<f32> = trits.iter().map(|&trit| f32::from(trit) * f32::from(size) / 4096.0).collect();
        for format in [TQ1_0, TQ2_0, Q2_0] {
            prop_assert_eq!(&round_trip(format, &row, None), &row);
        }
    }

    #[test]
    fn binary_weights_are_kept_exactly(signs in normal(), importance in log_normal(), size in 1u16..2000) {
        let scale = |column: usize| f32::from(size + column as u16 / 128) / 4096.0;
        let row: Vec<f32> = signs.iter().enumerate().map(|(column, &sign)| scale(column).copysign(sign)).collect();
        for format in [Q1_0, Q2_0] {
            prop_assert_eq!(&round_trip(format, &row, None), &row);
            prop_assert_eq!(&round_trip(format, &row, Some(&importance)), &row);
        }
    }

    #[test]
    fn two_bit_integers_are_kept_exactly(levels in prop::collection::vec(-1i8..=2, 512), size in -2047i16..2048) {
        let row: Vec<f32> = levels.iter().map(|&level| f32::from(level) * f32::from(size) / 4096.0).collect();
        prop_assert_eq!(round_trip(Q2_0, &row, None), row);
    }

    #[test]
    fn four_bit_floats_are_kept_exactly(mut bytes in prop::collection::vec(any::<u8>(), 17), scale in 110u8..140) {
        bytes[0] = scale;
        let mut row = vec![0.0; 32];
        MXFP4.decode(&bytes, &mut row);
        prop_assert_eq!(round_trip(MXFP4, &row, None), row);
    }

    #[test]
    fn q8_0_rounds_against_the_largest_magnitude(row in normal()) {
        for (block, bytes) in row.chunks(32).zip(encode(Q8_0, &row, None).chunks(34)) {
            let scale = block.iter().fold(0f32, |peak, x| peak.max(x.abs())) / 127.0;
            let codes: Vec<u8> = block.iter().map(|x| (x * (1.0 / scale)).round() as i8 as u8).collect();
            prop_assert_eq!(bytes, [&half::f16::from_f32(scale).to_le_bytes()[..], &codes].concat());
        }
    }
}

#[test]
fn zeros_stay_zeros() {
    for &format in Format::ALL {
        assert_eq!(round_trip(format, &[0.0; 256], None), [0.0; 256], "{format}");
    }
}

#[test]
fn constant_rows_stay_close() {
    for &format in Format::ALL {
        for value in [-3.0, -0.02, 0.02, 3.0] {
            let error = error(&[value; 256], &round_trip(format, &[value; 256], None), &[1.0; 256]);
            assert!(error <= 1.5 * bound(format), "{format} at {value}: {error}");
        }
    }
}

#[test]
fn floats_round_to_even_and_saturate() {
    assert_eq!(round_trip(F16, &[2049.0, 2051.0, -1e9], None), [2048.0, 2052.0, -65504.0]);
    assert_eq!(round_trip(BF16, &[257.0, 259.0, f32::MAX], None), [256.0, 260.0, f32::from_bits(0x7f7f_0000)]);
}

#[test]
#[should_panic(expected = "each weight needs one importance")]
fn importance_of_another_length_is_refused() {
    encode(Q4_0, &[0.0; 64], Some(&[1.0; 32]));
}
