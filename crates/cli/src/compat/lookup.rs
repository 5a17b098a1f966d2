//! Finds a flag by its spelling, among a command's own flags and the rules.

use std::ffi::OsStr;

use clap::Command;

use super::rules::{Policy, RULES};

/// Where flags are looked up: a command, perhaps under a tool's name.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub tool: Option<&'static str>,
    pub command: &'a Command,
}

pub struct KnownFlag {
    /// The flag's long spelling, without dashes.
    pub name: String,
    /// What follows the `=` in a rule. A switch has nothing.
    pub takes: Option<&'static str>,
    /// What a rule does with the flag. The command's own flags have no rule.
    pub policy: Option<Policy>,
}

impl Scope<'_> {
    pub fn find(self, spelling: &str) -> Option<KnownFlag> {
        // llama.cpp takes --top_k for --top-k.
        let spelling = &spelling.replace('_', "-");
        let of_tool = self.tool.and_then(|tool| find_rule(tool, spelling));
        let found = of_tool.or_else(|| self.own(spelling)).or_else(|| find_rule(self.command.get_name(), spelling));
        if found.is_none() && spelling == "--version" {
            return Some(KnownFlag { name: "version".into(), takes: None, policy: Some(Policy::Runs("--version")) });
        }
        found
    }

    /// Finds one of the command's own flags. One dash will do before several letters, as in `-sys`, which clap would
    /// read as `-s -y -s`.
    fn own(self, spelling: &str) -> Option<KnownFlag> {
        let name = spelling.strip_prefix("--").or(spelling.strip_prefix('-'))?;
        let flag = self.command.get_arguments().find(|flag| {
            let is_short = flag.get_short().is_some_and(|short| spelling.chars().eq(['-', short]));
            is_short || flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|all| all.contains(&name))
        })?;
        let takes = if flag.get_action().takes_values() { Some("") } else { None };
        Some(KnownFlag { name: flag.get_long()?.into(), takes, policy: None })
    }
}

fn find_rule(scope: &str, spelling: &str) -> Option<KnownFlag> {
    let rules = RULES.iter().filter(|(scopes, ..)| scopes.split(' ').any(|name| name == scope));
    for &(_, policy, flags) in rules {
        for flag in flags.split_whitespace() {
            let (spellings, takes) = match flag.split_once('=') {
                Some((spellings, takes)) => (spellings, Some(takes)),
                None => (flag, None),
            };
            if spellings.split(',').any(|known| known == spelling) {
                let name = spellings.rsplit(',').next()?.trim_start_matches('-');
                return Some(KnownFlag { name: name.into(), takes, policy: Some(policy) });
            }
        }
    }
    None
}

/// A switch's value, as llama.cpp spells them.
pub fn parse_bool(text: &OsStr) -> Option<bool> {
    match text.to_str()?.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "enabled" => Some(true),
        "0" | "off" | "false" | "disabled" => Some(false),
        _ => None,
    }
}

impl KnownFlag {
    /// How many of the following words are the flag's values.
    pub fn values(&self, next: Option<&OsStr>) -> usize {
        match self.takes {
            None => 0,
            Some("?") => {
                usize::from(next.is_some_and(|word| parse_bool(word).is_some() || word == "auto" || word == "-1"))
            }
            Some("=") => 2,
            Some(_) => 1,
        }
    }

    pub fn refuses(&self, value: Option<&OsStr>) -> bool {
        let number = |text: &str| text.parse::<f64>().ok();
        let value = value.unwrap_or_default().to_string_lossy();
        let is_same = |harmless| harmless == value || number(harmless).is_some_and(|it| Some(it) == number(&value));
        let changes_nothing = self.takes.is_some_and(|values| !values.is_empty() && values.split('|').any(is_same));
        matches!(self.policy, Some(Policy::Refused(_))) && !changes_nothing
    }
}
