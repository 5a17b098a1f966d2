//! Numbers under a schema: every spelling within the bounds, and an end to each.

use ingle_grammar::Constraint;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixture::*;

#[track_caller]
fn holds(schema: Value, valid: &[&str], invalid: &[&str]) {
    check(&Constraint::json_schema(&schema.to_string()).unwrap(), valid, invalid);
}

#[test]
fn a_bounded_number_may_have_an_exponent() {
    holds(json!({"type": "number", "minimum": 0}), &["1e-5", "1E+5", "2.5e-07", "0e0", "10e3", "0.5e3"], &["-1e-5"]);
    let fraction = json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1});
    // The last two would be read as 1 and 0.
    holds(fraction, &["5e-324", "9.99e-1", "25e-2"], &["0", "1e0", "10e-1", "0.99999999999999999999", "1e-330"]);
    holds(json!({"type": "integer", "maximum": 2000}), &["2e3", "20e2"], &["3e3", "201e1", "1e-1"]);
    let draft_4 = json!({"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"});
    holds(draft_4, &["100"], &["1e2"]);
}

#[test]
fn integers_have_the_whole_range_of_their_format() {
    let signed = ["1234567890123456789", "9223372036854775807", "-9223372036854775808"];
    holds(json!({"type": "integer", "format": "int64"}), &signed, &["9223372036854775808", "-9223372036854775809"]);
    for unsigned in [
        json!({"format": "uint64"}),
        json!({"format": "int64", "minimum": 0}),
        json!({"minimum": 0, "maximum": u64::MAX}),
    ] {
        holds(unsigned, &["18446744073709551615"], &["18446744073709551616", "-1"]);
    }
    holds(json!({"type": "integer", "format": "int32"}), &["2147483647"], &["2147483648"]);
    holds(
        json!({"type": "integer", "exclusiveMaximum": 9007199254740995u64}),
        &["9007199254740994"],
        &["9007199254740995"],
    );
    holds(json!({"const": [9007199254740993u64]}), &["[9007199254740993]"], &["[9007199254740992]"]);
    holds(json!({"type": "integer"}), &[&u128::MAX.to_string()], &[]);
}

#[test]
fn a_multiple_has_as_few_or_as_many_decimals_as_the_model_likes() {
    holds(json!({"multipleOf": 0.25}), &["0.5", "0.50", "0.500", "-3", "1.75", "0"], &["0.1", "0.251", "1.7"]);
    holds(json!({"multipleOf": 0.005}), &["1.5e-2", "5e-3", "2e3"], &["1.5e-3", "0.0015e1"]);
    holds(json!({"multipleOf": 300}), &["900", "900.0"], &["1000", "900.1"]);
}

#[test]
fn a_number_ends_within_what_a_double_holds() {
    for schema in [json!({"type": "number"}), json!({"type": "integer"}), json!({"minimum": 0, "multipleOf": 0.5})] {
        let constraint = Constraint::json_schema(&schema.to_string()).unwrap();
        for (begun, digit) in
            [("1", b'0'), ("9", b'9'), ("0.", b'0'), ("1.", b'0'), ("3.", b'5'), ("9e", b'9'), ("1e-", b'9')]
        {
            let Some(mut matcher) = after(&constraint, &encode(begun)) else { continue };
            let mut text = begun.to_owned();
            while allowed(&mut matcher).contains(&digit.into()) {
                matcher.accept(digit.into()).unwrap();
                text.push(digit.into());
                assert!(text.len() <= 40 && text.parse::<f64>().unwrap().is_finite(), "{text}");
            }
        }
    }
    holds(json!({}), &["1.7976931348623157e308", "-1e308"], &["1.8e308", "1e309"]);
}

/// Doubles of every size, and round ones that often tie.
fn doubles() -> impl Strategy<Value = f64> {
    let round = (-120..120, -4..4).prop_map(|(digits, power)| format!("{digits}e{power}").parse().unwrap());
    prop_oneof![3 => round, 1 => prop::num::f64::NORMAL | prop::num::f64::POSITIVE | prop::num::f64::NEGATIVE]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_number_is_allowed_exactly_if_it_is_within_the_bounds(
        ends in [doubles(), doubles()],
        is_exclusive in any::<bool>(),
        others in prop::collection::vec(doubles(), 4),
    ) {
        let low = ends[0].min(ends[1]);
        let high = ends[0].max(ends[1]);
        prop_assume!(low < high);
        let schema = match is_exclusive {
            true => json!({"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": high}),
            false => json!({"type": "number", "minimum": low, "maximum": high}),
        };
        let start = start(&Constraint::json_schema(&schema.to_string()).unwrap());
        let near = ends.into_iter().flat_map(|end| [end.next_down(), end, end.next_up()]);
        for number in near.chain(others).filter(|number| number.is_finite()) {
            let is_valid = (low..=high).contains(&number) && !(is_exclusive && ends.contains(&number));
            let plain = (1e-20..1e30).contains(&number.abs()).then(|| number.to_string());
            for text in [format!("{number:e}"), json!(number).to_string()].into_iter().chain(plain) {
                let mut matcher = start.clone();
                let is_written = text.bytes().map(u32::from).chain([END]).all(|token| matcher.accept(token).is_ok());
                prop_assert_eq!(is_written, is_valid, "{} under {}", text, schema);
            }
        }
    }
}
