//! `ingle tokenize`.

use std::io::{self, BufWriter, Write};

use ingle::Tokenizer;

use crate::{
    flags::ModelName,
    input::{Prompt, read_stdin},
    output::Bars,
};

#[derive(clap::Args)]
pub struct Tokenize {
    #[command(flatten)]
    name: ModelName,
    #[command(flatten)]
    prompt: Prompt,
    /// Read the text from standard input
    #[arg(long, conflicts_with_all = ["prompt", "file"])]
    stdin: bool,
    /// Print only the ids, as [1, 2, 3]
    #[arg(long)]
    ids: bool,
    /// Leave out the tokens that the model expects around a text, such as BOS
    #[arg(long)]
    no_bos: bool,
    /// Treat the names of control tokens as plain text
    #[arg(long)]
    no_parse_special: bool,
    /// Also print the number of tokens
    #[arg(long)]
    show_count: bool,
}

impl Tokenize {
    pub fn run(self) -> anyhow::Result<()> {
        let tokenizer = Tokenizer::load(self.name.given(), &Bars::default().hub())?;
        let text = match self.prompt.read(true)? {
            Some(text) => text,
            None if self.stdin => self.prompt.unescaped(&read_stdin()?),
            None => anyhow::bail!("There is no text to tokenize. Give it with -p, -f or --stdin."),
        };
        let tokens = tokenizer.encode(&text, !self.no_bos, !self.no_parse_special);
        let mut out = BufWriter::new(io::stdout());
        if self.ids {
            writeln!(out, "{tokens:?}")?;
        } else {
            for &token in &tokens {
                writeln!(out, "{token:6} -> '{}'", String::from_utf8_lossy(tokenizer.piece(token)))?;
            }
        }
        if self.show_count {
            writeln!(out, "Total number of tokens: {}", tokens.len())?;
        }
        Ok(out.flush()?)
    }
}
