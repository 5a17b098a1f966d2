//! Compatibility with llama.cpp and whisper.cpp: turns their command lines and variables into ingle's own flags.

mod dispatch;
mod flag;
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

use self::{flag::Diagnostics, lookup::Scope, rules::Policy};
pub use self::{
    flag::Flag,
    keys::names_key,
    lookup::parse_bool,
    tools::{TOOLS, tool_in_use},
};
use crate::{input::read_file, output::note, usage::usage_error};

/// What clap is to parse.
pub struct Translation {
    /// The command lines. There is one, but for the sweeps of `bench`.
    pub lines: Vec<Vec<OsString>>,
    /// Each flag that came from a variable, with that variable.
    pub origins: Vec<Origin>,
}

/// A flag that an environment variable gave.
pub struct Origin {
    pub flag: String,
    pub variable: String,
}

/// Reads the program's name, arguments and variables.
///
/// # Safety
///
/// It may set variables, so there must be no other thread.
pub unsafe fn translate(mut root: Command) -> anyhow::Result<Translation> {
    root.build();
    let program = tools::program_name();
    let tool = tool_in_use();
    if tool.is_none() && ["llama-", "whisper-"].iter().any(|family| program.starts_with(family)) {
        return Err(usage_error(format!(
            "ingle cannot stand in for {program}. `ingle links` lists those that it can."
        )));
    }
    if program.starts_with("llama-") {
        for (theirs, ours) in variables::HUB_VARIABLES {
            if let Some(value) = std::env::var_os(theirs).filter(|value| !value.is_empty()) {
                // SAFETY: the caller has no other thread.
                unsafe { std::env::set_var(ours, value) };
            }
        }
    }
    let mut words = Vec::from_iter(std::env::args_os().skip(1));
    let scope = |head: &[OsString]| Scope { tool: tool.map(|tool| tool.name), command: descend(&root, head).0 };
    let split = |line: &str| Vec::from_iter(line.split(' ').map(OsString::from));
    // The words that name the command.
    let heads = match tool {
        Some(tool) => tool.commands.iter().map(|line| split(line)).collect(),
        None => vec![words.drain(..descend(&root, &words).1).collect::<Vec<_>>()],
    };
    let find = |spelling: &str| heads.iter().find_map(|head| scope(head).find(spelling));

    let mut diagnostics = Diagnostics::default();
    let mut flags = words::read(&words, find, tool.is_some(), &mut diagnostics);
    let runs =
        |flag: &Flag| if let Some(Policy::Runs(line)) = find(&flag.spelling)?.policy { Some(line) } else { None };
    if let Some(instead) = flags.iter().find_map(runs) {
        return Ok(Translation { lines: vec![split(&format!("ingle {instead}"))], origins: Vec::new() });
    }
    let reads_variables = tool.map_or(scope(&heads[0]).command.get_name() == "serve", |tool| tool.reads_variables);
    let from_variables = match reads_variables && flags.iter().all(|flag| flag.name != "help") {
        true => variables::flags(find, &flags, &mut diagnostics),
        false => Vec::new(),
    };
    let origins = from_variables
        .iter()
        .map(|flag| Origin { flag: format!("--{}", flag.name), variable: flag.shown.clone() })
        .collect();
    flags.splice(..0, from_variables);
    diagnostics.refusals.extend(flags.iter().filter_map(keys::refuse_empty));
    for flag in &flags {
        if let Some(Policy::Sets(variable)) = find(&flag.spelling).and_then(|known| known.policy) {
            // SAFETY: the caller has no other thread, and none has been started here.
            unsafe { std::env::set_var(variable, flag.value.as_deref().unwrap_or("1".as_ref())) };
        }
    }
    if tool.is_some() {
        read_values_as_llama_cpp(&mut flags);
    }
    name_one_model(&mut flags, &mut diagnostics, tool.is_some() || reads_variables, scope(&heads[0]));

    // A download that could only end in a refusal is not started.
    let is_refused = |flag: &Flag| find(&flag.spelling).is_some_and(|known| known.refuses(flag.value.as_deref()));
    let may_fetch = diagnostics.refusals.is_empty() && !flags.iter().any(is_refused);
    let mut head = match tool {
        Some(tool) => split(dispatch::command_for(tool, &flags, may_fetch)?),
        None => heads[0].clone(),
    };
    if flags.iter().any(|flag| flag.name == "model") {
        // A server would take the tool's default as a second model.
        head.retain(|word| !word.as_encoded_bytes().starts_with(b"--model="));
    }
    let mut own = Vec::new();
    for flag in flags {
        own.extend(resolve(flag, scope(&head), &mut diagnostics)?);
    }
    if own.iter().any(|flag| flag.name == "verbose") || head.iter().any(|word| word == "-v" || word == "--verbose") {
        diagnostics.notes.iter().for_each(note);
    }
    if !diagnostics.refusals.is_empty() {
        return Err(usage_error(diagnostics.refusals.join("\nerror: ")));
    }
    let runs = if scope(&head).command.get_name() == "bench" { sweep::runs(own, tool.is_some())? } else { vec![own] };
    let line =
        |flags: &Vec<Flag>| [split("ingle"), head.clone(), flags.iter().flat_map(Flag::words).collect()].concat();
    Ok(Translation { lines: runs.iter().map(line).collect(), origins })
}

/// The flags of `ingle serve` that a preset's `keys` stand for. Each is a flag without its dashes, or a variable.
pub fn preset_flags(mut root: Command, keys: &[(&str, &str)]) -> anyhow::Result<Vec<Flag>> {
    root.build();
    let scope = Scope { tool: None, command: descend(&root, &["serve".into()]).0 };
    let find = |spelling: &str| scope.find(spelling);
    let mut diagnostics = Diagnostics::default();
    let mut flags = Vec::new();
    for &(key, value) in keys {
        let name = variables::flag_name(key).unwrap_or(key.trim_start_matches('-').into());
        match [format!("--{name}"), format!("-{name}")].into_iter().find(|spelling| find(spelling).is_some()) {
            Some(spelling) => flags.extend(variables::with_value(find, spelling, key, value.into(), &mut diagnostics)),
            None => diagnostics.refusals.push(format!("{key} is no flag of `ingle serve`.")),
        }
    }
    name_one_model(&mut flags, &mut diagnostics, true, scope);
    let mut own = Vec::new();
    for flag in flags {
        own.extend(resolve(flag, scope, &mut diagnostics)?);
    }
    anyhow::ensure!(diagnostics.refusals.is_empty(), diagnostics.refusals.join(" "));
    Ok(own)
}

/// The command that the first of `words` name, and how many of them that takes.
fn descend<'a>(mut command: &'a Command, words: &[OsString]) -> (&'a Command, usize) {
    let mut count = 0;
    while command.has_subcommands()
        && let Some(word) = words.get(count)
    {
        command = command.find_subcommand(word).unwrap_or(command);
        count += 1;
    }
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
fn name_one_model(flags: &mut Vec<Flag>, diagnostics: &mut Diagnostics, is_llama_cpps: bool, scope: Scope) {
    let file = flags.extract_if(.., |flag| flag.name == "hf-file").last();
    if is_llama_cpps && scope.command.get_name() != "bench" && flags.iter().any(|flag| flag.name == "hf-repo") {
        flags.retain(|flag| flag.name != "model");
    }
    match (file, flags.iter_mut().rfind(|flag| flag.name == "hf-repo")) {
        (Some(file), Some(repo)) => {
            // A repo's file is called by its name, without the extension or a shard's number.
            let stem = Path::new(file.text().unwrap_or_default()).file_stem().unwrap_or_default().to_string_lossy();
            let stem = stem.split("-00001-of-").next().unwrap_or_default();
            let name = repo.text().unwrap_or_default().split(':').next().unwrap_or_default();
            repo.value = Some(format!("{name}:{stem}").into());
        }
        (Some(file), None) => diagnostics.refusals.push(format!("{} needs a repo. Name one with -hf.", file.shown)),
        (None, _) => {}
    }
    if is_llama_cpps {
        flags.iter_mut().filter(|flag| flag.name == "hf-repo").for_each(|flag| flag.name = "model".into());
    }
}

/// The command's own flags that `flag` comes to.
fn resolve(flag: Flag, scope: Scope, diagnostics: &mut Diagnostics) -> anyhow::Result<Vec<Flag>> {
    let Flag { shown, value, .. } = &flag;
    let known = scope.find(&flag.spelling);
    if known.is_none() && !flag.name.is_empty() {
        let command = scope.command.get_name();
        diagnostics.refusals.push(format!("{shown} is unknown to `ingle {command}`, which does this job."));
    }
    let Some(known) = known else { return Ok(vec![flag]) };
    let Some(policy) = known.policy else { return Ok(vec![flag]) };
    let file = || value.as_ref().map(|path| read_file(path.as_ref())).transpose().map(Option::unwrap_or_default);
    let text = value.as_deref().map(OsStr::to_string_lossy);
    let own = |name: &str, value: &str| Flag::own(name, Some(value.into()));
    match policy {
        Policy::Ignored(reason) => diagnostics.notes.push(format!("{shown} is ignored: {reason}.")),
        Policy::Refused(_) if !known.refuses(value.as_deref()) => {
            diagnostics.notes.push(format!("{shown} is ignored: at that value it changes nothing."));
        }
        Policy::Refused(advice) => diagnostics.refusals.push(format!("{shown} is not supported. {advice}.")),
        Policy::ExpandsTo(line) => {
            let mut flags = Vec::from_iter(line.split_whitespace().map(Flag::parse));
            if let Some(last) = flags.last_mut()
                && last.value.is_none()
            {
                last.value = value.clone();
            }
            return Ok(flags);
        }
        Policy::TextOf(name) => {
            // llama.cpp drops a file's last line break.
            let text = file()?;
            return Ok(vec![own(name, text.strip_suffix("\r\n").or(text.strip_suffix(['\n', '\r'])).unwrap_or(&text))]);
        }
        Policy::WordsOf(name) => return Ok(file()?.split_whitespace().map(|word| own(name, word)).collect()),
        Policy::Field => {
            let field = format!("{}={}", known.name.replace('-', "_"), text.as_deref().unwrap_or("true"));
            return Ok(vec![own("speech-default", &field)]);
        }
        Policy::Sets(_) | Policy::Runs(_) => {}
    }
    Ok(Vec::new())
}
