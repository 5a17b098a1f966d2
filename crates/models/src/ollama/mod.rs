//! Reads the GGUF files that Ollama's own converter writes as if llama.cpp's had written them.
//!
//! They have other names for some architectures, keys and tensors, leave out settings that Ollama's engine has built in,
//! and hold the vision tower in the model's file. A file that has none of those marks is left as it is.

mod text;
mod tokenizer;
mod vision;

use ingle_gguf::{Array, Value};

pub use self::{
    text::text_model,
    vision::{has_tower, projector},
};
use crate::Source;

/// What the names of the towers' tensors start with.
const TOWERS: [&str; 4] = ["v.", "mm.", "a.", "model.vision_tower."];

fn is_of_tower(name: &str) -> bool {
    TOWERS.iter().any(|prefix| name.starts_with(prefix))
}

/// A source that is being translated. Its keys are named without the architecture.
struct Draft {
    source: Source,
    prefix: String,
}

impl Draft {
    fn new(source: Source) -> Self {
        Self { prefix: source.architecture().into(), source }
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.prefix)
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.source.metadata.get(&self.key(key))
    }

    fn size(&self, key: &str) -> Option<usize> {
        self.source.metadata.optional(&self.key(key)).ok().flatten()
    }

    /// A key's list of whole numbers.
    fn sizes(&self, key: &str) -> Option<Vec<usize>> {
        match self.get(key)? {
            Value::Array(Array::U32(list)) => Some(list.iter().map(|&size| size as usize).collect()),
            Value::Array(Array::I32(list)) => list.iter().map(|&size| size.try_into().ok()).collect(),
            _ => None,
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.source.metadata.set(self.key(key), value);
    }

    fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    fn remove(&mut self, key: &str) -> Option<Value> {
        self.source.metadata.remove(&self.key(key))
    }

    /// Moves a key's value to another key, unless that has one.
    fn rename_key(&mut self, old: &str, new: &str) {
        if let Some(value) = self.remove(old) {
            self.set_default(new, value);
        }
    }

    /// Moves every key under `new`, as another architecture or a tower has them.
    fn rename_prefix(&mut self, new: &str) {
        let old = self.key("");
        let keys = self.source.metadata.iter().filter_map(|(key, _)| key.strip_prefix(&old).map(String::from));
        for key in Vec::from_iter(keys) {
            if let Some(value) = self.remove(&key) {
                self.source.metadata.set(format!("{new}.{key}"), value);
            }
        }
        self.prefix = new.into();
    }

    fn rename_architecture(&mut self, name: &str) {
        self.rename_prefix(name);
        self.source.metadata.set("general.architecture", name);
    }

    /// The shape of the first tensor whose name ends with `ending`.
    fn shape(&self, ending: &str) -> Option<&[usize]> {
        self.source.tensors.iter().find(|tensor| tensor.weight.name.ends_with(ending)).map(|tensor| &tensor.shape[..])
    }

    fn rows(&self, ending: &str) -> Option<u32> {
        self.shape(ending)?.get(1).and_then(|&rows| rows.try_into().ok())
    }

    /// Replaces whole parts of tensors' names, between dots, by the first of `renames` that each name has.
    fn rename_tensors(&mut self, renames: &[(&str, &str)]) {
        for tensor in &mut self.source.tensors {
            let dotted = format!(".{}.", tensor.weight.name);
            let renamed = renames.iter().find_map(|(old, new)| {
                let (before, after) = dotted.split_once(&format!(".{old}."))?;
                Some(format!("{before}.{new}.{after}"))
            });
            if let Some(name) = renamed {
                tensor.weight.name = name.trim_matches('.').into();
            }
        }
    }
}
