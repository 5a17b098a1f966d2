//! `ingle gguf` and its subcommands.

use std::{
    io::{self, BufWriter, Write},
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use indicatif::DecimalBytes;
use ingle_workshop::files::{self, ShardLimit};
use serde_json::Value;

use crate::{flags::Threads, input::read_file, output::Bars};

/// How much of a long value is shown, in characters.
const SHOWN: usize = 80;

#[derive(clap::Args)]
pub struct Key {
    /// A GGUF file, or the first of its shards
    file: PathBuf,
    /// Such as general.name
    key: String,
    /// Write the result here, and leave FILE as it is
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Gguf {
    /// List a file's keys and tensors
    Show {
        /// A GGUF file, or the first of its shards
        file: PathBuf,
        /// Print everything, unshortened, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Add or change a key
    Set {
        #[command(flatten)]
        key: Key,
        /// The value; an array is written as JSON
        #[arg(required_unless_present = "from_file", allow_negative_numbers = true)]
        value: Option<String>,
        /// Take the value from a text file
        #[arg(long, value_name = "FILE", conflicts_with = "value")]
        from_file: Option<PathBuf>,
        /// Such as u32, f32, bool, string or "[string]" [default: the key's present type, or one that fits the value]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
    },
    /// Delete a key
    Remove(Key),
    /// Cut a model into shards
    Split {
        /// A GGUF file, or the first of its shards
        file: PathBuf,
        /// The shards are named PREFIX-00001-of-00003.gguf and so on
        prefix: PathBuf,
        /// The most tensors in a shard
        #[arg(long, alias = "max-tensors", value_name = "N", default_value = "128")]
        split_max_tensors: NonZeroUsize,
        /// The most data in a shard, such as 500M or 2G
        #[arg(long, alias = "max-size", value_name = "SIZE", value_parser = size, conflicts_with = "split_max_tensors")]
        split_max_size: Option<usize>,
    },
    /// Join shards into one file
    Merge {
        /// The first shard
        first: PathBuf,
        /// The file to write
        output: PathBuf,
    },
    /// Check a file's structure, and look for NaN and infinite weights
    Check {
        /// A GGUF file, the first of its shards, or a safetensors folder
        file: PathBuf,
        #[command(flatten)]
        threads: Threads,
    },
}

fn size(text: &str) -> Result<usize, &'static str> {
    let upper = text.to_ascii_uppercase();
    let number = upper.strip_suffix('B').unwrap_or(&upper);
    let units = [("K", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("", 1.0)];
    let bytes = units.iter().find_map(|(unit, bytes)| Some(number.strip_suffix(unit)?.parse::<f64>().ok()? * bytes));
    bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| bytes as usize).ok_or("it must be a size such as 500M or 2G")
}

impl Gguf {
    pub fn run(self) -> anyhow::Result<()> {
        let writing = || Bars::default().bytes("Writing");
        match self {
            Self::Show { file, json } => {
                let header = files::show(&file)?;
                let mut out = BufWriter::new(io::stdout());
                if json { writeln!(out, "{header}") } else { list(&header, &mut out) }?;
                out.flush()?;
            }
            Self::Set { key: Key { file, key, output }, value, from_file, kind } => {
                if let Some(output) = &output {
                    files::protect(&from_file, output)?;
                }
                let text = from_file.as_deref().map(read_file).transpose()?.or(value).unwrap_or_default();
                files::set(&file, &key, &text, kind.as_deref(), output.as_deref(), &writing())?;
            }
            Self::Remove(Key { file, key, output }) => files::remove(&file, &key, output.as_deref(), &writing())?,
            Self::Split { file, prefix, split_max_tensors, split_max_size } => {
                let limit = split_max_size.map_or(ShardLimit::Tensors(split_max_tensors.get()), ShardLimit::Bytes);
                for shard in files::split(&file, &prefix, limit, &writing())? {
                    writeln!(io::stdout(), "{}", shard.display())?;
                }
            }
            Self::Merge { first, output } => files::merge(&first, &output, &writing())?,
            Self::Check { file, threads } => check(&file, threads.count())?,
        }
        Ok(())
    }
}

fn list(header: &Value, out: &mut impl Write) -> io::Result<()> {
    let plain = |value: &Value| value.as_str().unwrap_or_default().escape_debug().to_string();
    for (key, entry) in header["metadata"].as_object().into_iter().flatten() {
        let mut text = entry["value"].to_string();
        if let Some((end, _)) = text.char_indices().nth(SHOWN) {
            let more = entry["value"].as_array().map_or("…".into(), |all| format!("… ({} in all)", all.len()));
            text.replace_range(end.., &more);
        }
        writeln!(out, "{:44} {:8} {text}", key.escape_debug().to_string(), plain(&entry["type"]))?;
    }
    let tensors = header["tensors"].as_array().map_or(&[][..], Vec::as_slice);
    let mut total = 0;
    writeln!(out)?;
    for tensor in tensors {
        let bytes = tensor["bytes"].as_u64().unwrap_or(0);
        let shape = tensor["shape"].to_string().replace(',', ", ");
        let size = DecimalBytes(bytes).to_string();
        writeln!(out, "{:44} {:8} {shape:20} {size:>10}", plain(&tensor["name"]), plain(&tensor["type"]))?;
        total += bytes;
    }
    writeln!(out, "{} tensors, {}", tensors.len(), DecimalBytes(total))
}

fn check(file: &Path, threads: usize) -> anyhow::Result<()> {
    let counts = files::check(file, threads, &Bars::default().bytes("Checking"))?;
    let damaged = Vec::from_iter(counts.iter().filter(|(_, count)| *count > 0));
    let file = file.display();
    for (name, count) in &damaged {
        // A closed pipe must not turn the verdict into a success.
        _ = writeln!(io::stdout(), "{}: {count} NaN or infinite", name.escape_debug());
    }
    let damaged = damaged.len();
    let all = counts.len();
    anyhow::ensure!(
        damaged == 0,
        "{file}: {damaged} of {all} tensors hold NaN or infinite values. Download or convert it again."
    );
    Ok(writeln!(io::stdout(), "{file} is sound, and all {all} tensors are finite.")?)
}
