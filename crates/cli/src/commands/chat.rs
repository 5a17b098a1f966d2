//! `ingle chat`.

use std::sync::{Arc, Mutex};

use anyhow::ensure;
use ingle::{Canceller, ReplyOptions};
use rustyline::{DefaultEditor, error::ReadlineError};

use crate::{
    flags::{Generation, Loading},
    input::Prompt,
    output::{note, stream},
};

#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    prompt: Prompt,
    /// The system prompt (-sys)
    #[arg(long, alias = "sys", value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    generation: Generation,
}

impl Chat {
    pub fn run(self) -> anyhow::Result<()> {
        let message = self.prompt.read(false)?;
        ensure!(message.as_ref().is_none_or(|text| !text.trim().is_empty()), "The message is empty. Give it with -p.");
        let model = self.loading.load()?;
        let (mut chat, options) = (model.chat(), self.generation.options(&model, &self.prompt)?);
        if let Some(system) = &self.system_prompt {
            chat.set_system(self.prompt.unescaped(system));
        }
        match message {
            // How a file ends its lines is no part of what it says.
            Some(text) => stream(chat.send(text.replace("\r\n", "\n").trim_end_matches('\n'), &options)?, false),
            None => converse(chat, &options),
        }
    }
}

fn converse(mut chat: ingle::Chat, options: &ReplyOptions) -> anyhow::Result<()> {
    let config = rustyline::Config::builder().auto_add_history(true).behavior(rustyline::Behavior::PreferTerm);
    let mut editor = DefaultEditor::with_config(config.build())?;
    // The editor installs a handler of its own, so ours must come after it.
    let latest = Arc::new(Mutex::new(None::<Canceller>));
    let interrupted = latest.clone();
    ctrlc::set_handler(move || {
        interrupted.lock().iter().flat_map(|latest| latest.as_ref()).for_each(Canceller::cancel)
    })?;
    note("Ctrl-C stops a reply, and Ctrl-D leaves.");
    loop {
        let message = match editor.readline("> ") {
            Ok(line) if line.trim().is_empty() => continue,
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                note("Ctrl-D leaves.");
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        match chat.send(&message, options) {
            Ok(reply) => {
                *latest.lock().expect("nothing panics while holding it") = Some(reply.canceller());
                stream(reply, false)?;
            }
            Err(error) => note(format_args!("error: {error}")),
        }
    }
}
