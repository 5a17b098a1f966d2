//! The flags that say how a served model is loaded and answers. `launch`, `batch` and presets have them too.

use std::{path::Path, sync::Arc, time::Duration};

use ingle::{LoadOptions, memory::Budget};
use ingle_server::{Access, Allowance, ChatOptions, LoadError, Models, Named, Profile, Served, Server, Shelf, Target};

use crate::{
    commands::{embed::PoolingFlag, show::find},
    flags::{LoadFlags, fetch_from_library, locate_whole, positive},
    generation::{Overrides, ReplyFlags},
    input::unescape,
    template::TemplateFlags,
    vision::VisionFlags,
};

pub const DEFAULT_QUEUE: usize = 256;

#[derive(clap::Args)]
pub struct ProfileFlags {
    /// Replies that are generated in one batch, all sharing the context; -1 for the default [default: 64] (-np)
    #[arg(long, alias = "np", value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..=1024))]
    parallel: Option<i64>,
    /// Unload a model that has had no request for this long; -1 for never. The next request loads it again
    #[arg(long, value_name = "SECONDS", default_value_t = -1, allow_negative_numbers = true)]
    sleep_idle_seconds: i64,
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
    reply: ReplyFlags,
    #[command(flatten)]
    vision: VisionFlags,
    #[command(flatten)]
    template: TemplateFlags,
}

/// A profile, and the flags to blame if a model refuses its overrides.
pub struct Settings {
    pub profile: Arc<Profile>,
    overrides: Overrides,
}

impl ProfileFlags {
    pub fn parallel(&self) -> usize {
        positive(self.parallel).unwrap_or(64)
    }

    pub fn read(&self) -> anyhow::Result<Settings> {
        let mut options = self.load.options()?;
        self.vision.apply(&mut options);
        self.template.apply(&mut options)?;
        options.parallel = positive(self.parallel);
        options.pooling = self.pooling.pooling;
        let mut overrides = self.reply.read(unescape)?;
        overrides.fields.reasoning_budget = self.template.reasoning_budget().map(|budget| budget as i128);
        if self.no_cache_prompt {
            overrides.fields.cache_prompt = Some(false);
        }
        let profile = Profile {
            options,
            overrides: overrides.fields.clone(),
            reasoning_format: self.template.reasoning_format,
            idle_limit: positive(Some(self.sleep_idle_seconds)).map(|seconds| Duration::from_secs(seconds as u64)),
            is_pinned: false,
        };
        Ok(Settings { profile: profile.into(), overrides })
    }

    /// A server of the one text model that was `given`, which is loaded. Any program on this machine may call it.
    pub fn server_of(&self, given: &Path) -> anyhow::Result<(Server, Arc<Served>)> {
        let settings = self.read()?;
        fetch_from_library(given)?;
        let named = settings.named(given)?;
        let name = named.name.clone();
        let allowance = Allowance::set_aside(&Budget::host());
        let models = Models::new(Shelf { named: vec![named], ..Shelf::default() }, ChatOptions::default());
        let served = settings.load(&models, &name)?;
        let served = served.ok_or_else(|| anyhow::anyhow!("{name} is a speech model. Name one that takes text."))?;
        let access = Access::default();
        let parallel = self.parallel();
        Ok((Server { models, allowance, access, parallel, queue: DEFAULT_QUEUE, form_defaults: Vec::new() }, served))
    }
}

impl Settings {
    /// The model that was `given`, after any download. It is called by a path's last part, or else as it was given.
    pub fn named(&self, given: &Path) -> anyhow::Result<Named> {
        let path = locate_whole(given, &self.profile.options)?;
        let name = given.file_name().filter(|_| given.exists()).unwrap_or(given.as_os_str()).to_string_lossy();
        let aliases = if given.exists() {
            Vec::from_iter(name.strip_suffix(".gguf").map(String::from))
        } else {
            let listed = find(given).ok().filter(|entry| entry.weights == path || entry.path == path);
            listed.map(|entry| [vec![entry.name], entry.aliases].concat()).unwrap_or_default()
        };
        let name = name.into();
        Ok(Named { name, aliases, target: Target::Path(path), profile: Ok(self.profile.clone()) })
    }

    /// The settings of a speech model that is served beside text models, without what is meant for those.
    pub fn for_speech(&self) -> Arc<Profile> {
        let mut profile = Profile::clone(&self.profile);
        let defaults = LoadOptions::default();
        let options = &mut profile.options;
        options.metadata_overrides = defaults.metadata_overrides;
        options.rope = defaults.rope;
        options.cpu_tensors = defaults.cpu_tensors;
        options.adapters = defaults.adapters;
        options.draft = defaults.draft;
        options.cache_keys = defaults.cache_keys;
        options.cache_values = defaults.cache_values;
        Arc::new(Profile { is_pinned: true, ..profile })
    }

    /// Loads a model that has these settings. It is returned if it is a text model.
    pub fn load(&self, models: &Models, name: &str) -> anyhow::Result<Option<Arc<Served>>> {
        models.load_now(name).map_err(|error| match error {
            LoadError::Override(error) => self.overrides.blame(error),
            other => other.into(),
        })
    }
}
