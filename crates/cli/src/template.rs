//! The flags that say how messages become a prompt, and what becomes of the model's reasoning.

use std::path::PathBuf;

use clap::Args;
use ingle::LoadOptions;
use ingle_server::ReasoningFormat;
use serde_json::{Map, Value};

use crate::input::{read_file, with_line_feeds};

#[derive(Args)]
#[command(next_help_heading = "Chat template")]
pub struct TemplateFlags {
    /// A Jinja template, or a built-in one's name such as chatml or llama3, in place of the model's own
    #[arg(long, value_name = "JINJA|NAME", allow_hyphen_values = true, overrides_with = "chat_template_file")]
    chat_template: Option<String>,
    /// A file with the Jinja template
    #[arg(long, value_name = "FILE")]
    chat_template_file: Option<PathBuf>,
    /// More variables for the template, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    chat_template_kwargs: Option<Variables>,
    /// Whether the model thinks before it answers, where its template has the choice: on, off or auto (-rea)
    #[arg(long, alias = "rea", value_name = "WHEN", default_value = "auto", value_parser = choice)]
    reasoning: Choice,
    /// The most tokens of thinking before the model must answer; 0 is also --reasoning off, and -1 is no limit
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    reasoning_budget: i64,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    reasoning_budget_message: Option<String>,
    /// Where thinking goes: apart from the answer (auto, deepseek), in its text between think tags (none), or both
    /// (deepseek-legacy)
    #[arg(long, value_name = "FORMAT", default_value = "auto")]
    pub reasoning_format: ReasoningFormat,
}

type Variables = Map<String, Value>;
/// On, off, or `None` for auto. Under this name, clap takes `None` for a value.
type Choice = Option<bool>;

fn object(text: &str) -> Result<Variables, String> {
    serde_json::from_str(text).map_err(|error| format!("it must be a JSON object ({error})"))
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    match crate::compat::parse_bool(text.as_ref()) {
        None if !text.eq_ignore_ascii_case("auto") => Err("it must be on, off or auto"),
        choice => Ok(choice),
    }
}

impl TemplateFlags {
    pub fn reasoning_budget(&self) -> Option<usize> {
        self.reasoning_budget.try_into().ok()
    }

    pub fn apply(&self, options: &mut LoadOptions) -> anyhow::Result<()> {
        // Jinja reads any line end as a line feed.
        let file = self.chat_template_file.as_deref().map(read_file).transpose()?;
        options.chat_template = file.map(|text| with_line_feeds(&text)).or(self.chat_template.clone());
        let mut variables = self.chat_template_kwargs.clone().unwrap_or_default();
        let thinks = if self.reasoning_budget == 0 { Some(false) } else { self.reasoning };
        if let Some(thinks) = thinks {
            variables.insert("enable_thinking".into(), thinks.into());
        }
        options.template_arguments =
            if variables.is_empty() { None } else { Some(Value::Object(variables).to_string()) };
        if self.reasoning_budget > 0 && self.reasoning_budget_message.as_ref().is_some_and(|text| !text.is_empty()) {
            tracing::warn!("--reasoning-budget-message is ignored: thinking is closed without a message.");
        }
        Ok(())
    }
}
