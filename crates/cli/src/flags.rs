//! Flags that several commands share, in llama.cpp's spelling and meaning.

use std::{
    fmt::{self, Display},
    path::{Path, PathBuf},
    str::FromStr,
};

use clap::{ArgAction, Args};
use ingle::{LoadOptions, Model, ReplyOptions, Sampling};
use ingle_cpu::MAX_THREADS;
use ingle_graph::CacheTypes;
use ingle_quant::Format;

use crate::output::Bars;

/// Bad usage that clap cannot see.
#[derive(Debug)]
pub struct Misuse(String);

impl Display for Misuse {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub fn misuse(message: impl Display) -> anyhow::Error {
    anyhow::Error::msg(Misuse(message.to_string()))
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct ModelName {
    /// A GGUF file, a safetensors folder, or a Hugging Face repo as owner/name[:QUANT]
    #[arg(value_name = "MODEL")]
    name: Option<PathBuf>,
    /// The same as MODEL
    #[arg(short, long)]
    model: Option<PathBuf>,
    /// The same as MODEL (-hf)
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO")]
    hf_repo: Option<PathBuf>,
}

impl ModelName {
    pub fn given(&self) -> &Path {
        [&self.name, &self.model, &self.hf_repo].into_iter().flatten().next().expect("clap requires one")
    }

    /// The model's path, after any download and conversion.
    pub fn locate(&self) -> anyhow::Result<PathBuf> {
        Ok(ingle::locate(self.given(), &Bars::default().hub())?)
    }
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

/// Where and in what steps a model runs.
#[derive(Args)]
#[command(next_help_heading = "Speed and memory")]
pub struct Device {
    /// The most tokens in a step [default: 512]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    batch_size: Option<u32>,
    /// The same; the smaller of the two counts (-ub)
    #[arg(long, alias = "ub", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    ubatch_size: Option<u32>,
    /// How keys are cached: f16, q8_0 or q4_0 (-ctk)
    #[arg(long, alias = "ctk", value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_k: Format,
    /// How values are cached (-ctv)
    #[arg(long, alias = "ctv", value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_v: Format,
    /// Where the model runs; see `ingle devices`
    #[arg(long, alias = "dev", value_parser = ["cpu", "none"], ignore_case = true)]
    device: Option<String>,
    /// Layers to put on a GPU; without one, there are none (-ngl)
    #[arg(long, aliases = ["ngl", "gpu-layers"], value_name = "N", allow_negative_numbers = true)]
    n_gpu_layers: Option<String>,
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
pub struct Loading {
    #[command(flatten)]
    pub name: ModelName,
    /// Tokens in the context [default: as the model was trained]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<u32>,
    /// Threads [default: one for each physical core]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    threads: Option<i64>,
    #[command(flatten)]
    device: Device,
}

impl Loading {
    pub fn load(&self) -> anyhow::Result<Model> {
        let mut options = LoadOptions::default();
        options.context = positive(self.ctx_size.map(i64::from));
        options.threads = positive(self.threads);
        options.batch = Some(self.device.batch());
        Ok(Model::load_with(self.name.locate()?, &options)?)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct Generation {
    /// The most tokens to generate; -1 for no limit
    #[arg(short, long, alias = "predict", value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    n_predict: i64,
    /// Temperature; 0 always takes the likeliest token
    #[arg(long, alias = "temperature", value_name = "T", default_value_t = Sampling::default().temperature, allow_negative_numbers = true)]
    temp: f32,
    /// Keep this many of the likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K", default_value_t = Sampling::default().top_k as i64, allow_negative_numbers = true)]
    top_k: i64,
    /// Keep the fewest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", default_value_t = Sampling::default().top_p, value_parser = share)]
    top_p: f32,
    /// Drop tokens below P times the likeliest one's probability
    #[arg(long, value_name = "P", default_value_t = Sampling::default().min_p, value_parser = share)]
    min_p: f32,
    /// Make recent tokens less likely; 1 does nothing
    #[arg(long, value_name = "X", default_value_t = Sampling::default().repeat_penalty)]
    repeat_penalty: f32,
    /// How many tokens count as recent; -1 for all
    #[arg(long, value_name = "N", default_value_t = Sampling::default().repeat_last_n as i64, allow_negative_numbers = true)]
    repeat_last_n: i64,
    /// The same seed gives the same text; -1 draws one
    #[arg(short, long, default_value_t = -1, allow_negative_numbers = true)]
    seed: i64,
    /// End at this text, and leave it out; may be given several times
    #[arg(long, value_name = "TEXT", action = ArgAction::Append, allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Keep the model from ending its turn
    #[arg(long)]
    ignore_eos: bool,
}

fn share(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be a number from 0 to 1")
}

impl Generation {
    pub fn options(&self, prompt: &crate::input::Prompt) -> ReplyOptions {
        let mut options = ReplyOptions::default();
        options.max_tokens = self.n_predict.try_into().ok();
        options.stop = self.stop.iter().map(|stop| prompt.unescaped(stop)).collect();
        options.ignore_eos = self.ignore_eos;
        let sampling = &mut options.sampling;
        (sampling.temperature, sampling.top_p, sampling.min_p) = (self.temp, self.top_p, self.min_p);
        sampling.top_k = self.top_k.try_into().unwrap_or(0);
        sampling.repeat_penalty = self.repeat_penalty;
        sampling.repeat_last_n = self.repeat_last_n.try_into().unwrap_or(usize::MAX);
        sampling.seed = self.seed.try_into().ok();
        options
    }
}
