//! Regular expressions for ranges of digits.

use llguidance::derivre::RegexAst;

pub fn literal(text: &str) -> RegexAst {
    RegexAst::Literal(text.into())
}

pub fn repeat(ast: RegexAst, min: u32, max: Option<u32>) -> RegexAst {
    RegexAst::Repeat(Box::new(ast), min, max.unwrap_or(u32::MAX))
}

pub fn optional(ast: RegexAst) -> RegexAst {
    repeat(ast, 0, Some(1))
}

/// Any one of `bytes`.
pub fn one_of(bytes: impl IntoIterator<Item = u8>) -> RegexAst {
    let mut set = vec![0; 8];
    bytes.into_iter().for_each(|byte| set[usize::from(byte / 32)] |= 1 << (byte % 32));
    RegexAst::ByteSet(set)
}

/// The numbers from `low` to `high`, padded with zeros to `width` digits. Letters have either case.
pub fn padded_range(low: u32, high: u32, width: u32, radix: u32) -> RegexAst {
    if low > high {
        return RegexAst::NoMatch;
    } else if width == 0 {
        return RegexAst::EmptyString;
    }
    let unit = radix.pow(width - 1);
    // The numbers whose first digit is from `first` to `last`, and whose others are from `low` to `high`.
    let part = |first: u32, last: u32, low, high| {
        let digits = (first..=last).filter_map(|digit| char::from_digit(digit, radix));
        let digits = digits.flat_map(|digit| [digit as u8, digit.to_ascii_uppercase() as u8]);
        RegexAst::Concat(vec![one_of(digits), padded_range(low, high, width - 1, radix)])
    };
    let first = low / unit;
    let last = high / unit;
    if first == last || (low % unit, high % unit) == (0, unit - 1) {
        return part(first, last, low % unit, high % unit);
    }
    RegexAst::Or(vec![
        part(first, first, low % unit, unit - 1),
        part(first + 1, last - 1, 0, unit - 1),
        part(last, last, 0, high % unit),
    ])
}
