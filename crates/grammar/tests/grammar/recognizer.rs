//! Random grammars, and a plain recognizer for them that shares nothing with the matchers.

use std::collections::{BTreeSet, HashMap};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

pub const LETTERS: &[char] = &['a', 'b', 'c', 'é', '中', '😀'];
const RULES: usize = 3;

#[derive(Clone, Debug)]
pub enum Expression {
    Text(String),
    /// Letters, and whether it is their complement.
    Class(Vec<char>, bool),
    Rule(usize),
    Sequence(Vec<Expression>),
    Choice(Vec<Expression>),
    Repeat(Box<Expression>, usize, Option<usize>),
}

use Expression::*;

/// Random expressions, which may also contain `extra`.
pub fn expressions(extra: BoxedStrategy<Expression>) -> impl Strategy<Value = Expression> {
    let class = (subsequence(LETTERS, 1..4), prop::bool::weighted(0.2)).prop_map(|(letters, not)| Class(letters, not));
    prop_oneof![texts(0), class, extra].prop_recursive(3, 12, 3, |inner| {
        let repeat = |(body, min, more): (_, usize, Option<usize>)| Repeat(Box::new(body), min, more.map(|n| min + n));
        prop_oneof![
            vec(inner.clone(), 2..4).prop_map(Sequence),
            vec(inner.clone(), 2..4).prop_map(Choice),
            (inner, 0..3usize, prop::option::of(0..3usize)).prop_map(repeat),
        ]
    })
}

pub fn texts(shortest: usize) -> impl Strategy<Value = Expression> {
    vec(select(LETTERS), shortest..3).prop_map(|letters| Text(letters.into_iter().collect()))
}

/// A rule refers to itself or an earlier one only behind some text, so none is left-recursive.
pub fn grammars() -> impl Strategy<Value = Vec<Expression>> {
    let rule = |own| {
        let reference = move |(rule, text)| if rule > own { Rule(rule) } else { Sequence(vec![text, Rule(rule)]) };
        expressions((0..RULES, texts(1)).prop_map(reference).boxed())
    };
    (0..RULES).map(rule).collect::<Vec<_>>()
}

impl Expression {
    /// As GBNF, or with no `quote` as a regular expression.
    pub fn write(&self, quote: &str) -> String {
        let group = |parts: &[Self], between| {
            format!("({})", parts.iter().map(|part| part.write(quote)).collect::<Vec<_>>().join(between))
        };
        match self {
            Text(text) if quote.is_empty() => format!("({text})"),
            Text(text) => format!("{quote}{text}{quote}"),
            Class(letters, not) => format!("[{}{}]", if *not { "^" } else { "" }, String::from_iter(letters)),
            Rule(rule) => format!(" rule-{rule} "),
            Sequence(parts) => group(parts, ""),
            Choice(parts) => group(parts, "|"),
            Repeat(body, min, max) => {
                let counts = match (min, max) {
                    (0, None) => "*".to_owned(),
                    (1, None) => "+".to_owned(),
                    (0, Some(1)) => "?".to_owned(),
                    (min, None) => format!("{{{min},}}"),
                    (min, Some(max)) => format!("{{{min},{max}}}"),
                };
                format!("({}){counts}", body.write(quote))
            }
        }
    }
}

/// Stands for a match that has used up the text and wants more.
const UNFINISHED: usize = usize::MAX;

/// Whether `text` matches the first rule, and whether it begins a match.
pub fn recognize(rules: &[Expression], text: &[u8]) -> (bool, bool) {
    let ends = Recognizer { rules, text, known: HashMap::new() }.ends(&rules[0], 0);
    (ends.contains(&text.len()), ends.contains(&text.len()) || ends.contains(&UNFINISHED))
}

struct Recognizer<'a> {
    rules: &'a [Expression],
    text: &'a [u8],
    known: HashMap<(usize, usize), BTreeSet<usize>>,
}

impl Recognizer<'_> {
    /// Everywhere that a match from `at` can end.
    fn ends(&mut self, expression: &Expression, at: usize) -> BTreeSet<usize> {
        let Some(rest) = self.text.get(at..) else { return [UNFINISHED].into() };
        let literal = |text: &str| match rest.starts_with(text.as_bytes()) {
            true => Some(at + text.len()),
            false => text.as_bytes().starts_with(rest).then_some(UNFINISHED),
        };
        match expression {
            Text(text) => literal(text).into_iter().collect(),
            Class(letters, false) => letters.iter().filter_map(|letter| literal(&letter.to_string())).collect(),
            Class(letters, true) => match rest.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next()) {
                Some(first) if letters.contains(&first) => [].into(),
                Some(first) => [at + first.len_utf8()].into(),
                None if str::from_utf8(rest).is_err_and(|error| error.error_len().is_some()) => [].into(),
                None => [UNFINISHED].into(),
            },
            Rule(rule) => {
                if !self.known.contains_key(&(*rule, at)) {
                    let ends = self.ends(&self.rules[*rule], at);
                    self.known.insert((*rule, at), ends);
                }
                self.known[&(*rule, at)].clone()
            }
            Sequence(parts) => parts.iter().fold([at].into(), |starts, part| self.step(part, &starts)),
            Choice(parts) => parts.iter().flat_map(|part| self.ends(part, at)).collect(),
            Repeat(body, min, max) => {
                let mut ends = (0..*min).fold([at].into(), |starts, _| self.step(body, &starts));
                for _ in *min..max.unwrap_or(usize::MAX) {
                    let more = self.step(body, &ends);
                    if more.is_subset(&ends) {
                        break;
                    }
                    ends.extend(more);
                }
                ends
            }
        }
    }

    fn step(&mut self, expression: &Expression, starts: &BTreeSet<usize>) -> BTreeSet<usize> {
        starts.iter().flat_map(|&at| self.ends(expression, at)).collect()
    }
}
