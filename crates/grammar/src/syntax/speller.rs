//! Regular expressions for strings as they are written: each character as itself, or as any of its escapes.

use foldhash::HashMap;
use llguidance::derivre::RegexAst::{self, And, Concat, EmptyString, NoMatch, Not, Or};
use llguidance::derivre::{ExprRef, Regex, RegexBuilder};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::digits::{literal, padded_range, repeat};
use crate::schema::shape::Text;

/// The work that it may take to learn whether an expression matches anything.
const MAX_FUEL: u64 = 100_000;

/// The characters that no program escapes.
const ORDINARY: [(char, char); 6] = [(' ', ' '), ('-', '.'), ('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')];

/// How characters are written. No spelling of one begins a spelling of another, so complements and intersections of
/// spelled strings are those of the strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Alphabet {
    Raw,
    Quoted(Quoting),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quoting {
    pub quote: char,
    /// Adds `\'`, `\x` and `\U` to JSON's escapes, and lets line feeds and tabs stand as they are.
    pub is_python: bool,
    /// Whether [`ORDINARY`] characters may be escaped too. Otherwise a name has one spelling, which can be forced.
    pub escapes_all: bool,
}

#[derive(Default)]
pub struct Speller {
    pub builder: RegexBuilder,
    classes: HashMap<(Alphabet, Vec<(char, char)>), ExprRef>,
}

impl Speller {
    /// An automaton for one expression, unless that is too complex.
    pub fn automaton(spell: impl FnOnce(&mut Self) -> RegexAst) -> Option<Regex> {
        let mut speller = Self::default();
        let ast = spell(&mut speller);
        let expression = speller.intern(&ast);
        speller.builder.into_regex_limited(expression, MAX_FUEL).ok()
    }

    /// Equal expressions give equal references.
    pub fn intern(&mut self, ast: &RegexAst) -> ExprRef {
        self.builder.mk(ast).expect("expressions are built from parts that were checked")
    }

    pub fn matches_empty(&mut self, ast: &RegexAst) -> bool {
        let expression = self.intern(ast);
        self.builder.is_nullable(expression)
    }

    /// The strings of `text`, in the alphabet's quotes if it has any.
    pub fn text(&mut self, alphabet: Alphabet, text: &Text) -> RegexAst {
        let quote = match alphabet {
            Alphabet::Raw => EmptyString,
            Alphabet::Quoted(quoting) => RegexAst::Literal(quoting.quote.into()),
        };
        // With the quotes inside each condition, llguidance sees when most tokens are allowed without trying each.
        let quoted = |strings| Concat(vec![quote.clone(), strings, quote.clone()]);
        if let Some(among) = &text.among {
            return quoted(self.strings(alphabet, among));
        }
        let mut conditions = Vec::new();
        if text.count != Default::default() || text.patterns.iter().all(|matching| matching.is_negated) {
            conditions.push(quoted(self.characters(alphabet, text.count.min, text.count.max)));
        }
        for matching in &text.patterns {
            let strings = quoted(matching.pattern.spell(self, alphabet));
            conditions.push(if matching.is_negated { Not(Box::new(strings)) } else { strings });
        }
        if !text.except.is_empty() {
            conditions.push(Not(Box::new(quoted(self.strings(alphabet, &text.except)))));
        }
        And(conditions)
    }

    fn strings(&mut self, alphabet: Alphabet, strings: &[&str]) -> RegexAst {
        Or(strings.iter().map(|string| self.string(alphabet, string)).collect())
    }

    /// Any `min` to `max` characters.
    pub fn characters(&mut self, alphabet: Alphabet, min: u32, max: Option<u32>) -> RegexAst {
        repeat(self.class(alphabet, &class_of(&[('\0', char::MAX)])), min, max)
    }

    fn string(&mut self, alphabet: Alphabet, string: &str) -> RegexAst {
        let is_itself = |c: char| match alphabet {
            Alphabet::Raw => true,
            Alphabet::Quoted(quoting) => {
                !quoting.escapes_all && ORDINARY.iter().any(|range| (range.0..=range.1).contains(&c))
            }
        };
        let mut parts = Vec::new();
        for c in string.chars() {
            match parts.last_mut() {
                Some(RegexAst::Literal(run)) if is_itself(c) => run.push(c),
                _ if is_itself(c) => parts.push(RegexAst::Literal(c.into())),
                _ => parts.push(self.class(alphabet, &class_of(&[(c, c)]))),
            }
        }
        Concat(parts)
    }

    /// The whole matches of `hir`, which has no assertions.
    pub fn hir(&mut self, alphabet: Alphabet, hir: &Hir) -> RegexAst {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => EmptyString,
            HirKind::Literal(bytes) => self.string(alphabet, &String::from_utf8_lossy(&bytes.0)),
            HirKind::Class(Class::Unicode(class)) => self.class(alphabet, class),
            HirKind::Class(Class::Bytes(class)) => {
                class.to_unicode_class().map_or(NoMatch, |class| self.class(alphabet, &class))
            }
            HirKind::Repetition(repetition) => {
                repeat(self.hir(alphabet, &repetition.sub), repetition.min, repetition.max)
            }
            HirKind::Capture(capture) => self.hir(alphabet, &capture.sub),
            HirKind::Concat(parts) => Concat(parts.iter().map(|part| self.hir(alphabet, part)).collect()),
            HirKind::Alternation(parts) => Or(parts.iter().map(|part| self.hir(alphabet, part)).collect()),
        }
    }

    fn class(&mut self, alphabet: Alphabet, class: &ClassUnicode) -> RegexAst {
        let key = (alphabet, class.iter().map(|range| (range.start(), range.end())).collect());
        if let Some(&known) = self.classes.get(&key) {
            return RegexAst::ExprRef(known);
        }
        let expression = self.intern(&match alphabet {
            Alphabet::Raw => unescaped(class.clone()),
            Alphabet::Quoted(quoting) => quoting.spell(class),
        });
        self.classes.insert(key, expression);
        RegexAst::ExprRef(expression)
    }
}

fn class_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(start, end)| ClassUnicodeRange::new(start, end)))
}

fn without(class: &ClassUnicode, ranges: &[(char, char)]) -> ClassUnicode {
    let mut rest = class.clone();
    rest.difference(&class_of(ranges));
    rest
}

fn unescaped(class: ClassUnicode) -> RegexAst {
    if class.ranges().is_empty() { NoMatch } else { RegexAst::Regex(Hir::class(Class::Unicode(class)).to_string()) }
}

impl Quoting {
    /// Every spelling of each character of `class`.
    fn spell(self, class: &ClassUnicode) -> RegexAst {
        let controls: &[_] = if self.is_python { &[('\0', '\x08'), ('\x0B', '\x1F')] } else { &[('\0', '\x1F')] };
        let bare = without(&without(class, controls), &[('\\', '\\'), (self.quote, self.quote)]);

        let named = [
            ('"', "\""),
            ('\\', "\\"),
            ('/', "/"),
            ('\x08', "b"),
            ('\x0C', "f"),
            ('\n', "n"),
            ('\r', "r"),
            ('\t', "t"),
        ];
        let named = named.into_iter().chain(self.is_python.then_some(('\'', "'")));
        let has = |c: char| class.iter().any(|range| (range.start()..=range.end()).contains(&c));
        let mut escapes: Vec<_> = named.filter(|&(c, _)| has(c)).map(|(_, name)| literal(name)).collect();

        let numbered = without(class, if self.escapes_all { &[] } else { &ORDINARY });
        // The parts of the class from `first` to `last`.
        let within = |first: u32, last: u32| {
            let ranges =
                numbered.iter().map(move |range| (first.max(range.start().into()), last.min(range.end().into())));
            ranges.filter(|(low, high)| low <= high)
        };
        let hex = |(low, high), width| padded_range(low, high, width, 16);
        let basic = || within(0, 0xD7FF).chain(within(0xE000, 0xFFFF));
        let astral = || within(0x1_0000, char::MAX.into());
        let units = basic().map(|range| hex(range, 4)).chain(astral().map(surrogate_pairs));
        escapes.push(Concat(vec![literal("u"), Or(units.collect())]));
        if self.is_python {
            escapes.push(Concat(vec![literal("x"), Or(within(0, 0xFF).map(|range| hex(range, 2)).collect())]));
            escapes
                .push(Concat(vec![literal("U00"), Or(basic().chain(astral()).map(|range| hex(range, 6)).collect())]));
        }
        Or(vec![unescaped(bare), Concat(vec![literal("\\"), Or(escapes)])])
    }
}

/// `D83D\uDE00` and the like, for a range of code points above U+FFFF.
fn surrogate_pairs((low, high): (u32, u32)) -> RegexAst {
    const UNIT: u32 = 0x400;
    let pairs = |first: u32, last: u32, low: u32, high: u32| {
        let leads = padded_range(0xD7C0 + first, 0xD7C0 + last, 4, 16);
        Concat(vec![leads, literal("\\u"), padded_range(0xDC00 + low, 0xDC00 + high, 4, 16)])
    };
    let first = low / UNIT;
    let last = high / UNIT;
    if first == last {
        return pairs(first, last, low % UNIT, high % UNIT);
    }
    Or(vec![
        pairs(first, first, low % UNIT, UNIT - 1),
        pairs(first + 1, last - 1, 0, UNIT - 1),
        pairs(last, last, 0, high % UNIT),
    ])
}
