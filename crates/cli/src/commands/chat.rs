//! `ingle chat`.

mod conversation;
mod saved;

use anyhow::ensure;

use crate::{
    flags::{Generation, Loading},
    input::Prompt,
    output::stream,
};

#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    prompt: Prompt,
    /// The system prompt (-sys)
    #[arg(long, alias = "sys", value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// Read lines until one ends in \ or / (-mli)
    #[arg(long, alias = "mli")]
    multiline_input: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    generation: Generation,
}

impl Chat {
    pub fn run(self) -> anyhow::Result<()> {
        let message = self.prompt.read_with_pipe()?;
        ensure!(message.as_ref().is_none_or(|text| !text.trim().is_empty()), "The message is empty. Give it with -p.");
        let model = self.loading.load()?;
        let (mut chat, options) = (model.chat(), self.generation.options(&model, &self.prompt)?);
        if let Some(system) = &self.system_prompt {
            chat.set_system(self.prompt.unescaped(system));
        }
        match message {
            Some(text) => stream(chat.send(&as_message(&text), &options)?, false),
            None => conversation::converse(chat, options, self.multiline_input),
        }
    }
}

/// How a file ends its lines is no part of what it says.
fn as_message(text: &str) -> String {
    text.replace("\r\n", "\n").trim_end_matches('\n').into()
}
