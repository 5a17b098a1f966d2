//! The character classes that the splitting patterns use.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use unicode_general_category::GeneralCategory::*;
use unicode_general_category::get_general_category as category;

/// DeepSeek LLM's own list of cased letters, as the inside of a regex class.
pub const DEEPSEEK_LETTERS: &str = "\
    A-Za-z\u{B5}\u{C0}-\u{D6}\u{D8}-\u{F6}\u{F8}-\u{1BA}\u{1BC}-\u{1BF}\u{1C4}-\u{293}\u{295}-\u{2AF}\u{370}-\u{373}\
    \u{376}\u{377}\u{37B}-\u{37D}\u{37F}\u{386}\u{388}-\u{38A}\u{38C}\u{38E}-\u{3A1}\u{3A3}-\u{3F5}\u{3F7}-\u{481}\
    \u{48A}-\u{52F}\u{531}-\u{556}\u{10A0}-\u{10C5}\u{13A0}-\u{13F5}\u{13F8}-\u{13FD}\u{1C90}-\u{1CBA}\
    \u{1CBD}-\u{1CBF}\u{1D00}-\u{1D2B}\u{1D6B}-\u{1D77}\u{1D79}-\u{1D9A}\u{1E00}-\u{1F15}\u{1F18}-\u{1F1D}\
    \u{1F20}-\u{1F45}\u{1F48}-\u{1F4D}\u{1F50}-\u{1F57}\u{1F59}\u{1F5B}\u{1F5D}\u{1F5F}-\u{1F7D}\u{1F80}-\u{1FB4}\
    \u{1FB6}-\u{1FBC}\u{1FBE}\u{1FC2}-\u{1FC4}\u{1FC6}-\u{1FCC}\u{1FD0}-\u{1FD3}\u{1FD6}-\u{1FDB}\u{1FE0}-\u{1FEC}\
    \u{1FF2}-\u{1FF4}\u{1FF6}-\u{1FFC}\u{2102}\u{2107}\u{210A}-\u{2113}\u{2115}\u{2119}-\u{211D}\u{2124}\u{2126}\
    \u{2128}\u{212A}-\u{212D}\u{212F}-\u{2134}\u{2139}\u{213C}-\u{213F}\u{2145}-\u{2149}\u{214E}\u{2183}\u{2184}\
    \u{2C00}-\u{2C7B}\u{2C7E}-\u{2CE4}\u{2CEB}-\u{2CEE}\u{2CF2}\u{2CF3}\u{A640}-\u{A66D}\u{A680}-\u{A69B}\
    \u{A722}-\u{A76F}\u{A771}-\u{A787}\u{A78B}-\u{A78E}\u{AB70}-\u{ABBF}\u{FB00}-\u{FB06}\u{FB13}-\u{FB17}\
    \u{FF21}-\u{FF3A}\u{FF41}-\u{FF5A}\u{10400}-\u{1044F}\u{104B0}-\u{104D3}\u{104D8}-\u{104FB}\u{10C80}-\u{10CB2}\
    \u{10CC0}-\u{10CF2}\u{118A0}-\u{118DF}\u{1E900}-\u{1E943}";

pub fn is_deepseek_letter(c: char) -> bool {
    static RANGES: LazyLock<Vec<RangeInclusive<char>>> = LazyLock::new(|| {
        let mut chars = DEEPSEEK_LETTERS.chars().peekable();
        std::iter::from_fn(|| {
            let first = chars.next()?;
            Some(first..=chars.next_if_eq(&'-').and_then(|_| chars.next()).unwrap_or(first))
        })
        .collect()
    });
    RANGES.get(RANGES.partition_point(|range| *range.end() < c)).is_some_and(|range| range.contains(&c))
}

/// `\p{L}`
pub fn is_letter(c: char) -> bool {
    matches!(category(c), UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter)
}

/// `\p{M}`
pub fn is_mark(c: char) -> bool {
    matches!(category(c), NonspacingMark | SpacingMark | EnclosingMark)
}

/// `\p{N}`
pub fn is_number(c: char) -> bool {
    matches!(category(c), DecimalNumber | LetterNumber | OtherNumber)
}

/// `\p{P}`
pub fn is_punctuation(c: char) -> bool {
    matches!(
        category(c),
        ConnectorPunctuation
            | DashPunctuation
            | OpenPunctuation
            | ClosePunctuation
            | InitialPunctuation
            | FinalPunctuation
            | OtherPunctuation
    )
}

/// `\p{P}` and the ASCII symbols.
pub fn is_any_punctuation(c: char) -> bool {
    c.is_ascii_punctuation() || is_punctuation(c)
}

/// `[\p{P}\p{S}]`
pub fn is_punctuation_or_symbol(c: char) -> bool {
    is_punctuation(c) || matches!(category(c), MathSymbol | CurrencySymbol | ModifierSymbol | OtherSymbol)
}

/// `[\r\n]`
pub fn is_newline(c: char) -> bool {
    matches!(c, '\r' | '\n')
}

/// `[^\s\p{L}\p{N}]`
pub fn is_other(c: char) -> bool {
    !(c.is_whitespace() || is_letter(c) || is_number(c))
}

/// `[^\r\n\p{L}\p{N}]`
pub fn may_lead_word(c: char) -> bool {
    !(is_newline(c) || is_letter(c) || is_number(c))
}

/// `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
pub fn is_upper_or_caseless(c: char) -> bool {
    matches!(category(c), UppercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter) || is_mark(c)
}

/// `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
pub fn is_lower_or_caseless(c: char) -> bool {
    matches!(category(c), LowercaseLetter | ModifierLetter | OtherLetter) || is_mark(c)
}
