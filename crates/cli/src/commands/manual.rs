//! `ingle manual` and `ingle completions`, which write out the definitions of the commands for `man` and for shells.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::anyhow;
use clap::{Command, ValueHint};
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Manual {
    /// Where the pages go, such as /usr/local/share/man/man1
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

impl Manual {
    pub fn run(self, definition: Command) -> anyhow::Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(definition, &self.folder))
            .map_err(|error| anyhow!("Cannot write into {}: {error}. Choose another folder.", self.folder.display()))
    }
}

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut definition: Command) -> anyhow::Result<()> {
        // Not straight to stdout, because `generate` panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "ingle", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
