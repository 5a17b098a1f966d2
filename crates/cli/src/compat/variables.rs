//! llama.cpp's variables, as flags. `LLAMA_ARG_TOP_K` stands for `--top-k`, and so on, but for those listed here.

use std::ffi::OsString;

use super::{
    flag::{Diagnostics, Flag},
    keys,
    lookup::{KnownFlag, parse_bool},
};

const PREFIX: &str = "LLAMA_ARG_";

const IRREGULAR: [(&str, &str); 22] = [
    ("LLAMA_ARG_BATCH", "batch-size"),
    ("LLAMA_ARG_UBATCH", "ubatch-size"),
    ("LLAMA_ARG_N_PARALLEL", "parallel"),
    ("LLAMA_ARG_DIO", "direct-io"),
    ("LLAMA_ARG_ROPE_SCALING_TYPE", "rope-scaling"),
    ("LLAMA_ARG_CHECKPOINT_EVERY_NT", "checkpoint-every-n-tokens"),
    ("LLAMA_ARG_SPEC_DRAFT_HF_REPO", "spec-draft-hf"),
    ("LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K", "spec-draft-type-k"),
    ("LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V", "spec-draft-type-v"),
    ("LLAMA_ARG_STATIC_PATH", "path"),
    ("LLAMA_ARG_ENDPOINT_METRICS", "metrics"),
    ("LLAMA_ARG_ENDPOINT_PROPS", "props"),
    ("LLAMA_ARG_ENDPOINT_SLOTS", "slots"),
    ("LLAMA_ARG_THINK", "reasoning-format"),
    ("LLAMA_ARG_THINK_BUDGET", "reasoning-budget"),
    ("LLAMA_ARG_THINK_BUDGET_MESSAGE", "reasoning-budget-message"),
    ("LLAMA_API_KEY", "api-key"),
    ("LLAMA_CHAT_TEMPLATE_KWARGS", "chat-template-kwargs"),
    ("LLAMA_OFFLINE", "offline"),
    ("LLAMA_LOG_FILE", "log-file"),
    ("LLAMA_LOG_COLORS", "log-colors"),
    ("LLAMA_LOG_VERBOSITY", "log-verbosity"),
];

/// Where the tools keep downloads and get them from, each with the variable of ingle's that it overrides.
pub const HUB_VARIABLES: [(&str, &str); 2] = [("LLAMA_CACHE", "HF_HUB_CACHE"), ("MODEL_ENDPOINT", "HF_ENDPOINT")];

pub fn flag_name(variable: &str) -> Option<String> {
    if let Some(rest) = variable.strip_prefix("LLAMA_ARG_NO_") {
        return Some(format!("no-{}", flag_name(&format!("{PREFIX}{rest}"))?));
    }
    let irregular = IRREGULAR.iter().find(|(known, _)| *known == variable).map(|(_, name)| name.to_string());
    irregular.or_else(|| Some(variable.strip_prefix(PREFIX)?.to_lowercase().replace('_', "-")))
}

/// The flags that the environment stands for, but for those on which `typed` has its own say.
pub fn flags(find: impl Fn(&str) -> Option<KnownFlag>, typed: &[Flag], diagnostics: &mut Diagnostics) -> Vec<Flag> {
    let is_typed = |name: &str| {
        // --no-host is about memory, and is not the opposite of --host.
        let subject = |name| if name == "no-host" { name } else { str::trim_start_matches(name, "no-") };
        let is_source = ["model", "hf-repo", "hf-file", "model-url", "docker-repo"].contains(&name);
        typed.iter().any(|flag| subject(&flag.name) == subject(name) || (is_source && flag.names_model()))
    };
    let mut variables = Vec::from_iter(std::env::vars_os());
    variables.sort();
    let mut flags = Vec::new();
    let mut unknown = Vec::new();
    for (variable, value) in variables {
        let variable = variable.to_string_lossy().into_owned();
        let name = flag_name(&variable);
        if name.as_ref().is_none_or(|name| find(&format!("--{name}")).is_none()) {
            unknown.push(variable.clone());
        }
        let Some(name) = name else { continue };
        // An empty key, or name of a file of keys, must not leave a server open, so it goes on to be refused.
        if value.is_empty() && !name.starts_with("api-key") {
            continue;
        }
        let spelling = format!("--{name}");
        let Some(known) = find(&spelling) else {
            diagnostics.notes.push(format!("{variable} is ignored: this command has no such flag."));
            continue;
        };
        if !is_typed(&known.name) {
            flags.extend(with_value(&find, spelling, &variable, value, diagnostics));
        }
    }
    if find("--api-key").is_some() {
        let has_key = typed.iter().chain(&flags).any(|flag| flag.name.starts_with("api-key"));
        diagnostics.refusals.extend(unknown.iter().filter_map(|variable| keys::refuse_variable(variable, has_key)));
    }
    flags
}

/// The flag with this `spelling` and a `value` that was given under the name `shown`. A switch is on or off by its value,
/// and one that is off is its opposite, if it has one.
pub fn with_value(
    find: impl Fn(&str) -> Option<KnownFlag>,
    mut spelling: String,
    shown: &str,
    value: OsString,
    diagnostics: &mut Diagnostics,
) -> Option<Flag> {
    if find(&spelling)?.takes.is_none() {
        match parse_bool(&value) {
            Some(true) => {}
            Some(false) => spelling = format!("--no-{}", spelling.trim_start_matches('-')),
            None => {
                diagnostics.refusals.push(format!("{shown} is {value:?}, but must be 1, true, on, 0, false or off."))
            }
        }
    }
    let KnownFlag { name, takes, .. } = find(&spelling)?;
    Some(Flag { shown: shown.into(), spelling, name, value: takes.map(|_| value), is_apart: false })
}
