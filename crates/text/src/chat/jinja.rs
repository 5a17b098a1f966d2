//! Jinja as `transformers` sets it up.

mod amplifiers;
mod guards;
pub mod meter;

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::machinery;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind};

use self::guards::guarded;
use self::meter::{INPUT_SIZE, MAX_OUTPUT_BYTES, failure, too_long};
use super::tojson::tojson;
use crate::Error;

const NAME: &str = "template";

/// The most punctuation and words in one tag. The compiler's stack grows with an expression's length, and its time
/// with the square of that.
const MAX_TAG_PARTS: usize = 1000;

/// One compiled template.
#[derive(Clone, Debug)]
pub struct Jinja {
    /// Holds the template. It is not the one that renders, where the template could include itself without its guards.
    compiler: Environment<'static>,
    environment: Environment<'static>,
    source: String,
}

impl Jinja {
    pub fn new(source: &str) -> Result<Self, Error> {
        // Python's Jinja reads every kind of line end as a newline.
        let source = source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
        if longest_tag(&source) > MAX_TAG_PARTS {
            return Err(Error::TemplateSyntax(format!(
                "a tag has more than the limit of {MAX_TAG_PARTS} words and signs"
            )));
        }
        let invalid = |error: minijinja::Error| Error::TemplateSyntax(error.to_string());
        let mut compiler = Environment::empty();
        compiler.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        compiler.add_template_owned(NAME, without_generation_tags(&source)).map_err(invalid)?;

        let mut environment = Environment::new();
        // It prints every variable, and Python's Jinja does not have it.
        environment.remove_global("debug");
        guards::add_tests(&mut environment);
        amplifiers::add_to(&mut environment);
        // Templates ask this of `tools`, and Python's None is not iterable.
        environment.add_test("iterable", |value: &minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_filter("tojson", tojson);
        environment.add_function("strftime_now", strftime_now);
        environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
        Ok(Self { compiler, environment, source })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn render(&self, context: &serde_json::Value) -> Result<String, Error> {
        let input_size = meter::input_size(context);
        let max_steps = meter::max_steps(input_size);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(max_steps));
        environment.add_global(INPUT_SIZE, input_size);

        let template = self.compiler.get_template(NAME).expect("it was added");
        let compiled = machinery::get_compiled_template(&template);
        let instructions = guarded(&compiled.instructions);
        let blocks = BTreeMap::from_iter(compiled.blocks.iter().map(|(&name, block)| (name, guarded(block))));
        let mut text = String::new();
        let mut output = machinery::make_string_output(&mut text);
        let root = Serde(context).into();
        if let Err(error) = machinery::eval(&environment, &instructions, root, &blocks, &mut output, AutoEscape::None) {
            return Err(Error::TemplateRender(match (error.kind(), error.detail(), error.line()) {
                (ErrorKind::OutOfFuel, ..) => format!("it ran past the limit of {max_steps} steps"),
                (_, Some(detail), Some(line)) => format!("{} (line {line})", detail.trim_end_matches('.')),
                _ => error.to_string(),
            }));
        }
        drop(output);
        if text.len() > MAX_OUTPUT_BYTES { Err(Error::TemplateRender(too_long())) } else { Ok(text) }
    }
}

/// The most words and signs in any `{{ }}` or `{% %}`. A string counts as one.
fn longest_tag(source: &str) -> usize {
    let mut bytes = source.bytes().peekable();
    let mut longest = 0;
    while let Some(byte) = bytes.next() {
        if byte == b'{' && bytes.next_if_eq(&b'#').is_some() {
            while bytes.next().is_some_and(|byte| byte != b'#' || bytes.peek() != Some(&b'}')) {}
        } else if byte == b'{' && bytes.next_if(|next| b"{%".contains(next)).is_some() {
            let mut parts = 0;
            let mut braces = 1;
            while braces > 0
                && let Some(byte) = bytes.next()
            {
                parts += usize::from(!byte.is_ascii_whitespace());
                match byte {
                    b'{' => braces += 1,
                    b'}' => braces -= 1,
                    b'"' | b'\'' => {
                        while let Some(inner) = bytes.next()
                            && inner != byte
                        {
                            if inner == b'\\' {
                                bytes.next();
                            }
                        }
                    }
                    _ => while byte.is_ascii_alphabetic() && bytes.next_if(u8::is_ascii_alphabetic).is_some() {},
                }
            }
            longest = longest.max(parts);
        }
    }
    longest
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| failure(format!("{format:?} is not a date format")))?;
    Ok(text)
}

/// `{% generation %}` marks text for training and prints its body, as an `if` that always holds does.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").enumerate().map(|(index, rest)| {
        let inside = match rest.split_once("%}") {
            Some((inside, _)) if index > 0 => inside,
            _ => "",
        };
        match inside.trim_matches(['-', '+']).trim() {
            "generation" => rest.replacen("generation", "if true", 1),
            "endgeneration" => rest.replacen("endgeneration", "endif", 1),
            _ => rest.into(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}
