//! Reads llama-server's file of presets: an INI section for each model, whose keys are flags without their dashes.
//!
//! The command line counts before a model's section, and that before the section `[*]`.

use std::{ffi::OsString, path::Path};

use anyhow::{anyhow, bail};
use clap::{Args, FromArgMatches};
use ingle::catalog::{self, Catalog, Entry, Miss};
use ingle_server::{Named, Target};

use super::{ProfileFlags, Serve, profile::Settings};
use crate::{
    commands::CommandLine,
    compat::{self, Flag},
    input::{read_file, with_line_feeds},
    usage::usage_error,
};

/// The section whose keys hold for every model.
const SHARED: &str = "*";

pub struct Preset {
    pub model: Named,
    pub loads_at_start: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Section {
    name: String,
    keys: Vec<(String, String)>,
    /// The first of its lines that is not `key = value`, and that line's number.
    bad_line: Option<usize>,
}

/// The file's sections, of which the first is the shared one. Keys before any heading belong to that too.
fn sections(text: &str) -> Vec<Section> {
    let mut sections = vec![Section { name: SHARED.into(), ..Section::default() }];
    let mut current = 0;
    for (number, line) in (1..).zip(text.lines()) {
        let starts_comment = |&index: &usize| index == 0 || line[..index].ends_with(char::is_whitespace);
        let end = line.match_indices([';', '#']).map(|(index, _)| index).find(starts_comment);
        let line = line[..end.unwrap_or(line.len())].trim();
        if let Some(heading) = line.strip_prefix('[') {
            let name = heading.trim_end_matches(']').trim();
            current = sections.iter().position(|section| section.name == name).unwrap_or(sections.len());
            if current == sections.len() {
                sections.push(Section { name: name.into(), ..Section::default() });
            }
        } else if let Some((key, value)) = line.split_once('=') {
            let value = value.trim();
            let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
            sections[current].keys.push((key.trim().into(), unquoted.into()));
        } else if !line.is_empty() {
            sections[current].bad_line.get_or_insert(number);
        }
    }
    sections
}

/// What a section says.
#[derive(Default)]
struct Meaning {
    model: Option<String>,
    aliases: Vec<String>,
    loads_at_start: Option<bool>,
    /// The flags for the model's profile.
    words: Vec<OsString>,
}

impl Section {
    fn meaning(&self, line: CommandLine) -> anyhow::Result<Meaning> {
        if let Some(number) = self.bad_line {
            bail!("Line {number} is not of the form key = value.");
        }
        let mut meaning = Meaning::default();
        let mut keys = Vec::new();
        for (key, value) in &self.keys {
            match key.as_str() {
                "version" | "stop-timeout" => {}
                "load-on-startup" => {
                    let refusal = || anyhow!("{key} is {value:?}, but must be true or false.");
                    meaning.loads_at_start = Some(compat::parse_bool(value.as_ref()).ok_or_else(refusal)?);
                }
                _ => keys.push((key.as_str(), value.as_str())),
            }
        }
        let profile = ProfileFlags::augment_args(clap::Command::default());
        let is_of_profile = |flag: &Flag| profile.get_arguments().any(|known| known.get_long() == Some(&flag.name));
        for flag in compat::preset_flags((line.definition)(), &keys)? {
            let value = flag.text().unwrap_or_default();
            match flag.name.as_str() {
                "model" => meaning.model = Some(value.into()),
                "alias" => meaning.aliases.extend(value.split(',').map(|alias| alias.trim().into())),
                _ if is_of_profile(&flag) => meaning.words.extend(flag.words()),
                name => tracing::warn!("{name} in the preset [{}] is ignored: it is for the whole server.", self.name),
            }
        }
        Ok(meaning)
    }
}

/// The settings that the command line gives, with these `words` before its own.
fn settings_with(words: &[OsString], line: CommandLine) -> anyhow::Result<Settings> {
    let start = line.words.iter().position(|word| word == "serve").map_or(0, |index| index + 1);
    let all = [&line.words[..start], words, &line.words[start..]].concat();
    let first_line = |error: clap::Error| {
        anyhow!("{}.", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    };
    let matches = (line.definition)().try_get_matches_from(all).map_err(first_line)?;
    let serve = matches.subcommand_matches("serve").expect("the command line is that of a server");
    Serve::from_arg_matches(serve)?.profile.read()
}

/// Which model a section is for, if that is on this machine.
fn target(section: &Section, meaning: &Meaning, listed: &[Entry]) -> anyhow::Result<Target> {
    let name = meaning.model.as_ref().unwrap_or(&section.name);
    match catalog::find(listed, name) {
        _ if meaning.model.is_some() && Path::new(name).exists() => Ok(Target::Path(name.into())),
        Ok(_) if meaning.model.is_some() => Ok(Target::Copy(name.clone())),
        Ok(_) => Ok(Target::Itself),
        Err(Miss::Ambiguous(names)) => bail!("{name} could be {names}. Give a whole name."),
        Err(Miss::Unknown) => bail!("{name} is not on this machine.{}", catalog::suggestion(listed, name)),
    }
}

/// The settings of the models that have no preset, and the presets. A bad one is reported, and spoils only its own model.
pub fn read(path: &Path, line: CommandLine, catalog: &Catalog) -> anyhow::Result<(Settings, Vec<Preset>)> {
    let sections = sections(&with_line_feeds(&read_file(path)?));
    let place = |section: &Section| format!("{}, [{}]", path.display(), section.name);
    for section in &sections {
        if section.keys.iter().any(|(key, _)| compat::names_key(key)) {
            let advice = "Give it on the command line, with --api-key or --api-key-file";
            return Err(usage_error(format!("{}: a key here would not protect the server. {advice}.", place(section))));
        }
    }
    // Without the shared keys every model would be served otherwise than was meant.
    let blame_shared = |error| anyhow!("{}: {error}", place(&sections[0]));
    let shared = sections[0].meaning(line).map_err(blame_shared)?;
    let settings = settings_with(&shared.words, line).map_err(blame_shared)?;

    let listed = catalog.list()?;
    let mut presets = Vec::new();
    for section in &sections[1..] {
        let report = |error: anyhow::Error| {
            let problem = format!("{}: {error}", place(section));
            tracing::warn!("{problem}");
            problem
        };
        let (meaning, profile) = match section.meaning(line) {
            Ok(meaning) => {
                let settings = settings_with(&[&shared.words[..], &meaning.words].concat(), line);
                (meaning, settings.map(|settings| settings.profile).map_err(report))
            }
            Err(error) => (Meaning::default(), Err(report(error))),
        };
        let (target, is_there) = match target(section, &meaning, &listed) {
            Ok(target) => (target, true),
            Err(error) => {
                if profile.is_ok() {
                    report(error);
                }
                // It is served once it has been pulled.
                (meaning.model.map_or(Target::Itself, Target::Copy), false)
            }
        };
        let loads_at_start =
            is_there && profile.is_ok() && meaning.loads_at_start.or(shared.loads_at_start) == Some(true);
        let model = Named { name: section.name.clone(), aliases: meaning.aliases, target, profile };
        presets.push(Preset { model, loads_at_start });
    }
    Ok((settings, presets))
}

#[test]
fn comments_are_dropped_and_a_bad_line_marks_only_its_section() {
    let text = "version = 1\n; a note\n[a/b:Q4]\nc = 8 # tokens\nstop = a#b\n[bad]\n\noops\n[*]\n  temp=\"0\"\n";
    let pairs = |keys: &[(&str, &str)]| keys.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let expected = [
        Section { name: "*".into(), keys: pairs(&[("version", "1"), ("temp", "0")]), bad_line: None },
        Section { name: "a/b:Q4".into(), keys: pairs(&[("c", "8"), ("stop", "a#b")]), bad_line: None },
        Section { name: "bad".into(), keys: Vec::new(), bad_line: Some(8) },
    ];
    assert_eq!(sections(text), expected);
}
