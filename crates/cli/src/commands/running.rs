//! `ingle ps` and `stop`, which ask a server that is running.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{anyhow, bail};
use indicatif::{DecimalBytes, HumanCount, HumanDuration};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::output::note;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A model that would stay longer than this is said to stay until it is stopped.
const LONGEST_STAY: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(clap::Args)]
struct ServerFlags {
    /// The server's address
    #[arg(long, default_value = "127.0.0.1", env = "LLAMA_ARG_HOST")]
    host: String,
    /// The server's port
    #[arg(long, default_value_t = 8080, env = "LLAMA_ARG_PORT")]
    port: u16,
    /// The server's key, if it has one
    #[arg(long, value_name = "KEY", env = "LLAMA_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
}

impl ServerFlags {
    /// Gets `path`, or posts `body` to it.
    fn ask(&self, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let Self { host, port, api_key } = self;
        let host = host.trim_matches(['[', ']']);
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let url = format!("http://{address}{path}");
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
        let key = format!("Bearer {}", api_key.as_deref().and_then(|keys| keys.split(',').next()).unwrap_or("none"));
        let response = match body {
            Some(body) => agent.post(url).header("authorization", key).send(body.to_string()),
            None => agent.get(url).header("authorization", key).call(),
        };
        let mut response = response.map_err(|error| {
            anyhow!(
                "No server answers at {address}: {}. Start one with `ingle serve`, or give its --port.",
                error.into_io()
            )
        })?;
        let reply: Value = serde_json::from_reader(response.body_mut().as_reader())
            .map_err(|_| anyhow!("The server at {address} is not ingle's. Give the right --port."))?;
        if !response.status().is_success() {
            let error = &reply["error"];
            bail!("{}", error.as_str().or(error["message"].as_str()).unwrap_or("The server refused."));
        }
        Ok(reply)
    }
}

#[derive(clap::Args)]
pub struct Ps {
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Deserialize)]
struct Process {
    name: String,
    size: u64,
    size_vram: u64,
    context_length: u64,
    expires_at: String,
}

impl Ps {
    pub fn run(self) -> anyhow::Result<()> {
        let processes = Vec::<Process>::deserialize(&self.server.ask("/api/ps", None)?["models"])?;
        if processes.is_empty() {
            note("The server has no model in memory.");
        }
        let width = processes.iter().map(|process| process.name.chars().count()).max().unwrap_or(0);
        for Process { name, size, size_vram, context_length, expires_at } in processes {
            let name = name.trim_end_matches(":latest");
            let place = if size_vram == 0 { "CPU".into() } else { format!("{}% GPU", 100 * size_vram / size.max(1)) };
            let context =
                if context_length == 0 { "speech".into() } else { format!("{} tokens", HumanCount(context_length)) };
            let left = jiff::Timestamp::now().duration_until(expires_at.parse()?).try_into().unwrap_or_default();
            let stay =
                if left > LONGEST_STAY { "until stopped".into() } else { format!("for {}", HumanDuration(left)) };
            let size = DecimalBytes(size).to_string();
            writeln!(io::stdout(), "{name:width$}  {size:>10}  {place:8}  {context:>14}  {stay}")?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Stop {
    /// The model, as `ingle ps` shows it. Replies under way are finished first
    #[arg(value_name = "MODEL")]
    name: String,
    #[command(flatten)]
    server: ServerFlags,
}

impl Stop {
    pub fn run(self) -> anyhow::Result<()> {
        self.server.ask("/models/unload", Some(json!({"model": self.name}))).map(drop)
    }
}
