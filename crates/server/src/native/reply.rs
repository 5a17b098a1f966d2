//! The JSON of llama-server's completions.

use ingle::ReplyOverrides;
use serde::Serialize;
use serde_json::{Map, Value};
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
    pub generation_settings: Value,
    #[schema(required = false)]
    pub prompt: String,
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
    /// The fields that a request picked, by their paths.
    Picked(Map<String, Value>),
}

impl From<Completion> for Sent {
    fn from(completion: Completion) -> Self {
        Self::Whole(Box::new(completion))
    }
}

impl Completion {
    /// Keeps the fields at `paths`, such as `timings/prompt_n`, or all if there are no paths.
    pub fn pick(self, paths: &[String]) -> Sent {
        if paths.is_empty() {
            return self.into();
        }
        let all = serde_json::to_value(self).expect("a completion has no maps");
        let pick = |path: &String| Some((path.clone(), all.pointer(&format!("/{path}"))?.clone()));
        Sent::Picked(paths.iter().filter_map(pick).collect())
    }
}
