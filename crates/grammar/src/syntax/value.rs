//! The rules for scalars and arrays, and for what ends a value, in each notation.

use foldhash::HashMap;
use ingle_text::{Notation, Tags};
use llguidance::derivre::ExprRef;
use llguidance::derivre::RegexAst::{self, And, Concat, Not, Or};
use llguidance::earley::{ParamCond, ParamExpr, ParamRef, ParamValue, SymIdx};

use super::digits::{literal, one_of, optional, repeat};
use super::speller::Quoting;
use super::{Alphabet, KeyOrder, Rules, number};
use crate::Error;
use crate::schema::graph::{Array, Graph, NodeId, Values};
use crate::schema::shape::{Number, Text};

/// The deepest indentation. It is bounded, or a model could pad for ever.
const MAX_INDENT: u32 = 40;

/// What comes after an item of an array or an entry of an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Follower {
    Comma,
    Bracket(&'static str),
    /// The closing tag of an argument, and then this tag: the one that opens a key, or that ends the call.
    Tag(&'static str),
}

pub struct Writer<'w, 'a> {
    graph: &'w Graph<'a>,
    pub rules: &'w mut Rules,
    pub notation: Notation,
    pub key_order: KeyOrder,
    /// The symbol for each node's arrays and objects.
    containers: HashMap<NodeId, SymIdx>,
    /// The nodes in `containers` that have no rules yet.
    pending: Vec<NodeId>,
    numbers: HashMap<&'w Number, ExprRef>,
    followed: HashMap<(NodeId, Follower), Vec<Vec<SymIdx>>>,
}

impl<'w, 'a> Writer<'w, 'a> {
    pub fn new(graph: &'w Graph<'a>, rules: &'w mut Rules, notation: Notation, key_order: KeyOrder) -> Self {
        Self {
            graph,
            rules,
            notation,
            key_order,
            containers: HashMap::default(),
            pending: Vec::new(),
            numbers: HashMap::default(),
            followed: HashMap::default(),
        }
    }

    /// The symbol for the graph's values, as a JSON document.
    pub fn document(mut self) -> Result<SymIdx, Error> {
        let document = self.rules.symbol();
        for symbol in self.alternatives(0, true) {
            self.rules.add(document, &[symbol]);
        }
        self.write_containers().map(|()| document)
    }

    /// The symbol for the graph's objects, as the arguments of a call.
    pub fn arguments(mut self) -> Result<SymIdx, Error> {
        let arguments = self.rules.symbol();
        for choice in &self.graph.nodes[0].choices {
            if let Values::Object(object) = &choice.values {
                self.object(arguments, object, true)?;
            }
        }
        self.write_containers().map(|()| arguments)
    }

    fn write_containers(&mut self) -> Result<(), Error> {
        while let Some(node) = self.pending.pop() {
            let symbol = self.containers[&node];
            for choice in &self.graph.nodes[node].choices {
                match &choice.values {
                    Values::Array(array) => self.array(symbol, array),
                    Values::Object(object) => self.object(symbol, object, false)?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The sequences that spell a value of `node`, and then `follower`.
    pub fn followed(&mut self, node: NodeId, follower: Follower) -> Vec<Vec<SymIdx>> {
        if let Some(known) = self.followed.get(&(node, follower)) {
            return known.clone();
        }
        let mut sequences = Vec::new();
        let punctuation = match (follower, self.notation) {
            (Follower::Tag(next), Notation::Tagged(tags)) => {
                sequences = self.between_tags(node, tags, next);
                None
            }
            (Follower::Comma, _) => Some(Concat(vec![literal(","), space()])),
            (Follower::Bracket(bracket) | Follower::Tag(bracket), _) => Some(literal(bracket)),
        };
        if let Some(punctuation) = punctuation {
            let is_gemma = self.notation == Notation::Gemma;
            if is_gemma && let Some(strings) = self.raw_strings(node) {
                sequences.push(vec![self.in_gemma_quotes(strings, follower)]);
            }
            let values = self.alternatives(node, !is_gemma);
            let punctuation = self.rules.lexeme(&Concat(vec![space(), punctuation]));
            sequences.extend(values.into_iter().map(|value| vec![value, punctuation]));
        }
        self.followed.insert((node, follower), sequences.clone());
        sequences
    }

    /// A lexeme for the scalars of `node` and a symbol for its containers, as far as it has either.
    fn alternatives(&mut self, node: NodeId, with_strings: bool) -> Vec<SymIdx> {
        let mut scalars = self.words_and_numbers(node);
        if with_strings {
            scalars.extend(self.texts(node).map(|text| self.quoted(text, text.among.is_none())));
        }
        let scalars = (!scalars.is_empty()).then(|| self.rules.lexeme(&Or(scalars)));
        scalars.into_iter().chain(self.container(node)).collect()
    }

    fn container(&mut self, node: NodeId) -> Option<SymIdx> {
        let choices = &self.graph.nodes[node].choices;
        choices.iter().find(|choice| matches!(choice.values, Values::Array(_) | Values::Object(_)))?;
        Some(*self.containers.entry(node).or_insert_with(|| {
            self.pending.push(node);
            self.rules.symbol()
        }))
    }

    fn texts(&self, node: NodeId) -> impl Iterator<Item = &'w Text<'a>> + use<'w, 'a> {
        let choices = self.graph.nodes[node].choices.iter();
        choices.filter_map(|choice| if let Values::String(text) = &choice.values { Some(text) } else { None })
    }

    /// Outside JSON, Python's words are taken too.
    fn words_and_numbers(&mut self, node: NodeId) -> Vec<RegexAst> {
        let mut spellings = Vec::new();
        for choice in &self.graph.nodes[node].choices {
            let words = match &choice.values {
                Values::Null => ["null", "None"],
                Values::Boolean(true) => ["true", "True"],
                Values::Boolean(false) => ["false", "False"],
                Values::Number(number) => {
                    let spelled =
                        self.numbers.entry(number).or_insert_with(|| self.rules.speller.intern(&number::spell(number)));
                    spellings.push(RegexAst::ExprRef(*spelled));
                    continue;
                }
                _ => continue,
            };
            spellings.extend(words.into_iter().take(if self.notation == Notation::Json { 1 } else { 2 }).map(literal));
        }
        spellings
    }

    /// The strings of `text` in JSON's quotes, or outside JSON in either of Python's.
    pub fn quoted(&mut self, text: &Text, escapes_all: bool) -> RegexAst {
        let is_python = self.notation != Notation::Json;
        let quotes: &[char] = if is_python { &['"', '\''] } else { &['"'] };
        let alphabets = quotes.iter().map(|&quote| Alphabet::Quoted(Quoting { quote, is_python, escapes_all }));
        Or(alphabets.map(|alphabet| self.rules.speller.text(alphabet, text)).collect())
    }

    /// The strings of `node` as they are, if it has any.
    fn raw_strings(&mut self, node: NodeId) -> Option<RegexAst> {
        let strings: Vec<_> = self.texts(node).map(|text| self.rules.speller.text(Alphabet::Raw, text)).collect();
        (!strings.is_empty()).then_some(Or(strings))
    }

    /// A string ends at the first quote that punctuation follows.
    fn in_gemma_quotes(&mut self, strings: RegexAst, follower: Follower) -> SymIdx {
        let quote = || literal(Notation::GEMMA_QUOTE);
        let (mark, after) = match follower {
            Follower::Comma => (",", space()),
            Follower::Bracket(mark) | Follower::Tag(mark) => (mark, RegexAst::EmptyString),
        };
        let goes_on =
            Concat(vec![self.anything(0), quote(), one_of(Notation::GEMMA_FOLLOWERS.bytes()), self.anything(1)]);
        let rest = And(vec![Concat(vec![strings, quote(), literal(mark)]), Not(Box::new(goes_on))]);
        self.rules.lexeme(&Concat(vec![quote(), rest, after]))
    }

    /// An argument's value, up to the end of the tag `next`.
    fn between_tags(&mut self, node: NodeId, tags: &Tags, next: &'static str) -> Vec<Vec<SymIdx>> {
        let padded_end = Concat(vec![any_of(tags.padded_closers()), literal(next)]);
        let is_free = self.texts(node).any(|text| *text == Text::default());
        let words = Or(self.words_and_numbers(node));
        let raw_strings = self.raw_strings(node).unwrap_or(RegexAst::NoMatch);
        // Only a string that may be anything can do without the padding, which would otherwise count as a part of it.
        let strings = if is_free {
            Concat(vec![self.anything(0), any_of(tags.value_ends(next))])
        } else {
            Concat(vec![raw_strings, padded_end.clone()])
        };
        let strings = self.up_to_first_end(strings, tags, next);
        let words = Concat(vec![words, padded_end.clone()]);
        let scalars = match tags.string_flag {
            Some(flag) => Or(vec![Concat(vec![literal(flag.yes), strings]), Concat(vec![literal(flag.no), words])]),
            None if is_free => strings,
            None => Or(vec![strings, words]),
        };

        let mut sequences = Vec::new();
        if self.rules.speller.intern(&scalars) != ExprRef::NO_MATCH {
            sequences.push(vec![self.rules.lexeme(&scalars)]);
        }
        // Without a flag, a string that may be anything spells every container too.
        if (!is_free || tags.string_flag.is_some())
            && let Some(container) = self.container(node)
        {
            let flag = tags.string_flag.map(|flag| self.rules.lexeme(&literal(flag.no)));
            sequences.push(flag.into_iter().chain([container, self.rules.lexeme(&padded_end)]).collect());
        }
        sequences
    }

    /// Those of `strings`, each with the tags after it, that end at the first of [`Tags::value_ends`].
    fn up_to_first_end(&mut self, strings: RegexAst, tags: &Tags, next: &'static str) -> RegexAst {
        let ends = any_of([tags.value_ends(tags.key_open), tags.value_ends(tags.close)].concat());
        let goes_on = Concat(vec![self.anything(0), ends, self.anything(1)]);
        // After a padded closing tag, a model that begins any tag is held to the one that is due.
        let other_tag = And(vec![Concat(vec![literal("<"), self.anything(0)]), Not(Box::new(literal(next)))]);
        let strays = Concat(vec![self.anything(0), any_of(tags.padded_closers()), other_tag]);
        And(vec![strings, Not(Box::new(Or(vec![goes_on, strays])))])
    }

    /// At least `min` characters.
    pub fn anything(&mut self, min: u32) -> RegexAst {
        self.rules.speller.characters(Alphabet::Raw, min, None)
    }

    fn array(&mut self, symbol: SymIdx, &Array { count, ref prefix, rest }: &Array) {
        const CLOSE: Follower = Follower::Bracket("]");
        if count.min == 0 {
            let empty = self.rules.lexeme(&Concat(vec![literal("["), space(), literal("]")]));
            self.rules.add(symbol, &[empty]);
        }
        // The items from some index on, with the closing bracket.
        let mut items = rest.map(|node| {
            let listed = prefix.len() as u32;
            self.repeated_items(node, count.min.saturating_sub(listed), count.max.map(|max| max - listed))
        });
        for (index, &node) in prefix.iter().enumerate().rev() {
            let from_here = self.rules.symbol();
            if let Some(later) = items {
                self.add_followed(from_here, ParamCond::True, node, Follower::Comma, Some((later, ParamExpr::Null)));
            }
            if index as u32 + 1 >= count.min {
                self.add_followed(from_here, ParamCond::True, node, CLOSE, None);
            }
            items = Some(from_here);
        }
        if let Some(items) = items {
            let open = self.rules.lexeme(&Concat(vec![literal("["), space()]));
            self.rules.add(symbol, &[open, items]);
        }
    }

    /// At least one item, from `min` to `max` of them, and the closing bracket.
    fn repeated_items(&mut self, node: NodeId, min: u32, max: Option<u32>) -> SymIdx {
        let items = self.rules.symbol();
        if min <= 1 && max.is_none_or(|max| max > MAX_COUNTED) {
            // Left recursion costs an Earley parser the same at every item.
            let earlier = self.rules.symbol();
            self.rules.add(earlier, &[]);
            for (symbol, follower) in [(earlier, Follower::Comma), (items, Follower::Bracket("]"))] {
                for sequence in self.followed(node, follower) {
                    self.rules.add(symbol, &[&[earlier], &sequence[..]].concat());
                }
            }
            return items;
        }
        // Its parameter is the number of the item that it begins with, from 1.
        let counted = self.rules.parametric_symbol();
        let number = ParamRef::full();
        let has_room = max.map_or(ParamCond::True, |max| ParamCond::LT(number, ParamValue(max.into())));
        self.add_followed(counted, has_room, node, Follower::Comma, Some((counted, ParamExpr::Incr(number))));
        self.add_followed(counted, ParamCond::GE(number, ParamValue(min.into())), node, Follower::Bracket("]"), None);
        self.rules.add_if(items, ParamCond::True, &[], Some((counted, ParamExpr::Const(ParamValue(1)))));
        items
    }

    /// Adds the rules `symbol → value follower next`.
    pub fn add_followed(
        &mut self,
        symbol: SymIdx,
        condition: ParamCond,
        node: NodeId,
        follower: Follower,
        next: Option<(SymIdx, ParamExpr)>,
    ) {
        for sequence in self.followed(node, follower) {
            self.rules.add_if(symbol, condition.clone(), &sequence, next.clone());
        }
    }
}

/// No context has room for this many items, so a larger `maxItems` needs no counting.
const MAX_COUNTED: u32 = 1 << 24;

fn any_of(texts: Vec<String>) -> RegexAst {
    Or(texts.into_iter().map(RegexAst::Literal).collect())
}

/// What may stand between two parts of a value.
pub fn space() -> RegexAst {
    optional(Or(vec![literal(" "), Concat(vec![literal("\n"), repeat(one_of(*b" \t"), 0, Some(MAX_INDENT))])]))
}
