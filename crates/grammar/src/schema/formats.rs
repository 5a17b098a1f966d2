//! The values of `format` that are enforced. Every other is an annotation.

use std::ops::RangeInclusive;

/// The formats of strings that [`pattern`] knows.
pub const STRINGS: [&str; 10] =
    ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"];

/// RFC 3339's `full-date`, with 29 February only in a leap year.
const DATE: &str = concat!(
    r"(?:(?:\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)-",
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)",
    r"|(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
/// RFC 3339's `full-time`, to the nanosecond and with no leap second.
const TIME: &str = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)";
const LABEL: &str = r"[A-Za-z\d](?:[A-Za-z\d-]{0,61}[A-Za-z\d])?";
const OCTET: &str = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
const HEX: &str = r"[\dA-Fa-f]";

/// The longest host name.
pub const MAX_HOSTNAME: u32 = 253;

/// The ECMA-262 pattern of a format of strings.
pub fn pattern(format: &str) -> Option<String> {
    let whole = match format {
        "date" => DATE.into(),
        "time" => TIME.into(),
        "date-time" => format!("{DATE}[Tt]{TIME}"),
        "duration" => duration(),
        "email" => {
            let atom = r"[\w!#$%&'*+/=?^`{|}~-]+";
            format!(r"{atom}(?:\.{atom})*@(?:{LABEL}(?:\.{LABEL})*|\[{}\])", ipv4())
        }
        "hostname" => format!(r"{LABEL}(?:\.{LABEL})*"),
        "ipv4" => ipv4(),
        "ipv6" => ipv6(),
        "uri" => uri(),
        "uuid" => format!("{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}}"),
        _ => return None,
    };
    Some(format!("^(?:{whole})$"))
}

/// The range of a format of integers, as OpenAPI and schemars name them.
///
/// OpenAPI has no unsigned formats, so its generators write an unsigned 64-bit integer as an `int64` with a minimum.
pub fn range(format: &str, is_unsigned: bool) -> Option<RangeInclusive<i128>> {
    let (sign, bits) = format.split_once("int")?;
    let bits = bits.parse::<u32>().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?;
    match sign {
        "" if !(is_unsigned && bits == 64) => Some(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
        "" | "u" => Some(0..=(1 << bits) - 1),
        _ => None,
    }
}

/// RFC 3339, appendix A: each unit may be followed only by the next smaller one.
fn duration() -> String {
    let units = |[large, middle, small]: [char; 3]| {
        let from_middle = format!(r"\d+{middle}(?:\d+{small})?");
        format!(r"(?:\d+{large}(?:{from_middle})?|{from_middle}|\d+{small})")
    };
    let date = units(['Y', 'M', 'D']);
    let time = units(['H', 'M', 'S']);
    format!(r"P(?:{date}(?:T{time})?|T{time}|\d+W)")
}

fn ipv4() -> String {
    format!(r"{OCTET}(?:\.{OCTET}){{3}}")
}

/// RFC 3986, section 3.2.2: eight groups, or `::` in place of at least one. An IPv4 address may stand for the last two.
fn ipv6() -> String {
    let group = format!("{HEX}{{1,4}}");
    let groups = |count: usize| match count {
        0 => String::new(),
        1 => group.clone(),
        _ => format!("(?:{group}:){{{}}}(?:{group}:{group}|{})", count - 2, ipv4()),
    };
    let shortened = (0..8).map(|after| match 7 - after {
        0 => format!("::{}", groups(after)),
        before => format!("(?:{group}(?::{group}){{0,{}}})?::{}", before - 1, groups(after)),
    });
    format!("(?:{}|{})", groups(8), shortened.collect::<Vec<_>>().join("|"))
}

/// RFC 3986, section 3.
fn uri() -> String {
    let character = |also: &str| format!(r"(?:[\w.~!$&'()*+,;={also}-]|%{HEX}{HEX})");
    let authority = format!(r"(?:{}*@)?(?:\[{}\]|{}*)(?::\d*)?", character(":"), ipv6(), character(""));
    let path = character(":@/");
    let rest = character(":@/?");
    let hierarchy = format!("//{authority}(?:/{path}*)?|/?(?:{}{path}*)?", character(":@"));
    format!(r"[A-Za-z][A-Za-z\d+.-]*:(?:{hierarchy})(?:\?{rest}*)?(?:#{rest}*)?")
}
