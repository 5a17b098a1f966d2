//! The flags that steer a reply, in llama.cpp's spelling and meaning. Most are the fields of [`ReplyOverrides`].

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, builder::RangedU64ValueParser};
use ingle::{ErrorKind, Model, OverrideError, PromptCache, ReplyOptions, ReplyOverrides};

use crate::{
    input::{Prompt, read_file, unescape},
    usage::usage_error,
};

/// The flags that `chat`, `complete` and `serve` share.
#[derive(Args)]
pub struct ReplyFlags {
    #[command(flatten)]
    overrides: ReplyOverrides,
    /// A file with the GBNF grammar
    #[arg(long, value_name = "FILE", group = "constraint", help_heading = "Constraints")]
    grammar_file: Option<PathBuf>,
    /// A file with the JSON Schema (-jf)
    #[arg(long, alias = "jf", value_name = "FILE", group = "constraint", help_heading = "Constraints")]
    json_schema_file: Option<PathBuf>,
}

/// Overrides that are checked as far as they can be without a model.
pub struct Overrides {
    pub fields: ReplyOverrides,
    /// The file that the constraint was read from.
    constraint_file: Option<PathBuf>,
}

impl ReplyFlags {
    /// Reads the files that the flags name, and expands escapes in their texts with `expand`.
    pub fn read(&self, expand: impl Fn(&str) -> String) -> anyhow::Result<Overrides> {
        let mut fields = self.overrides.clone();
        fields.n_predict = fields.n_predict.filter(|&limit| limit >= 0);
        for text in fields.stop.iter_mut().chain(&mut fields.grammar_trigger).flatten() {
            *text = expand(text);
        }
        if let Some(breakers) = &mut fields.dry_sequence_breakers {
            let after_none = breakers.rsplit(|breaker| breaker == "none").next().unwrap_or_default();
            *breakers = after_none.iter().map(|breaker| unescape(breaker)).collect();
        }
        if let Some(path) = &self.grammar_file {
            fields.grammar = Some(read_file(path)?);
        }
        if let Some(path) = &self.json_schema_file {
            fields.json_schema = Some(read_file(path)?.into());
        }
        fields.check().map_err(blame_flag)?;
        Ok(Overrides { fields, constraint_file: self.grammar_file.clone().or(self.json_schema_file.clone()) })
    }
}

impl Overrides {
    /// The options that `model` recommends, with the overrides laid over them.
    pub fn options(&self, model: &Model) -> anyhow::Result<ReplyOptions> {
        self.fields.apply(model.reply_options(), model.tokenizer()).map_err(|error| self.blame(error))
    }

    /// The error that names the flag or the file for a refused field.
    pub fn blame(&self, error: OverrideError) -> anyhow::Error {
        match (error.kind, &self.constraint_file) {
            (ErrorKind::Constraint, Some(path)) => anyhow!("{}: {}", path.display(), error.message),
            (ErrorKind::Constraint, None) => anyhow!(error.message),
            _ => blame_flag(error),
        }
    }
}

/// The usage error that names the flag for a refused field.
fn blame_flag(OverrideError { field, message, .. }: OverrideError) -> anyhow::Error {
    let flags = ReplyOverrides::augment_args(clap::Command::default());
    let flag = flags.get_arguments().find(|flag| flag.get_id() == &field).and_then(|flag| flag.get_long());
    usage_error(format!("--{}: {message}", flag.unwrap_or(&field)))
}

/// The flags of `chat` and `complete`.
#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct GenerationFlags {
    /// When a completion fills the context, keep this many of the prompt's tokens; -1 for all
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    keep: i128,
    /// End a completion when the context is full, as -n -2 does
    #[arg(long, overrides_with = "context_shift")]
    no_context_shift: bool,
    #[arg(long, hide = true)]
    context_shift: bool,
    /// In place of the text, print a line of JSON for each token, with its log probability and N alternatives
    #[arg(long, alias = "n-probs", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(0..=256))]
    logprobs: Option<usize>,
    /// Print the lines of --logprobs for the prompt's tokens too
    #[arg(long)]
    prompt_logprobs: bool,
    /// Keep the prompt's KV cache in this file, and reuse as much of it as matches
    #[arg(long, value_name = "FILE")]
    prompt_cache: Option<PathBuf>,
    /// Keep the reply in the prompt cache too
    #[arg(long, requires = "prompt_cache")]
    prompt_cache_all: bool,
    /// Read the prompt cache, but leave it as it is
    #[arg(long, requires = "prompt_cache")]
    prompt_cache_ro: bool,
    #[command(flatten)]
    reply: ReplyFlags,
}

impl GenerationFlags {
    /// Checks the flags, then loads the model with `load`, and gives it with the options for its replies.
    pub fn load(
        &self,
        prompt: &Prompt,
        load: impl FnOnce() -> anyhow::Result<Model>,
    ) -> anyhow::Result<(Model, ReplyOptions)> {
        let mut overrides = self.reply.read(|text| prompt.unescaped(text))?;
        let fields = &mut overrides.fields;
        if self.reply.overrides.n_predict != Some(-2) && !self.no_context_shift {
            fields.keep = Some(self.keep.max(-1));
        }
        if self.prompt_logprobs {
            fields.prompt_logprobs = Some(self.logprobs.unwrap_or(0));
        }
        fields.logprobs = self.logprobs.or(fields.prompt_logprobs);

        let model = load()?;
        let mut options = overrides.options(&model)?;
        options.prompt_cache = self.prompt_cache.as_ref().map(|path| {
            let mut cache = PromptCache::new(path);
            cache.with_reply = self.prompt_cache_all;
            cache.read_only = self.prompt_cache_ro;
            cache
        });
        Ok((model, options))
    }
}
