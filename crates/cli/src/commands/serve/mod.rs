//! `ingle serve`.

mod access;
mod presets;
mod profile;

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{anyhow, ensure};
use clap::{ArgAction, builder::RangedU64ValueParser};
use indicatif::{DecimalBytes, HumanCount};
use ingle::{
    catalog::{Catalog, Entry},
    memory::Budget,
};
use ingle_server::{Allowance, ChatOptions, Models, Named, Server, Shelf, Target};

pub use self::profile::ProfileFlags;
use self::{
    access::{AccessFlags, RouteFlags},
    profile::{DEFAULT_QUEUE, Settings},
};
use super::CommandLine;
use crate::{compat::tool_in_use, output::note, usage::usage_error};

#[derive(clap::Args)]
#[command(
    after_help = "With no MODEL, it serves those that `ingle list` shows, and loads each when a request names it.\n\
    The flags for replies give the defaults for what a request leaves out.\n\
    A variable may stand for any flag: LLAMA_ARG_PORT for --port, LLAMA_ARG_CTX_SIZE for --ctx-size, and so on."
)]
pub struct Serve {
    /// GGUF files, safetensors folders, Hugging Face repos as owner/name[:QUANT], or names that `ingle list` shows
    #[arg(value_name = "MODEL")]
    names: Vec<PathBuf>,
    /// A model, as MODEL is; may be given several times
    #[arg(short, long, action = ArgAction::Append)]
    model: Vec<PathBuf>,
    /// A Hugging Face repo, as MODEL is (-hf)
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO", action = ArgAction::Append)]
    hf_repo: Vec<PathBuf>,
    /// What the API calls the one MODEL [default: MODEL, without its folder]
    #[arg(short, long, value_name = "NAME")]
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
    /// Replies that may wait in the queue, before requests are answered with 429
    #[arg(long, value_name = "N", default_value_t = DEFAULT_QUEUE)]
    max_queue: usize,
    /// On OpenAI's routes, continue a last message from the assistant [default: only under the name llama-server]
    #[arg(long, overrides_with = "no_prefill_assistant")]
    prefill_assistant: bool,
    /// Take a last message from the assistant as finished, and write another
    #[arg(long)]
    no_prefill_assistant: bool,
    #[command(flatten)]
    profile: ProfileFlags,
    #[command(flatten)]
    several: SeveralFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    routes: RouteFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several models")]
struct SeveralFlags {
    /// Also serve the models in this folder and below it; may be given several times
    #[arg(long, value_name = "DIR", action = ArgAction::Append)]
    models_dir: Vec<PathBuf>,
    /// An INI file with each model's flags and aliases, in llama-server's form
    #[arg(long, value_name = "FILE")]
    models_preset: Option<PathBuf>,
    /// The most models that are loaded at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 4)]
    models_max: usize,
    /// The most that loaded models' weights take [default: what the memory budget holds]
    #[arg(long, value_name = "MB", value_parser = RangedU64ValueParser::<u64>::new().range(1..1 << 40))]
    models_memory: Option<u64>,
    /// Load a model only when /models/load says so
    #[arg(long, overrides_with = "models_autoload")]
    no_models_autoload: bool,
    #[arg(long, hide = true)]
    models_autoload: bool,
    /// Let requests download models and delete those that ingle has downloaded, through Ollama's API
    #[arg(long)]
    manage_models: bool,
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it must be as in language=de")
}

/// If the named model at `path` is the cache's newest revision, says when it no longer is. It is not replaced, since
/// its adapters, draft model and flags were chosen for this one.
fn watch_for_pulls(path: &Path) {
    let Ok(catalog) = Catalog::from_env() else { return };
    let is_served = |entry: &Entry| entry.is_in_hub_cache() && entry.weights == path;
    let Some(served) = catalog.list().into_iter().flatten().find(is_served) else { return };
    thread::spawn(move || {
        let is_newer = |entry: &Entry| entry.name == served.name && entry.path != served.path;
        while !catalog.list().is_ok_and(|models| models.iter().any(is_newer)) {
            thread::sleep(Duration::from_secs(2));
        }
        note(format_args!("A new revision of {} has been pulled. Start the server again to serve it.", served.name));
    });
}

impl Serve {
    fn given_models(&self) -> Vec<&PathBuf> {
        let mut given = Vec::new();
        for model in self.names.iter().chain(&self.model).chain(&self.hf_repo) {
            if !given.contains(&model) {
                given.push(model);
            }
        }
        given
    }

    /// The catalog, unless only the models that are named are served.
    fn catalog(&self) -> anyhow::Result<Option<Catalog>> {
        let SeveralFlags { models_dir, models_preset, manage_models, .. } = &self.several;
        for folder in models_dir {
            folder.read_dir().map_err(|error| anyhow!("--models-dir {} cannot be read: {error}.", folder.display()))?;
        }
        if !self.given_models().is_empty() && models_dir.is_empty() && models_preset.is_none() && !manage_models {
            return Ok(None);
        }
        Ok(Some(Catalog::from_env()?.with_folders(models_dir.clone())))
    }

    /// The models that the command line names, after any download.
    fn named(&self, settings: &Settings, has_catalog: bool) -> anyhow::Result<Vec<Named>> {
        let given = self.given_models();
        let options = &settings.profile.options;
        let has_companions = options.draft.is_some() || options.projector.is_some() || !options.adapters.is_empty();
        if has_companions && (has_catalog || given.len() != 1) {
            let rule = "A draft model, a projector or an adapter belongs to one model.";
            return Err(usage_error(format!(
                "{rule} Name that model alone, or give it a preset with --models-preset."
            )));
        } else if self.alias.is_some() && given.len() != 1 {
            return Err(usage_error("--alias is for one MODEL. Name that alone, or give aliases in --models-preset."));
        }

        let mut named: Vec<Named> = Vec::new();
        for model in given.iter().copied().chain(&self.speech_model) {
            let mut next = settings.named(model)?;
            if let Some(alias) = self.alias.as_ref().filter(|_| named.is_empty()) {
                next.aliases.push(std::mem::replace(&mut next.name, alias.clone()));
            }
            let Target::Path(path) = &next.target else { continue };
            let is_speech = ingle::is_speech_model(path);
            if named.len() == given.len() {
                ensure!(is_speech, "{} is not a speech model. Name a Whisper, such as openai/whisper-base.", next.name);
            } else if is_speech && self.speech_model.is_some() {
                return Err(usage_error(
                    "MODEL is a speech model too. Name a chat model there, or drop --speech-model.",
                ));
            }
            if named.iter().any(|earlier| earlier.name == next.name) {
                let advice = "Give each a name of its own in --models-preset";
                return Err(usage_error(format!("Two of the models would be called {}. {advice}.", next.name)));
            }
            if is_speech && (has_catalog || given.len() > 1 || self.speech_model.is_some()) {
                next.profile = Ok(settings.for_speech());
            }
            watch_for_pulls(path);
            named.push(next);
        }
        Ok(named)
    }

    pub fn run(self, line: CommandLine) -> anyhow::Result<()> {
        let host = self.host.trim_matches(['[', ']']);
        let port = self.port;
        let access = self.access.access(host, &self.routes)?;
        let listener = TcpListener::bind((host, port)).map_err(|error| {
            anyhow!("Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.")
        })?;
        let catalog = self.catalog()?;
        let has_catalog = catalog.is_some();
        let (settings, presets) = match self.several.models_preset.as_ref().zip(catalog.as_ref()) {
            Some((path, catalog)) => presets::read(path, line, catalog)?,
            None => (self.profile.read()?, Vec::new()),
        };
        let mut named = self.named(&settings, has_catalog)?;
        let mut titles = Vec::from_iter(named.iter().map(|model| model.name.clone()));
        let preloaded =
            Vec::from_iter(presets.iter().filter(|one| one.loads_at_start).map(|one| one.model.name.clone()));
        named.extend(presets.into_iter().map(|preset| preset.model));

        let allowance = Allowance::set_aside(&Budget::host());
        let several = &self.several;
        let shelf = Shelf {
            named,
            catalog,
            profile: settings.profile.clone(),
            max_bytes: several.models_memory.map(|megabytes| megabytes * 1_000_000),
            max_count: Some(several.models_max).filter(|&count| count > 0),
            loads_only_when_told: several.no_models_autoload,
            is_managed_by_requests: several.manage_models,
        };
        let models = Models::new(shelf, ChatOptions { prefill_assistant: self.prefill_assistant });
        let mut budget = format!("The memory budget is {}", DecimalBytes(Budget::host().total() as u64));
        for name in &titles {
            let room = settings.load(&models, name)?.and_then(|served| served.model.room());
            if let Some(tokens) = room.filter(|_| self.given_models().len() == 1) {
                budget += &format!(", with room for {} tokens in the KV cache", HumanCount(tokens as u64));
            }
        }
        for name in preloaded {
            if let Err(error) = models.load_now(&name) {
                tracing::warn!("The preset [{name}] was not loaded. {error}");
            }
        }
        if has_catalog {
            titles.push(match models.count()? {
                0 => "this machine's models (none yet: fetch one with `ingle pull`)".into(),
                count => format!("this machine's models ({count})"),
            });
        }
        let title = titles.join(" and ");
        let parallel = self.profile.parallel();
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
