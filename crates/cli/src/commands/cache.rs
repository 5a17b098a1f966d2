//! `ingle pull`, `list` and `remove`.

use std::io::{self, IsTerminal, Write};

use anyhow::{bail, ensure};
use indicatif::DecimalBytes;
use ingle::catalog::{Catalog, Origin, Removal};

use super::{FIRST_MODEL, console::Console};
use crate::output::{Bars, note};

#[derive(clap::Args)]
pub struct Pull {
    /// A Hugging Face repo, as owner/name[:QUANT] or as its address, or a name in Ollama's library such as qwen3:8b
    #[arg(value_name = "MODEL")]
    name: String,
    /// Download it even if it is too large for this machine's memory
    #[arg(long)]
    force: bool,
}

impl Pull {
    pub fn run(self) -> anyhow::Result<()> {
        let pull = if self.force { ingle::pull } else { ingle::pull_if_it_fits };
        let path = pull(&self.name, &Bars::default().hub())?;
        Ok(writeln!(io::stdout(), "{}", path.display())?)
    }
}

#[derive(clap::Args)]
pub struct Remove {
    /// The models, as `ingle list` shows them
    #[arg(value_name = "MODEL", required = true)]
    names: Vec<String>,
    /// Delete without asking, even what another program has downloaded
    #[arg(short, long)]
    yes: bool,
}

impl Remove {
    pub fn run(self) -> anyhow::Result<()> {
        let catalog = Catalog::from_env()?;
        let removals: Result<Vec<_>, _> = self.names.iter().map(|name| catalog.plan_removal(name)).collect();
        let removals = removals?;
        let doubtful = Vec::from_iter(removals.iter().filter(|removal| !removal.foreign_files.is_empty()));
        if !self.yes && !doubtful.is_empty() {
            confirm(&doubtful)?;
        }
        for removal in removals {
            let freed = removal.carry_out()?;
            writeln!(io::stdout(), "Removed {}, which freed {}.", removal.name, DecimalBytes(freed))?;
        }
        Ok(())
    }
}

/// Fails unless the user agrees to each of the `removals`.
fn confirm(removals: &[&Removal]) -> anyhow::Result<()> {
    let mut console = Console::open(&[])?;
    for Removal { name, foreign_files, .. } in removals {
        let doubt = format!("{name} has files that another program may have downloaded, such as {}.", foreign_files[0]);
        if !io::stdin().is_terminal() {
            bail!("{doubt} Nothing was removed. Add --yes to delete them too.");
        }
        note(doubt);
        ensure!(console.confirm("Delete them too?")?, "Nothing was removed.");
    }
    Ok(())
}

pub fn list() -> anyhow::Result<()> {
    let mut models = Catalog::from_env()?.list()?;
    models.iter().filter_map(|model| model.damage.as_ref()).for_each(note);
    models.retain(|model| model.damage.is_none());
    if models.is_empty() {
        note(format_args!(
            "There is no model yet. To download a small one and talk with it:\n  ingle run {FIRST_MODEL}"
        ));
    }
    let width = models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0);
    for model in models {
        let owner = match model.origin {
            Origin::Ollama => "  Ollama",
            Origin::LmStudio => "  LM Studio",
            _ => "",
        };
        writeln!(io::stdout(), "{:width$}  {:>10}{owner}", model.name, DecimalBytes(model.bytes).to_string())?;
    }
    Ok(())
}
