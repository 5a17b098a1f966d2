//! A schema's `pattern`: an ECMA-262 regular expression, which may match anywhere in a string.

use std::cell::RefCell;

use fancy_regex::{Assertion, Expr, LookAround};
use llguidance::derivre::{Regex, RegexAst};
use regex_syntax::hir::Hir;

use crate::syntax::{Alphabet, Speller};

/// The longest pattern. The work of reading one can grow with the square of its length.
const MAX_BYTES: usize = 8192;

pub struct Pattern {
    root: Part,
    /// Matches strings as they are, with no escapes.
    plain: RefCell<Regex>,
}

/// A part of a pattern. Assertions become intersections with what follows them, so none can stand in a loop.
enum Part {
    /// A part with no assertion in it.
    Plain(Hir),
    Start,
    End,
    LookAhead {
        part: Box<Part>,
        is_negative: bool,
    },
    Sequence(Vec<Part>),
    Choice(Vec<Part>),
}

impl Pattern {
    /// Fails, with the cause, for a pattern that is malformed or that no automaton matches.
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("it is longer than the limit of {MAX_BYTES} bytes"));
        }
        let translated = jsonschema_regex::to_rust_regex(source).map_err(|()| "it is not a regular expression")?;
        let tree = Expr::parse_tree(&translated).map_err(|error| error.to_string())?;
        let root = Part::new(&tree.expr)?;
        root.check_starts(Some(true))?;
        let plain = Speller::automaton(|speller| root.search(speller, Alphabet::Raw)).ok_or("it is too complex")?;
        Ok(Self { root, plain: plain.into() })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.plain.borrow_mut().is_match(text)
    }

    /// The strings that have a match, as `alphabet` spells them.
    pub fn spell(&self, speller: &mut Speller, alphabet: Alphabet) -> RegexAst {
        self.root.search(speller, alphabet)
    }
}

impl PartialEq for Pattern {
    /// Equal sources share one pattern.
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

fn is_plain(expr: &Expr) -> bool {
    use Expr::{Alt, Any, Concat, Delegate, Empty, Group, Literal, Repeat};
    !expr.has_descendant_or_self(|part| {
        !matches!(
            part,
            Empty | Any { .. } | Literal { .. } | Delegate { .. } | Concat(_) | Alt(_) | Group(_) | Repeat { .. }
        )
    })
}

impl Part {
    fn new(expr: &Expr) -> Result<Self, String> {
        Ok(match expr {
            _ if is_plain(expr) => Self::plain(std::slice::from_ref(expr))?,
            Expr::Assertion(Assertion::StartText) => Self::Start,
            Expr::Assertion(Assertion::EndText) => Self::End,
            Expr::LookAround(part, kind @ (LookAround::LookAhead | LookAround::LookAheadNeg)) => {
                Self::LookAhead { part: Box::new(Self::new(part)?), is_negative: *kind == LookAround::LookAheadNeg }
            }
            Expr::Group(part) => Self::new(part)?,
            Expr::Alt(parts) => Self::Choice(parts.iter().map(Self::new).collect::<Result<_, _>>()?),
            Expr::Concat(parts) => {
                let runs = parts.chunk_by(|left, right| is_plain(left) && is_plain(right));
                let runs = runs.map(|run| if let [part] = run { Self::new(part) } else { Self::plain(run) });
                Self::Sequence(runs.collect::<Result<_, _>>()?)
            }
            Expr::Repeat { child, lo: 0, hi: 1, .. } => {
                Self::Choice(vec![Self::new(child)?, Self::Sequence(Vec::new())])
            }
            Expr::Repeat { .. } => return Err("it repeats an anchor or a look-around".into()),
            _ => return Err("it has a word boundary, a look-behind or a back-reference".into()),
        })
    }

    fn plain(run: &[Expr]) -> Result<Self, String> {
        let mut source = String::new();
        run.iter().for_each(|expr| expr.to_str(&mut source, 2));
        match regex_syntax::parse(&source) {
            Ok(hir) if hir.properties().look_set().is_empty() => Ok(Self::Plain(hir)),
            _ => Err("it has a construct that is not supported".into()),
        }
    }

    /// Whether the place after this part is where the match began, given the same of the place before it.
    /// `None` stands for both.
    fn stays(&self, is_at_start: Option<bool>) -> Option<bool> {
        match self {
            _ if is_at_start == Some(false) => is_at_start,
            Self::Plain(hir) if hir.properties().minimum_len() != Some(0) => Some(false),
            Self::Plain(hir) if hir.properties().maximum_len() != Some(0) => None,
            Self::Sequence(parts) => parts.iter().fold(is_at_start, |place, part| part.stays(place)),
            Self::Choice(parts) => {
                let places = parts.iter().map(|part| part.stays(is_at_start));
                places.reduce(|one, other| if one == other { one } else { None }).flatten()
            }
            _ => is_at_start,
        }
    }

    /// Checks that it is known at each `^` whether anything has been matched before it.
    fn check_starts(&self, mut is_at_start: Option<bool>) -> Result<(), String> {
        match self {
            Self::Start if is_at_start.is_none() => return Err("it has a ^ after something optional".into()),
            Self::LookAhead { part, .. } => part.check_starts(is_at_start)?,
            Self::Choice(parts) => parts.iter().try_for_each(|part| part.check_starts(is_at_start))?,
            Self::Sequence(parts) => {
                for part in parts {
                    part.check_starts(is_at_start)?;
                    is_at_start = part.stays(is_at_start);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The strings in which a match begins at the start, or after at least one character.
    fn search(&self, speller: &mut Speller, alphabet: Alphabet) -> RegexAst {
        let anything = speller.characters(alphabet, 0, None);
        let at_start = self.then(anything.clone(), Some(true), speller, alphabet);
        let later = self.then(anything.clone(), Some(false), speller, alphabet);
        if speller.intern(&at_start) == speller.intern(&later) {
            return RegexAst::Concat(vec![anything, later]);
        }
        RegexAst::Or(vec![at_start, RegexAst::Concat(vec![speller.characters(alphabet, 1, None), later])])
    }

    /// The ends of strings that begin with a match of this part, and go on with `rest`.
    fn then(&self, rest: RegexAst, is_at_start: Option<bool>, speller: &mut Speller, alphabet: Alphabet) -> RegexAst {
        let joined = match self {
            Self::Plain(hir) => RegexAst::Concat(vec![speller.hir(alphabet, hir), rest]),
            Self::Start if is_at_start == Some(true) => rest,
            Self::Start => RegexAst::NoMatch,
            Self::End if speller.matches_empty(&rest) => RegexAst::EmptyString,
            Self::End => RegexAst::NoMatch,
            Self::LookAhead { part, is_negative } => {
                let ahead = part.then(speller.characters(alphabet, 0, None), is_at_start, speller, alphabet);
                RegexAst::And(vec![rest, if *is_negative { RegexAst::Not(Box::new(ahead)) } else { ahead }])
            }
            Self::Choice(parts) => {
                RegexAst::Or(parts.iter().map(|part| part.then(rest.clone(), is_at_start, speller, alphabet)).collect())
            }
            Self::Sequence(parts) => {
                let places =
                    parts.iter().scan(is_at_start, |place, part| Some(std::mem::replace(place, part.stays(*place))));
                let placed: Vec<_> = parts.iter().zip(places).collect();
                placed.into_iter().rfold(rest, |rest, (part, place)| part.then(rest, place, speller, alphabet))
            }
        };
        RegexAst::ExprRef(speller.intern(&joined))
    }
}
