//! `ingle links`.

#[cfg(not(unix))]
use std::fs::hard_link as link;
#[cfg(unix)]
use std::os::unix::fs::symlink as link;
use std::{
    env::{consts::EXE_SUFFIX, current_exe},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};

use crate::compat::TOOLS;

#[derive(clap::Args)]
pub struct Links {
    /// Where to make the links, such as ~/.local/bin [default: only list their names]
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: Option<PathBuf>,
}

impl Links {
    pub fn run(self) -> anyhow::Result<()> {
        let folder = self.folder.as_deref().unwrap_or(Path::new(""));
        let paths = TOOLS.each_ref().map(|tool| folder.join(format!("{}{EXE_SUFFIX}", tool.name)));
        if self.folder.is_some() {
            let program = current_exe()?.canonicalize()?;
            let missing =
                Vec::from_iter(paths.iter().filter(|path| path.canonicalize().ok().as_ref() != Some(&program)));
            if let Some(taken) = missing.iter().find(|path| path.symlink_metadata().is_ok()) {
                bail!(
                    "{} is there already, so no link was made. Remove it, or choose another folder.",
                    taken.display()
                );
            }
            fs::create_dir_all(folder)
                .and_then(|()| missing.iter().try_for_each(|path| link(&program, path)))
                .map_err(|error| anyhow!("No link can be made in {}: {error}.", folder.display()))?;
        }
        Ok(paths.iter().try_for_each(|path| writeln!(io::stdout(), "{}", path.display()))?)
    }
}
