//! Checks regular expressions, and puts them in the form that llguidance reads.

use llguidance::regex_to_lark;
use regex_syntax::ast::{self, AssertionKind, Ast, RepetitionKind, RepetitionRange, Visitor};
use regex_syntax::hir::Hir;
use regex_syntax::hir::translate::Translator;

use crate::source::{self, MAX_DEPTH, MAX_REPEAT};
use crate::{Error, guidance};

const WHAT: &str = "regular expression";

/// A byte offset and what is wrong there.
type Fault = (usize, String);

pub fn compile(pattern: &str) -> Result<guidance::Grammar, Error> {
    let pattern = source::clean(WHAT, pattern)?;
    check(&pattern).map_err(|(offset, cause)| Error::at(WHAT, &pattern, offset, cause))?;
    // `\d` and `\w` are ASCII, as in a schema.
    let lines: Vec<_> = pattern.split('\n').map(|line| regex_to_lark(line, "dw")).collect();
    let parsed = regex_syntax::parse(&lines.join("\n"));
    let parsed = parsed.map_err(|error| Error::Unusable { what: WHAT, cause: error.to_string() })?;
    // Printing drops flags and comments. To llguidance, a group named `stop` would be a look-ahead.
    let plain = parsed.to_string().replace("(?P<stop>", "(?:");
    guidance::Grammar::of_regex(WHAT, &format!("(?:{plain})"))
}

fn check(pattern: &str) -> Result<Hir, Fault> {
    let parsed = ast::parse::ParserBuilder::new().nest_limit(MAX_DEPTH).build().parse(pattern);
    let parsed = parsed.map_err(|error| match error.kind() {
        ast::ErrorKind::NestLimitExceeded(_) => {
            (error.span().start.offset, format!("it nests deeper than the limit of {MAX_DEPTH}"))
        }
        kind => (error.span().start.offset, kind.to_string()),
    })?;
    ast::visit(&parsed, Enforceable(Vec::new()))?;
    let translated = Translator::new().translate(pattern, &parsed);
    translated.map_err(|error| (error.span().start.offset, error.kind().to_string()))
}

/// Holds, for each node on the way down, the product of the repeat counts around it.
struct Enforceable(Vec<u32>);

impl Visitor for Enforceable {
    type Output = ();
    type Err = Fault;

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Fault> {
        use AssertionKind::{EndLine, EndText, StartLine, StartText};
        use RepetitionRange::{AtLeast, Bounded, Exactly};
        let mut product = self.0.last().copied().unwrap_or(1);
        if let Ast::Assertion(assertion) = node
            && !matches!(assertion.kind, StartLine | EndLine | StartText | EndText)
        {
            return Err((assertion.span.start.offset, "word boundaries are not supported".to_owned()));
        }
        if let Ast::Repetition(repeat) = node
            && let RepetitionKind::Range(Exactly(count) | AtLeast(count) | Bounded(_, count)) = repeat.op.kind
        {
            product = product.saturating_mul(count.max(1));
            if product > MAX_REPEAT {
                let cause = format!("the repeat count, times those around it, is over the limit of {MAX_REPEAT}");
                return Err((repeat.op.span.start.offset, cause));
            }
        }
        self.0.push(product);
        Ok(())
    }

    fn visit_post(&mut self, _: &Ast) -> Result<(), Fault> {
        self.0.pop();
        Ok(())
    }

    fn finish(self) -> Result<(), Fault> {
        Ok(())
    }
}
