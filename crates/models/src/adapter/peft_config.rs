//! What `adapter_config.json` says about the scale of each update, and what it asks for that is not plain LoRA.

use regex_lite::Regex;
use serde_json::Value;

use crate::{ModelError, folder::Config};

/// Keys that change the computation when they are set, and what people call that.
const VARIANTS: [(&str, &str); 10] = [
    ("use_dora", "DoRA"),
    ("modules_to_save", "replacing whole modules"),
    ("trainable_token_indices", "replacing tokens' embeddings"),
    ("lora_bias", "a bias in LoRA"),
    ("layer_replication", "repeating layers"),
    ("alora_invocation_tokens", "activated LoRA"),
    ("use_qalora", "QA-LoRA"),
    ("use_bdlora", "BD-LoRA"),
    ("arrow_config", "Arrow routing"),
    ("kasa_config", "KaSA"),
];
/// The values of `init_lora_weights` that leave the base model's weights alone. PiSSA, OLoRA and LoftQ do not.
const PLAIN_INITS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

pub struct Settings {
    alpha: f64,
    /// The entries of `alpha_pattern`. The first that matches a module gives its alpha.
    alphas: Vec<(Regex, f64)>,
    use_rslora: bool,
    /// The ends of the names of bare parameters that are adapted, in place of their modules.
    parameters: Vec<String>,
    /// The version of PEFT that wrote the config, part by part. It is empty for old ones.
    pub release: Vec<u32>,
}

impl Settings {
    pub fn new(config: Config) -> Result<Self, ModelError> {
        config.require("peft_type", &"LORA".into())?;
        let is_set = |value: &Value| *value != false && value.as_array().is_none_or(|list| !list.is_empty());
        if let Some((key, name)) = VARIANTS.iter().find(|(key, _)| config.get(key).is_some_and(is_set)) {
            return Err(ModelError::Unsupported(format!("{name} ({key})")));
        }
        if let Some(init) = config.get("init_lora_weights").and_then(Value::as_str)
            && !PLAIN_INITS.contains(&init.to_lowercase().as_str())
        {
            return Err(ModelError::Unsupported(format!("changing the base model (init_lora_weights = {init:?})")));
        }
        let mut alphas = Vec::new();
        if let Some(patterns) = config.section("alpha_pattern")? {
            for pattern in patterns.0.as_object().into_iter().flat_map(|patterns| patterns.keys()) {
                let regex = Regex::new(&format!(r"^(?:.*\.)?(?:{pattern})$")).map_err(|_| {
                    ModelError::bad_value("a key of alpha_pattern", pattern, "a regular expression without look-around")
                })?;
                alphas.push((regex, alpha(patterns, pattern)?));
            }
        }
        let parameters = config.get("target_parameters").and_then(Value::as_array).into_iter().flatten();
        let release = config.text("peft_version")?.unwrap_or_default().split('.').map_while(|part| part.parse().ok());
        Ok(Self {
            alpha: alpha(config, "lora_alpha")?,
            alphas,
            use_rslora: config.flag("use_rslora")?.unwrap_or(false),
            parameters: parameters.filter_map(Value::as_str).map(|name| format!(".{name}")).collect(),
            release: release.collect(),
        })
    }

    /// What multiplies the update to `module`. Its rank is that of its matrices, whatever `rank_pattern` says.
    pub fn factor(&self, module: &str, rank: usize) -> f32 {
        let parameter = format!("{module}.weight");
        let is_bare = self.parameters.iter().any(|end| format!(".{parameter}").ends_with(end));
        let key = if is_bare { &parameter } else { module };
        let alpha = self.alphas.iter().find(|(pattern, _)| pattern.is_match(key)).map_or(self.alpha, |(_, own)| *own);
        (alpha / if self.use_rslora { (rank as f64).sqrt() } else { rank as f64 }) as f32
    }
}

fn alpha(config: Config, key: &str) -> Result<f64, ModelError> {
    let alpha = config.optional_number(key)?.filter(|&alpha| (alpha as f32).is_finite());
    alpha.ok_or_else(|| ModelError::bad_value(key, "missing or too large", "a number"))
}
