//! The spellings of the numbers between two bounds, with and without an exponent.
//!
//! A spelling's *point* is the power of ten just above it: 1 for `2.5`, and -1 for `0.025`. A number lies between two
//! bounds if its point lies between theirs, so digits are compared only where it equals one of theirs.

use std::ops::RangeInclusive;

use llguidance::derivre::RegexAst::{self, And, Concat, EmptyString, NoMatch, Not, Or};

use super::Speller;
use super::digits::{literal, one_of, optional, padded_range, repeat};
use crate::schema::decimal::Decimal;
use crate::schema::shape::Number;

/// The points of a number without an exponent. The highest has room for a 128-bit integer.
const PLAIN_POINTS: RangeInclusive<i32> = -30..=40;
/// The points of a mantissa.
const MANTISSA_POINTS: RangeInclusive<i32> = -3..=9;
/// The most decimals, not counting the zeros that a number below 1 begins with. A double needs 17.
const MAX_DECIMALS: u32 = 20;

/// Whether any number of this shape can be written.
pub fn has_spelling(number: &Number) -> bool {
    match (&number.lower, &number.upper) {
        (None, None) if number.excluded_steps.is_empty() => true,
        (Some(lower), Some(upper)) if lower > upper => false,
        _ if !number.has_steps() && !number.is_integer => true,
        (Some(bound), _) | (_, Some(bound)) if !number.has_steps() && bound.scale() == 0 && bound.point <= 20 => true,
        _ => Speller::automaton(|_| spell(number)).is_none_or(|mut automaton| !automaton.always_empty()),
    }
}

/// Every spelling of the numbers of this shape that a double holds.
pub fn spell(number: &Number) -> RegexAst {
    let largest = Decimal::float(f64::MAX);
    let smallest = if number.is_integer { Decimal::integer(1) } else { Decimal::float(0_f64.next_up()) };
    let lower = number.lower.clone().unwrap_or_else(|| largest.negated());
    let upper = number.upper.clone().unwrap_or(largest);
    let has_exponent = !number.is_plain && number.excluded_steps.is_empty();
    let between = |low: Decimal, high| {
        Magnitudes { low: low.max(smallest.clone()), high, is_integer: number.is_integer, has_exponent }.spell()
    };

    let mut spellings = vec![
        between(lower.clone(), upper.clone()),
        Concat(vec![literal("-"), between(upper.negated(), lower.negated())]),
    ];
    if lower <= Decimal::ZERO && upper >= Decimal::ZERO {
        spellings.push(if number.is_integer { literal("0") } else { zero(lower < Decimal::ZERO, has_exponent) });
    }
    let others = number.excluded_steps.iter().map(|step| Not(Box::new(multiples(step))));
    And([Or(spellings)].into_iter().chain(number.steps.iter().map(multiples_with_exponents)).chain(others).collect())
}

fn digits(min: u32, max: Option<u32>) -> RegexAst {
    repeat(one_of(b'0'..=b'9'), min, max)
}

fn zeros(min: u32, max: Option<u32>) -> RegexAst {
    repeat(literal("0"), min, max)
}

fn zero(has_sign: bool, has_exponent: bool) -> RegexAst {
    Concat(vec![
        if has_sign { optional(literal("-")) } else { EmptyString },
        literal("0"),
        optional(Concat(vec![literal("."), zeros(1, Some(MAX_DECIMALS))])),
        if has_exponent { optional(exponents(0..=0)) } else { EmptyString },
    ])
}

/// The positive numbers from `low` to `high`.
struct Magnitudes {
    low: Decimal,
    high: Decimal,
    is_integer: bool,
    has_exponent: bool,
}

impl Magnitudes {
    fn spell(&self) -> RegexAst {
        if self.low > self.high {
            return NoMatch;
        }
        let mut edges = vec![self.low.point, self.high.point];
        edges.dedup();
        let lowest = (self.low.point + 1).max(*PLAIN_POINTS.start());
        let highest = (self.high.point - 1).min(*PLAIN_POINTS.end());
        let mut spellings = vec![self.mantissas(lowest..=highest)];
        spellings.extend(edges.iter().filter(|edge| PLAIN_POINTS.contains(edge)).map(|&edge| self.at_edge(edge, edge)));
        if !self.has_exponent {
            return Or(spellings);
        }

        // An integer's exponent can only add zeros.
        let least_exponent = if self.is_integer { 1 } else { i32::MIN };
        for point in MANTISSA_POINTS {
            let inner = (self.low.point + 1 - point).max(least_exponent)..=self.high.point - 1 - point;
            spellings.push(Concat(vec![self.mantissas(point..=point), exponents(inner)]));
            for &edge in edges.iter().filter(|&edge| edge - point >= least_exponent) {
                spellings.push(Concat(vec![self.at_edge(point, edge), exponents(edge - point..=edge - point)]));
            }
        }
        Or(spellings)
    }

    /// Every spelling without an exponent whose point is among `points`.
    fn mantissas(&self, points: RangeInclusive<i32>) -> RegexAst {
        let lowest = *points.start();
        let highest = *points.end();
        let mut spellings = Vec::new();
        if lowest.max(1) <= highest {
            let whole = digits(lowest.max(1) as u32 - 1, Some(highest as u32 - 1));
            let fraction = optional(Concat(vec![literal("."), digits(1, Some(MAX_DECIMALS))]));
            spellings.push(Concat(vec![
                one_of(b'1'..=b'9'),
                whole,
                if self.is_integer { EmptyString } else { fraction },
            ]));
        }
        if lowest <= highest.min(0) && !self.is_integer {
            let leading = zeros(highest.min(0).unsigned_abs(), Some(lowest.unsigned_abs()));
            spellings.push(Concat(vec![
                literal("0."),
                leading,
                one_of(b'1'..=b'9'),
                digits(0, Some(MAX_DECIMALS - 1)),
            ]));
        }
        Or(spellings)
    }

    /// The mantissas with `point` that are within the bounds once an exponent has moved that to `edge`, a bound's point.
    fn at_edge(&self, point: i32, edge: i32) -> RegexAst {
        let leading = match point {
            1.. => EmptyString,
            _ => Concat(vec![literal("0."), zeros(point.unsigned_abs(), Some(point.unsigned_abs()))]),
        };
        let mut conditions = vec![self.mantissas(point..=point)];
        if edge == self.low.point {
            conditions.push(Concat(vec![leading.clone(), at_least(&self.low.digits)]));
        }
        if edge == self.high.point {
            conditions.push(Concat(vec![leading, at_most(&self.high.digits)]));
        }
        And(conditions)
    }
}

fn any_digits_and_point() -> RegexAst {
    repeat(one_of(*b"0123456789."), 0, None)
}

/// Digits that come no earlier than `bound` in a dictionary. A decimal point among them does not count.
fn at_least(bound: &str) -> RegexAst {
    bound.bytes().rfold(any_digits_and_point(), |rest, digit| {
        let larger = Concat(vec![one_of(digit + 1..=b'9'), any_digits_and_point()]);
        Concat(vec![optional(literal(".")), Or(vec![larger, Concat(vec![one_of([digit]), rest])])])
    })
}

/// Digits that come no later than `bound` with zeros after it.
fn at_most(bound: &str) -> RegexAst {
    bound.bytes().rfold(repeat(one_of(*b"0."), 0, None), |rest, digit| {
        let smaller = Concat(vec![one_of(b'0'..digit), any_digits_and_point()]);
        optional(Concat(vec![optional(literal(".")), Or(vec![smaller, Concat(vec![one_of([digit]), rest])])]))
    })
}

/// `e` or `E`, and one of `range` in up to three digits.
fn exponents(range: RangeInclusive<i32>) -> RegexAst {
    let magnitudes = |low: i32, high: i32| {
        let Ok(high) = u32::try_from(high) else { return NoMatch };
        Or((1..=3).map(|width| padded_range(low.max(0) as u32, high.min(10_u32.pow(width) - 1), width, 10)).collect())
    };
    let positive = Concat(vec![optional(literal("+")), magnitudes(*range.start(), *range.end())]);
    let negative = Concat(vec![literal("-"), magnitudes(-range.end(), -range.start())]);
    Concat(vec![one_of(*b"eE"), Or(vec![positive, negative])])
}

/// The multiples of `step`. A mantissa is itself a multiple, so that no digit too many can be made good by an exponent.
fn multiples_with_exponents(step: &Decimal) -> RegexAst {
    let mut spellings = vec![Concat(vec![multiples(step), optional(exponents(0..=f64::MAX_10_EXP))])];
    for places in 1..=step.scale() as i32 {
        spellings.push(Concat(vec![multiples(&step.times_ten_to(places)), exponents(-places..=-places)]));
    }
    Or(spellings)
}

/// The multiples of `step`, without an exponent.
fn multiples(step: &Decimal) -> RegexAst {
    let mut divisor = step.unscaled().expect("the keyword was checked");
    let mut spellings = Vec::new();
    for decimals in (0..=step.scale()).rev() {
        let fraction =
            if decimals == 0 { EmptyString } else { Concat(vec![literal("."), digits(decimals, Some(decimals))]) };
        let mut conditions = vec![Concat(vec![digits(1, None), fraction])];
        conditions.extend((divisor > 1).then_some(RegexAst::MultipleOf(divisor, decimals)));
        let padding = if decimals == 0 { optional(Concat(vec![literal("."), zeros(1, None)])) } else { zeros(0, None) };
        spellings.push(Concat(vec![And(conditions), padding]));
        // With one decimal fewer, the missing zero supplies a factor of 2 and one of 5.
        for factor in [2, 5] {
            if divisor.is_multiple_of(factor) {
                divisor /= factor;
            }
        }
    }
    Concat(vec![optional(literal("-")), Or(spellings)])
}
