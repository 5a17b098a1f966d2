//! The flags that steer a reply, in llama.cpp's spelling and meaning.

use std::{ops::RangeInclusive, path::PathBuf};

use anyhow::anyhow;
use clap::{ArgAction, Args, ValueEnum, builder::RangedU64ValueParser};
use ingle::{Beams, Constraint, Model, PromptCache, ReplyOptions, Speculation};

use crate::{
    input::{Prompt, read_file},
    sampling::SamplingFlags,
};

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct GenerationFlags {
    /// The most tokens to generate; -1 for no limit, -2 until the context is full
    #[arg(short, long, alias = "predict", value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    n_predict: i64,
    /// End at this text, and leave it out; may be given several times
    #[arg(long, value_name = "TEXT", action = ArgAction::Append, allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Keep the model from ending its turn
    #[arg(long)]
    ignore_eos: bool,
    /// When a completion fills the context, keep this many of the prompt's tokens; -1 for all
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    keep: i64,
    /// End a completion when the context is full
    #[arg(long, overrides_with = "context_shift")]
    no_context_shift: bool,
    #[arg(long, hide = true)]
    context_shift: bool,
    /// Search for the likeliest reply along this many beams, in place of sampling
    #[arg(long, value_name = "N", default_value_t = Beams::default().count, value_parser = count(1..=64))]
    beams: usize,
    /// Divide a beam's log probability by its length to this power
    #[arg(long, value_name = "X", default_value_t = Beams::default().length_penalty, allow_negative_numbers = true)]
    length_penalty: f32,
    /// In place of the text, print a line of JSON for each token, with its log probability and N alternatives
    #[arg(long, alias = "n-probs", value_name = "N", value_parser = count(0..=256))]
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
    constraint: ConstraintFlags,
    #[command(flatten)]
    speculation: SpeculationFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
}

fn count(range: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

impl GenerationFlags {
    pub fn options(&self, model: &Model, prompt: &Prompt) -> anyhow::Result<ReplyOptions> {
        let mut options = model.reply_options();
        self.sampling.apply(&mut options.sampling, model.tokenizer())?;
        options.max_tokens = self.n_predict.try_into().ok();
        options.stop = self.stop.iter().map(|stop| prompt.unescaped(stop)).collect();
        options.ignore_eos = self.ignore_eos;
        let shifts = self.n_predict != -2 && !self.no_context_shift;
        options.keep = if shifts { Some(self.keep.try_into().unwrap_or(usize::MAX)) } else { None };
        options.beams.count = self.beams;
        options.beams.length_penalty = self.length_penalty;
        options.prompt_logprobs = if self.prompt_logprobs { Some(self.logprobs.unwrap_or(0)) } else { None };
        options.logprobs = self.logprobs.or(options.prompt_logprobs);
        options.prompt_cache = self.prompt_cache.as_ref().map(|path| {
            let mut cache = PromptCache::new(path);
            cache.with_reply = self.prompt_cache_all;
            cache.read_only = self.prompt_cache_ro;
            cache
        });
        options.constraint = self.constraint.read(|text| prompt.unescaped(text))?;
        options.speculation = self.speculation.settings();
        Ok(options)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Constraints")]
pub struct ConstraintFlags {
    /// Write only what this GBNF grammar allows
    #[arg(long, value_name = "GBNF", group = "constraint", allow_hyphen_values = true)]
    grammar: Option<String>,
    /// A file with the GBNF grammar
    #[arg(long, value_name = "FILE", group = "constraint")]
    grammar_file: Option<PathBuf>,
    /// Write JSON that is valid under this JSON Schema; {} allows any
    #[arg(short, long, value_name = "SCHEMA", group = "constraint")]
    json_schema: Option<String>,
    /// A file with the JSON Schema (-jf)
    #[arg(long, alias = "jf", value_name = "FILE", group = "constraint")]
    json_schema_file: Option<PathBuf>,
    /// Write what this regular expression matches from start to end
    #[arg(long, value_name = "PATTERN", group = "constraint", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Leave the text free until this comes, and constrain it from there, this included; may be given several times
    #[arg(long, value_name = "TEXT", requires = "constraint", action = ArgAction::Append, allow_hyphen_values = true)]
    grammar_trigger: Vec<String>,
}

impl ConstraintFlags {
    pub fn read(&self, unescape: impl Fn(&str) -> String) -> anyhow::Result<Option<Constraint>> {
        type Parse = fn(&str) -> Result<Constraint, ingle::Error>;
        let kinds: [(Parse, _, _); 3] = [
            (Constraint::gbnf, &self.grammar, &self.grammar_file),
            (Constraint::relaxed_json_schema, &self.json_schema, &self.json_schema_file),
            (Constraint::regex, &self.regex, &None),
        ];
        for (parse, text, file) in kinds {
            let constraint = match (text, file) {
                (Some(text), _) => parse(text)?,
                (_, Some(path)) => parse(&read_file(path)?).map_err(|error| anyhow!("{}: {error}", path.display()))?,
                _ => continue,
            };
            return Ok(Some(constraint.lazy(self.grammar_trigger.iter().map(|text| unescape(text)).collect())));
        }
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SpecType {
    None,
    #[value(aliases = ["ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"])]
    Ngram,
    #[value(aliases = ["draft-simple", "draft-eagle3", "draft-mtp"])]
    Draft,
}

#[derive(Args)]
#[command(next_help_heading = "Speculative decoding (it changes the speed, and never the text)")]
pub struct SpeculationFlags {
    /// Draft tokens from n-grams in the context, from the model given with -md, or not at all
    #[arg(long, value_name = "TYPES", action = ArgAction::Set, value_delimiter = ',', default_value = "ngram,draft", ignore_case = true)]
    spec_type: Vec<SpecType>,
    /// The most tokens in a draft
    #[arg(long, aliases = ["draft", "draft-n", "spec-draft-n-max"], value_name = "N", default_value_t = Speculation::default().max_tokens, value_parser = count(0..=1024))]
    draft_max: usize,
    /// Draft at least this many tokens, even where it does not seem to pay
    #[arg(long, aliases = ["draft-n-min", "spec-draft-n-min"], value_name = "N", default_value_t = Speculation::default().min_tokens)]
    draft_min: usize,
}

impl SpeculationFlags {
    pub fn settings(&self) -> Speculation {
        let mut settings = Speculation::default();
        settings.ngrams = self.spec_type.contains(&SpecType::Ngram);
        settings.draft_model = self.spec_type.contains(&SpecType::Draft);
        settings.max_tokens = self.draft_max;
        settings.min_tokens = self.draft_min;
        settings
    }
}
