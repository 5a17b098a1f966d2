//! Flags that several commands share, in llama.cpp's spelling and meaning.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::anyhow;
use clap::{ArgAction, Args};
use ingle::{CacheType, LoadOptions, Model};
use ingle_cpu::MAX_THREADS;
use ingle_graph::CacheTypes;
use ingle_quant::Format;

use crate::{
    compat::tool_in_use, output::Bars, overrides::OverrideFlags, placement::TensorPlacementFlags, usage::usage_error,
};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct ModelName {
    /// A GGUF file, a safetensors folder, a Hugging Face repo as owner/name[:QUANT] or as its address, or a name that
    /// `ingle list` shows
    #[arg(value_name = "MODEL")]
    name: Option<PathBuf>,
    /// The model, in place of MODEL
    #[arg(short, long, conflicts_with = "hf_repo")]
    model: Option<PathBuf>,
    /// A Hugging Face repo, in place of MODEL (-hf)
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO")]
    hf_repo: Option<PathBuf>,
}

impl ModelName {
    pub fn given(&self) -> &Path {
        [&self.model, &self.hf_repo, &self.name].into_iter().flatten().next().expect("clap requires one")
    }

    /// The argument in MODEL's place, if a flag names the model. Only a command that takes more arguments allows that.
    pub fn spare_argument(&self) -> anyhow::Result<Option<String>> {
        match self.name.as_ref().filter(|_| self.model.is_some() || self.hf_repo.is_some()) {
            Some(path) if path.exists() => {
                Err(usage_error(format!("Both {} and --model name a model. Give one of them.", path.display())))
            }
            spare => Ok(spare.map(|word| word.to_string_lossy().into())),
        }
    }

    /// The model's path, as [`locate`] finds it.
    pub fn locate(&self) -> anyhow::Result<PathBuf> {
        locate(self.given())
    }
}

/// The path by which to load a model, after any download, with the projector that `options` would use.
pub fn locate_whole(name: &Path, options: &LoadOptions) -> anyhow::Result<PathBuf> {
    Ok(ingle::locate_whole(name, options, &Bars::default().hub())?)
}

/// Downloads `name` from Ollama's library, if it is such a name and means nothing on this machine.
pub fn fetch_from_library(name: &Path) -> anyhow::Result<()> {
    if let Some(name) = name.to_str().filter(|name| tool_in_use().is_none() && ingle::is_missing_library_name(name)) {
        let pulled = ingle::pull_if_it_fits(name, &Bars::default().hub());
        pulled.map_err(|error| {
            anyhow!("{name} does not exist here, and was not fetched from Ollama's library: {error}")
        })?;
    }
    Ok(())
}

/// A model's path, after any download and conversion of all but its image projector and its MTP head.
pub fn locate(name: &Path) -> anyhow::Result<PathBuf> {
    let mut options = LoadOptions::default();
    options.text_only = true;
    options.skip_mtp_head = true;
    Ok(ingle::locate_with(name, &options, &Bars::default().hub())?)
}

/// A count for which 0 and below mean the default.
pub fn positive(count: Option<i64>) -> Option<usize> {
    count.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0)
}

#[derive(Args)]
pub struct Threads {
    /// Threads [default: one for each physical core]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(..=MAX_THREADS as i64))]
    threads: Option<i64>,
}

impl Threads {
    pub fn count(&self) -> usize {
        positive(self.threads).unwrap_or_else(ingle_cpu::usable_cores)
    }
}

impl FromStr for Threads {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|&count| count <= MAX_THREADS as i64);
        let refusal = || format!("\"{text}\" is not a count of threads. Choose from 1 to {MAX_THREADS}.");
        Ok(Self { threads: Some(count.ok_or_else(refusal)?) })
    }
}

/// A model's devices, batch size and KV cache types.
#[derive(Args)]
#[command(next_help_heading = "Speed and memory")]
pub struct Device {
    /// The most tokens in a step [default: 512]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    pub batch_size: Option<u32>,
    /// Also limits the tokens in a step; the smaller of this and -b counts (-ub)
    #[arg(long, alias = "ub", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    pub ubatch_size: Option<u32>,
    /// The KV cache's type for keys: f16, q8_0 or q4_0 (-ctk)
    #[arg(long, alias = "ctk", value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_k: Format,
    /// The KV cache's type for values (-ctv)
    #[arg(long, alias = "ctv", value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_v: Format,
    #[command(flatten)]
    pub placement: TensorPlacementFlags,
}

fn cache_type(text: &str) -> Result<Format, &'static str> {
    text.parse().ok().filter(|format| CacheTypes::FORMATS.contains(format)).ok_or("it must be f16, q8_0 or q4_0")
}

impl Device {
    pub fn cache_types(&self) -> CacheTypes {
        CacheTypes { keys: self.cache_type_k, values: self.cache_type_v }
    }

    pub fn batch(&self) -> usize {
        self.ubatch_size.unwrap_or(512).min(self.batch_size.unwrap_or(u32::MAX)) as usize
    }
}

#[derive(Args)]
pub struct ModelFlags {
    #[command(flatten)]
    pub name: ModelName,
    #[command(flatten)]
    load: LoadFlags,
}

/// How a model is loaded, whichever it is.
#[derive(Args)]
pub struct LoadFlags {
    /// Tokens in the context [default: as the model was trained]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<u32>,
    /// Threads [default: one for each physical core]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    threads: Option<i64>,
    /// A LoRA adapter, as a GGUF file or a PEFT folder; may be given several times, or as a list with commas
    #[arg(long, value_name = "PATH", action = ArgAction::Append)]
    lora: Vec<PathBuf>,
    /// A LoRA adapter with a scale; may be given several times, or as a list with commas
    #[arg(long, value_name = "PATH:SCALE", action = ArgAction::Append, value_parser = scaled_adapters)]
    lora_scaled: Vec<Adapters>,
    /// A draft model for speculative decoding: a smaller one of the same family, or an MTP head (-md)
    #[arg(long, aliases = ["md", "spec-draft-model", "hfd", "hf-repo-draft"], value_name = "MODEL")]
    model_draft: Option<PathBuf>,
    /// Leave out the MTP head that is within or beside the model
    #[arg(long)]
    no_mtp: bool,
    /// Checkpoints that a model with sliding windows or recurrent layers can resume from [default: by their size]
    #[arg(long, value_name = "N")]
    checkpoints: Option<usize>,
    /// The most memory for finished replies' prefixes, beyond -c; -1 for all of the memory budget [default: 8192]
    #[arg(long, alias = "cram", value_name = "MIB", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    cache_ram: Option<i64>,
    /// Keep prefixes in this folder too, so that they outlive a restart [default: none, as prompts are private]
    #[arg(long, value_name = "DIR")]
    prefix_cache_dir: Option<PathBuf>,
    /// The most that the prefixes in that folder take [default: 16384]
    #[arg(long, value_name = "MIB", requires = "prefix_cache_dir")]
    prefix_cache_size: Option<u32>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    overrides: OverrideFlags,
}

type Adapters = Vec<(PathBuf, f32)>;

/// The paths in a list. A comma separates them, unless it is part of one that exists.
pub fn listed(path: &Path) -> Vec<PathBuf> {
    match path.to_str() {
        Some(list) if !path.exists() => list.split(',').map(Into::into).collect(),
        _ => vec![path.into()],
    }
}

fn scaled_adapters(text: &str) -> Result<Adapters, &'static str> {
    let scaled = |text: &str| text.rsplit_once(':').and_then(|(path, scale)| Some((path.into(), scale.parse().ok()?)));
    let whole = scaled(text).filter(|(path, _): &(PathBuf, f32)| path.exists());
    let adapters = whole.map_or_else(|| text.split(',').map(scaled).collect(), |whole| Some(vec![whole]));
    adapters.ok_or("it must be a path, a colon and a number, as in adapter.gguf:0.5")
}

impl ModelFlags {
    pub fn load(&self) -> anyhow::Result<Model> {
        self.load_with(|options| {
            options.text_only = true;
            Ok(())
        })
    }

    pub fn load_with(&self, adjust: impl FnOnce(&mut LoadOptions) -> anyhow::Result<()>) -> anyhow::Result<Model> {
        let mut options = self.load.options()?;
        adjust(&mut options)?;
        Ok(Model::load_with(locate_whole(self.name.given(), &options)?, &options)?)
    }
}

impl LoadFlags {
    pub fn options(&self) -> anyhow::Result<LoadOptions> {
        let mut options = LoadOptions::default();
        options.context = positive(self.ctx_size.map(i64::from));
        options.threads = positive(self.threads);
        options.checkpoints = self.checkpoints;
        options.skip_mtp_head = self.no_mtp;
        options.cache_ram =
            self.cache_ram.map(|mib| usize::try_from(mib).map_or(usize::MAX, |mib| mib.saturating_mul(1 << 20)));
        options.prefix_cache_dir = self.prefix_cache_dir.clone();
        options.prefix_cache_size = self.prefix_cache_size.map(|mib| u64::from(mib) << 20);
        options.batch = Some(self.device.batch());
        self.device.placement.apply(&mut options);
        self.overrides.apply(&mut options);
        let CacheTypes { keys, values } = self.device.cache_types();
        let cache_type = |format| match format {
            Format::Q8_0 => CacheType::Q8_0,
            Format::Q4_0 => CacheType::Q4_0,
            _ => CacheType::F16,
        };
        options.cache_keys = cache_type(keys);
        options.cache_values = cache_type(values);
        let plain = self.lora.iter().flat_map(|list| listed(list)).map(|path| (path, 1.0));
        options.adapters = plain.chain(self.lora_scaled.concat()).collect();
        options.draft = self.model_draft.as_deref().map(locate).transpose()?;
        Ok(options)
    }
}
