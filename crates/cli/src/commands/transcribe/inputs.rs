//! The model and the recordings, in the order in which they were typed, which is how `-of` pairs with them.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::usage::usage_error;

pub const EXAMPLE: &str = "ingle transcribe openai/whisper-base talk.mp3";

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

#[derive(Args)]
struct Typed {
    /// The model, unless -m names it, and then recordings; - is stdin
    #[arg(value_name = "MODEL FILE")]
    names: Vec<PathBuf>,
    /// A Whisper model: a Hugging Face repo or folder, a GGUF file, or whisper.cpp's .bin (also -hf)
    #[arg(short, long, aliases = ["hf", "hfr", "hf-repo"])]
    model: Option<PathBuf>,
    /// A recording in any common format; may be given several times
    #[arg(short, long, action = ArgAction::Append)]
    file: Vec<PathBuf>,
}

pub struct Inputs {
    model: Option<PathBuf>,
    recordings: Vec<PathBuf>,
}

impl Inputs {
    /// The model's name and the recordings.
    pub fn names(&self) -> anyhow::Result<(&Path, Vec<&Path>)> {
        let model = self.model.as_ref().ok_or_else(|| usage_error(format!("Name a model, as in: {EXAMPLE}")))?;
        let mut recordings = Vec::from_iter(self.recordings.iter().map(PathBuf::as_path));
        if recordings.is_empty() && !io::stdin().is_terminal() {
            recordings.push(Path::new("-"));
        } else if recordings.is_empty() {
            return Err(usage_error(format!("Name a model and a recording, as in: {EXAMPLE}")));
        }
        Ok((model, recordings))
    }
}

impl FromArgMatches for Inputs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let Typed { names, model, file } = Typed::from_arg_matches(matches)?;
        let placed = |id: &str, paths: Vec<PathBuf>| matches.indices_of(id).into_iter().flatten().zip(paths);
        let mut names = placed("names", names);
        let model = model.or_else(|| names.next().map(|(_, name)| name));
        let mut recordings = Vec::from_iter(names.chain(placed("file", file)));
        recordings.sort();
        Ok(Self { model, recordings: recordings.into_iter().map(|(_, path)| path).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|inputs| *self = inputs)
    }
}

impl Args for Inputs {
    fn augment_args(command: Command) -> Command {
        Typed::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Typed::augment_args_for_update(command)
    }
}
