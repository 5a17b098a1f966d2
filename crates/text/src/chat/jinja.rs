//! Jinja as `transformers` sets it up.

use std::fmt::Write;
use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind};

use super::tojson::tojson;
use crate::Error;

const NAME: &str = "template";

/// The most instructions in one rendering. A message takes about a hundred, and 64 bytes of data count as one.
const FUEL: u64 = 20_000_000;

/// The most text from one rendering, or from one `tojson`.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// The most punctuation and words in one tag. The compiler's stack grows with an expression's length, and its time
/// with the square of that.
const MAX_TAG_PARTS: usize = 1000;

/// One compiled template.
#[derive(Clone, Debug)]
pub struct Jinja {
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
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // Templates ask this of `tools`, and Python's None is not iterable.
        environment.add_test("iterable", |value: &minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_filter("tojson", tojson);
        environment.add_function("strftime_now", strftime_now);
        environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
        environment.add_template_owned(NAME, without_generation_tags(&source)).map_err(invalid)?;
        Ok(Self { environment, source })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn render(&self, context: &serde_json::Value) -> Result<String, Error> {
        let mut output = Output::default();
        let template = self.environment.get_template(NAME);
        template.and_then(|template| template.render_captured_to(Serde(context), &mut output)).map_err(|error| {
            Error::TemplateRender(match (error.kind(), error.detail(), error.line()) {
                (ErrorKind::OutOfFuel, ..) => format!("it ran past the limit of {FUEL} steps"),
                (ErrorKind::WriteFailure, ..) => too_long(),
                (_, Some(detail), Some(line)) => format!("{} (line {line})", detail.trim_end_matches('.')),
                _ => error.to_string(),
            })
        })?;
        Ok(String::from_utf8(output.0).expect("templates write text"))
    }
}

/// A buffer for a rendering, which takes bytes up to [`MAX_OUTPUT_BYTES`].
#[derive(Default)]
pub struct Output(Vec<u8>);

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(too_long()));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn too_long() -> String {
    format!("it wrote more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)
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

pub fn failure(message: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string())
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
