//! `ingle imatrix` and `perplexity`, which run a text through a model in chunks.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use ingle::LoadOptions;
use ingle_gguf::OutputFile;
use ingle_workshop::{
    Chunks, Machine, Subject,
    files::protect,
    importance::{self, Importance},
    perplexity::{self, Base, Estimate, Report, Saved},
};

use crate::{
    flags::{Device, ModelName, Threads, listed, positive},
    input::read_file,
    output::{Bars, note},
    overrides::OverrideFlags,
    usage::usage_error,
};

#[derive(clap::Args)]
struct Text {
    /// A file with the text
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Tokens in a chunk [default: 512]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..=1 << 24))]
    ctx_size: Option<u32>,
    /// The most chunks to take; -1 for all
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chunks: Option<i64>,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    overrides: OverrideFlags,
}

impl Text {
    fn context(&self) -> Option<usize> {
        positive(self.ctx_size.map(i64::from))
    }

    fn open(&self, model: &Path, adapters: &[PathBuf], context: Option<usize>) -> anyhow::Result<Subject> {
        let mut options = LoadOptions::default();
        self.overrides.apply(&mut options);
        Ok(ingle::open_subject(model, &options, adapters, context)?)
    }

    fn read(&self) -> anyhow::Result<String> {
        read_file(self.file.as_ref().ok_or_else(|| usage_error("There is no text to run. Give a file with -f."))?)
    }

    fn cut(&self, subject: &Subject, text: &str, parse_special: bool) -> anyhow::Result<Chunks> {
        Ok(subject.chunks(text, parse_special, self.ctx_size.unwrap_or(512) as usize, positive(self.chunks))?)
    }

    /// Runs `job` under a bar, and ends with the line of timings.
    fn run<T>(
        &self,
        task: &str,
        chunks: &Chunks,
        job: impl FnOnce(Machine, ingle_workshop::Progress) -> Result<T, ingle_workshop::Error>,
    ) -> anyhow::Result<T> {
        let devices = self.device.placement.open(Some(self.threads.count()), chunks.size())?;
        let start = Instant::now();
        let machine = Machine {
            backend: &devices,
            batch: self.device.batch(),
            threads: devices.cpu().threads(),
            cache: self.device.cache_types(),
        };
        let result = job(machine, &Bars::default().tokens(task))?;
        let count = chunks.count();
        let size = chunks.size();
        let seconds = start.elapsed().as_secs_f64();
        note(format!("[{count} × {size} tokens in {seconds:.1} s, at {:.1}/s]", (count * size) as f64 / seconds));
        Ok(result)
    }
}

#[derive(clap::Args)]
#[command(mut_group("ModelName", |group| group.required(false)))]
pub struct Imatrix {
    #[command(flatten)]
    name: Option<ModelName>,
    /// The file to write
    #[arg(short, long, alias = "output-file", value_name = "FILE", default_value = "imatrix.gguf")]
    output: PathBuf,
    /// An importance matrix to merge in; may be given several times, and then needs no model or text
    #[arg(long, value_name = "FILE")]
    in_file: Vec<PathBuf>,
    /// Cover the output layer too
    #[arg(long)]
    process_output: bool,
    /// Read the names of control tokens in the text as those tokens
    #[arg(long)]
    parse_special: bool,
    #[command(flatten)]
    text: Text,
}

impl Imatrix {
    pub fn run(self) -> anyhow::Result<()> {
        let merging = self.text.file.is_none() && !self.in_file.is_empty();
        let text = if merging { None } else { Some(self.text.read()?) };
        if !merging && self.name.is_none() {
            return Err(usage_error("There is no model to run. Name one first, or with -m."));
        }
        let model = self.name.as_ref().map(ModelName::locate).transpose()?;
        let earlier = Vec::from_iter(self.in_file.iter().flat_map(|list| listed(list)));
        protect(earlier.iter().chain(&model).chain(&self.text.file), &self.output)?;
        let subject = model.as_deref().map(|model| self.text.open(model, &[], self.text.context())).transpose()?;
        let mut matrix = Importance::open_all(&earlier, subject.as_ref().map(|subject| &subject.source))?;
        let file = OutputFile::create(&self.output)?;
        if let Some((subject, text)) = subject.zip(text) {
            let dataset = self.text.file.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
            let chunks = self.text.cut(&subject, &text, self.parse_special)?;
            self.text.run("Collecting", &chunks, |machine, progress| {
                importance::collect(&mut matrix, &subject, (&dataset, &chunks), self.process_output, machine, progress)
            })?;
        }
        Ok(matrix.save(file, &self.output)?)
    }
}

#[derive(clap::Args)]
pub struct Perplexity {
    #[command(flatten)]
    name: ModelName,
    /// A LoRA adapter for the model, but not for --base; may be given several times
    #[arg(long, value_name = "PATH")]
    lora: Vec<PathBuf>,
    /// A model to compare with, usually the unquantized one; it keeps its own settings
    #[arg(long, value_name = "MODEL", conflicts_with = "kl_divergence")]
    base: Option<PathBuf>,
    /// Save this model's predictions in FILE; with --kl-divergence, read a base's from it
    #[arg(long, alias = "save-all-logits", value_name = "FILE")]
    kl_divergence_base: Option<PathBuf>,
    /// Compare with the saved predictions, on the text that they were saved for
    #[arg(long, requires = "kl_divergence_base")]
    kl_divergence: bool,
    #[command(flatten)]
    text: Text,
}

impl Perplexity {
    pub fn run(self) -> anyhow::Result<()> {
        let logits = self.kl_divergence_base.as_deref();
        let measure = |subject: &Subject, chunks: &Chunks, base: Option<Base>, save: Option<&Path>| {
            let job = |machine: Machine, progress: ingle_workshop::Progress| {
                perplexity::measure(subject, chunks, base, save, machine, progress)
            };
            Ok(print(&self.text.run("Scoring", chunks, job)?)?)
        };
        if self.kl_divergence
            && let Some(path) = logits
        {
            let saved = Saved::open(path, self.text.context(), positive(self.text.chunks))?;
            return measure(
                &self.text.open(&self.name.locate()?, &self.lora, Some(saved.chunks.size()))?,
                &saved.chunks,
                Some(Base::Saved(&saved)),
                None,
            );
        }
        let text = self.text.read()?;
        let model = self.name.locate()?;
        let base = self.base.as_deref().map(crate::flags::locate).transpose()?;
        if let Some(output) = logits {
            protect([&model].into_iter().chain(&self.lora).chain(&base).chain(&self.text.file), output)?;
        }
        let subject = self.text.open(&model, &self.lora, self.text.context())?;
        let base =
            base.map(|base| ingle::open_subject(&base, &Default::default(), &[], self.text.context())).transpose()?;
        measure(&subject, &self.text.cut(&subject, &text, false)?, base.as_ref().map(Base::Model), logits)
    }
}

/// Prints a perplexity report. The labels are llama.cpp's, for the scripts that look for them.
fn print(Report { perplexity, comparison }: &Report) -> io::Result<()> {
    let mut out = io::stdout();
    if let Some(comparison) = comparison {
        let means = [
            ("Mean PPL(Q)", *perplexity),
            ("Mean PPL(base)", comparison.base_perplexity),
            ("Mean PPL(Q)/PPL(base)", comparison.ratio),
            ("Mean    KLD", comparison.divergence),
        ];
        for (label, Estimate { value, error }) in means {
            writeln!(out, "{label}: {value:.6} ± {error:.6}")?;
        }
        for (label, quantile) in [("Median", 0.5), ("99.0%", 0.99), ("Maximum", 1.0)] {
            writeln!(out, "{label:7} KLD: {:.6}", comparison.divergence_within(quantile))?;
        }
        let Estimate { value, error } = comparison.same_top;
        writeln!(out, "Same top p: {:.3} ± {:.3} %", 100.0 * value, 100.0 * error)?;
    }
    // llama-perplexity has this line in its log.
    let out: &mut dyn Write = if crate::compat::tool_in_use().is_some() { &mut io::stderr() } else { &mut out };
    writeln!(out, "Final estimate: PPL = {:.4} +/- {:.5}", perplexity.value, perplexity.error)
}
