//! The text of a constraint, and the limits that all kinds share.

use crate::error::Error;

const MAX_BYTES: usize = 4 << 20;

/// The highest count in a repeat, or in a schema's bound on a length.
pub const MAX_REPEAT: u32 = 100_000;

/// How deep the groups of a grammar or regular expression may nest.
pub const MAX_DEPTH: u32 = 128;

/// `text` without a byte order mark and with line feeds as its line ends.
pub fn clean(what: &'static str, text: &str) -> Result<String, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::Unusable { what, cause: format!("it is longer than the limit of {} MiB", MAX_BYTES >> 20) });
    }
    Ok(text.strip_prefix('\u{FEFF}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n"))
}
