//! Where a transcript goes: to stdout as it comes, and to files that appear once it is whole.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use clap::ArgAction;
use ingle::{Language, Segment};
use ingle_gguf::OutputFile;
use ingle_media::Layout;

use super::{inputs::is_stdin, json::Document};
use crate::usage::usage_error;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Files {
    /// Print the text without its times (-nt)
    #[arg(long, alias = "nt")]
    no_timestamps: bool,
    /// Write FILE.txt (-otxt)
    #[arg(long, alias = "otxt")]
    output_txt: bool,
    /// Write FILE.srt (-osrt)
    #[arg(long, alias = "osrt")]
    output_srt: bool,
    /// Write FILE.vtt (-ovtt)
    #[arg(long, alias = "ovtt")]
    output_vtt: bool,
    /// Write FILE.csv (-ocsv)
    #[arg(long, alias = "ocsv")]
    output_csv: bool,
    /// Write FILE.lrc (-olrc)
    #[arg(long, alias = "olrc")]
    output_lrc: bool,
    /// Write FILE.json (-oj)
    #[arg(long, alias = "oj")]
    output_json: bool,
    /// Write FILE.json with each token and its time (-ojf)
    #[arg(long, alias = "ojf")]
    output_json_full: bool,
    /// Write NAME.srt and so on instead; once for each recording; - for stdout (-of)
    #[arg(long, alias = "of", value_name = "NAME", action = ArgAction::Append)]
    output_file: Vec<PathBuf>,
    /// Cut segments between words, to at most this many characters; 1 gives each word its own (-ml)
    #[arg(long, alias = "ml", value_name = "N", default_value_t = 0)]
    max_len: usize,
    /// Add this to the numbers in an SRT file (-on)
    #[arg(long, alias = "on", value_name = "N", default_value_t = 0)]
    offset_n: u32,
}

/// The outputs of one recording.
pub struct Writer<'a> {
    flags: &'a Files,
    sinks: Vec<Sink>,
    document: Document,
    number: usize,
}

struct Sink {
    /// The text layout, or `None` for JSON.
    layout: Option<Layout>,
    /// The file with its path, or `None` for stdout.
    file: Option<(OutputFile, PathBuf)>,
}

impl Files {
    pub fn needs_words(&self) -> bool {
        self.max_len > 0 || self.output_json_full
    }

    /// The extension and layout of each file that is asked for.
    fn kinds(&self) -> impl Iterator<Item = (&'static str, Option<Layout>)> {
        let all = [
            (self.output_txt, "txt", Some(Layout::Text)),
            (self.output_srt, "srt", Some(Layout::Srt)),
            (self.output_vtt, "vtt", Some(Layout::Vtt)),
            (self.output_csv, "csv", Some(Layout::Csv)),
            (self.output_lrc, "lrc", Some(Layout::Lrc)),
            (self.output_json || self.output_json_full, "json", None),
        ];
        all.into_iter().filter(|&(is_wanted, ..)| is_wanted).map(|(_, extension, layout)| (extension, layout))
    }

    /// What the names of each recording's files start with.
    pub fn stems<'a>(&'a self, recordings: &[&'a Path]) -> anyhow::Result<Vec<&'a Path>> {
        let named = self.output_file.iter().map(PathBuf::as_path);
        let stems = Vec::from_iter(named.chain(recordings.iter().copied().skip(self.output_file.len())));
        if stems.len() > recordings.len() {
            Err(usage_error("There are more -of names than recordings. Give at most one for each."))
        } else if self.kinds().count() > 1 && stems.iter().copied().any(is_stdin) {
            Err(usage_error("Only one format can go to stdout. Choose one, or name the files with -of."))
        } else {
            self.check_distinct(recordings, &stems).map(|()| stems)
        }
    }

    /// Refuses transcripts that would replace each other.
    fn check_distinct(&self, recordings: &[&Path], stems: &[&Path]) -> anyhow::Result<()> {
        let mut owners = HashMap::new();
        for (recording, stem) in recordings.iter().zip(stems).filter(|(_, stem)| !is_stdin(stem)) {
            for path in self.kinds().map(|(extension, _)| stem.with_added_extension(extension)) {
                if let Some(first) = owners.insert(resolved(&path), recording) {
                    let first = first.display();
                    let second = recording.display();
                    let path = path.display();
                    let clash = format!("The transcripts of {first} and {second} would both be {path}.");
                    return Err(usage_error(format!("{clash} Give each its own name with -of.")));
                }
            }
        }
        Ok(())
    }

    pub fn open(&self, stem: &Path, document: Document) -> anyhow::Result<Writer<'_>> {
        let mut sinks = Vec::new();
        for (extension, layout) in self.kinds() {
            let path = stem.with_added_extension(extension);
            sinks.push(Sink {
                layout,
                file: if is_stdin(stem) { None } else { Some((OutputFile::create(&path)?, path)) },
            });
        }
        if sinks.iter().all(|sink| sink.file.is_some()) {
            sinks
                .push(Sink { layout: Some(if self.no_timestamps { Layout::Text } else { Layout::Timed }), file: None });
        }
        for sink in &mut sinks {
            sink.write(sink.layout.map_or("", Layout::header))?;
        }
        Ok(Writer { flags: self, sinks, document, number: self.offset_n as usize })
    }
}

/// One name for a file that need not exist yet, however its path is spelled.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(Path::new(".").join(path.parent()?).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}

impl Writer<'_> {
    pub fn push(&mut self, segment: Segment) -> anyhow::Result<()> {
        let parts = if self.flags.max_len > 0 { segment.wrap(self.flags.max_len) } else { vec![segment] };
        for part in parts.iter().filter(|part| !part.text.trim().is_empty()) {
            self.number += 1;
            for sink in &mut self.sinks {
                match sink.layout {
                    Some(layout) => sink.write(&layout.entry(self.number, part.start, part.end, &part.text))?,
                    None => self.document.push(part, self.flags.output_json_full),
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self, language: Option<Language>) -> anyhow::Result<()> {
        if let Some(sink) = self.sinks.iter_mut().find(|sink| sink.layout.is_none()) {
            sink.write(&self.document.finish(language))?;
        }
        Ok(self.sinks.into_iter().filter_map(|sink| sink.file).try_for_each(|(file, _)| file.commit())?)
    }
}

impl Sink {
    fn write(&mut self, text: &str) -> anyhow::Result<()> {
        match &mut self.file {
            Some((file, path)) => file
                .write_all(text.as_bytes())
                .map_err(|error| anyhow!("{} cannot be written: {error}.", path.display())),
            None => Ok(io::stdout().write_all(text.as_bytes())?),
        }
    }
}
