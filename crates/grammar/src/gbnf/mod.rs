//! GBNF, followed token by token.
//!
//! llguidance's lexer takes the longest match and never goes back, which would lose texts that a GBNF grammar allows.
//! So these grammars have a matcher of their own, which works on bytes.

mod automaton;
mod order;
mod parse;
mod program;

use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use ingle_text::Token;
use llguidance::toktrie::{Recognizer, SimpleVob};

use crate::{Error, Vocabulary};
use automaton::{Automaton, DEAD, State};
use parse::{TokenTerm, WHAT};
use program::Node;
pub use program::Program;

/// How many masks are remembered.
const MASKS: usize = 1024;

/// A place in a grammar.
#[derive(Clone)]
pub struct Cursor {
    state: State,
    shared: Arc<Mutex<Shared>>,
}

/// What the clones of a cursor have worked out so far.
struct Shared {
    automaton: Automaton,
    terms: Vec<NamedToken>,
    masks: HashMap<State, SimpleVob>,
}

/// A token term, resolved in a model's vocabulary.
#[derive(Clone, Copy)]
struct NamedToken {
    token: Token,
    /// Whether the term matches every token of text but this one.
    negated: bool,
}

impl Cursor {
    pub fn new(program: &Arc<Program>, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let resolve = |term: &TokenTerm| {
            let token = term.id.or_else(|| vocabulary.named(&term.spelling));
            let missing =
                || Error::at(WHAT, &program.text, term.offset, format!("the model has no token {}", term.spelling));
            let token = token.filter(|&token| (token as usize) < vocabulary.choices()).ok_or_else(missing)?;
            Ok(NamedToken { token, negated: term.negated })
        };
        let terms = program.tokens.iter().map(resolve).collect::<Result<_, _>>()?;
        let mut automaton = Automaton::new(program.clone());
        let state = automaton.limited(Automaton::start)?;
        Ok(Self { state, shared: Arc::new(Mutex::new(Shared { automaton, terms, masks: HashMap::default() })) })
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("nothing panics while it holds the automaton")
    }

    /// Has the cursor and its clones interrupted after so many more `steps`, or never. Gives the steps that were left.
    pub fn interrupt_after(&self, steps: Option<usize>) -> Option<usize> {
        std::mem::replace(&mut self.shared().automaton.steps_left, steps)
    }

    pub fn mask(&self, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
        let Shared { automaton, terms, masks } = &mut *self.shared();
        if let Some(mask) = masks.get(&self.state) {
            return Ok(mask.clone());
        }
        let trie = vocabulary.trie();
        let mut mask = trie.alloc_token_set();
        automaton.limited(|automaton| {
            let states = vec![self.state; trie.max_token_len() + 1];
            trie.add_bias(&mut Walk { automaton, states, depth: 0 }, &mut mask, &[]);
        })?;
        for node in automaton.expects(self.state) {
            let Node::Token { term, .. } = node else { continue };
            match terms[term as usize] {
                NamedToken { token, negated: false } => mask.allow_token(token),
                NamedToken { token, negated: true } => {
                    mask.or_minus(vocabulary.text_tokens(), &trie.singleton_token_set(token))
                }
            }
        }
        if masks.len() == MASKS {
            masks.clear();
        }
        masks.insert(self.state, mask.clone());
        Ok(mask)
    }

    /// Moves past `bytes`, which are all of `token` if that is given. Stays, and says so, if they do not fit.
    pub fn advance(&mut self, bytes: &[u8], token: Option<Token>) -> Result<bool, Error> {
        let state = {
            let Shared { automaton, terms, .. } = &mut *self.shared();
            let fits = |term: usize| match (terms[term], token) {
                (named, Some(token)) if !named.negated => token == named.token,
                (named, Some(token)) => token != named.token && !bytes.is_empty(),
                (_, None) => false,
            };
            automaton.limited(|automaton| automaton.after_token(self.state, bytes, fits))?
        };
        if state != DEAD {
            self.state = state;
        }
        Ok(state != DEAD)
    }

    pub fn may_end(&self) -> bool {
        self.shared().automaton.may_end(self.state)
    }

    /// Whether no text can follow, but only the end or a named token.
    pub fn at_boundary(&self) -> bool {
        let shared = self.shared();
        shared.automaton.expects(self.state).all(|node| match node {
            Node::Token { term, .. } => !shared.terms[term as usize].negated,
            node => matches!(node, Node::Done),
        })
    }

    /// The named token that must come next.
    pub fn forced_token(&self) -> Option<Token> {
        let shared = self.shared();
        only(shared.automaton.expects(self.state).map(|node| match node {
            Node::Token { term, .. } => {
                let NamedToken { token, negated } = shared.terms[term as usize];
                if negated { None } else { Some(token) }
            }
            _ => None,
        }))
    }

    /// Up to `most` of the bytes that must come next.
    pub fn forced_bytes(&self, most: usize) -> Vec<u8> {
        let mut state = self.state;
        let forced = self.shared().automaton.limited(|automaton| {
            let next = || {
                let byte = only(automaton.expects(state).map(|node| match node {
                    Node::Byte { low, high, .. } if low == high => Some(low),
                    _ => None,
                }))?;
                state = automaton.after_byte(state, byte);
                Some(byte)
            };
            std::iter::from_fn(next).take(most).collect()
        });
        forced.unwrap_or_default()
    }
}

/// The value, if all are the same one.
fn only<T: Copy + PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    values.next()?.filter(|&first| values.all(|value| value == Some(first)))
}

/// The states along the path to a node of the vocabulary's trie.
struct Walk<'a> {
    automaton: &'a mut Automaton,
    states: Vec<State>,
    depth: usize,
}

impl Recognizer for Walk<'_> {
    #[inline]
    fn try_push_byte(&mut self, byte: u8) -> bool {
        let next = self.automaton.after_byte(self.states[self.depth], byte);
        if next != DEAD {
            self.depth += 1;
            self.states[self.depth] = next;
        }
        next != DEAD
    }

    #[inline]
    fn pop_bytes(&mut self, count: usize) {
        self.depth = self.depth.saturating_sub(count);
    }

    fn collapse(&mut self) {
        (self.states[0], self.depth) = (self.states[self.depth], 0);
    }

    fn trie_finished(&mut self) {
        self.depth = 0;
    }
}
