//! One module for each command, or for a few that belong together.

mod bench;
mod cache;
mod chat;
mod complete;
mod console;
mod devices;
mod embed;
mod gguf;
mod links;
mod manual;
mod measure;
mod quantize;
mod serve;
mod tokenize;
mod trace;
mod transcribe;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Talk with a model; with -p, -f or piped input, get one answer
    Chat(chat::Chat),
    /// Continue a text
    Complete(complete::Complete),
    /// Serve the OpenAI, Anthropic and llama-server APIs, and a chat page
    Serve(serve::Serve),
    /// Turn speech into text or subtitles
    Transcribe(transcribe::Transcribe),
    /// Turn texts into vectors, or score pairs of them
    Embed(embed::Embed),
    /// Show a text's tokens
    Tokenize(tokenize::Tokenize),
    /// Measure a model's speed
    Bench(bench::Bench),
    /// Write a safetensors folder or repo as a GGUF file of any type
    Convert(quantize::Convert),
    /// Write a model in a smaller type
    Quantize(quantize::Quantize),
    /// Measure which weights matter most on a text, for better quantization
    Imatrix(measure::Imatrix),
    /// Measure how well a model predicts a text, alone or against a base model
    Perplexity(measure::Perplexity),
    /// Show, edit, split, merge or check a GGUF file
    #[command(subcommand)]
    Gguf(gguf::Gguf),
    /// Print the values that a model computes for a prompt
    Trace(trace::Trace),
    /// List what models can run on, or test it
    Devices(devices::Devices),
    /// Download a model, or its newest revision
    Pull(cache::Repo),
    /// List the models in the cache
    List,
    /// Delete a model from the cache; with :QUANT, only that type
    Remove(cache::Repo),
    /// Link this program under the names of llama.cpp's and whisper.cpp's, so that it acts as they do
    Links(links::Links),
    /// Print the script that completes commands and flags in a shell
    Completions(manual::Completions),
    /// Write the man pages into a folder
    Manual(manual::Manual),
}

/// Runs the parsed commands. There is only one, unless they are the runs of a benchmark sweep.
///
/// `definition` builds the whole command line's definition, for the man pages and completions.
pub fn run(commands: impl Iterator<Item = Command>, definition: fn() -> clap::Command) -> anyhow::Result<()> {
    let mut benches = Vec::new();
    for command in commands {
        match command {
            Command::Bench(command) => benches.push(command),
            Command::Links(command) => command.run()?,
            Command::Chat(command) => command.run()?,
            Command::Complete(command) => command.run()?,
            Command::Serve(command) => command.run()?,
            Command::Transcribe(command) => command.run()?,
            Command::Embed(command) => command.run()?,
            Command::Tokenize(command) => command.run()?,
            Command::Convert(command) => command.run()?,
            Command::Quantize(command) => command.run()?,
            Command::Imatrix(command) => command.run()?,
            Command::Perplexity(command) => command.run()?,
            Command::Gguf(command) => command.run()?,
            Command::Trace(command) => command.run()?,
            Command::Devices(command) => command.run()?,
            Command::Pull(repo) => repo.pull()?,
            Command::List => cache::list()?,
            Command::Remove(repo) => repo.remove()?,
            Command::Completions(command) => command.run(definition())?,
            Command::Manual(command) => command.run(definition())?,
        }
    }
    bench::run(&benches)
}
