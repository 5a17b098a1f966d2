//! How each coding agent is pointed at a server for one run: by flags and variables, and never through its own files.
//!
//! docs/clients.md has the same settings for those who keep a server running.

use std::{env, io, process::Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// How long an agent waits for a reply to begin, which leaves time for a long prompt on a CPU.
const TIMEOUT_MS: u64 = 3_600_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Agent {
    /// Claude Code
    Claude,
    /// Codex CLI
    Codex,
    /// opencode
    Opencode,
}

/// A server, and the model that it serves.
pub struct Endpoint {
    pub url: String,
    pub model: String,
    pub context: usize,
    pub takes_images: bool,
}

impl Endpoint {
    /// The most tokens in a reply. An agent keeps that much of the context free.
    fn max_output(&self) -> usize {
        (self.context / 4).min(8192)
    }
}

impl Agent {
    pub fn program(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
        }
    }

    /// The npm package that installs it.
    pub fn package(self) -> &'static str {
        match self {
            Self::Claude => "@anthropic-ai/claude-code",
            Self::Codex => "@openai/codex",
            Self::Opencode => "opencode-ai",
        }
    }

    /// Adds the agent's flags and variables to `command`. A file that is returned must outlive the agent.
    pub fn point_at(self, endpoint: &Endpoint, command: &mut Command) -> io::Result<Option<NamedTempFile>> {
        // A proxy would be sent the prompts, and could not reach the server.
        let direct = env::var("NO_PROXY").or_else(|_| env::var("no_proxy")).unwrap_or_default();
        if direct != "*" {
            let direct = if direct.is_empty() { "127.0.0.1".into() } else { format!("{direct},127.0.0.1") };
            command.env("NO_PROXY", &direct).env("no_proxy", &direct);
        }
        match self {
            Self::Claude => return claude(endpoint, command).map(Some),
            Self::Codex => codex(endpoint, command),
            Self::Opencode => opencode(endpoint, command),
        }
        Ok(None)
    }
}

/// Claude Code's own settings may set variables too, and only those of `--settings` count before them.
fn claude(endpoint: &Endpoint, command: &mut Command) -> io::Result<NamedTempFile> {
    let Endpoint { url, model, context, .. } = endpoint;
    let variables = json!({
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "none",
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_MODEL": model,
        "ANTHROPIC_DEFAULT_OPUS_MODEL": model,
        "ANTHROPIC_DEFAULT_SONNET_MODEL": model,
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": model,
        "CLAUDE_CODE_SUBAGENT_MODEL": model,
        "CLAUDE_CODE_USE_BEDROCK": "",
        "CLAUDE_CODE_USE_VERTEX": "",
        "CLAUDE_CODE_USE_FOUNDRY": "",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": context.to_string(),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": endpoint.max_output().to_string(),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "API_TIMEOUT_MS": TIMEOUT_MS.to_string(),
    });
    for (name, value) in variables.as_object().into_iter().flatten() {
        command.env(name, value.as_str().unwrap_or_default());
    }
    // Searching runs on Anthropic's servers, so here the model would answer it from memory.
    let settings = json!({"env": variables, "permissions": {"deny": ["WebSearch"]}});
    let file = NamedTempFile::with_suffix(".json")?;
    serde_json::to_writer(file.as_file(), &settings)?;
    command.arg("--settings").arg(file.path());
    Ok(file)
}

fn codex(endpoint: &Endpoint, command: &mut Command) {
    let settings: [(&str, Value); 12] = [
        ("model", endpoint.model.as_str().into()),
        ("model_provider", "ingle_launch".into()),
        ("model_context_window", endpoint.context.into()),
        ("web_search", "disabled".into()),
        ("check_for_update_on_startup", false.into()),
        ("analytics.enabled", false.into()),
        ("feedback.enabled", false.into()),
        ("features.apps", false.into()),
        ("features.plugins", false.into()),
        ("model_providers.ingle_launch.name", "ingle".into()),
        ("model_providers.ingle_launch.base_url", format!("{}/v1", endpoint.url).into()),
        ("model_providers.ingle_launch.stream_idle_timeout_ms", TIMEOUT_MS.into()),
    ];
    // These values are spelled alike in JSON and in TOML.
    for (key, value) in settings {
        command.arg("--config").arg(format!("{key}={value}"));
    }
}

fn opencode(endpoint: &Endpoint, command: &mut Command) {
    let Endpoint { url, model, context, takes_images } = endpoint;
    let inputs = if *takes_images { &["text", "image"][..] } else { &["text"] };
    let described = json!({
        "name": model,
        "limit": {"context": context, "output": endpoint.max_output()},
        "modalities": {"input": inputs, "output": ["text"]},
    });
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": format!("{url}/v1")},
        "models": {"local": described},
    });
    let settings = json!({
        "model": "ingle-launch/local",
        "small_model": "ingle-launch/local",
        "enabled_providers": ["ingle-launch"],
        "autoupdate": false,
        "share": "disabled",
        "provider": {"ingle-launch": provider},
    });
    command.env("OPENCODE_CONFIG_CONTENT", settings.to_string());
    command.env("OPENCODE_DISABLE_MODELS_FETCH", "1").env("OPENCODE_DISABLE_LSP_DOWNLOAD", "1");
}
