//! The published splitting patterns, the common ones matched by hand in linear time.
//!
//! Each function returns the length in bytes of its match at the start of the text. One that fails has looked at only
//! a few characters, or at a run that a later alternative then takes.

use std::ops::Range;

use super::classes::*;
use super::expression::Expression;
use super::thousands::Thousands;

/// One pass over the text, which cuts before and after each match.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Gpt2,
    Llama3,
    Qwen2,
    Qwen35,
    Tekken,
    O200k,
    Bloom,
    DeepSeek3,
    Digit,
    Digits,
    UpToThreeDigits,
    ThreeAsciiDigits,
    Punctuation,
    PunctuationButBacktick,
    Newline,
    SpacedLetters,
    SpacedPunctuation,
    DeepSeekLetters,
    DeepSeekPunctuation,
    TrailingSpace,
    Asian,
    HanAndKana,
    /// Cuts the white space that [`Self::Llama3`] leaves whole into runs of 512, 256 and so on.
    SpacesByPowersOfTwo,
    Numbers(Thousands),
    Regex(&'static Expression),
}

impl Pattern {
    /// The patterns that are matched by hand in place of `regex`, whose line ends are escapes.
    pub fn hand_written(regex: &str) -> Option<Vec<Self>> {
        const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
        const ENDING: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
        const OTHERS: &str = r" ?[^\s\p{L}\p{N}]+";
        const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
        const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
        const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
        const DEEPSEEK3: &str = concat!(
            r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"##,
            r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
        );
        const BAILING: &str = concat!(
            r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*",
            r"|\s*[\r\n]|\s+(?!\S)|\s+"
        );
        const JAIS2_SPACES: &str = concat!(
            r"\s*[\r\n]+|\s{512}(?!\S)|\s{256}(?!\S)|\s{128}(?!\S)|\s{64}(?!\S)|\s{32}(?!\S)|\s{16}(?!\S)",
            r"|\s{8}(?!\S)|\s{4}(?!\S)|\s{1,2}(?!\S)|\s{1}"
        );
        if regex == format!(r"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{OTHERS}[\r\n]*|{JAIS2_SPACES}") {
            return Some(vec![Self::Llama3, Self::SpacesByPowersOfTwo]);
        }
        let cased = format!("{LEAD}{UPPER}*{LOWER}+{ENDING}?|{LEAD}{UPPER}+{LOWER}*{ENDING}?");
        let known: [(&str, Self); _] = [
            (&format!(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{OTHERS}|\s+(?!\S)|\s+"), Self::Gpt2),
            (&format!(r"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{OTHERS}[\r\n]*|{SPACES}"), Self::Llama3),
            (&format!(r"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}|{OTHERS}[\r\n]*|{SPACES}"), Self::Qwen2),
            (
                &format!(r"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{OTHERS}[\r\n/]*|{SPACES}"),
                Self::Tekken,
            ),
            (
                &format!(r"{ENDING}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"),
                Self::Qwen35,
            ),
            (&format!(r"{cased}|\p{{N}}{{1,3}}|{OTHERS}[\r\n/]*|{SPACES}"), Self::O200k),
            (r" ?[^(\s|[.,!?…。，、।۔،])]+", Self::Bloom),
            (&format!("{DEEPSEEK3}|{SPACES}"), Self::DeepSeek3),
            (r"\p{N}", Self::Digit),
            (r"\p{N}+", Self::Digits),
            (r"\p{N}{1,3}", Self::UpToThreeDigits),
            ("[0-9][0-9][0-9]", Self::ThreeAsciiDigits),
            (r"[\r\n]", Self::Newline),
            (r"\s?\p{L}+", Self::SpacedLetters),
            (r"\s?\p{P}+", Self::SpacedPunctuation),
            (&format!(r"\s?[{DEEPSEEK_LETTERS}]+"), Self::DeepSeekLetters),
            ("\\s?[!-/:-~！-／：-～‘-‟\u{3000}-。]+", Self::DeepSeekPunctuation),
            (r"\s+$", Self::TrailingSpace),
            ("[一-龥\u{800}-一가-\u{D7FF}]+", Self::Asian),
            ("[一-龥\u{3040}-ゟ゠-ヿ]+", Self::HanAndKana),
            (BAILING, Self::Qwen2),
            (r"\d{1,3}(?=(?:\d{3})*\b)", Self::Numbers(Thousands::AtWordEnd)),
            (r"(?=(\d{3})+(?!\d))", Self::Numbers(Thousands::BeforeThrees)),
        ];
        known.iter().find(|(text, _)| *text == regex).map(|(_, pattern)| vec![*pattern])
    }

    /// Whether every character belongs to some match.
    pub fn covers_all_text(self) -> bool {
        match self {
            Self::Gpt2 | Self::Llama3 | Self::Qwen2 | Self::Qwen35 | Self::Tekken | Self::O200k => true,
            Self::Regex(expression) => expression.covers_all_text,
            _ => false,
        }
    }

    /// Calls `cut` with the offset of each cut, in order. An offset may come twice.
    pub fn cut(self, text: &str, cut: &mut dyn FnMut(usize)) {
        if let Self::Numbers(thousands) = self {
            return thousands.cut(text, cut);
        }
        let mut done = 0;
        while let Some(Range { start, end }) = self.find(&text[done..]) {
            cut(done + start);
            done += end;
            cut(done);
        }
    }

    /// The bytes of the first match in `text`.
    fn find(self, text: &str) -> Option<Range<usize>> {
        let matcher: fn(&str) -> Option<usize> = match self {
            Self::Gpt2 => gpt2,
            Self::Llama3 => |text| llama3(text, 3, is_letter),
            Self::Qwen2 => |text| llama3(text, 1, is_letter),
            Self::Qwen35 => |text| llama3(text, 1, |c| is_letter(c) || is_mark(c)),
            Self::Tekken => |text| cased_word(text).or_else(|| after_cased_words(text, 1)),
            Self::O200k => |text| {
                let word = cased_word(text).map(|len| len + contraction(&text[len..], fold_case).unwrap_or(0));
                word.or_else(|| after_cased_words(text, 3))
            },
            Self::Bloom => {
                |text| led_run(text, |c| c == ' ', |c| !c.is_whitespace() && !"()|.,!?…。，、।۔،".contains(c))
            }
            Self::DeepSeek3 => deepseek3,
            Self::Digit => |text| digits(text, 1),
            Self::Digits => |text| run(text, is_number),
            Self::UpToThreeDigits => |text| digits(text, 3),
            Self::ThreeAsciiDigits => |text| text.get(..3)?.bytes().all(|byte| byte.is_ascii_digit()).then_some(3),
            Self::Punctuation => |text| run(text, is_any_punctuation),
            Self::PunctuationButBacktick => |text| run(text, |c| c != '`' && is_any_punctuation(c)),
            Self::Newline => |text| one(text, is_newline),
            Self::SpacedLetters => |text| led_run(text, char::is_whitespace, is_letter),
            Self::SpacedPunctuation => |text| led_run(text, char::is_whitespace, is_punctuation),
            Self::DeepSeekLetters => |text| led_run(text, char::is_whitespace, is_deepseek_letter),
            Self::DeepSeekPunctuation => |text| {
                let class =
                    |c| matches!(c, '!'..='/' | ':'..='~' | '！'..='／' | '：'..='～' | '‘'..='‟' | '\u{3000}'..='。');
                led_run(text, char::is_whitespace, class)
            },
            Self::Asian => |text| run(text, |c| matches!(c, '\u{800}'..='龥' | '가'..='\u{D7FF}')),
            Self::HanAndKana => |text| run(text, |c| matches!(c, '一'..='龥' | '\u{3040}'..='ヿ')),
            Self::TrailingSpace => return Some(text.trim_end().len()..text.len()).filter(|spaces| !spaces.is_empty()),
            Self::SpacesByPowersOfTwo => return Some(0..spaces_by_power_of_two(text)?),
            Self::Regex(expression) => return expression.find(text),
            Self::Numbers(_) => unreachable!("numbers are cut without a search"),
        };
        text.char_indices().find_map(|(start, _)| Some(start..start + matcher(&text[start..])?))
    }
}

fn gpt2(text: &str) -> Option<usize> {
    contraction(text, |c| c)
        .or_else(|| led_run(text, |c| c == ' ', is_letter))
        .or_else(|| led_run(text, |c| c == ' ', is_number))
        .or_else(|| led_run(text, |c| c == ' ', is_other))
        .or_else(|| spaces(text))
}

/// Folds an ASCII letter to lower case, and the long s to an ordinary one, as Unicode does.
fn fold_case(c: char) -> char {
    if c == 'ſ' { 's' } else { c.to_ascii_lowercase() }
}

fn llama3(text: &str, most_digits: usize, in_word: fn(char) -> bool) -> Option<usize> {
    contraction(text, fold_case)
        .or_else(|| led_run(text, may_lead_word, in_word))
        .or_else(|| digits(text, most_digits))
        .or_else(|| signs(text, |c| is_other(c) && !in_word(c), is_newline))
        .or_else(|| lines_or_spaces(text))
}

/// `LEAD?UPPER*LOWER+|LEAD?UPPER+LOWER*`
fn cased_word(text: &str) -> Option<usize> {
    // `UPPER*LOWER+`. With no lower case after it, the first run gives back all after its last caseless character.
    let ending_in_lower = |text: &str| {
        let upper = run(text, is_upper_or_caseless).unwrap_or(0);
        match run(&text[upper..], is_lower_or_caseless) {
            Some(lower) => Some(upper + lower),
            None => Some(text[..upper].trim_end_matches(|c| !is_lower_or_caseless(c)).len()).filter(|&len| len > 0),
        }
    };
    led(text, may_lead_word, ending_in_lower).or_else(|| led_run(text, may_lead_word, is_upper_or_caseless))
}

fn after_cased_words(text: &str, most_digits: usize) -> Option<usize> {
    digits(text, most_digits)
        .or_else(|| signs(text, is_other, |c| is_newline(c) || c == '/'))
        .or_else(|| lines_or_spaces(text))
}

fn deepseek3(text: &str) -> Option<usize> {
    let may_lead = |c| !(is_newline(c) || is_letter(c) || is_punctuation_or_symbol(c));
    one(text, |c| c.is_ascii_punctuation())
        .and_then(|sign| Some(sign + run(&text[sign..], |c| c.is_ascii_alphabetic())?))
        .or_else(|| led_run(text, may_lead, |c| is_letter(c) || is_mark(c)))
        .or_else(|| signs(text, is_punctuation_or_symbol, is_newline))
        .or_else(|| lines_or_spaces(text))
}

/// `'s|'t|'re|'ve|'m|'ll|'d`
fn contraction(text: &str, fold: impl Fn(char) -> char) -> Option<usize> {
    let mut chars = text.strip_prefix('\'')?.chars();
    let first = chars.next()?;
    match (fold(first), chars.next().map(&fold)) {
        ('s' | 't' | 'm' | 'd', _) => Some(1 + first.len_utf8()),
        ('r' | 'v', Some('e')) | ('l', Some('l')) => Some(3),
        _ => None,
    }
}

/// `\p{N}{1,most}`
fn digits(text: &str, most: usize) -> Option<usize> {
    text.chars().take(most).take_while(|&c| is_number(c)).map(char::len_utf8).reduce(|sum, len| sum + len)
}

/// ` ?class+tail*`
fn signs(text: &str, class: impl Fn(char) -> bool, tail: impl Fn(char) -> bool) -> Option<usize> {
    let len = led_run(text, |c| c == ' ', class)?;
    Some(len + run(&text[len..], tail).unwrap_or(0))
}

/// `\s*[\r\n]+|\s+(?!\S)|\s+`
fn lines_or_spaces(text: &str) -> Option<usize> {
    text[..run(text, char::is_whitespace)?].rfind(is_newline).map(|last| last + 1).or_else(|| spaces(text))
}

/// `\s+(?!\S)|\s+`: the last of several spaces is left for the word that follows.
pub fn spaces(text: &str) -> Option<usize> {
    let len = run(text, char::is_whitespace)?;
    let last = text.floor_char_boundary(len - 1);
    Some(if len < text.len() && last > 0 { last } else { len })
}

/// The first 512, 256 and so on of a word's characters, if it is all spaces. Only such a word of Llama 3's ends in one.
fn spaces_by_power_of_two(word: &str) -> Option<usize> {
    if !word.ends_with(|c: char| c.is_whitespace() && !is_newline(c)) {
        return None;
    }
    let count = 1 << word.chars().take(512).count().ilog2();
    Some(word.chars().take(count).map(char::len_utf8).sum())
}

/// `lead?class+`
fn led_run(text: &str, lead: impl Fn(char) -> bool, class: impl Fn(char) -> bool) -> Option<usize> {
    led(text, lead, |text| run(text, &class))
}

/// `lead?rest`
fn led(text: &str, lead: impl Fn(char) -> bool, rest: impl Fn(&str) -> Option<usize>) -> Option<usize> {
    one(text, lead).and_then(|len| Some(len + rest(&text[len..])?)).or_else(|| rest(text))
}

/// `class+`
fn run(text: &str, class: impl Fn(char) -> bool) -> Option<usize> {
    Some(text.len() - text.trim_start_matches(class).len()).filter(|&len| len > 0)
}

/// `class`
fn one(text: &str, class: impl Fn(char) -> bool) -> Option<usize> {
    text.chars().next().filter(|&c| class(c)).map(char::len_utf8)
}
