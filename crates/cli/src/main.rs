//! The `ingle` program: flags in, terminal output out.

mod commands;
mod compat;
mod flags;
mod generation;
mod input;
mod output;
mod overrides;
mod panics;
mod placement;
mod reply;
mod template;
mod terminal;
mod usage;
mod vision;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, error::ContextKind};
use tracing::Level;

/// Run language models on your own machine.
#[derive(Parser)]
#[command(name = "ingle", version, args_override_self = true, after_help = commands::examples())]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    /// Say more on stderr
    #[arg(short, long, global = true)]
    verbose: bool,
}

fn main() -> ExitCode {
    // Mesa has a layer that orders GPUs for the desktop, and complains on stderr where there is none.
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if !["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"].into_iter().any(is_set) {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    ingle::memory::fit_allocator_to_limits();
    panics::hide_those_of_decoders();
    // SAFETY: as above.
    match unsafe { compat::translate(Arguments::command()) }.and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(commands::AgentStatus(status)) = error.downcast_ref() {
                return ExitCode::from(*status);
            }
            output::note(format_args!("error: {error}"));
            if error.is::<usage::UsageError>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn run(compat::Translation { lines, origins }: compat::Translation) -> anyhow::Result<()> {
    let parsed: Result<Vec<_>, _> = lines.iter().map(Arguments::try_parse_from).collect();
    let runs = parsed.unwrap_or_else(|error| {
        for blamed in [ContextKind::InvalidArg, ContextKind::PriorArg].into_iter().filter_map(|kind| error.get(kind)) {
            note_variables(&blamed.to_string(), &origins);
        }
        error.exit()
    });
    let level = if runs.iter().any(|run| run.verbose) { Level::INFO } else { Level::WARN };
    let log = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).log_internal_errors(false);
    log.without_time().with_level(false).with_target(false).init();
    let line = commands::CommandLine { definition: Arguments::command, words: &lines[0] };
    let outcome = commands::run(runs.into_iter().map(|run| run.command), line);
    if let Err(error) = &outcome
        && error.is::<usage::UsageError>()
    {
        note_variables(&error.to_string(), &origins);
    }
    outcome
}

/// Says which variables gave the flags that an error's `text` names, since the user did not type those.
fn note_variables(text: &str, origins: &[compat::Origin]) {
    for compat::Origin { flag, variable } in origins {
        if text.split([' ', ':']).any(|word| word == flag) {
            output::note(format_args!("{variable} gives {flag}."));
        }
    }
}
