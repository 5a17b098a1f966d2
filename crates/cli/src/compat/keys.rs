//! Catches an API key that is meant and would be lost, which would leave the server open.
//!
//! No message here shows a key, or a word that may hold one.

use std::ffi::OsStr;

use super::flag::Flag;

const ADVICE: &str = "Give a key with --api-key, --api-key-file or LLAMA_API_KEY";

/// The letters and digits of `name`, in lower case.
fn bare(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// The start of `word` up to the end of "API key" or "API token", if its name has those letters in any spelling.
fn up_to_key(word: &str) -> Option<&str> {
    let name = word.split(['=', ':', '/', '\\', ' ']).next()?;
    let ends = name.char_indices().map(|(index, letter)| index + letter.len_utf8());
    ends.map(|end| &name[..end]).find(|start| ["apikey", "apitoken"].iter().any(|key| bare(start).ends_with(key)))
}

/// Whether the name of a flag or a variable has "API key" or "API token" in any spelling.
pub fn names_key(name: &str) -> bool {
    ["apikey", "apitoken"].iter().any(|key| bare(name).contains(key))
}

/// Whether `word` starts with a hyphen or a dash. Word processors turn a flag's hyphens into dashes.
fn starts_as_flag(word: &str) -> bool {
    word.starts_with(['-', '\u{2013}', '\u{2014}'])
}

/// The refusal of `word`, which is no flag of the server's, if it seems meant to give a key.
pub fn refuse_word(word: &OsStr) -> Option<String> {
    let word = word.to_string_lossy();
    let start = up_to_key(&word)?;
    if !starts_as_flag(&word) && !word.contains('=') {
        return None;
    }
    let rest = &word[start.len()..];
    let more = if rest.is_empty() || rest.starts_with('=') { "" } else { "…" };
    Some(format!("{start}{more} is unknown here. {ADVICE}."))
}

/// Whether `word` is a flag that gives a secret, even if misspelled. No flag takes such a word as its value.
pub fn is_secret_flag(word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let name = bare(word.split('=').next().unwrap_or_default());
    starts_as_flag(&word) && (up_to_key(&word).is_some() || ["hft", "hftoken"].contains(&name.as_str()))
}

/// The refusal of a flag that gives keys, if one of them is empty, as an unset variable leaves it.
pub fn refuse_empty(flag: &Flag) -> Option<String> {
    if flag.name != "api-key" || !flag.text()?.split(',').any(|key| ["", "="].contains(&key.trim())) {
        return None;
    }
    Some(format!("An API key is empty in {}. Use letters, digits and punctuation.", flag.shown))
}

/// The refusal of `variable`, which stands for no flag, if it seems meant to give this server a key.
///
/// Outside `LLAMA_ARG_`, a script may have a variable of its own, and pass it on. Those pass if the server `has_key`.
/// Other products' keys, such as `LLAMA_CLOUD_API_KEY`, always pass.
pub fn refuse_variable(variable: &str, has_key: bool) -> Option<String> {
    let name = bare(variable);
    let names_key = match name.strip_prefix("llamaarg") {
        Some(flag) => flag.contains("key") || flag.ends_with("token"),
        None if has_key => false,
        None => ["llama", "llamaserver", "llamacpp", "ingle", "inglearg"].iter().any(|program| {
            let rest = name.strip_prefix(program).unwrap_or_default();
            rest.trim_start_matches("api").starts_with("key") || rest == "apitoken"
        }),
    };
    if !names_key {
        return None;
    }
    Some(format!("{variable} is unknown, and would not protect the server. {ADVICE}."))
}
