//! The flags that put other settings in place of a model's own.

use clap::{ArgAction, Args};
use ingle::{LoadOptions, RopeScaling, gguf::Value};

#[derive(Args)]
#[command(next_help_heading = "In place of the model's own settings")]
pub struct OverrideFlags {
    /// A GGUF key's value, whose TYPE is int, float, bool or str; may be given several times, or as a list with commas
    #[arg(long, value_name = "KEY=TYPE:VALUE", action = ArgAction::Append, value_parser = key_values)]
    override_kv: Vec<KeyValues>,
    /// How RoPE is stretched over a longer context: none, linear or yarn
    #[arg(long, value_name = "KIND", value_parser = scaling)]
    rope_scaling: Option<RopeScaling>,
    /// Stretch the context to N times its length
    #[arg(long, value_name = "N", overrides_with = "rope_freq_scale")]
    rope_scale: Option<f32>,
    /// Stretch the context to 1/N times its length
    #[arg(long, value_name = "N")]
    rope_freq_scale: Option<f32>,
    /// The base of RoPE's frequencies
    #[arg(long, value_name = "N")]
    rope_freq_base: Option<f32>,
    /// The context that YaRN takes the model to have been trained on
    #[arg(long, value_name = "N")]
    yarn_orig_ctx: Option<usize>,
    /// How far YaRN leaves high frequencies unscaled, from 0 to 1
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    yarn_ext_factor: Option<f32>,
    /// Multiply rotated queries and keys by N
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    yarn_attn_factor: Option<f32>,
    /// YaRN leaves a frequency unscaled that rotates more than N times in the original context
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    yarn_beta_fast: Option<f32>,
    /// YaRN fully scales a frequency that rotates less than N times in the original context
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    yarn_beta_slow: Option<f32>,
}

type KeyValues = Vec<(String, Value)>;

fn scaling(text: &str) -> Result<RopeScaling, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(RopeScaling::None),
        "linear" => Ok(RopeScaling::Linear),
        "yarn" => Ok(RopeScaling::Yarn),
        _ => Err("it must be none, linear or yarn"),
    }
}

/// The parts of `KEY=TYPE:VALUE`.
struct Parts<'a> {
    key: &'a str,
    kind: &'a str,
    value: &'a str,
}

fn parts(text: &str) -> Option<Parts<'_>> {
    let (key, rest) = text.trim_start().split_once('=')?;
    let (kind, value) = rest.split_once(':')?;
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
    if is_name(key) && is_name(kind) { Some(Parts { key, kind, value }) } else { None }
}

/// Parses `--override-kv`. A comma divides two overrides only where another follows it, so a string may have commas of
/// its own.
fn key_values(text: &str) -> Result<KeyValues, String> {
    let mut overrides = Vec::new();
    let mut rest = text;
    while let Some((comma, _)) = rest.match_indices(',').find(|&(comma, _)| parts(&rest[comma + 1..]).is_some()) {
        overrides.push(key_value(&rest[..comma])?);
        rest = &rest[comma + 1..];
    }
    overrides.push(key_value(rest)?);
    Ok(overrides)
}

fn key_value(text: &str) -> Result<(String, Value), String> {
    let Parts { key, kind, value } = parts(text).ok_or("it must be as in tokenizer.ggml.add_bos_token=bool:false")?;
    let parsed = match kind {
        "int" => value.trim().parse().ok().map(Value::Integer),
        "float" => value.trim().parse().ok().map(Value::Float),
        "bool" => value.trim().parse().ok().map(Value::Bool),
        "str" => Some(Value::Text(value.into())),
        _ => return Err(format!("the type of {key} must be int, float, bool or str")),
    };
    Ok((key.into(), parsed.ok_or_else(|| format!("\"{value}\" is no {kind}"))?))
}

impl OverrideFlags {
    /// Sets the overrides in `options`. As in llama.cpp, a frequency or context of 0, and any other of YaRN's numbers
    /// below 0, leave the model's own.
    pub fn apply(&self, options: &mut LoadOptions) {
        let unless_zero = |number: Option<f32>| number.filter(|&number| number != 0.0);
        let unless_negative = |number: Option<f32>| number.filter(|number| !number.is_sign_negative());
        options.metadata_overrides = self.override_kv.concat();
        let rope = &mut options.rope;
        rope.scaling = self.rope_scaling;
        rope.scale = self.rope_scale.or(unless_zero(self.rope_freq_scale).map(f32::recip));
        rope.freq_base = unless_zero(self.rope_freq_base);
        rope.yarn_original_context = self.yarn_orig_ctx.filter(|&tokens| tokens > 0);
        rope.yarn_ext_factor = unless_negative(self.yarn_ext_factor);
        rope.yarn_attn_factor = unless_negative(self.yarn_attn_factor);
        rope.yarn_beta_fast = unless_negative(self.yarn_beta_fast);
        rope.yarn_beta_slow = unless_negative(self.yarn_beta_slow);
    }
}

#[test]
fn a_comma_divides_overrides_but_not_a_string() {
    let expected = [
        ("a.b", Value::Integer(-3)),
        ("c", Value::Text("x, y z".into())),
        ("d", Value::Bool(false)),
        ("e", Value::Float(1e6)),
    ];
    let parsed = key_values("a.b=int:-3,c=str:x, y z, d=bool:false,e=float:1e6").unwrap();
    assert_eq!(parsed, expected.map(|(key, value)| (key.to_owned(), value)));
}
