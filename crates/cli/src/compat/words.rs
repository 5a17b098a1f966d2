//! Pairs the flags of a command line with their values.

use std::ffi::{OsStr, OsString};

use super::{
    flag::{Diagnostics, Flag},
    keys,
    lookup::KnownFlag,
};

/// The flags that `words` hold. `is_tool` says that the program was started under the name of a llama.cpp or
/// whisper.cpp tool.
pub fn read(
    mut words: &[OsString],
    find: impl Fn(&str) -> Option<KnownFlag>,
    is_tool: bool,
    diagnostics: &mut Diagnostics,
) -> Vec<Flag> {
    let takes_keys = find("--api-key").is_some();
    let is_flag = |word: &OsString| find(split(word).0).is_some();
    let mut flags = Vec::new();
    while let Some((word, rest)) = words.split_first() {
        if word == "--" {
            if takes_keys {
                diagnostics.refusals.extend(rest.iter().filter_map(|word| keys::refuse_word(word)));
            }
            flags.extend(words.iter().map(|word| plain(word)));
            break;
        }
        words = rest;
        let (spelling, joined) = split(word);
        let Some(known) = find(spelling) else {
            if takes_keys && let Some(refusal) = keys::refuse_word(word) {
                diagnostics.refusals.push(refusal);
                // The next word may be the key, which must not be shown as an unknown flag.
                if joined.is_none() && rest.first().is_some_and(|next| !is_flag(next)) {
                    words = &rest[1..];
                }
            } else {
                flags.extend(unknown(word, is_tool, diagnostics));
            }
            continue;
        };
        let count = if joined.is_some() { 0 } else { known.values(rest.first().map(OsString::as_os_str)) };
        let values = &rest[..count.min(rest.len())];
        // An unset variable leaves no word, so the next flag comes where the value should be.
        let gives_key = known.name == "api-key";
        if takes_keys && values.iter().any(|value| keys::is_secret_flag(value) || (gives_key && is_flag(value))) {
            diagnostics.refusals.push(format!("{spelling} needs a value, but a flag follows it. Is a variable unset?"));
            continue;
        }
        if values.len() < count && known.policy.is_some() {
            diagnostics.refusals.push(format!("{spelling} needs a value."));
        }
        words = &rest[values.len()..];
        flags.push(Flag {
            shown: spelling.into(),
            spelling: spelling.into(),
            name: known.name,
            value: joined.map(Into::into).or(values.first().cloned()),
            // clap would show a key that starts with a dash.
            is_apart: count > 0 && !is_tool && !gives_key,
        });
    }
    flags
}

/// What comes before a word's first `=`, and what comes after it.
fn split(word: &OsStr) -> (&str, Option<&str>) {
    let text = word.to_str().unwrap_or_default();
    text.split_once('=').map_or((text, None), |(spelling, value)| (spelling, Some(value)))
}

fn plain(word: &OsStr) -> Flag {
    Flag { value: Some(word.into()), ..Flag::default() }
}

/// What clap is to judge of a word that is no known flag, unless it is refused here.
fn unknown(word: &OsStr, is_tool: bool, diagnostics: &mut Diagnostics) -> Option<Flag> {
    let (spelling, joined) = split(word);
    let letters = spelling.trim_start_matches('-');
    if letters == spelling || !letters.starts_with(char::is_alphabetic) {
        return Some(plain(word));
    }
    // clap would read -word=value as -w, with the value "ord=value".
    let is_word = letters.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
    if is_tool || (joined.is_some() && is_word && !spelling.starts_with("--")) {
        diagnostics.refusals.push(format!("{spelling} is unknown. --help lists ingle's flags."));
        return None;
    }
    // With two dashes, clap's error names all of it.
    if joined.is_none() && letters.len() > 1 && letters.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return Some(plain(format!("--{letters}").as_ref()));
    }
    Some(plain(word))
}
