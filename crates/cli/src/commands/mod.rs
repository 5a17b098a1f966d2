//! One module for each command, or for a few that belong together.

mod bench;
mod cache;
mod chat;
mod complete;
mod devices;
mod tokenize;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Talk with a model; with -p, -f or piped input, get one answer
    Chat(chat::Chat),
    /// Continue a text
    Complete(complete::Complete),
    /// Show a text's tokens
    Tokenize(tokenize::Tokenize),
    /// Measure a model's speed
    Bench(bench::Bench),
    /// List what models can run on
    Devices,
    /// Download a model, or its newest revision
    Pull(cache::Repo),
    /// List the models in the cache
    List,
    /// Delete a model from the cache; with :QUANT, only that type
    Remove(cache::Repo),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Chat(command) => command.run(),
            Self::Complete(command) => command.run(),
            Self::Tokenize(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Devices => devices::list(),
            Self::Pull(repo) => repo.pull(),
            Self::List => cache::list(),
            Self::Remove(repo) => repo.remove(),
        }
    }
}
