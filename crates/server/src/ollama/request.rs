//! The fields that Ollama's requests share: the model and how long it stays, the options, the format and thinking.

use std::{sync::Arc, time::Duration};

use ingle::{Conversation, Image, Message, ReplyOverrides, catalog::Task};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{ApiError, AppState, Input, Job, Served, Settings, field::located, images};

/// A limit on idling that is this long or longer is none.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The model that a request is for.
#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaModelChoice)]
pub struct ModelChoice {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    /// How long the model stays in memory once it is idle: seconds, or a text such as `5m`. Below zero is for ever.
    keep_alive: Option<KeepAlive>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "It must be a number of seconds, or a text such as \"5m\"")]
enum KeepAlive {
    Seconds(f64),
    Text(String),
}

impl KeepAlive {
    fn idle_limit(&self) -> Result<Option<Duration>, ApiError> {
        let seconds = match self {
            Self::Seconds(seconds) => *seconds,
            Self::Text(text) => {
                let parsed = text.parse().or_else(|_| text.parse::<SignedDuration>().map(|time| time.as_secs_f64()));
                let message =
                    || format!("It is {text:.40?}, but must be a duration such as \"30s\", \"5m\" or \"1h\".");
                parsed.map_err(|_| ApiError::invalid("keep_alive", message()))?
            }
        };
        Ok(Duration::try_from_secs_f64(seconds).ok().filter(|&limit| limit < FOR_EVER))
    }
}

impl ModelChoice {
    fn name(&self) -> Option<&str> {
        self.model.as_deref().filter(|name| !name.is_empty())
    }

    /// The model, loaded if need be. It stays for at least as long as the result is held.
    pub async fn load(&self, state: &AppState, task: Task) -> Result<Arc<Served>, ApiError> {
        let idle_limit = self.keep_alive.as_ref().map(KeepAlive::idle_limit).transpose()?;
        let _permit = state.permit()?;
        let served = state.model_for(self.name(), task).await?;
        if let Some(idle_limit) = idle_limit {
            state.models.keep_alive(&served.name, idle_limit);
        }
        Ok(served)
    }

    /// Does what a request with nothing to answer is for, and says which that was: `load` or `unload`.
    pub async fn load_or_unload(&self, state: &AppState) -> Result<&'static str, ApiError> {
        let idle_limit = self.keep_alive.as_ref().map(KeepAlive::idle_limit).transpose()?;
        let _permit = state.permit()?;
        if idle_limit == Some(Some(Duration::ZERO)) {
            let listed = state.models.look_up(self.name()).await?;
            state.models.unload(&listed.offered.entry.name).await;
            return Ok("unload");
        }
        let model = state.models.load(self.name()).await?;
        if let Some(idle_limit) = idle_limit {
            state.models.keep_alive(model.name(), idle_limit);
        }
        Ok("load")
    }
}

/// The fields that steer a reply.
#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaSteering)]
pub struct Steering {
    #[serde(flatten, deserialize_with = "located")]
    pub choice: ModelChoice,
    /// Whether the reply is a line of JSON for each piece. By default it is.
    stream: Option<bool>,
    /// `json`, or a JSON Schema.
    format: Option<Value>,
    /// Sampling settings, `stop` and `num_predict`. Those that only tune Ollama's speed, such as `num_ctx`, are ignored.
    #[schema(value_type = Option<Object>)]
    options: Option<Map<String, Value>>,
    think: Option<Think>,
    /// Whether a chat that is too long loses its oldest turns. By default it does.
    truncate: Option<bool>,
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    /// Keeps users apart: a reply reuses only the prefixes of those with the same salt.
    cache_salt: Option<String>,
}

/// Whether the model thinks before it answers, or how hard.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "It must be true, false, or an effort such as \"low\"")]
enum Think {
    Switch(bool),
    Effort(String),
}

impl Steering {
    pub fn is_streamed(&self) -> bool {
        self.stream != Some(false)
    }

    pub fn is_scored(&self) -> bool {
        self.logprobs == Some(true)
    }

    /// A conversation of `messages`, with the template's variables that `think` stands for.
    pub fn conversation(&self, messages: Vec<Message>) -> Conversation {
        let variables = self.think.as_ref().map(|think| match think {
            Think::Switch(is_on) => json!({"enable_thinking": is_on}),
            Think::Effort(effort) => json!({"enable_thinking": true, "reasoning_effort": effort}),
        });
        let mut conversation = Conversation::new(messages);
        conversation.template_arguments = variables.map(|variables| variables.to_string());
        conversation
    }

    /// The job that answers `input` with the loaded model.
    pub fn job(&self, served: &Served, input: Input) -> Result<Job, ApiError> {
        let mut settings = Settings::default();
        settings.overrides = ReplyOverrides::from_ollama(self.options.as_ref().unwrap_or(&Map::new()))
            .map_err(|error| ApiError::invalid(format!("options.{}", error.field), error.message))?;
        settings.overrides.cache_salt = self.cache_salt.clone();
        if self.is_scored() {
            settings.overrides.logprobs = Some(self.top_logprobs.unwrap_or(0));
        }
        match &self.format {
            Some(schema @ Value::Object(_)) => settings.set_schema("format", schema.clone()),
            Some(name) if name == "json" => settings.set_schema("format", json!({"type": "object"})),
            Some(other) if other != "" => {
                return Err(ApiError::invalid("format", "It must be \"json\" or a JSON Schema."));
            }
            _ => {}
        }
        Ok(Job { drops_turns: self.truncate != Some(false), ..Job::new(Some(served.name.clone()), input, settings) })
    }
}

/// The image in the base64 text at `field`. Some clients send a whole data URL.
pub fn image(field: &str, data: &str) -> Result<Image, ApiError> {
    if data.starts_with("data:") { images::from_url(field, data) } else { images::from_base64(field, data) }
}

#[test]
fn keep_alive_is_seconds_or_a_duration_and_below_zero_is_for_ever() {
    let limit =
        |json: Value| serde_json::from_value::<KeepAlive>(json).unwrap().idle_limit().map_err(|error| error.field);
    for (json, seconds) in
        [(json!(0), 0.0), (json!(1.5), 1.5), (json!("0"), 0.0), (json!("1h30m"), 5400.0), (json!("500ms"), 0.5)]
    {
        assert_eq!(limit(json), Ok(Some(Duration::from_secs_f64(seconds))));
    }
    for json in [json!(-1), json!("-1"), json!("-5m"), json!(1e300), json!("2562047h47m16.854775807s")] {
        assert_eq!(limit(json), Ok(None));
    }
    assert_eq!(limit(json!("soon")), Err(Some("keep_alive".into())));
}
