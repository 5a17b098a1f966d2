//! Checks regular expressions, and puts them in the form that llguidance reads.

use llguidance::regex_to_lark;
use regex_syntax::ast::{self, AssertionKind, Ast, RepetitionKind, RepetitionRange, Span, Visitor};
use regex_syntax::hir::translate::Translator;

use crate::source::{self, MAX_DEPTH, MAX_REPEAT};
use crate::{Error, guidance};

const WHAT: &str = "regular expression";

/// What is wrong at a byte of a pattern.
struct SyntaxError {
    offset: usize,
    cause: String,
}

impl SyntaxError {
    fn at(span: &Span, cause: impl ToString) -> Self {
        Self { offset: span.start.offset, cause: cause.to_string() }
    }
}

pub fn compile(pattern: &str) -> Result<guidance::Grammar, Error> {
    let pattern = source::clean(WHAT, pattern)?;
    check(&pattern).map_err(|SyntaxError { offset, cause }| Error::at(WHAT, &pattern, offset, cause))?;
    // `\d` and `\w` are ASCII, as in a schema.
    let lines: Vec<_> = pattern.split('\n').map(|line| regex_to_lark(line, "dw")).collect();
    let parsed = regex_syntax::parse(&lines.join("\n"));
    let parsed = parsed.map_err(|error| Error::Unusable { what: WHAT, cause: error.to_string() })?;
    // Printing drops flags and comments. To llguidance, a group named `stop` would be a look-ahead.
    let plain = parsed.to_string().replace("(?P<stop>", "(?:");
    guidance::Grammar::of_regex(WHAT, &format!("(?:{plain})"))
}

fn check(pattern: &str) -> Result<(), SyntaxError> {
    let parsed = ast::parse::ParserBuilder::new().nest_limit(MAX_DEPTH).build().parse(pattern);
    let parsed = parsed.map_err(|error| match error.kind() {
        ast::ErrorKind::NestLimitExceeded(_) => {
            SyntaxError::at(error.span(), format!("it nests deeper than the limit of {MAX_DEPTH}"))
        }
        kind => SyntaxError::at(error.span(), kind),
    })?;
    ast::visit(&parsed, Enforceable(Vec::new()))?;
    let translated = Translator::new().translate(pattern, &parsed);
    translated.map(drop).map_err(|error| SyntaxError::at(error.span(), error.kind()))
}

/// Holds, for each node on the way down, the product of the repeat counts around it.
struct Enforceable(Vec<u32>);

impl Visitor for Enforceable {
    type Output = ();
    type Err = SyntaxError;

    fn visit_pre(&mut self, node: &Ast) -> Result<(), SyntaxError> {
        use AssertionKind::{EndLine, EndText, StartLine, StartText};
        use RepetitionRange::{AtLeast, Bounded, Exactly};
        let mut product = self.0.last().copied().unwrap_or(1);
        if let Ast::Assertion(assertion) = node
            && !matches!(assertion.kind, StartLine | EndLine | StartText | EndText)
        {
            return Err(SyntaxError::at(&assertion.span, "word boundaries are not supported"));
        }
        if let Ast::Repetition(repeat) = node
            && let RepetitionKind::Range(Exactly(count) | AtLeast(count) | Bounded(_, count)) = repeat.op.kind
        {
            product = product.saturating_mul(count.max(1));
            if product > MAX_REPEAT {
                let cause = format!("the repeat count, times those around it, is over the limit of {MAX_REPEAT}");
                return Err(SyntaxError::at(&repeat.op.span, cause));
            }
        }
        self.0.push(product);
        Ok(())
    }

    fn visit_post(&mut self, _: &Ast) -> Result<(), SyntaxError> {
        self.0.pop();
        Ok(())
    }

    fn finish(self) -> Result<(), SyntaxError> {
        Ok(())
    }
}
