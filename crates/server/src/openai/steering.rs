//! Reads what steers the template in chats and responses alike: the choice of tools, and the template's variables.

use ingle::{Conversation, Message};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::tool_choice::ToolChoice;
use crate::{ApiError, ChatOptions, tools::Toolbox};

/// The fields that steer the template, in chats and responses alike.
#[derive(Deserialize, ToSchema)]
pub struct Steering {
    tool_choice: Option<ToolChoice>,
    parallel_tool_calls: Option<bool>,
    /// More variables for the model's template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
}

impl Steering {
    /// The conversation that these messages and tools make.
    pub fn conversation(
        &self,
        messages: Vec<Message>,
        toolbox: &Toolbox,
        reasoning_effort: Option<&str>,
    ) -> Result<Conversation, ApiError> {
        let mut conversation = Conversation::new(messages);
        conversation.tools = toolbox.functions();
        conversation.tool_choice = match &self.tool_choice {
            Some(choice) => choice.apply(toolbox, &mut conversation.tools)?,
            None => ingle::ToolChoice::Auto,
        };
        conversation.parallel_calls = self.parallel_tool_calls.unwrap_or(true);

        let mut variables = self.chat_template_kwargs.clone().unwrap_or_default();
        match reasoning_effort {
            Some("none") => _ = variables.entry("enable_thinking").or_insert(false.into()),
            Some(effort) => _ = variables.entry("reasoning_effort").or_insert(effort.into()),
            None => {}
        }
        if !variables.is_empty() {
            conversation.template_arguments = Some(Value::Object(variables).to_string());
        }
        Ok(conversation)
    }
}

/// The assistant's last message, if a reply that echoes begins with it, as llama-server's does.
pub fn prefill(conversation: &Conversation, options: ChatOptions) -> Option<Message> {
    let last = conversation.messages.last()?;
    let is_continued = conversation.continue_last && last.role == "assistant" && last.tool_calls.is_empty();
    if options.prefill_assistant && is_continued { Some(last.clone()) } else { None }
}

/// Names a refused field as these routes do, where a [`Job`](crate::Job) calls it something else.
pub fn rename(error: ApiError) -> ApiError {
    match error.field.as_deref() {
        Some("logprobs") => error.at("top_logprobs"),
        Some("template_arguments") => error.at("chat_template_kwargs"),
        _ => error,
    }
}
