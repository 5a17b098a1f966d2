//! Exact decimal numbers, for a schema's bounds.

use std::cmp::Ordering;

use serde_json::Number;

/// The number 0.`digits` × 10^`point`, with a sign.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    is_negative: bool,
    /// In ASCII, with no zero at either end. Zero has none.
    pub digits: String,
    pub point: i32,
}

impl Decimal {
    pub const ZERO: Self = Self { is_negative: false, digits: String::new(), point: 0 };

    pub fn integer(number: i128) -> Self {
        Self::from_scientific(&format!("{number:e}"))
    }

    /// The shortest decimal that reads as `number`. An infinity gives the largest double.
    pub fn float(number: f64) -> Self {
        Self::from_scientific(&format!("{:e}", number.clamp(f64::MIN, f64::MAX)))
    }

    pub fn new(number: &Number) -> Self {
        number.as_i128().map_or_else(|| Self::float(number.as_f64().unwrap_or_default()), Self::integer)
    }

    /// The nearest number above or below `number` that a client, which reads a double or a 64-bit integer, can tell from it.
    pub fn neighbour(number: &Number, is_above: bool) -> Self {
        let float = number.as_f64().unwrap_or_default();
        match number.as_i128() {
            Some(integer) if integer.abs() >= 1 << 53 => Self::integer(integer + if is_above { 1 } else { -1 }),
            _ => Self::float(if is_above { float.next_up() } else { float.next_down() }),
        }
    }

    fn from_scientific(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').expect("Rust writes an exponent");
        let digits = mantissa.replace(['-', '.'], "").trim_end_matches('0').to_owned();
        if digits.is_empty() {
            return Self::ZERO;
        }
        let point = exponent.parse::<i32>().expect("the exponent is a number") + 1;
        Self { is_negative: mantissa.starts_with('-'), digits, point }
    }

    pub fn negated(&self) -> Self {
        Self { is_negative: !self.is_negative && *self != Self::ZERO, ..self.clone() }
    }

    /// This number, which is not zero, times 10^`power`.
    pub fn times_ten_to(&self, power: i32) -> Self {
        Self { point: self.point + power, ..self.clone() }
    }

    /// How many digits it has after the decimal point.
    pub fn scale(&self) -> u32 {
        (self.digits.len() as i32 - self.point).max(0) as u32
    }

    /// Its magnitude times 10^`scale()`, if that fits.
    pub fn unscaled(&self) -> Option<u32> {
        let zeros = (self.point - self.digits.len() as i32).max(0) as u32;
        self.digits.parse::<u32>().ok()?.checked_mul(10_u32.checked_pow(zeros)?)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = (!self.digits.is_empty(), self.point, &self.digits).cmp(&(
            !other.digits.is_empty(),
            other.point,
            &other.digits,
        ));
        other.is_negative.cmp(&self.is_negative).then(if self.is_negative { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
