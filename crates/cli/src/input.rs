//! Text from a flag, a file or a pipe.

use std::{
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, ensure};
use clap::Args;

use crate::usage::usage_error;

#[derive(Args)]
pub struct Prompt {
    /// The text
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "file")]
    prompt: Option<String>,
    /// A file with the text
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Leave \n, \r, \t, \', \", \\ and \xHH as they are typed
    #[arg(long, overrides_with = "escape")]
    no_escape: bool,
    #[arg(short, long, hide = true)]
    escape: bool,
}

impl Prompt {
    /// Takes a question that was given as plain arguments. It has no escapes.
    pub fn set_question(&mut self, question: String) -> anyhow::Result<()> {
        if self.prompt.is_some() || self.file.is_some() {
            return Err(usage_error(format!(
                "There is both a question, {question:.40?}, and -p or -f. Give one of them."
            )));
        }
        self.prompt = Some(if self.no_escape { question } else { question.replace('\\', r"\\") });
        Ok(())
    }

    /// The text of `-p` or `-f`, or else of a pipe. With `escape_all`, escapes count in those two as well.
    pub fn read(&self, escape_all: bool) -> anyhow::Result<Option<String>> {
        match self.given(escape_all)? {
            None => Ok(read_pipe()?.map(|text| if escape_all { self.unescaped(&text) } else { text })),
            given => Ok(given),
        }
    }

    /// The text of `-p` or `-f`.
    pub fn given(&self, escape_all: bool) -> anyhow::Result<Option<String>> {
        let text = self.file.as_deref().map(read_file).transpose()?.or(self.prompt.clone());
        Ok(text.map(|text| if escape_all || self.prompt.is_some() { self.unescaped(&text) } else { text }))
    }

    /// The text of `-p` followed by an empty line and any piped text. Without `-p`, it is that of [`Self::read`].
    pub fn read_with_pipe(&self) -> anyhow::Result<Option<String>> {
        let Some(prompt) = self.prompt.as_ref().map(|prompt| self.unescaped(prompt)) else { return self.read(false) };
        let parts = [Some(prompt), read_pipe()?].into_iter().flatten().filter(|part| !part.trim().is_empty());
        Ok(Some(parts.collect::<Vec<_>>().join("\n\n")))
    }

    pub fn unescaped(&self, text: &str) -> String {
        if self.no_escape { text.into() } else { unescape(text) }
    }
}

pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).map_err(|error| anyhow!("{} cannot be read: {error}.", path.display()))?;
    decode(&bytes, &path.display().to_string())
}

fn read_pipe() -> anyhow::Result<Option<String>> {
    if io::stdin().is_terminal() { Ok(None) } else { read_stdin().map(Some) }
}

pub fn read_stdin() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| anyhow!("The input cannot be read: {error}."))?;
    decode(&bytes, "The input")
}

fn decode(bytes: &[u8], name: &str) -> anyhow::Result<String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "{name} is not valid {} text. Save it as UTF-8.", encoding.name());
    Ok(text.into_owned())
}

/// `text` with a line feed for each line end, be it Windows' or a lone carriage return.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A file's text as a message: with line feeds for its line ends, and none at its end.
pub fn as_message(text: &str) -> String {
    with_line_feeds(text).trim_end_matches('\n').into()
}

/// Replaces escapes such as `\n` and `\xHH`. A backslash that starts no known escape stays.
pub fn unescape(text: &str) -> String {
    let mut rest = text.as_bytes();
    let mut bytes = Vec::new();
    let digit = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    while let Some(&first) = rest.first() {
        let (byte, len) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', same @ (b'\'' | b'"' | b'\\'), ..] => (*same, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((first, 1), |(high, low)| (high * 16 + low, 4))
            }
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn known_escapes_are_replaced_and_others_stay() {
    assert_eq!(unescape(r#"a\n\t\\n \"\xc3\xA9 \q \xZZ \"#), "a\n\t\\n \"é \\q \\xZZ \\");
}
