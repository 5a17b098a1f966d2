//! Turns a command line and the environment, in the spelling of llama.cpp or whisper.cpp, into ingle's own flags.

mod keys;
mod lookup;
mod rules;
mod sweep;
mod tools;
mod variables;
mod words;

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

use clap::Command;

use self::{lookup::Place, rules::Fate};
pub use self::{
    lookup::truth,
    tools::{TOOLS, tool_in_use},
};
use crate::{flags::misuse, input::read_file, output::note};

/// A flag with its value, or an argument that is only a value.
#[derive(Clone, Default)]
struct Flag {
    /// What the user wrote: the flag, or a variable's name.
    shown: String,
    spelling: String,
    /// As in [`lookup::Known`].
    name: String,
    value: Option<OsString>,
    /// Whether the value stays a word of its own, so that clap can tell when it was forgotten.
    is_apart: bool,
}

impl Flag {
    /// One of the command's own.
    fn own(name: &str, value: Option<OsString>) -> Self {
        let name = name.trim_start_matches('-');
        Self { spelling: format!("--{name}"), name: name.into(), value, ..Self::default() }
    }

    fn parse(word: &str) -> Self {
        word.split_once('=').map_or_else(|| Self::own(word, None), |(name, value)| Self::own(name, Some(value.into())))
    }

    fn text(&self) -> Option<&str> {
        self.value.as_deref().and_then(OsStr::to_str)
    }

    fn names_model(&self) -> bool {
        // A word such as `-t4` is left whole for clap.
        let is_plain = self.name.is_empty() && !self.text().is_some_and(|text| text.starts_with('-'));
        is_plain || ["model", "hf-repo"].contains(&self.name.as_str())
    }

    fn words(&self) -> Vec<OsString> {
        let flag = OsString::from(format!("--{}", self.name));
        match self.value.clone() {
            None => vec![flag],
            Some(value) if self.name.is_empty() => vec![value],
            Some(value) if self.is_apart => vec![flag, value],
            Some(value) => vec![[flag, value].join("=".as_ref())],
        }
    }
}

#[derive(Default)]
struct Remarks {
    /// Shown under `-v`.
    notes: Vec<String>,
    /// All are shown together, so that a script is mended in one go.
    refusals: Vec<String>,
}

/// What clap is to parse.
pub struct Translation {
    /// One, but for the sweeps of `bench`.
    pub lines: Vec<Vec<OsString>>,
    /// Each flag that came from a variable, with that variable.
    pub origins: Vec<(String, String)>,
}

/// Reads the program's name, arguments and variables.
///
/// # Safety
///
/// It may set variables, so there must be no other thread.
pub unsafe fn translate(mut root: Command) -> anyhow::Result<Translation> {
    root.build();
    let (program, tool) = (tools::program_name(), tool_in_use());
    if tool.is_none() && ["llama-", "whisper-"].iter().any(|family| program.starts_with(family)) {
        return Err(misuse(format!("ingle cannot stand in for {program}. `ingle links` lists those that it can.")));
    }
    for (theirs, ours) in variables::OF_THE_HUB.into_iter().filter(|_| program.starts_with("llama-")) {
        if let Some(value) = std::env::var_os(theirs).filter(|value| !value.is_empty()) {
            // SAFETY: the caller has no other thread.
            unsafe { std::env::set_var(ours, value) };
        }
    }
    let mut words = Vec::from_iter(std::env::args_os().skip(1));
    let place = |head: &[OsString]| Place { tool: tool.map(|tool| tool.name), command: descend(&root, head).0 };
    let split = |line: &str| Vec::from_iter(line.split(' ').map(OsString::from));
    // The words that name the command.
    let heads = match tool {
        Some(tool) => tool.commands.iter().map(|line| split(line)).collect(),
        None => vec![words.drain(..descend(&root, &words).1).collect::<Vec<_>>()],
    };
    let find = |spelling: &str| heads.iter().find_map(|head| place(head).find(spelling));

    let mut remarks = Remarks::default();
    let mut flags = words::read(&words, find, tool.is_some(), &mut remarks);
    let runs = |flag: &Flag| if let Some(Fate::Runs(line)) = find(&flag.spelling)?.fate { Some(line) } else { None };
    if let Some(instead) = flags.iter().find_map(runs) {
        return Ok(Translation { lines: vec![split(&format!("ingle {instead}"))], origins: Vec::new() });
    }
    let reads_variables = tool.map_or(place(&heads[0]).command.get_name() == "serve", |tool| tool.reads_variables);
    let from_variables = match reads_variables && flags.iter().all(|flag| flag.name != "help") {
        true => variables::flags(find, &flags, &mut remarks),
        false => Vec::new(),
    };
    let origins = from_variables.iter().map(|flag| (format!("--{}", flag.name), flag.shown.clone())).collect();
    flags.splice(..0, from_variables);
    remarks.refusals.extend(flags.iter().filter_map(keys::refuse_empty));
    for flag in &flags {
        if let Some(Fate::Sets(variable)) = find(&flag.spelling).and_then(|known| known.fate) {
            // SAFETY: the caller has no other thread, and none has been started here.
            unsafe { std::env::set_var(variable, flag.value.as_deref().unwrap_or("1".as_ref())) };
        }
    }
    if tool.is_some() {
        read_values_as_llama_cpp(&mut flags);
    }
    name_one_model(&mut flags, &mut remarks, tool.is_some() || reads_variables, place(&heads[0]));

    // A download that could only end in a refusal is not started.
    let is_refused = |flag: &Flag| find(&flag.spelling).is_some_and(|known| known.refuses(flag.value.as_deref()));
    let may_fetch = remarks.refusals.is_empty() && !flags.iter().any(is_refused);
    let head = tool.map_or_else(|| Ok(heads[0].clone()), |tool| tool.command_for(&flags, may_fetch).map(split))?;
    let mut own = Vec::new();
    for flag in flags {
        own.extend(resolve(flag, place(&head), &mut remarks)?);
    }
    if own.iter().any(|flag| flag.name == "verbose") || head.iter().any(|word| word == "-v" || word == "--verbose") {
        remarks.notes.iter().for_each(note);
    }
    if !remarks.refusals.is_empty() {
        return Err(misuse(remarks.refusals.join("\nerror: ")));
    }
    let runs = if place(&head).command.get_name() == "bench" { sweep::runs(own, tool.is_some())? } else { vec![own] };
    let line =
        |flags: &Vec<Flag>| [split("ingle"), head.clone(), flags.iter().flat_map(Flag::words).collect()].concat();
    Ok(Translation { lines: runs.iter().map(line).collect(), origins })
}

/// The command that the first of `words` name, and how many of them that takes.
fn descend<'a>(mut command: &'a Command, words: &[OsString]) -> (&'a Command, usize) {
    let before = |word: &&OsString| {
        let goes_on = command.has_subcommands();
        command = command.find_subcommand(word).unwrap_or(command);
        goes_on
    };
    let count = words.iter().take_while(before).count();
    (command, count)
}

/// To llama.cpp some flags are unset when empty, as in `--grammar "$GRAMMAR"`, and `--alias` is a list.
fn read_values_as_llama_cpp(flags: &mut Vec<Flag>) {
    let optional = ["alias", "chat-template", "grammar", "mmproj", "model-draft", "prompt-cache"];
    flags.retain(|flag| flag.text() != Some("") || !optional.contains(&flag.name.as_str()));
    for flag in flags.iter_mut().filter(|flag| flag.name == "alias") {
        if let Some((first, _)) = flag.text().and_then(|names| names.split_once(',')) {
            flag.value = Some(first.trim().into());
        }
    }
}

/// Joins `-hff` to the repo's name. To llama.cpp, a `-m` beside a repo is only where to keep the download.
fn name_one_model(flags: &mut Vec<Flag>, remarks: &mut Remarks, is_llama_cpps: bool, place: Place) {
    let file = flags.extract_if(.., |flag| flag.name == "hf-file").last();
    if is_llama_cpps && place.command.get_name() != "bench" && flags.iter().any(|flag| flag.name == "hf-repo") {
        flags.retain(|flag| flag.name != "model");
    }
    match (file, flags.iter_mut().rfind(|flag| flag.name == "hf-repo")) {
        (Some(file), Some(repo)) => {
            // A repo's file is called by its name, without the extension or a shard's number.
            let stem = Path::new(file.text().unwrap_or_default()).file_stem().unwrap_or_default().to_string_lossy();
            let [stem, name] = [stem.split("-00001-of-").next(), repo.text().unwrap_or_default().split(':').next()];
            repo.value = Some(format!("{}:{}", name.unwrap_or_default(), stem.unwrap_or_default()).into());
        }
        (Some(file), None) => remarks.refusals.push(format!("{} needs a repo. Name one with -hf.", file.shown)),
        (None, _) => {}
    }
    if is_llama_cpps {
        flags.iter_mut().filter(|flag| flag.name == "hf-repo").for_each(|flag| flag.name = "model".into());
    }
}

/// The command's own flags that `flag` comes to.
fn resolve(flag: Flag, place: Place, remarks: &mut Remarks) -> anyhow::Result<Vec<Flag>> {
    let Flag { shown, value, .. } = &flag;
    let known = place.find(&flag.spelling);
    if known.is_none() && !flag.name.is_empty() {
        let command = place.command.get_name();
        remarks.refusals.push(format!("{shown} is unknown to `ingle {command}`, which does this job."));
    }
    let Some((fate, known)) = known.and_then(|known| Some((known.fate?, known))) else { return Ok(vec![flag]) };
    let file = || value.as_ref().map(|path| read_file(path.as_ref())).transpose().map(Option::unwrap_or_default);
    let text = value.as_deref().map(OsStr::to_string_lossy);
    let own = |name: &str, value: &str| Flag::own(name, Some(value.into()));
    match fate {
        Fate::Ignored(reason) => remarks.notes.push(format!("{shown} is ignored: {reason}.")),
        Fate::Refused(_) if !known.refuses(value.as_deref()) => {
            remarks.notes.push(format!("{shown} is ignored: at that value it changes nothing."));
        }
        Fate::Refused(advice) => remarks.refusals.push(format!("{shown} is not supported. {advice}.")),
        Fate::Means(line) => {
            let mut flags = Vec::from_iter(line.split_whitespace().map(Flag::parse));
            flags.last_mut().into_iter().for_each(|last| last.value = last.value.take().or(value.clone()));
            return Ok(flags);
        }
        Fate::TextOf(name) => {
            // llama.cpp drops a file's last line break.
            let text = file()?;
            return Ok(vec![own(name, text.strip_suffix("\r\n").or(text.strip_suffix(['\n', '\r'])).unwrap_or(&text))]);
        }
        Fate::WordsOf(name) => return Ok(file()?.split_whitespace().map(|word| own(name, word)).collect()),
        Fate::Field => {
            let field = format!("{}={}", known.name.replace('-', "_"), text.as_deref().unwrap_or("true"));
            return Ok(vec![own("speech-default", &field)]);
        }
        Fate::Sets(_) | Fate::Runs(_) => {}
    }
    Ok(Vec::new())
}
