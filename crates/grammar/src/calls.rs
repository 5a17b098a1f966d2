//! The grammar of a reply's calls of tools.

use ingle_text::{CallForm, Tool};
use llguidance::derivre::RegexAst;

use crate::schema::{self, Rigor};
use crate::syntax::Rules;
use crate::{Error, guidance};

const WHAT: &str = "list of tools";

/// The most calls in one reply.
const MAX_CALLS: usize = 64;

/// The calls that a reply may make.
#[derive(Clone, Copy, Debug)]
pub struct Calls<'a> {
    /// How they are written.
    pub form: &'static CallForm,
    /// At least one, each with a name that needs no escape in JSON.
    pub tools: &'a [Tool],
    /// Whether there may be several.
    pub parallel: bool,
}

/// A tool, with the schema that its arguments are held to.
#[derive(Clone, Copy)]
struct Callable<'a> {
    name: &'a str,
    schema: &'a str,
    rigor: Rigor,
}

impl<'a> Callable<'a> {
    fn new(tool: &'a Tool) -> Self {
        Self {
            name: &tool.name,
            schema: &tool.parameters,
            rigor: if tool.strict { Rigor::Strict } else { Rigor::Lenient },
        }
    }
}

impl<'a> Calls<'a> {
    /// With `any_opener`, the calls may begin at any of the form's triggers. Otherwise they begin as the model's do.
    pub(crate) fn compile(&self, any_opener: bool) -> Result<guidance::Grammar, Error> {
        guidance::on_a_large_stack(WHAT, || {
            self.grammar(&Vec::from_iter(self.tools.iter().map(Callable::new)), any_opener).or_else(|_| {
                let callables = self.tools.iter().map(|tool| self.enforceable(tool));
                self.grammar(&callables.collect::<Result<Vec<_>, _>>()?, any_opener)
            })
        })
    }

    /// The most of a tool's schema that compiles. Of a strict tool's, that must be all.
    fn enforceable(&self, tool: &'a Tool) -> Result<Callable<'a>, Error> {
        let whole = Callable::new(tool);
        let coarse = Callable { rigor: Rigor::Coarse, ..whole };
        match self.grammar(&[whole], false) {
            Ok(_) => Ok(whole),
            Err(cause) if tool.strict => Err(Error::Tool { name: tool.name.clone(), cause: Box::new(cause) }),
            Err(_) if self.grammar(&[coarse], false).is_ok() => Ok(coarse),
            Err(_) => Ok(Callable { schema: "{}", ..whole }),
        }
    }

    fn grammar(&self, callables: &[Callable], any_opener: bool) -> Result<guidance::Grammar, Error> {
        let CallForm { leads, before_arguments, notation, between, end, markers, .. } = *self.form;
        let mut rules = Rules::new();
        let call = rules.symbol();
        let before_arguments = rules.lexeme(&pattern(before_arguments));
        for &Callable { name, schema, rigor } in callables {
            let heads = leads.iter().map(|lead| RegexAst::Literal(format!("{lead}{name}")));
            let head = rules.lexeme(&RegexAst::Or(heads.collect()));
            let arguments = schema::arguments(schema, rigor, notation, &mut rules)?;
            rules.add(call, &[head, before_arguments, arguments]);
        }

        // What follows the first call, built from the last one back.
        let end = rules.lexeme(&pattern(end));
        let mut rest = end;
        if self.parallel && !between.is_empty() {
            let between = rules.lexeme(&pattern(between));
            for _ in 1..MAX_CALLS {
                let longer = rules.symbol();
                rules.add(longer, &[end]);
                rules.add(longer, &[between, call, rest]);
                rest = longer;
            }
        }
        for opening in self.openings(any_opener) {
            let opening = rules.lexeme(&opening);
            rules.add(rules.start(), &[opening, call, rest]);
        }
        Ok(guidance::Grammar::new(WHAT, rules.finish())?.with_markers(markers))
    }

    /// What may stand before the first call.
    fn openings(&self, any_opener: bool) -> Vec<RegexAst> {
        let CallForm { openers, bare, gap, leads, .. } = *self.form;
        let openers = if any_opener { openers } else { &openers[..1] };
        // Free text has gone past the gap when it triggers, so a list's bracket can no longer be asked for or refused.
        let gap = if any_opener && leads[0].starts_with('{') { r"~(\[~)?" } else { gap };
        let bare = bare.filter(|bare| any_opener || bare.is_empty()).map(|bare| RegexAst::Literal(bare.into()));
        openers.iter().map(|opener| pattern(&(regex_syntax::escape(opener) + gap))).chain(bare).collect()
    }
}

/// One of a form's regular expressions.
fn pattern(source: &str) -> RegexAst {
    RegexAst::Regex(source.replace('~', &format!(r"[ \n]{{0,{}}}", CallForm::MAX_SPACES)))
}
