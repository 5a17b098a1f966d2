//! `ingle serve`.

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{anyhow, bail};
use clap::{ArgAction, builder::RangedU64ValueParser};
use indicatif::{DecimalBytes, HumanCount};
use ingle::{LoadOptions, Model, Transcriber, memory::Budget};
use ingle_hub::{Cached, Hub};
use ingle_server::{Access, Allowance, ChatOptions, Closed, Models, Served, Server, Shelf, Speech};

use super::embed::PoolingFlag;
use crate::{
    compat::tool_in_use,
    flags::{LoadFlags, ModelName},
    generation::ReplyFlags,
    input::{read_file, unescape, with_line_feeds},
    output::{Bars, note},
    template::TemplateFlags,
    usage::usage_error,
    vision::VisionFlags,
};

#[derive(clap::Args)]
#[command(mut_group("ModelName", |group| group.required(false)))]
#[command(after_help = "With no MODEL, it serves those in the cache, and loads each when a request names it.\n\
    The flags for replies give the defaults for what a request leaves out.\n\
    A variable may stand for any flag: LLAMA_ARG_PORT for --port, LLAMA_ARG_CTX_SIZE for --ctx-size, and so on.")]
pub struct Serve {
    #[command(flatten)]
    name: Option<ModelName>,
    /// What the API calls the model [default: MODEL, without its folder]
    #[arg(short, long, value_name = "NAME", requires = "ModelName")]
    alias: Option<String>,
    /// A Whisper model to serve as well, for the audio routes and the page's microphone
    #[arg(long, value_name = "MODEL")]
    speech_model: Option<PathBuf>,
    /// A default for a field of audio requests, as in language=de; may be given several times
    #[arg(long, value_name = "FIELD=VALUE", action = ArgAction::Append, value_parser = field)]
    speech_default: Vec<(String, String)>,
    /// The address to listen on; 0.0.0.0 opens it to the network
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Replies that are generated in one batch, all sharing the context; -1 for the default [default: 64] (-np)
    #[arg(long, alias = "np", value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..=1024))]
    parallel: Option<i64>,
    /// Replies that may wait in the queue, before requests are answered with 429
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_queue: usize,
    /// With no MODEL: the most models that are loaded at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 4)]
    models_max: usize,
    /// With no MODEL: the most that loaded models' weights take [default: what the memory budget holds]
    #[arg(long, value_name = "MB", conflicts_with = "ModelName", value_parser = RangedU64ValueParser::<u64>::new().range(1..1 << 40))]
    models_memory: Option<u64>,
    /// On OpenAI's routes, continue a last message from the assistant [default: only under the name llama-server]
    #[arg(long, overrides_with = "no_prefill_assistant")]
    prefill_assistant: bool,
    /// Take a last message from the assistant as finished, and write another
    #[arg(long)]
    no_prefill_assistant: bool,
    /// Keep no prefix, unless a request sets cache_prompt
    #[arg(long, overrides_with = "cache_prompt_flag")]
    no_cache_prompt: bool,
    #[arg(long = "cache-prompt", hide = true)]
    cache_prompt_flag: bool,
    #[command(flatten)]
    pooling: PoolingFlag,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    routes: RouteFlags,
    #[command(flatten)]
    reply: ReplyFlags,
    #[command(flatten)]
    vision: VisionFlags,
    #[command(flatten)]
    template: TemplateFlags,
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it must be as in language=de")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access (each may be given several times, or as a list with commas)")]
struct AccessFlags {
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
struct RouteFlags {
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
    fn access(self, host: &str, closed: Closed) -> anyhow::Result<Access> {
        let mut keys = self.api_key;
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
        Ok(Access { keys, origins: self.allow_origin, hosts: [self.allow_host, vec![host.into()]].concat(), closed })
    }
}

/// A repo's whole name, or a path's last part.
fn short_name(given: &Path) -> String {
    match given.file_name() {
        Some(last) if given.exists() => last.to_string_lossy().into(),
        _ => given.to_string_lossy().into(),
    }
}

fn load_speech(name: String, path: &Path, options: &LoadOptions) -> anyhow::Result<Speech> {
    Ok(Speech::new(name, Transcriber::load_with(path, options)?))
}

/// If the named model at `path` is the cache's newest revision, says when it no longer is. It is not replaced, since
/// its adapters, draft model and flags were chosen for this one.
fn watch_for_pulls(path: &Path) {
    let Ok(hub) = Hub::from_env() else { return };
    let Some(served) = hub.list().into_iter().flatten().find(|cached| cached.path == path) else { return };
    thread::spawn(move || {
        let is_newer = |cached: &Cached| cached.name == served.name && cached.path != served.path;
        while !hub.list().is_ok_and(|cache| cache.iter().any(is_newer)) {
            thread::sleep(Duration::from_secs(2));
        }
        note(format_args!("A new revision of {} has been pulled. Start the server again to serve it.", served.name));
    });
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        let host = self.host.trim_matches(['[', ']']);
        let port = self.port;
        let RouteFlags { no_ui: page, no_slots: slots, no_metrics: metrics, .. } = self.routes;
        let access = self.access.access(host, Closed { page, slots, metrics })?;
        let listener = TcpListener::bind((host, port)).map_err(|error| {
            anyhow!("Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.")
        })?;
        let given_parallel = crate::flags::positive(self.parallel);
        let parallel = given_parallel.unwrap_or(64);
        let mut options = self.load.options()?;
        self.vision.apply(&mut options);
        self.template.apply(&mut options)?;
        let mut overrides = self.reply.read(unescape)?;
        overrides.fields.reasoning_budget = self.template.reasoning_budget().map(|budget| budget as i128);
        if self.no_cache_prompt {
            overrides.fields.cache_prompt = Some(false);
        }
        let path = self.name.as_ref().map(|name| name.locate_with(&options)).transpose()?;
        options.parallel = given_parallel;
        options.pooling = self.pooling.pooling;
        let allowance = Allowance::set_aside(&Budget::host());
        let mut budget = format!("The memory budget is {}", DecimalBytes(Budget::host().total() as u64));
        if let Some(path) = &path {
            watch_for_pulls(path);
        }
        let (mut title, mut models) = match self.name.zip(path) {
            Some((name, path)) if ingle::is_speech_model(&path) => {
                if self.speech_model.is_some() {
                    return Err(usage_error(
                        "MODEL is a speech model too. Name a chat model there, or drop --speech-model.",
                    ));
                }
                let name = self.alias.unwrap_or(short_name(name.given()));
                (name.clone(), Models::default().with_speech(load_speech(name, &path, &options)?))
            }
            Some((name, path)) => {
                let name = self.alias.unwrap_or(short_name(name.given()));
                let model = Model::load_with(path, &options)?;
                if let Some(tokens) = model.room() {
                    budget += &format!(", with room for {} tokens in the KV cache", HumanCount(tokens as u64));
                }
                (name.clone(), Models::one(Served { name, defaults: overrides.options(&model)?, model }))
            }
            None if options.draft.is_some() || options.projector.is_some() || !options.adapters.is_empty() => {
                return Err(usage_error(
                    "A draft model, a projector or an adapter belongs to one model. Name that model too.",
                ));
            }
            None => {
                let hub = Hub::from_env()?;
                let title = match hub.list()?.len() {
                    0 => "the cache's models (none yet: fetch one with `ingle pull`)".into(),
                    count => format!("the cache's models ({count})"),
                };
                let defaults =
                    Box::new(move |model: &Model| overrides.options(model).map_err(|error| error.to_string()));
                let bytes = self.models_memory.map(|megabytes| megabytes * 1_000_000);
                let count = if self.models_max == 0 { usize::MAX } else { self.models_max };
                (title, Models::cached(Shelf { hub, options: options.clone(), defaults, bytes, count }))
            }
        };
        if let Some(given) = &self.speech_model {
            let path = ingle::locate(given, &Bars::default().hub())?;
            watch_for_pulls(&path);
            // These flags are meant for the other model.
            let defaults = LoadOptions::default();
            options.metadata_overrides = defaults.metadata_overrides;
            options.rope = defaults.rope;
            options.cpu_tensors = defaults.cpu_tensors;
            options.adapters = defaults.adapters;
            options.draft = defaults.draft;
            options.cache_keys = defaults.cache_keys;
            options.cache_values = defaults.cache_values;
            models = models.with_speech(load_speech(short_name(given), &path, &options)?);
            title = format!("{title} and {}", short_name(given));
        }
        let chat =
            ChatOptions { reasoning_format: self.template.reasoning_format, prefill_assistant: self.prefill_assistant };
        let models = models.with_chat_options(chat).with_shared_context(options.context.is_some());
        let address = listener.local_addr()?;
        let admission = if !access.keys.is_empty() {
            "An API key is needed."
        } else if address.ip().is_loopback() {
            "No API key is needed. Any program on this machine can use the server."
        } else {
            "No API key is needed. Anyone who can reach this machine can use the server. Set --api-key to prevent that."
        };
        let server =
            Server { models, allowance, access, parallel, queue: self.max_queue, form_defaults: self.speech_default };
        // Scripts wait for these words.
        let ready = match tool_in_use().map(|tool| tool.name) {
            Some("whisper-server") => "whisper server listening at".into(),
            Some(_) => "main: server is listening on".into(),
            None => format!("Serving {title} at"),
        };
        Ok(server.run(listener, || note(format_args!("{ready} http://{address}\n{admission}\n{budget}.")))?)
    }
}
