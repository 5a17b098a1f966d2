//! Checks a device on first use, and remembers that it passed.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use ingle_graph::Backend;

use crate::{DeviceInfo, Opened, probe};

/// A file with a line for each device that has passed.
pub struct Record(pub Option<PathBuf>);

impl Record {
    /// Opens a device that passes: with its optional features, or else without them.
    pub fn open(&self, offer: &DeviceInfo, cpu: &dyn Backend) -> Result<Opened, String> {
        let full = (offer.open)(true)?;
        let Err(fault) = self.vet(offer, &full, cpu) else { return Ok(full) };
        match (offer.open)(false) {
            Ok(plain) if plain.features != full.features && self.vet(offer, &plain, cpu).is_ok() => {
                tracing::warn!("{fault} It is used without its optional features ({}).", full.features);
                Ok(plain)
            }
            _ => Err(fault),
        }
    }

    /// Another driver or release is checked anew, and so is a device that failed.
    fn vet(&self, offer: &DeviceInfo, opened: &Opened, cpu: &dyn Backend) -> Result<(), String> {
        let (DeviceInfo { description, driver, .. }, version) = (offer, env!("CARGO_PKG_VERSION"));
        let line = format!("{description:?} {driver:?} {:?} {version:?}", opened.features);
        let known = self.0.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        if String::from_utf8_lossy(&known).lines().any(|known| known == line) {
            return Ok(());
        }
        tracing::info!("Checking {offer} against the CPU, as this is its first use.");
        probe::compare(&*opened.backend, cpu).map_err(|fault| format!("{offer} failed a test. {fault}"))?;
        if let Some((path, Err(error))) = self.0.as_ref().map(|path| (path, append(path, &line))) {
            tracing::info!("It passed, but will be checked again, because {}: {error}.", path.display());
        }
        Ok(())
    }
}

/// In one write, so that programs that start together do not mix their lines.
fn append(path: &Path, line: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().append(true).create(true).open(path)?.write_all(format!("{line}\n").as_bytes())
}
