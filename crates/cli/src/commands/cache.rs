//! `ingle pull`, `list` and `remove`.

use std::io::{self, Write};

use indicatif::DecimalBytes;
use ingle_hub::Hub;

use crate::output::Bars;

#[derive(clap::Args)]
pub struct Repo {
    /// A Hugging Face repo, as owner/name[:QUANT]
    #[arg(value_name = "MODEL")]
    name: String,
}

impl Repo {
    pub fn pull(self) -> anyhow::Result<()> {
        let path = ingle::pull(&self.name, &Bars::default().hub())?;
        Ok(writeln!(io::stdout(), "{}", path.display())?)
    }

    pub fn remove(self) -> anyhow::Result<()> {
        let freed = Hub::from_env()?.remove(&self.name.parse()?)?;
        Ok(writeln!(io::stdout(), "Removed {}, which freed {}.", self.name, DecimalBytes(freed))?)
    }
}

pub fn list() -> anyhow::Result<()> {
    let models = Hub::from_env()?.list()?;
    let width = models.iter().map(|model| model.name.len()).max().unwrap_or(0);
    for model in models {
        writeln!(io::stdout(), "{:width$}  {:>10}", model.name, DecimalBytes(model.bytes).to_string())?;
    }
    Ok(())
}
