//! Where a model keeps the prefixes that it has computed, as [`LoadOptions`] say.

use ingle_engine::{CacheLimits, DiskTier, Engine};
use ingle_memory::Budget;

use crate::{Error, ErrorKind, LoadOptions, identity::Fingerprint};

const DEFAULT_CACHE_RAM: usize = 8 << 30;
const DEFAULT_DISK_BYTES: u64 = 16 << 30;

/// Opens the folder of prefixes, if `options` name one.
pub fn open_folder(options: &LoadOptions) -> Result<Option<DiskTier>, Error> {
    let Some(folder) = &options.prefix_cache_dir else { return Ok(None) };
    let limit = options.prefix_cache_size.unwrap_or(DEFAULT_DISK_BYTES);
    let refusal = |error| {
        let message =
            format!("Prefixes cannot be kept in {}: {error}. Name a folder that you can write to.", folder.display());
        Error::of_kind(ErrorKind::Setting, message)
    };
    DiskTier::open(folder, limit, Budget::host().lease()).map(Some).map_err(refusal)
}

/// Sets the limits of an engine's KV cache, whose sequences have up to `context` tokens, and gives it its `disk`.
pub fn configure(
    engine: &mut Engine,
    options: &LoadOptions,
    context: usize,
    disk: Option<DiskTier>,
    fingerprint: &Fingerprint,
) -> Result<(), Error> {
    let running_tokens = options.context.and(Some(context));
    engine.limit_cache(CacheLimits { running_tokens, idle_bytes: options.cache_ram.unwrap_or(DEFAULT_CACHE_RAM) });
    if let Some(most) = options.checkpoints {
        engine.limit_checkpoints(most);
    }
    if let Some(disk) = disk {
        engine.save_prefixes(disk, &fingerprint.describe()?);
    }
    Ok(())
}
