//! Takes turns with a person: reads what they type, and lets Ctrl-C stop a reply.

use std::{
    io::{self, IsTerminal},
    sync::{Arc, Mutex},
};

use anyhow::anyhow;
use ingle::{Canceller, Reply};
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};

pub enum Typed {
    Text(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of a pipe.
    End,
}

pub struct Console {
    /// Piped input needs none.
    editor: Option<DefaultEditor>,
    latest: Arc<Mutex<Option<Canceller>>>,
}

impl Console {
    pub fn open() -> anyhow::Result<Self> {
        let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
        let editor = io::stdin().is_terminal().then(|| DefaultEditor::with_config(config)).transpose()?;
        // The editor installs a handler of its own, so ours must come after it.
        let latest = Arc::new(Mutex::new(None::<Canceller>));
        let interrupted = latest.clone();
        ctrlc::set_handler(move || {
            interrupted.lock().iter().flat_map(|latest| latest.as_ref()).for_each(Canceller::cancel)
        })?;
        Ok(Self { editor, latest })
    }

    /// From now on, Ctrl-C stops `reply`.
    pub fn watch(&self, reply: &Reply) {
        *self.latest.lock().expect("nothing panics while holding it") = Some(reply.canceller());
    }

    /// Reads lines until `take`, which adds each to the text, says that no more follow. `prompts` start the first line
    /// and the others.
    pub fn read(&mut self, prompts: [&str; 2], take: impl Fn(&mut String, &str) -> bool) -> anyhow::Result<Typed> {
        let mut text = String::new();
        loop {
            match self.line(prompts[usize::from(!text.is_empty())])? {
                Typed::Text(line) if take(&mut text, &line) => {}
                Typed::End if text.is_empty() => return Ok(Typed::End),
                Typed::Text(_) | Typed::End => return Ok(Typed::Text(text)),
                Typed::Interrupt => return Ok(Typed::Interrupt),
            }
        }
    }

    pub fn line(&mut self, prompt: &str) -> anyhow::Result<Typed> {
        let Some(editor) = &mut self.editor else {
            let line = io::stdin().lines().next().transpose();
            let line = line.map_err(|error| anyhow!("The input cannot be read: {error}."))?;
            return Ok(line.map_or(Typed::End, |line| Typed::Text(line.trim_start_matches('\u{feff}').into())));
        };
        match editor.readline(prompt) {
            Ok(line) => Ok(Typed::Text(line)),
            Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(error) => Err(error.into()),
        }
    }
}

/// Adds `line` to `text`, and says whether more lines follow. They do if `multiline`, and a closing `\` says the
/// opposite. A closing `/` ends the text without a line break.
pub fn take_line(text: &mut String, line: &str, multiline: bool) -> bool {
    if let Some(line) = line.strip_suffix('/') {
        text.push_str(line);
        return false;
    }
    text.extend([line.strip_suffix('\\').unwrap_or(line), "\n"]);
    multiline != line.ends_with('\\')
}
