//! What a conversation is held with, and the commands `/set` and `/show` that change and show it.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use indicatif::HumanCount;
use ingle::{Chat, Constraint, Model, ReplyOptions, ReplyOverrides, catalog::Card};
use serde_json::{Map, Value, json};

use crate::{commands::show, output::note, reply::Layout};

const SET_HELP: &str = "\
/set parameter NAME VALUE   set temperature, top_k, top_p, min_p, seed, num_predict, stop, or another of /show parameters
/set system TEXT            set the system prompt
/set think, /set nothink    have the model think before it answers, or not, where it has the choice
/set format json            make replies JSON objects, until /set noformat
/set nowordwrap             print replies as they are written, until /set wordwrap";

const SHOW_HELP: &str = "\
/show info         the model, its type and its devices
/show parameters   the settings of replies
/show system       the system prompt
/show template     the chat template";

/// A model, the chat with it, and how its replies are made and printed.
pub struct Session {
    name: PathBuf,
    model: Model,
    pub chat: Chat,
    pub options: ReplyOptions,
    pub layout: Layout,
}

impl Session {
    pub fn new(name: &Path, model: Model, chat: Chat, options: ReplyOptions, layout: Layout) -> Self {
        Self { name: name.into(), model, chat, options, layout }
    }

    /// A line that says which model runs, in which type, and where.
    pub fn heading(&self) -> String {
        let name = show::find(&self.name).map_or(self.name.display().to_string(), |entry| entry.name);
        format!("{name}: {}; {} tokens of context.", self.model.setup(), HumanCount(self.model.context_size() as u64))
    }

    /// Sets the system prompt or, if `prompt` is empty, shows it.
    pub fn system(&mut self, prompt: &str) {
        if prompt.is_empty() {
            note(self.chat.system().unwrap_or("[There is no system prompt but the model's own.]"));
        } else {
            self.chat.set_system(prompt);
            note("[The system prompt is set.]");
        }
    }

    pub fn set(&mut self, argument: &str) -> anyhow::Result<()> {
        let variables = |variables: Value| Some(variables.to_string());
        match split_word(argument) {
            ("", _) => {
                note(SET_HELP);
                return Ok(());
            }
            ("system", prompt) => {
                self.system(unquoted(prompt).unwrap_or(prompt));
                return Ok(());
            }
            ("parameter", setting) => self.set_parameter(setting)?,
            ("think", "") => self.chat.set_template_arguments(variables(json!({"enable_thinking": true}))),
            ("think", effort) => {
                self.chat
                    .set_template_arguments(variables(json!({"enable_thinking": true, "reasoning_effort": effort})));
            }
            ("nothink", "") => self.chat.set_template_arguments(variables(json!({"enable_thinking": false}))),
            ("format", "json") => self.options.constraint = Some(Constraint::json_schema(r#"{"type": "object"}"#)?),
            ("noformat", "") => self.options.constraint = None,
            (switch @ ("wordwrap" | "nowordwrap"), "") => {
                if let Layout::Answer { is_rendered, .. } = &mut self.layout {
                    *is_rendered = switch == "wordwrap";
                }
            }
            _ => bail!("There is no /set {argument}. /set lists what there is."),
        }
        note("[It is set.]");
        Ok(())
    }

    fn set_parameter(&mut self, setting: &str) -> anyhow::Result<()> {
        let (name, text) = split_word(setting);
        ensure!(!text.is_empty(), "Give a name and a value, as in /set parameter temperature 0.2.");
        ensure!(
            name != "num_ctx",
            "The context is set at the start, with -c. It is {} tokens.",
            self.model.context_size()
        );
        let field = if name == "num_predict" { "n_predict" } else { name };
        let is_known = ReplyOverrides::describe(&self.options).get(field).is_some();
        ensure!(is_known, "There is no parameter {name}. /show parameters lists them.");
        let value = match serde_json::from_str(text) {
            Ok(Value::Number(_)) if field == "stop" => text.into(),
            parsed => parsed.unwrap_or(text.into()),
        };
        let mut options = self.options.clone();
        // These would otherwise keep what they had.
        match field {
            "n_predict" | "max_tokens" => options.max_tokens = None,
            "seed" => options.sampling.seed = None,
            _ => {}
        }
        let overrides = ReplyOverrides::from_request(&Map::from_iter([(field.into(), value)]));
        let changed = overrides.and_then(|overrides| overrides.apply(options, self.model.tokenizer()));
        self.options = changed.map_err(|error| anyhow!("{name}: {}", error.message))?;
        Ok(())
    }

    pub fn show(&mut self, argument: &str) -> anyhow::Result<()> {
        match argument {
            "" => note(SHOW_HELP),
            "info" => {
                note(self.heading());
                let entry = show::find(&self.name)?;
                note(show::describe(&entry, &Card::read(&entry)?));
            }
            "parameters" => {
                let described = ReplyOverrides::describe(&self.options);
                for (name, value) in described.as_object().into_iter().flatten() {
                    // The settings are 32-bit floats, which would get digits that nobody gave them.
                    match value.as_f64().filter(|_| value.is_f64()) {
                        Some(number) => note(format_args!("{name:<22} {}", number as f32)),
                        None => note(format_args!("{name:<22} {value}")),
                    }
                }
            }
            "system" => self.system(""),
            "template" => note(self.model.chat_template().unwrap_or("[The model has no template that can be used.]")),
            _ => bail!("There is no /show {argument}. /show lists what there is."),
        }
        Ok(())
    }
}

/// A text's first word, and the rest.
fn split_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// The mark before and after a text of several lines.
pub const QUOTES: &str = "\"\"\"";

/// The text between [`QUOTES`], if `text` is such.
pub fn unquoted(text: &str) -> Option<&str> {
    Some(text.strip_prefix(QUOTES)?.trim_end().strip_suffix(QUOTES)?.trim_matches('\n'))
}
