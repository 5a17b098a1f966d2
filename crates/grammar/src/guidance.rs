//! Schemas and regular expressions, followed token by token by llguidance.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use ingle_text::{Fit, Token};
use llguidance::api::{GrammarInit, StopReason, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv};
use llguidance::{Matcher, ParserFactory, TokenParser};

use crate::fuel::Fuel;
use crate::{Error, Vocabulary};

/// Schemas are read and compiled by recursion, along their combinations. Unoptimized, that needs more.
const COMPILER_STACK_BYTES: usize = if cfg!(debug_assertions) { 1 << 30 } else { 256 << 20 };

pub fn on_a_large_stack<T: Send>(
    what: &'static str,
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(|error| unusable(what, error))?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn factory(environment: &TokEnv) -> ParserFactory {
    let mut factory = ParserFactory::new_simple(environment).expect("llguidance's own patterns compile");
    let limits = factory.quiet().limits_mut();
    limits.verbose_errors = false;
    // Ten times the defaults, which stop at an object with a few hundred optional properties.
    limits.max_items_in_row = 20_000;
    limits.step_max_items = 500_000;
    limits.initial_lexer_fuel = 10_000_000;
    limits.step_lexer_fuel = 2_000_000;
    factory
}

/// Makes parsers whose tokens are the 256 bytes.
static BYTE_FACTORY: LazyLock<ParserFactory> = LazyLock::new(|| factory(&ApproximateTokEnv::single_byte_env()));

pub struct Grammar {
    what: &'static str,
    grammar: GrammarInit,
    /// A parser over plain bytes, at the start. It is only ever copied.
    byte_parser: TokenParser,
    markers: Vec<&'static str>,
}

/// A control token that may stand for its name, which is all that llguidance sees of it.
struct Marker {
    token: Token,
    name: &'static str,
    spelling: Vec<Token>,
}

impl Grammar {
    /// Takes a first step over plain bytes, so that faults show before there is a model.
    pub fn new(what: &'static str, grammar: GrammarInit) -> Result<Self, Error> {
        let byte_parser = compile(what, &grammar, &BYTE_FACTORY)?;
        let grammar = Self { what, grammar, byte_parser, markers: Vec::new() };
        match grammar.start_over_bytes().mask() {
            Ok(_) => Ok(grammar),
            Err(Error::Stuck) => Err(unusable(what, "no text matches it")),
            Err(error) => Err(error),
        }
    }

    pub fn of_regex(what: &'static str, pattern: &str) -> Result<Self, Error> {
        Self::new(what, GrammarInit::Serialized(TopLevelGrammar::from_regex(pattern)))
    }

    /// How `text` compares with the texts that it allows. Fails if one of its bytes takes more work than a step may.
    pub fn fit(&self, text: &str) -> Result<Fit, Error> {
        let mut cursor = self.start_over_bytes();
        for byte in text.bytes() {
            if !cursor.consume(&[byte.into()])? {
                return Ok(Fit::No);
            }
        }
        Ok(if cursor.may_end() { Fit::Whole } else { Fit::Prefix })
    }

    /// Lets these texts be written as the control tokens that have them as names.
    pub fn with_markers(self, markers: &[&'static str]) -> Self {
        Self { markers: markers.into(), ..self }
    }

    pub fn start(&self, vocabulary: &Vocabulary) -> Result<Cursor, Error> {
        let marker = |&name: &&'static str| {
            let token = vocabulary.named(name).filter(|&token| vocabulary.text(token).is_empty())?;
            let spelling = vocabulary.spell(name.as_bytes())?;
            ((token as usize) < vocabulary.choices()).then_some(Marker { token, name, spelling })
        };
        let parser = compile(self.what, &self.grammar, vocabulary.factory())?;
        Ok(Cursor { markers: self.markers.iter().filter_map(marker).collect(), ..Cursor::new(self.what, parser) })
    }

    /// A cursor whose tokens are bytes. It has a lexer of its own, since one that has failed stays so.
    fn start_over_bytes(&self) -> Cursor {
        Cursor::new(self.what, self.byte_parser.deep_clone())
    }
}

fn compile(what: &'static str, grammar: &GrammarInit, factory: &ParserFactory) -> Result<TokenParser, Error> {
    on_a_large_stack(what, || {
        factory.create_parser_from_init_default(grammar.clone()).map_err(|error| unusable(what, format!("{error:#}")))
    })
}

/// Keeps the first line of llguidance's message. The rest is about its own form of the grammar.
fn unusable(what: &'static str, error: impl Display) -> Error {
    Error::Unusable { what, cause: error.to_string().lines().next().unwrap_or_default().to_owned() }
}

/// A place in a grammar.
#[derive(Clone)]
pub struct Cursor {
    what: &'static str,
    matcher: Matcher,
    fuel: Arc<Fuel>,
    markers: Arc<[Marker]>,
}

impl Cursor {
    fn new(what: &'static str, parser: TokenParser) -> Self {
        Self { what, fuel: Arc::new(Fuel::of(&parser)), matcher: Matcher::new(Ok(parser)), markers: Arc::default() }
    }

    pub fn mask(&mut self) -> Result<SimpleVob, Error> {
        let mut mask = self.matcher.compute_mask_or_eos().map_err(|error| {
            let stuck = error.to_string().starts_with(&StopReason::NoExtensionBias.to_string());
            if stuck { Error::Stuck } else { unusable(self.what, error) }
        })?;
        for Marker { token, spelling, .. } in self.markers.iter() {
            if mask.is_allowed(spelling[0]) && self.matcher.validate_tokens(spelling).ok() == Some(spelling.len()) {
                mask.allow_token(*token);
            }
        }
        Ok(mask)
    }

    /// Moves past `bytes`, which are all of `token` if that is given. Stays, and says so, if they do not fit.
    pub fn advance(&mut self, bytes: &[u8], token: Option<Token>, vocabulary: &Vocabulary) -> Result<bool, Error> {
        let marker = self.markers.iter().find(|marker| Some(marker.token) == token);
        let tokens = match token {
            _ if marker.is_some() => marker.map(|marker| marker.spelling.clone()),
            _ if bytes.is_empty() => None,
            Some(token) if vocabulary.text(token) == bytes => Some(vec![token]),
            _ => vocabulary.spell(bytes),
        };
        let Some(tokens) = tokens else { return Ok(false) };
        self.consume(&tokens)
    }

    /// Moves past `tokens`, as one step. Stays, and says so, if they do not fit.
    fn consume(&mut self, tokens: &[Token]) -> Result<bool, Error> {
        if !self.matcher.is_error() {
            self.fuel.refill();
        }
        if self.matcher.validate_tokens(tokens).map_err(|error| unusable(self.what, error))? < tokens.len() {
            return match self.fuel.failure() {
                Some(cause) => Err(unusable(self.what, cause)),
                None => Ok(false),
            };
        }
        self.matcher.consume_tokens(tokens).map_err(|error| unusable(self.what, error))?;
        Ok(true)
    }

    pub fn may_end(&mut self) -> bool {
        self.matcher.is_accepting().unwrap_or(false)
    }

    /// Whether no text can follow.
    pub fn at_boundary(&self) -> bool {
        self.matcher.is_stopped()
    }

    /// The control token whose name must come next.
    pub fn forced_token(&mut self) -> Option<Token> {
        let bytes = if self.markers.is_empty() { return None } else { self.all_forced_bytes() };
        self.markers.iter().find(|marker| bytes.starts_with(marker.name.as_bytes())).map(|marker| marker.token)
    }

    /// Up to `most` of the bytes that must come next, short of where a control token may stand.
    pub fn forced_bytes(&mut self, most: usize) -> Vec<u8> {
        let mut bytes = self.all_forced_bytes();
        let may_start = |rest: &[u8]| {
            self.markers.iter().any(|marker| marker.name.bytes().zip(rest).all(|(byte, &forced)| byte == forced))
        };
        bytes.truncate((0..bytes.len().min(most)).find(|&start| may_start(&bytes[start..])).unwrap_or(most));
        bytes
    }

    fn all_forced_bytes(&mut self) -> Vec<u8> {
        if self.at_boundary() { Vec::new() } else { self.matcher.compute_ff_bytes() }
    }
}

#[test]
fn a_step_that_runs_out_of_fuel_is_an_error_and_no_mismatch() {
    let mut grammar = Grammar::of_regex("pattern", "[a-z]{1,50}").unwrap();
    assert_eq!((grammar.fit("abc"), grammar.fit("ab1")), (Ok(Fit::Whole), Ok(Fit::No)));

    let mut starved = factory(&ApproximateTokEnv::single_byte_env());
    starved.limits_mut().step_lexer_fuel = 1;
    grammar.byte_parser = compile("pattern", &grammar.grammar, &starved).unwrap();
    assert!(matches!(grammar.fit("abc"), Err(Error::Unusable { .. })));
}
