//! One module for each command, or for a few that belong together.

mod batch;
mod bench;
mod cache;
mod chat;
mod complete;
mod console;
mod devices;
mod embed;
mod gguf;
mod launch;
mod links;
mod manual;
mod measure;
mod quantize;
mod running;
mod serve;
mod show;
mod tokenize;
mod trace;
mod transcribe;

use std::ffi::OsString;

pub use self::launch::AgentStatus;

/// A model that is small enough for any machine, for the commands that newcomers are shown.
const FIRST_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// The end of `ingle --help`.
pub fn examples() -> String {
    format!(
        "To begin, download a small model and talk with it:\n  ingle run {FIRST_MODEL}\n\
         A model is a file, a folder, a huggingface.co address, or a name in Ollama's library such as qwen3:8b."
    )
}

/// The command line that is being run, in ingle's own flags.
#[derive(Clone, Copy)]
pub struct CommandLine<'a> {
    /// Builds the definition of all the commands.
    pub definition: fn() -> clap::Command,
    pub words: &'a [OsString],
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Talk with a model; with a question or piped input, get one answer
    #[command(visible_alias = "run")]
    Chat(chat::Chat),
    /// Continue a text
    Complete(complete::Complete),
    /// Serve the OpenAI, Anthropic, Ollama and llama-server APIs, and a chat page
    Serve(serve::Serve),
    /// Start a coding agent on a model: claude, codex or opencode
    Launch(launch::Launch),
    /// Answer a JSONL file of OpenAI requests, and go on after an interruption
    Batch(batch::Batch),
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
    Pull(cache::Pull),
    /// List the models on this machine: in the cache, and those of Ollama and LM Studio
    #[command(visible_alias = "ls")]
    List,
    /// Describe a model on this machine
    Show(show::Show),
    /// Delete models from the cache; with :QUANT, only that type
    #[command(visible_alias = "rm")]
    Remove(cache::Remove),
    /// List the models that a running server has in memory
    Ps(running::Ps),
    /// Have a running server unload a model
    Stop(running::Stop),
    /// Link this program under the names of llama.cpp's and whisper.cpp's, so that it acts as they do
    Links(links::Links),
    /// Print the script that completes commands and flags in a shell
    Completions(manual::Completions),
    /// Write the man pages into a folder
    Manual(manual::Manual),
}

/// Runs the parsed commands. There is only one, unless they are the runs of a benchmark sweep.
pub fn run(commands: impl Iterator<Item = Command>, line: CommandLine) -> anyhow::Result<()> {
    let mut benches = Vec::new();
    for command in commands {
        match command {
            Command::Bench(command) => benches.push(command),
            Command::Links(command) => command.run()?,
            Command::Chat(command) => command.run()?,
            Command::Complete(command) => command.run()?,
            Command::Serve(command) => command.run(line)?,
            Command::Launch(command) => command.run()?,
            Command::Batch(command) => command.run()?,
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
            Command::Pull(command) => command.run()?,
            Command::List => cache::list()?,
            Command::Show(command) => command.run()?,
            Command::Remove(command) => command.run()?,
            Command::Ps(command) => command.run()?,
            Command::Stop(command) => command.run()?,
            Command::Completions(command) => command.run((line.definition)())?,
            Command::Manual(command) => command.run((line.definition)())?,
        }
    }
    bench::run(&benches)
}
