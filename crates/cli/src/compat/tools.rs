//! The programs that ingle stands in for when it has their name, and the command that does each one's job.

use std::path::Path;

pub struct Tool {
    pub name: &'static str,
    /// Commands, with the flags that give them this tool's defaults. Where there are two, its flags choose.
    pub commands: &'static [&'static str],
    pub reads_variables: bool,
}

const fn tool(name: &'static str, commands: &'static [&'static str], reads_variables: bool) -> Tool {
    Tool { name, commands, reads_variables }
}

/// The commands for chat and completion. `llama-cli` had both jobs until `llama-completion` took one, and scripts of
/// either age are about.
const TEXT: &[&str] = &["chat --conversation", "complete --display-prompt --no-context-shift"];

pub static TOOLS: [Tool; 14] = [
    tool("llama-cli", TEXT, true),
    tool("llama-completion", TEXT, true),
    tool("llama-mtmd-cli", &["chat --temp=0.2 --conversation", "chat --temp=0.2 --single-turn"], true),
    tool("llama-server", &["serve --prefill-assistant"], true),
    tool("llama-embedding", &["embed --embd-output-format=text"], true),
    tool("llama-tokenize", &["tokenize"], false),
    tool("llama-bench", &["bench --no-ceilings"], false),
    tool("llama-quantize", &["quantize"], false),
    tool("llama-imatrix", &["imatrix"], true),
    tool("llama-perplexity", &["perplexity"], true),
    tool("llama-gguf-split", &["gguf split", "gguf merge"], false),
    tool("llama-eval-callback", &["trace"], true),
    tool("whisper-cli", &["transcribe --model=models/ggml-base.en.bin --language=en"], false),
    tool("whisper-server", &["serve --model=models/ggml-base.en.bin --speech-default=language=en"], false),
];

/// What the program was started as, without its folder or `.exe`.
pub fn program_name() -> String {
    let path = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".exe").into()
}

/// The tool that the program was started as. Scripts then expect that tool's output.
pub fn tool_in_use() -> Option<&'static Tool> {
    let name = program_name();
    TOOLS.iter().find(|tool| tool.name == name)
}
