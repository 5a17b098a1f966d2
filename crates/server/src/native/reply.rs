//! The JSON of llama-server's completions.

use std::sync::Arc;

use ingle::ReplyOverrides;
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap},
};
use serde_json::Value;
use utoipa::ToSchema;

use crate::openai::{Timings, TokenLogprobs};

/// A result, or a chunk of a stream if `stop` is false. A request's `response_fields` can leave out any field.
#[derive(Serialize, ToSchema)]
pub struct Completion {
    #[schema(required = false)]
    pub index: usize,
    #[schema(required = false)]
    pub content: String,
    #[schema(required = false)]
    pub tokens: Vec<u32>,
    #[schema(required = false)]
    pub stop: bool,
    #[schema(required = false)]
    pub id_slot: i32,
    #[schema(required = false)]
    pub tokens_predicted: usize,
    #[schema(required = false)]
    pub tokens_evaluated: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_probabilities: Option<Vec<TokenLogprobs>>,
    #[serde(flatten)]
    #[schema(value_type = CompletionOutcome)]
    pub outcome: Option<CompletionOutcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
}

/// The fields that a result has and a chunk does not.
#[derive(Serialize, ToSchema)]
pub struct CompletionOutcome {
    #[schema(required = false)]
    pub model: String,
    #[schema(required = false, value_type = ReplyOverrides)]
    #[serde(serialize_with = "shared")]
    pub generation_settings: Arc<Value>,
    #[schema(required = false, value_type = String)]
    #[serde(serialize_with = "shared")]
    pub prompt: Arc<str>,
    #[schema(required = false)]
    pub has_new_line: bool,
    /// Whether the context filled up.
    #[schema(required = false)]
    pub truncated: bool,
    #[schema(required = false)]
    pub stop_type: StopType,
    #[schema(required = false)]
    pub stopping_word: String,
    #[schema(required = false)]
    pub tokens_cached: usize,
}

/// Serializes what all of a request's choices have in common.
fn shared<T: Serialize + ?Sized, S: Serializer>(value: &Arc<T>, serializer: S) -> Result<S::Ok, S::Error> {
    T::serialize(value, serializer)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopType {
    Eos,
    Word,
    Limit,
}

/// A [`Completion`] as it is sent.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Sent {
    Whole(Box<Completion>),
    Picked(Box<Picked>),
}

impl From<Completion> for Sent {
    fn from(completion: Completion) -> Self {
        Self::Whole(Box::new(completion))
    }
}

impl Completion {
    /// Keeps the fields at `paths`, such as `timings/prompt_n`, or all if there are no paths.
    pub fn pick(mut self, paths: &Arc<[String]>) -> Sent {
        if paths.is_empty() {
            return self.into();
        }
        let probabilities = self.completion_probabilities.take();
        Sent::Picked(Box::new(Picked { rest: self, probabilities, paths: paths.clone() }))
    }
}

/// The fields of a completion that a request picked, by their paths.
pub struct Picked {
    /// The `completion_probabilities`, which are too large to become a [`Value`] all at once.
    probabilities: Option<Vec<TokenLogprobs>>,
    rest: Completion,
    paths: Arc<[String]>,
}

impl Picked {
    /// The value at `path` within the probabilities, such as `0/logprob`.
    fn probability(&self, path: &str) -> Option<Value> {
        let (index, pointer) = path.split_at(path.find('/').unwrap_or(path.len()));
        let entry = self.probabilities.as_ref()?.get(index.parse::<usize>().ok()?)?;
        serde_json::to_value(entry).ok()?.pointer_mut(pointer).map(Value::take)
    }
}

impl Serialize for Picked {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rest = serde_json::to_value(&self.rest).map_err(S::Error::custom)?;
        let mut map = serializer.serialize_map(None)?;
        for (index, path) in self.paths.iter().enumerate() {
            if self.paths[..index].contains(path) {
                continue;
            }
            if let ("completion_probabilities", Some(all)) = (path.as_str(), &self.probabilities) {
                map.serialize_entry(path, all)?;
            } else if let Some(value) =
                path.strip_prefix("completion_probabilities/").and_then(|path| self.probability(path))
            {
                map.serialize_entry(path, &value)?;
            } else if let Some(value) = rest.pointer(&format!("/{path}")) {
                map.serialize_entry(path, value)?;
            }
        }
        map.end()
    }
}
