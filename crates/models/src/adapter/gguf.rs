//! An adapter as llama.cpp's converter writes it: `NAME.lora_a` and `NAME.lora_b`, already in GGUF's arrangement.

use std::collections::BTreeMap;

use super::{Update, Updates};
use crate::{Fault, Source};

pub struct Contents {
    architecture: String,
    updates: Updates,
}

impl Contents {
    pub fn new(Source { metadata, tensors, .. }: Source) -> Result<Self, Fault> {
        if metadata.optional("general.type")? != Some("adapter") {
            return Err(Fault::NotAdapter("its general.type is not \"adapter\""));
        }
        let kind: &str = metadata.require("adapter.type")?;
        if kind != "lora" {
            return Err(Fault::Unsupported(format!("adapter.type = {kind:?}")));
        } else if metadata.get("adapter.alora.invocation_tokens").is_some() {
            return Err(Fault::Unsupported("activated LoRA (adapter.alora.invocation_tokens)".into()));
        }
        let alpha = metadata.optional::<f32>("adapter.lora.alpha")?.unwrap_or(0.0);
        if !alpha.is_finite() {
            return Err(Fault::bad_value("adapter.lora.alpha", alpha, "a finite number"));
        }
        let mut pairs: BTreeMap<String, [Option<_>; 2]> = BTreeMap::new();
        for weight in tensors.into_iter().map(|tensor| tensor.weight) {
            let (name, side) = match weight.name.rsplit_once('.') {
                Some((name, "lora_a")) => (name.to_owned(), 0),
                Some((name, "lora_b")) => (name.to_owned(), 1),
                _ => return Err(Fault::Unsupported(format!("replacing the whole tensor {}", weight.name))),
            };
            pairs.entry(name).or_default()[side] = Some(weight);
        }
        let mut updates = Updates::new();
        for (name, [down, up]) in pairs {
            let down = down.ok_or_else(|| Fault::MissingTensor(format!("{name}.lora_a")))?;
            let up = up.ok_or_else(|| Fault::MissingTensor(format!("{name}.lora_b")))?;
            // An alpha of 0 says that the matrices are scaled already.
            let factor = if alpha == 0.0 { 1.0 } else { alpha / up.columns as f32 };
            updates.insert(name, Update { down, up, factor });
        }
        Ok(Self { architecture: metadata.require::<&str>("general.architecture")?.into(), updates })
    }

    pub fn updates(&self, base: &Source) -> Result<Updates, Fault> {
        let (theirs, ours) = (&self.architecture, base.metadata.require::<&str>("general.architecture")?);
        if theirs != ours {
            return Err(Fault::OtherModel(format!("its architecture is {theirs}, but this model's is {ours}")));
        }
        Ok(self.updates.clone())
    }
}
