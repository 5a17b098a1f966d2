//! Compiles rules into a graph of nodes that read bytes and call each other.

use regex_syntax::utf8::Utf8Sequences;

use super::order;
use super::parse::{self, Term, TokenTerm, WHAT};
use crate::error::Error;
use crate::source;

const MAX_NODES: usize = 4_000_000;

pub const RETURN: u32 = 0;
pub const DONE: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub enum Node {
    /// The end of a rule. Only at [`RETURN`].
    Return,
    /// The end of the text. Only at [`DONE`].
    Done,
    Byte {
        low: u8,
        high: u8,
        next: u32,
    },
    Token {
        term: u32,
        next: u32,
    },
    Either(u32, u32),
    /// A match of the rule of that rank that is *not empty*. So no loop can go round without reading something.
    Call {
        rank: u32,
        next: u32,
    },
}

#[derive(Debug)]
pub struct Program {
    pub text: String,
    pub tokens: Vec<TokenTerm>,
    pub nodes: Vec<Node>,
    /// The first node of each rule, by rank. A rule can begin only with rules of a higher rank.
    pub entries: Vec<u32>,
    pub start: u32,
}

impl Program {
    pub fn compile(text: &str) -> Result<Self, Error> {
        let text = source::clean(WHAT, text)?;
        let parse::Syntax { rules, tokens, root } = parse::parse(&text)?;
        let nullable = order::nullable(&rules);
        let ranks = order::ranks(&rules, &nullable).map_err(|rule| {
            let advice = "Left recursion is not supported: write `a ::= b c*` for `a ::= a c | b`";
            let cause = format!("the rule `{}` can begin with itself. {advice}", rules[rule].name);
            Error::at(WHAT, &text, rules[rule].offset, cause)
        })?;

        let mut entries = vec![RETURN; rules.len()];
        let mut builder = Builder { nodes: vec![Node::Return, Node::Done], nullable, ranks };
        for (index, rule) in rules.iter().enumerate() {
            let mut firsts = Vec::new();
            for terms in &rule.alternatives {
                let mut next = RETURN;
                for term in terms.iter().rev() {
                    next = builder.term(term, next);
                    if builder.nodes.len() > MAX_NODES {
                        let cause = format!("with its repeats written out, it passes the limit of {MAX_NODES} steps");
                        return Err(Error::at(WHAT, &text, rule.offset, cause));
                    }
                }
                firsts.push(next);
            }
            entries[builder.ranks[index] as usize] = builder.any(firsts);
        }
        let start = builder.repeat(root, 1, Some(1), DONE);
        Ok(Self { text, tokens, nodes: builder.nodes, entries, start })
    }
}

/// Builds back to front: each method takes the node that follows, and returns its own first node.
struct Builder {
    nodes: Vec<Node>,
    nullable: Vec<bool>,
    ranks: Vec<u32>,
}

impl Builder {
    fn add(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    fn any(&mut self, firsts: Vec<u32>) -> u32 {
        firsts.into_iter().reduce(|a, b| self.add(Node::Either(a, b))).expect("rules and classes are not empty")
    }

    fn bytes(&mut self, ranges: impl DoubleEndedIterator<Item = (u8, u8)>, next: u32) -> u32 {
        ranges.rfold(next, |next, (low, high)| self.add(Node::Byte { low, high, next }))
    }

    fn term(&mut self, term: &Term, next: u32) -> u32 {
        match term {
            Term::Text(text) => self.bytes(text.bytes().map(|byte| (byte, byte)), next),
            Term::Class(class) => {
                let firsts = class
                    .iter()
                    .flat_map(|range| Utf8Sequences::new(range.start(), range.end()))
                    .map(|sequence| self.bytes(sequence.as_slice().iter().map(|range| (range.start, range.end)), next))
                    .collect();
                self.any(firsts)
            }
            Term::Token(term) => self.add(Node::Token { term: *term as u32, next }),
            Term::Rule { rule, min, max } => self.repeat(*rule, *min, *max, next),
        }
    }

    fn repeat(&mut self, rule: usize, min: u32, max: Option<u32>, exit: u32) -> u32 {
        let rank = self.ranks[rule];
        // Empty matches can make up any shortfall.
        let min = if self.nullable[rule] { 0 } else { min };
        let optional = match max {
            Some(max) => (min..max).fold(exit, |next, _| {
                let call = self.add(Node::Call { rank, next });
                self.add(Node::Either(call, exit))
            }),
            None => {
                let call = self.add(Node::Call { rank, next: self.nodes.len() as u32 + 1 });
                self.add(Node::Either(call, exit))
            }
        };
        (0..min).fold(optional, |next, _| self.add(Node::Call { rank, next }))
    }
}
