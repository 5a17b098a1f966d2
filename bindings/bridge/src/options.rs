//! The options for loading a model and for a reply, under the names of the `ingle` crate's fields.

use std::path::PathBuf;

use ingle::{CacheType, Constraint, GpuLayers, LoadOptions, Pooling, ReplyOptions, Stage};
use serde_json::Value;

use crate::{
    Error, ErrorKind,
    fields::{self, Fields, Given, JsonText, Read, set},
};

pub const POOLINGS: [(&str, Pooling); 4] =
    [("mean", Pooling::Mean), ("cls", Pooling::Cls), ("last", Pooling::Last), ("rank", Pooling::Rank)];

pub fn load(options: Value) -> Result<LoadOptions, Error> {
    fields::options(options, |fields| {
        let mut load = device_options(fields)?;
        set!(fields, load, context, batch, parallel, checkpoints, adapters, draft, cpu_moe_layers);
        set!(fields, load, projector, text_only, image_max_tokens, pooling, chat_template);
        load.template_arguments = fields.take("template_arguments")?.map(|JsonText(text)| text);
        Ok(load)
    })
}

/// Reads the options for threads, devices and the KV cache, which a speech model takes too.
pub fn device_options(fields: &mut Fields) -> Result<LoadOptions, Error> {
    let mut load = LoadOptions::default();
    set!(fields, load, threads, devices, gpu_layers, tensor_split, cache_keys, cache_values);
    Ok(load)
}

/// Refuses any option, for a call that has none yet.
pub fn no_options(options: Value) -> Result<(), Error> {
    fields::options(options, |_| Ok(()))
}

/// Changes a model's own `reply` options by those that are given.
pub fn reply(fields: &mut Fields, mut reply: ReplyOptions) -> Result<ReplyOptions, Error> {
    let sampling = &mut reply.sampling;
    set!(fields, sampling, seed, order, temperature, dynatemp_range, dynatemp_exponent);
    set!(fields, sampling, top_k, top_p, min_p, typical_p, top_n_sigma, xtc_probability, xtc_threshold);
    set!(fields, sampling, repeat_penalty, frequency_penalty, presence_penalty, repeat_last_n);
    set!(fields, sampling, dry_multiplier, dry_base, dry_allowed_length, dry_last_n, dry_sequence_breakers);
    set!(fields, sampling, mirostat, mirostat_tau, mirostat_eta);
    if let Some(biases) = fields.take::<Given>("logit_bias")? {
        sampling.logit_bias = biases.entries()?.map(bias).collect::<Result<_, _>>()?;
    }
    set!(fields, reply, max_tokens, stop, ignore_eos, keep, logprobs);
    fields.set("beams", &mut reply.beams.count)?;
    set!(fields, reply.beams, length_penalty);
    reply.constraint = constraint(fields)?;
    Ok(reply)
}

/// Reads one entry of `logit_bias`. JSON has no −∞, so `false` bans a token.
fn bias((token, bias): (String, Given)) -> Result<(u32, f32), Error> {
    let invalid =
        |_| Error::new(ErrorKind::Setting, format!("\"logit_bias\" has the key \"{token}\", which is no token's id."));
    Ok((token.parse().map_err(invalid)?, if bias.value == false { f32::NEG_INFINITY } else { bias.read()? }))
}

fn constraint(fields: &mut Fields) -> Result<Option<Constraint>, Error> {
    let constraint =
        match (fields.take::<String>("grammar")?, fields.take::<String>("regex")?, fields.take("json_schema")?) {
            (None, None, None) => return Ok(None),
            (Some(grammar), None, None) => Constraint::gbnf(&grammar),
            (None, Some(pattern), None) => Constraint::regex(&pattern),
            (None, None, Some(JsonText(schema))) => Constraint::relaxed_json_schema(&schema),
            _ => return Err(Error::new(ErrorKind::Setting, "Give only one of grammar, regex and json_schema.")),
        };
    Ok(Some(constraint?))
}

/// An adapter, with its scale.
impl Read for (PathBuf, f32) {
    fn read(given: Given) -> Result<Self, Error> {
        if given.value.is_string() {
            return Ok((given.read()?, 1.0));
        }
        given.fields(|fields| Ok((fields.require("path")?, fields.take("scale")?.unwrap_or(1.0))))
    }
}

impl Read for CacheType {
    fn read(given: Given) -> Result<Self, Error> {
        given.choose(&[("f16", Self::F16), ("q8_0", Self::Q8_0), ("q4_0", Self::Q4_0)])
    }
}

impl Read for Pooling {
    fn read(given: Given) -> Result<Self, Error> {
        given.choose(&POOLINGS)
    }
}

impl Read for GpuLayers {
    fn read(given: Given) -> Result<Self, Error> {
        if given.value.is_number() {
            return given.read().map(Self::Last);
        }
        given.choose(&[("auto", Self::Auto), ("all", Self::All)])
    }
}

impl Read for Stage {
    fn read(given: Given) -> Result<Self, Error> {
        given.read::<String>()?.parse::<Self>().map_err(|error| Error::new(ErrorKind::Setting, error))
    }
}
