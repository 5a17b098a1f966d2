//! `ingle show`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::bail;
use indicatif::{DecimalBytes, HumanCount};
use ingle::catalog::{self, Card, Catalog, Entry, Miss};

#[derive(clap::Args)]
pub struct Show {
    /// A model that `ingle list` shows, a GGUF file or a safetensors folder
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// Print only its chat template
    #[arg(long, group = "part")]
    template: bool,
    /// Print only its system prompt
    #[arg(long, group = "part")]
    system: bool,
    /// Print only the parameters that it has from Ollama
    #[arg(long, group = "part")]
    parameters: bool,
}

impl Show {
    pub fn run(self) -> anyhow::Result<()> {
        let entry = find(&self.name)?;
        let card = Card::read(&entry)?;
        let text = if self.template {
            card.template.unwrap_or_default()
        } else if self.system {
            card.manifest.system.unwrap_or_default()
        } else if self.parameters {
            card.parameter_lines().join("\n")
        } else {
            describe(&entry, &card)
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// The model that `name` means on this machine. Nothing is downloaded.
pub fn find(name: &Path) -> anyhow::Result<Entry> {
    let text = name.to_string_lossy();
    if name.exists() {
        return Ok(Entry::at(text.into(), name));
    }
    let models = Catalog::from_env()?.list()?;
    match catalog::find(&models, &text) {
        Ok(entry) => Ok(entry.clone()),
        Err(Miss::Ambiguous(names)) => bail!("{text} could be {names}. Give a whole name."),
        Err(Miss::Unknown) => {
            bail!("{text} is not on this machine.{} `ingle list` shows what is.", catalog::suggestion(&models, &text))
        }
    }
}

/// A line for each thing that is known of a model.
pub fn describe(entry: &Entry, card: &Card) -> String {
    let count = |count: Option<u64>| count.map(|count| HumanCount(count).to_string()).unwrap_or_default();
    let facts = [
        ("name", entry.name.clone()),
        ("architecture", card.architecture.clone()),
        ("parameters", card.parameter_size()),
        ("type", card.file_type.clone()),
        ("size", DecimalBytes(entry.bytes).to_string()),
        ("context length", count(card.context)),
        ("embedding length", count(card.embedding_length)),
        ("capabilities", card.capabilities(card.task).join(", ")),
        ("weights", entry.weights.display().to_string()),
        ("system", card.manifest.system.clone().unwrap_or_default()),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(known.map(|(label, value)| format!("{label:<20} {value}")).chain(card.parameter_lines())).join("\n")
}
