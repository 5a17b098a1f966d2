//! The flags that say who may call the server, and which routes it has.

use std::path::PathBuf;

use anyhow::bail;
use clap::ArgAction;
use ingle_server::{Access, Closed};

use crate::{
    input::{read_file, with_line_feeds},
    usage::usage_error,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Access (each may be given several times, or as a list with commas)")]
pub struct AccessFlags {
    /// Refuse requests without this key [default: $LLAMA_API_KEY]
    #[arg(long, value_name = "KEY", action = ArgAction::Append, value_delimiter = ',')]
    api_key: Vec<String>,
    /// A file with an API key on each line
    #[arg(long, value_name = "FILE", action = ArgAction::Append)]
    api_key_file: Vec<PathBuf>,
    /// Let web pages from here call the server, as in https://chat.example; localhost for any local port, * for all
    #[arg(long, alias = "cors-origins", value_name = "ORIGIN", action = ArgAction::Append, value_delimiter = ',', value_parser = origin)]
    allow_origin: Vec<String>,
    /// Answer to this domain name, as behind a proxy; * for all
    #[arg(long, value_name = "NAME", action = ArgAction::Append, value_delimiter = ',')]
    allow_host: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Routes")]
pub struct RouteFlags {
    /// Serve no chat page
    #[arg(long, visible_alias = "no-webui", overrides_with = "ui")]
    no_ui: bool,
    #[arg(long, alias = "webui", hide = true)]
    ui: bool,
    /// Serve no /slots
    #[arg(long, overrides_with = "slots")]
    no_slots: bool,
    #[arg(long, hide = true)]
    slots: bool,
    /// Serve no /metrics
    #[arg(long, overrides_with = "metrics")]
    no_metrics: bool,
    #[arg(long, hide = true)]
    metrics: bool,
}

fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_bare = text.split_once("://").is_some_and(|(_, host)| !host.trim_end_matches('/').contains('/'));
    let is_origin = is_bare || ["*", "localhost", "null"].contains(&text);
    if !is_origin {
        return Err("it must be a scheme and a host, as in http://localhost:3000, or localhost, or *");
    }
    Ok(text.into())
}

impl AccessFlags {
    /// The server's access rules. A key that turns out empty, as from an unset variable, must not leave the server
    /// open.
    pub fn access(&self, host: &str, routes: &RouteFlags) -> anyhow::Result<Access> {
        let mut keys = self.api_key.clone();
        for path in &self.api_key_file {
            let text = with_line_feeds(&read_file(path)?);
            let before = keys.len();
            keys.extend(
                text.lines().map(str::trim).filter(|key| !key.is_empty() && !key.starts_with('#')).map(Into::into),
            );
            if keys.len() == before {
                bail!("{} holds no key. Put one on each line.", path.display());
            }
        }
        let keys = Vec::from_iter(keys.iter().map(|key| key.trim().to_owned()));
        if keys.iter().any(|key| key.is_empty() || !key.is_ascii()) {
            return Err(usage_error("An API key is empty or not ASCII. Use letters, digits and punctuation."));
        }
        let closed = Closed { page: routes.no_ui, slots: routes.no_slots, metrics: routes.no_metrics };
        let hosts = [self.allow_host.clone(), vec![host.into()]].concat();
        Ok(Access { keys, origins: self.allow_origin.clone(), hosts, closed })
    }
}
