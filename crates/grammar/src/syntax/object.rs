//! The rules for objects and for a call's arguments.
//!
//! Where the keys so far matter, they are the parameter of the rules: a bit for each listed key that has come, and in
//! the top bits a count of the entries that are not required.

use foldhash::HashMap;
use ingle_text::{Notation, Tags};
use llguidance::derivre::RegexAst::{self, And, Concat, EmptyString};
use llguidance::earley::{ParamCond, ParamExpr, ParamRef, ParamValue, SymIdx};

use super::digits::{literal, optional};
use super::rules::Item;
use super::value::{Follower, space};
use super::{Alphabet, Writer};
use crate::Error;
use crate::schema::graph::{NodeId, Object};
use crate::schema::shape::Text;
use crate::schema::unusable;

/// The keys that need no quotes, where a notation has none: no brackets or marks, and no space at either end.
const BARE_KEY: &str = r#"[^\x00-\x20\x7F"'<>=:,(){}\[\]\\]+( +[^\x00-\x20\x7F"'<>=:,(){}\[\]\\]+)*"#;

/// The first bit of the count.
const COUNT_BIT: u8 = 40;

/// In which order an object's properties may come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyOrder {
    /// The schema's, and then those that it does not list.
    Listed,
    /// Any, each listed one at most once.
    Any,
}

/// The punctuation of an object.
struct Brackets {
    empty: RegexAst,
    /// What stands before the first key.
    open: RegexAst,
    /// The mark that ends a key that has no quotes.
    bare_until: Option<&'static str>,
    after_key: RegexAst,
    more: Follower,
    close: Follower,
}

impl Brackets {
    fn new(notation: Notation, is_arguments: bool) -> Self {
        let (open, close, bare_until) = match notation {
            Notation::Tagged(tags) if is_arguments => return Self::tagged(tags),
            Notation::Python if is_arguments => ("(", ")", Some("=")),
            Notation::Gemma => ("{", "}", Some(":")),
            _ => ("{", "}", None),
        };
        let colon = bare_until.map_or_else(|| Concat(vec![space(), literal(":")]), literal);
        Self {
            empty: Concat(vec![literal(open), space(), literal(close)]),
            open: Concat(vec![literal(open), space()]),
            bare_until,
            after_key: Concat(vec![colon, space()]),
            more: Follower::Comma,
            close: Follower::Bracket(close),
        }
    }

    fn tagged(tags: &Tags) -> Self {
        let on_any_line = |tag| Concat(vec![optional(literal("\n")), literal(tag)]);
        let value_open = if tags.value_open.is_empty() { EmptyString } else { on_any_line(tags.value_open) };
        Self {
            empty: on_any_line(tags.close),
            open: on_any_line(tags.key_open),
            bare_until: Some(tags.key_close),
            after_key: Concat(vec![literal(tags.key_close), value_open, literal(tags.padding)]),
            more: Follower::Tag(tags.key_open),
            close: Follower::Tag(tags.close),
        }
    }
}

/// A property that may be written.
struct Entry {
    /// The lexemes of its key, up to its value.
    key: Vec<SymIdx>,
    node: NodeId,
    is_required: bool,
}

/// An object's entries, and the bounds on how many that are not required it has.
struct Entries {
    brackets: Brackets,
    listed: Vec<Entry>,
    extras: Vec<Entry>,
    min: u32,
    max: Option<u32>,
}

impl Entries {
    fn is_counted(&self) -> bool {
        self.min > 0 || self.max.is_some()
    }

    fn has_room(&self) -> ParamCond {
        self.max.map_or(ParamCond::True, |max| ParamCond::LT(count(), ParamValue(max.into())))
    }

    /// Whether the minimum is reached if `more` entries come.
    fn reaches_min_with(&self, more: u32) -> ParamCond {
        if self.min > more { ParamCond::GE(count(), ParamValue((self.min - more).into())) } else { ParamCond::True }
    }
}

fn count() -> ParamRef {
    ParamRef::new(COUNT_BIT, 64)
}

fn both(one: ParamCond, other: ParamCond) -> ParamCond {
    ParamCond::And(Box::new(one), Box::new(other))
}

/// Whether the first `bits` of the parameter are all set.
fn has_first(bits: usize) -> ParamCond {
    if bits == 0 {
        ParamCond::True
    } else {
        ParamCond::EQ(ParamRef::new(0, bits as u8), ParamValue(u64::MAX >> (64 - bits)))
    }
}

impl Writer<'_, '_> {
    /// Adds the rules that spell `object` to `symbol`.
    pub(super) fn object(&mut self, symbol: SymIdx, object: &Object, is_arguments: bool) -> Result<(), Error> {
        let brackets = Brackets::new(self.notation, is_arguments);
        let mut listed = Vec::new();
        for member in &object.members {
            let key = self.listed_key(member.name, &brackets)?;
            listed.push(Entry { key, node: member.node, is_required: member.is_required });
        }
        let extras = object.extras.iter();
        let extras =
            extras.map(|extra| Entry { key: self.key(&extra.names, &brackets), node: extra.node, is_required: false });
        let extras: Vec<_> = extras.collect();

        let required = listed.iter().filter(|entry| entry.is_required).count();
        let min = object.count.min.saturating_sub(required as u32);
        let can_exceed = |max: &u32| !extras.is_empty() || (*max as usize) < listed.len();
        let max = object.count.max.filter(can_exceed).map(|max| max - required as u32);
        if required == 0 && min == 0 {
            let empty = self.rules.lexeme(&brackets.empty);
            self.rules.add(symbol, &[empty]);
        }
        if listed.is_empty() && extras.is_empty() {
            return Ok(());
        }

        let entries = Entries { brackets, listed, extras, min, max };
        let has_bits = if entries.is_counted() { entries.listed.len() <= COUNT_BIT.into() } else { required <= 64 };
        let has_choice = !entries.listed.is_empty() && entries.listed.len() + entries.extras.len() > 1;
        let open = self.rules.lexeme(&entries.brackets.open);
        let first = match self.key_order {
            KeyOrder::Any if has_bits && has_choice => self.in_any_order(entries),
            _ => self.in_listed_order(&entries),
        };
        self.rules.add_if(symbol, ParamCond::True, &[open], Some(first));
        Ok(())
    }

    fn listed_key(&mut self, name: &str, brackets: &Brackets) -> Result<Vec<SymIdx>, Error> {
        let Some(end) = brackets.bare_until else {
            return Ok(self.key(&Text { among: Some(vec![name]), ..Text::default() }, brackets));
        };
        if name.is_empty() || name.contains(end) || name.starts_with(|c: char| c.is_whitespace() || "})".contains(c)) {
            return Err(unusable(format!(
                "one of its \"properties\", {name:?}, has no spelling in this model's calls"
            )));
        }
        Ok(vec![self.rules.lexeme(&Concat(vec![literal(name), brackets.after_key.clone()]))])
    }

    fn key(&mut self, names: &Text, brackets: &Brackets) -> Vec<SymIdx> {
        let parts = if brackets.bare_until.is_some() {
            let names = And(vec![self.rules.speller.text(Alphabet::Raw, names), RegexAst::Regex(BARE_KEY.into())]);
            vec![Concat(vec![names, brackets.after_key.clone()])]
        } else {
            vec![self.quoted(names, false), brackets.after_key.clone()]
        };
        parts.iter().map(|part| self.rules.lexeme(part)).collect()
    }

    /// The first entry and all after it, where each listed one comes after those listed before it.
    fn in_listed_order(&mut self, entries: &Entries) -> Item {
        let is_counted = entries.is_counted();
        let argument = |expression| if is_counted { expression } else { ParamExpr::Null };
        let new_symbol =
            |writer: &mut Self| if is_counted { writer.rules.parametric_symbol() } else { writer.rules.symbol() };
        // Adds `entry` to the rules of `symbol`. After it come the entries of `later`, or the end.
        let add = |writer: &mut Self, symbol, entry: &Entry, later: Option<SymIdx>, is_any_required_later: bool| {
            let value = new_symbol(writer);
            if let Some(later) = later {
                let goes_on = if is_any_required_later { ParamCond::True } else { entries.has_room() };
                let later = Some((later, argument(ParamExpr::SelfRef)));
                writer.add_followed(value, goes_on, entry.node, entries.brackets.more, later);
            }
            if !is_any_required_later {
                writer.add_followed(value, entries.reaches_min_with(0), entry.node, entries.brackets.close, None);
            }
            let (condition, counted) = match entry.is_required {
                true => (ParamCond::True, ParamExpr::SelfRef),
                false => (entries.has_room(), ParamExpr::Incr(count())),
            };
            writer.rules.add_if(symbol, condition, &entry.key, Some((value, argument(counted))));
        };

        let mut later = None;
        if !entries.extras.is_empty() {
            let extras = new_symbol(self);
            later = Some(extras);
            entries.extras.iter().for_each(|entry| add(self, extras, entry, later, false));
        }
        let mut is_any_required_later = false;
        let mut optional_later = if entries.extras.is_empty() { 0 } else { entries.min };
        for entry in entries.listed.iter().rev() {
            let from_here = new_symbol(self);
            add(self, from_here, entry, later, is_any_required_later);
            if let Some(later) = later
                && !entry.is_required
            {
                let skip = Some((later, argument(ParamExpr::SelfRef)));
                self.rules.add_if(from_here, entries.reaches_min_with(optional_later), &[], skip);
            }
            is_any_required_later |= entry.is_required;
            optional_later += u32::from(!entry.is_required);
            later = Some(from_here);
        }
        (later.expect("there is an entry"), argument(ParamExpr::Const(ParamValue(0))))
    }

    /// The first entry and all after it, in any order. Optional keys past the 64th have no bit, and could repeat.
    fn in_any_order(&mut self, mut entries: Entries) -> Item {
        entries.listed.sort_by_key(|entry| !entry.is_required);
        let untracked = entries.listed.split_off(entries.listed.len().min(64));
        entries.extras.extend(untracked);

        let has_required = has_first(entries.listed.iter().filter(|entry| entry.is_required).count());
        let has_unused = match entries.extras.is_empty() {
            true => ParamCond::Not(Box::new(has_first(entries.listed.len()))),
            false => ParamCond::True,
        };
        let lacks_required = ParamCond::Not(Box::new(has_required.clone()));
        let goes_on = ParamCond::Or(Box::new(lacks_required), Box::new(both(has_unused, entries.has_room())));
        let may_end = both(has_required, entries.reaches_min_with(0));

        let from_here = self.rules.parametric_symbol();
        let mut values = HashMap::default();
        for (index, entry) in entries.listed.iter().chain(&entries.extras).enumerate() {
            let value = *values.entry(entry.node).or_insert_with(|| {
                let value = self.rules.parametric_symbol();
                let later = Some((from_here, ParamExpr::SelfRef));
                self.add_followed(value, goes_on.clone(), entry.node, entries.brackets.more, later);
                self.add_followed(value, may_end.clone(), entry.node, entries.brackets.close, None);
                value
            });
            let mut condition = if entry.is_required { ParamCond::True } else { entries.has_room() };
            let mut rest = (value, ParamExpr::SelfRef);
            if index < entries.listed.len() {
                condition = both(condition, ParamCond::EQ(ParamRef::single_bit(index as u8), ParamValue(0)));
                rest.1 = ParamExpr::BitOr(ParamValue(1 << index));
            }
            if entries.is_counted() && !entry.is_required {
                // An argument is one operation, so counting takes a symbol of its own.
                let counted = self.rules.parametric_symbol();
                self.rules.add_if(counted, ParamCond::True, &[], Some(rest));
                rest = (counted, ParamExpr::Incr(count()));
            }
            self.rules.add_if(from_here, condition, &entry.key, Some(rest));
        }
        (from_here, ParamExpr::Const(ParamValue(0)))
    }
}
