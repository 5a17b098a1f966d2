//! `ingle transcribe`, with whisper-cli's flags.

mod decoding;
mod files;
mod inputs;
mod json;
mod progress;

use std::{
    io::{self, Write},
    path::Path,
    time::Instant,
};

use anyhow::{anyhow, bail};
use ingle::{LoadOptions, Recording, TranscribeOptions, Transcriber, Transcription};

use self::{
    decoding::DecodingFlags,
    files::Files,
    inputs::{EXAMPLE, Inputs, is_stdin},
    json::Document,
    progress::{Progress, span},
};
use crate::{
    flags::Threads,
    output::{Bars, note},
    placement::PlacementFlags,
    usage::usage_error,
};

#[derive(clap::Args)]
#[command(override_usage = "ingle transcribe [OPTIONS] <MODEL> [-f] <FILE>...")]
pub struct Transcribe {
    #[command(flatten)]
    inputs: Inputs,
    /// Only print each recording's language, and how likely that is (-dl)
    #[arg(long, alias = "dl")]
    detect_language: bool,
    /// Print nothing on stderr but warnings and errors (-np)
    #[arg(long, alias = "np")]
    no_prints: bool,
    /// Print progress as lines where there is no terminal for a bar (-pp)
    #[arg(long, alias = "pp")]
    print_progress: bool,
    #[command(flatten)]
    threads: Threads,
    /// Use no GPU, as with --device cpu (-ng)
    #[arg(long, alias = "ng")]
    no_gpu: bool,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    decoding: DecodingFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

/// What all the recordings share.
struct Session<'a> {
    flags: &'a Transcribe,
    model: &'a Path,
    transcriber: Transcriber,
    options: TranscribeOptions,
    has_several: bool,
}

impl Transcribe {
    pub fn run(self) -> anyhow::Result<()> {
        let (model, recordings) = self.inputs.names()?;
        let stems = self.files.stems(&recordings)?;
        let session = self.start(model, recordings.len() > 1)?;
        let mut failures = 0;
        for (path, stem) in recordings.iter().zip(stems) {
            match session.transcribe(path, stem) {
                // Only stdout's errors are bare, and no later file would fare better.
                Err(error) if error.is::<io::Error>() || !session.has_several => return Err(error),
                Err(error) => {
                    note(format_args!("error: {error}"));
                    failures += 1;
                }
                Ok(()) => {}
            }
        }
        if failures > 0 {
            bail!("{failures} of the {} files could not be transcribed.", recordings.len());
        }
        Ok(())
    }

    fn start<'a>(&'a self, model: &'a Path, has_several: bool) -> anyhow::Result<Session<'a>> {
        let mut loading = LoadOptions::default();
        loading.threads = Some(self.threads.count());
        self.placement.apply(&mut loading);
        if self.no_gpu {
            loading.devices = vec!["cpu".into()];
        }
        let path = ingle::locate(model, &Bars::default().hub())?;
        let transcriber = Transcriber::load_with(path, &loading).map_err(|error| match Recording::open(model) {
            Ok(_) => usage_error(format!("{} is a recording. Name the model first, as in: {EXAMPLE}", model.display())),
            Err(_) => error.into(),
        })?;
        let mut options = self.decoding.options();
        options.words = self.files.needs_words();
        if self.detect_language {
            options.language = None;
        }
        transcriber.check(&options).map_err(usage_error)?;
        Ok(Session { flags: self, model, transcriber, options, has_several })
    }
}

impl Session<'_> {
    /// Transcribes one recording, into files whose names start with `stem`.
    fn transcribe(&self, path: &Path, stem: &Path) -> anyhow::Result<()> {
        let start = Instant::now();
        let flags = self.flags;
        let name = if is_stdin(path) { "stdin".into() } else { path.display().to_string() };
        let recording = if is_stdin(path) { Recording::from_reader(io::stdin(), &name) } else { Recording::open(path) };
        let mut transcription = self.transcriber.transcribe(recording?, &self.options)?;
        if flags.detect_language {
            return self.print_language(&mut transcription, &name);
        }
        let mut writer = flags.files.open(stem, Document::new(self.model, &self.transcriber, &self.options))?;
        if self.has_several && !flags.no_prints {
            note(format_args!("{name}:"));
        }
        let warn = |warnings: &[String]| warnings.iter().for_each(|text| note(format_args!("warning: {name}: {text}")));
        let early_warnings = transcription.warnings().len();
        warn(transcription.warnings());
        let progress = Progress::start(&transcription, &self.options, !flags.no_prints, flags.print_progress);
        for segment in &mut transcription {
            let segment = segment?;
            progress.suspend(|| writer.push(segment))?;
        }
        drop(progress);
        writer.finish(transcription.language())?;
        warn(&transcription.warnings()[early_warnings..]);
        if !flags.no_prints {
            let audio_seconds = span(&transcription, &self.options).unwrap_or(0.0);
            let language = transcription.language().map_or("silence", |language| language.name());
            let seconds = start.elapsed().as_secs_f64();
            note(format_args!(
                "[{audio_seconds:.1} s of {language} in {seconds:.1} s, {:.1} times real time]",
                audio_seconds / seconds
            ));
        }
        Ok(())
    }

    fn print_language(&self, transcription: &mut Transcription, name: &str) -> anyhow::Result<()> {
        let silent = || anyhow!("{name} has no language: it is silent.");
        let (language, probability) = transcription.detect_language()?.ok_or_else(silent)?;
        if crate::compat::tool_in_use().is_some() {
            // Scripts look for this line in whisper-cli's log.
            note(format_args!("auto-detected language: {} (p = {probability:.6})", language.code()));
        }
        let label = if self.has_several { format!("{name}: ") } else { String::new() };
        Ok(writeln!(io::stdout(), "{label}{} (p = {probability:.3})", language.code())?)
    }
}
