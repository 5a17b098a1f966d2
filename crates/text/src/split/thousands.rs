//! Cuts numbers into threes from the right, as in 1|234|567. The published patterns for this look ahead over the whole
//! number from each digit, which takes a regex engine quadratic time.

use unicode_general_category::GeneralCategory::{ConnectorPunctuation, DecimalNumber};
use unicode_general_category::get_general_category as category;

use super::classes::is_mark;

/// Which numbers are cut, and what becomes of their edges.
#[derive(Clone, Copy, PartialEq)]
pub enum Thousands {
    /// Every number, which is also cut from its neighbours.
    Isolated,
    /// `\d{1,3}(?=(?:\d{3})*\b)`: only a number that ends a word, which is also cut from its neighbours.
    AtWordEnd,
    /// `(?=(\d{3})+(?!\d))`: a cut before each whole three, and no other.
    BeforeThrees,
}

impl Thousands {
    /// Calls `cut` with the offset of each cut, in order.
    pub fn cut(self, text: &str, cut: &mut dyn FnMut(usize)) {
        let mut end = 0;
        while let Some(gap) = text[end..].find(is_decimal) {
            let start = end + gap;
            let rest = text[start..].trim_start_matches(is_decimal);
            end = text.len() - rest.len();
            if self == Self::AtWordEnd && rest.starts_with(is_word_character) {
                continue;
            }
            let number = &text[start..end];
            let isolated = self != Self::BeforeThrees;
            if isolated {
                cut(start);
            }
            for (offset, _) in number.char_indices().skip(number.chars().count() % 3).step_by(3) {
                cut(start + offset);
            }
            if isolated {
                cut(end);
            }
        }
    }
}

/// `\d`
fn is_decimal(c: char) -> bool {
    category(c) == DecimalNumber
}

/// `\w` without `\d`, as Oniguruma has it.
fn is_word_character(c: char) -> bool {
    c.is_alphabetic() || is_mark(c) || category(c) == ConnectorPunctuation || "²³¹¼½¾".contains(c)
}
