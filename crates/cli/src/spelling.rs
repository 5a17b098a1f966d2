//! llama.cpp's flags of several letters after one dash, such as `-sys`, which clap would read as `-s -y -s`.

use std::ffi::OsString;

use clap::Command;

/// Doubles the dash of each argument of several letters, unless it is some flag's value.
pub fn with_double_dashes(mut command: Command, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    command.build();
    let (mut command, mut is_value, mut flags_ended) = (&command, true, false);
    let respell = |argument: OsString| {
        let Some(text) = argument.to_str().filter(|_| !std::mem::take(&mut is_value) && !flags_ended) else {
            is_value = false;
            return argument;
        };
        flags_ended = text == "--";
        let Some(name) = text.strip_prefix("--").or(text.strip_prefix('-')) else {
            command = command.find_subcommand(text).unwrap_or(command);
            return argument;
        };
        let long = command.get_arguments().find(|flag| {
            flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
        });
        let short = command.get_arguments().find(|flag| flag.get_short().is_some_and(|short| name.chars().eq([short])));
        is_value = long.or(short).is_some_and(|flag| flag.get_action().takes_values());
        // An unknown flag gets two dashes as well, so that the error names it.
        if long.is_some() || (name.len() > 1 && name.bytes().all(|byte| byte.is_ascii_lowercase())) {
            format!("--{name}").into()
        } else {
            argument
        }
    };
    arguments.map(respell).collect()
}

#[test]
fn only_flags_are_respelled() {
    use clap::CommandFactory;
    let respelled = |line: &str| with_double_dashes(crate::Arguments::command(), line.split(' ').map(OsString::from));
    assert_eq!(
        respelled("ingle -v chat -hf a/b -p -sys -sys -ub -ub 8 -n -1 -t4 -xyz -- -hf").join(" ".as_ref()),
        "ingle -v chat --hf a/b -p -sys --sys -ub --ub 8 -n -1 -t4 --xyz -- -hf"
    );
}
