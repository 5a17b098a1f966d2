//! Checked reading of an architecture's keys.

use ingle_gguf::{Array, FromValue, Value};

use super::{MAX_SIZE, Net};
use crate::ModelError;

/// Keys that change the result unless they are 0. An architecture that does not read one refuses it.
const RESULT_CHANGING_KEYS: &[&str] = &[
    "attention.clamp_kqv",
    "attention.indexer.top_k",
    "attention.max_alibi_bias",
    "attention.output_scale",
    "attention.scale",
    "attention.shared_kv_layers",
    "attention.temperature_scale",
    "attention.value_scale",
    "attn_logit_softcapping",
    "embedding_scale",
    "expert_count",
    "final_logit_softcapping",
    "logit_scale",
    "residual_scale",
    "rope.scaling.alpha",
    "rope.scaling.yarn_log_multiplier",
    "router_logit_softcapping",
    "swiglu_clamp_exp",
    "swiglu_clamp_shexp",
];

/// Keys with this prefix say that weights are stored in a rotated basis, into which their inputs must be turned too.
const HADAMARD_PREFIX: &str = "prism.hadamard.";

const LAYER_LIST: &str = "a list with a whole number for each layer";

impl<'a> Net<'a> {
    /// `key` with the architecture before it.
    pub fn full_key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    pub fn optional<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, ModelError> {
        self.asked.borrow_mut().insert(key.into());
        Ok(self.metadata.optional(&self.full_key(key))?)
    }

    /// A key's value, whatever its type.
    pub fn setting(&self, key: &str) -> Option<&'a Value> {
        self.metadata.get(&self.full_key(key))
    }

    pub fn bad_value(&self, key: &str, value: impl ToString, expected: impl ToString) -> ModelError {
        ModelError::bad_value(self.full_key(key), value, expected)
    }

    /// The entries of a key that lists a whole number or a flag for each layer. `None` if it is no list.
    fn layer_list(&self, key: &str) -> Result<Option<Vec<usize>>, ModelError> {
        let Some(Value::Array(list)) = self.setting(key) else { return Ok(None) };
        let entries: Option<Vec<usize>> = match list {
            Array::Bool(list) => Some(list.iter().map(|&flag| flag.into()).collect()),
            Array::U32(list) => Some(list.iter().map(|&number| number as usize).collect()),
            Array::I32(list) => list.iter().map(|&number| number.try_into().ok()).collect(),
            _ => None,
        };
        match entries {
            Some(entries) if !entries.is_empty() && entries.iter().all(|&entry| entry <= MAX_SIZE) => Ok(Some(entries)),
            _ => Err(self.bad_value(key, "another kind of list", LAYER_LIST)),
        }
    }

    /// This layer's entry in the per-layer list `key` or, outside any layer, the entry that all share. `None` if `key`
    /// is no list.
    pub fn layer_entry(&self, key: &str) -> Result<Option<usize>, ModelError> {
        let Some(entries) = self.layer_list(key)? else { return Ok(None) };
        match self.layer {
            Some(layer) if layer < entries.len() => Ok(Some(entries[layer])),
            Some(layer) => Err(self.bad_value(key, format!("of no use for layer {layer}"), LAYER_LIST)),
            None if entries.iter().all(|&entry| entry == entries[0]) => Ok(Some(entries[0])),
            None => Err(self.bad_value(key, "different from layer to layer", "the same in all")),
        }
    }

    /// Reads a size as [`Net::optional_size`] does, but outside any layer a list gives its first entry that is not 0.
    pub fn first_size(&self, key: &str) -> Result<Option<usize>, ModelError> {
        match (self.layer, self.layer_list(key)?) {
            (None, Some(entries)) => Ok(entries.into_iter().find(|&entry| entry > 0)),
            _ => self.optional_size(key),
        }
    }

    /// Reads a width, count or length. Files write 0 for one that does not apply, which gives `None`.
    pub fn optional_size(&self, key: &str) -> Result<Option<usize>, ModelError> {
        let size = match self.layer_entry(key)? {
            Some(entry) => Some(entry),
            None => self.optional(key)?,
        };
        match size {
            Some(size) if size > MAX_SIZE => Err(self.bad_value(key, size, format!("at most {MAX_SIZE}"))),
            size => Ok(size.filter(|&size| size > 0)),
        }
    }

    pub fn size(&self, key: &str) -> Result<usize, ModelError> {
        self.optional_size(key)?.ok_or_else(|| self.bad_value(key, "missing or 0", "a positive number"))
    }

    /// Reads a positive number. Files write 0 for one that does not apply, which gives `None`.
    pub fn factor(&self, key: &str) -> Result<Option<f32>, ModelError> {
        match self.optional::<f32>(key)? {
            Some(factor) if !factor.is_finite() || factor < 0.0 => {
                Err(self.bad_value(key, factor, "a positive number"))
            }
            factor => Ok(factor.filter(|&factor| factor > 0.0)),
        }
    }

    pub(super) fn check_keys(&self) -> Result<(), ModelError> {
        let is_set = |value: &Value| match value {
            Value::Array(Array::F32(numbers)) => numbers.iter().any(|&number| number != 0.0),
            value => f32::from_value(value) != Some(0.0),
        };
        let asked = self.asked.borrow();
        let mut unread = RESULT_CHANGING_KEYS.iter().filter(|&&key| !asked.contains(key)).map(|key| self.full_key(key));
        let rotation = self.metadata.iter().map(|(key, _)| key).find(|key| key.starts_with(HADAMARD_PREFIX));
        let refused = unread.find(|key| self.metadata.get(key).is_some_and(is_set));
        match refused.as_deref().or(rotation) {
            Some(key) => Err(ModelError::Unsupported(format!("the key {key}"))),
            None => Ok(()),
        }
    }
}
