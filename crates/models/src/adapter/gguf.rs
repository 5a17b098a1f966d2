//! An adapter as llama.cpp's converter writes it: `NAME.lora_a` and `NAME.lora_b`, already in GGUF's arrangement.

use std::collections::BTreeMap;

use ingle_graph::Weight;

use super::{LoraPair, Update, Updates};
use crate::{ModelError, Source};

/// The contents of an adapter's GGUF file.
pub struct Contents {
    architecture: String,
    updates: Updates,
}

impl Contents {
    pub fn new(Source { metadata, tensors, .. }: Source) -> Result<Self, ModelError> {
        if metadata.optional("general.type")? != Some("adapter") {
            return Err(ModelError::NotAdapter("its general.type is not \"adapter\""));
        }
        let kind: &str = metadata.require("adapter.type")?;
        if kind != "lora" {
            return Err(ModelError::Unsupported(format!("adapter.type = {kind:?}")));
        } else if metadata.get("adapter.alora.invocation_tokens").is_some() {
            return Err(ModelError::Unsupported("activated LoRA (adapter.alora.invocation_tokens)".into()));
        }
        let alpha = metadata.optional::<f32>("adapter.lora.alpha")?.unwrap_or(0.0);
        if !alpha.is_finite() {
            return Err(ModelError::bad_value("adapter.lora.alpha", alpha, "a finite number"));
        }
        let mut pairs: BTreeMap<String, LoraPair<Option<Weight>>> = BTreeMap::new();
        for weight in tensors.into_iter().map(|tensor| tensor.weight) {
            let slot = match weight.name.rsplit_once('.') {
                Some((name, "lora_a")) => &mut pairs.entry(name.to_owned()).or_default().lora_a,
                Some((name, "lora_b")) => &mut pairs.entry(name.to_owned()).or_default().lora_b,
                _ => return Err(ModelError::Unsupported(format!("replacing the whole tensor {}", weight.name))),
            };
            *slot = Some(weight);
        }
        let mut updates = Updates::new();
        for (name, LoraPair { lora_a, lora_b }) in pairs {
            let lora_a = lora_a.ok_or_else(|| ModelError::MissingTensor(format!("{name}.lora_a")))?;
            let lora_b = lora_b.ok_or_else(|| ModelError::MissingTensor(format!("{name}.lora_b")))?;
            // An alpha of 0 says that the matrices are scaled already.
            let factor = if alpha == 0.0 { 1.0 } else { alpha / lora_b.columns as f32 };
            updates.insert(name, Update { lora_a, lora_b, factor });
        }
        Ok(Self { architecture: metadata.require::<&str>("general.architecture")?.into(), updates })
    }

    pub fn updates(&self, base: &Source) -> Result<Updates, ModelError> {
        let theirs = &self.architecture;
        let ours = base.metadata.require::<&str>("general.architecture")?;
        if theirs != ours {
            return Err(ModelError::OtherModel(format!("its architecture is {theirs}, but this model's is {ours}")));
        }
        Ok(self.updates.clone())
    }
}
