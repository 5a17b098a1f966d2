//! Interactive input: reads what the user types, and lets Ctrl-C stop a reply.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
    sync::{Arc, Mutex},
};

use anyhow::anyhow;
use ingle::{Canceller, Reply};
use rustyline::{Behavior, CompletionType, Config, Editor, error::ReadlineError, history::DefaultHistory};

use crate::{input::with_line_feeds, terminal::Completions};

pub enum Typed {
    Text(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of a pipe.
    End,
}

pub struct Console {
    /// The line editor. Piped input needs none.
    editor: Option<Editor<Completions, DefaultHistory>>,
    /// Piped lines that are read and not yet taken.
    unread: VecDeque<String>,
    latest: Arc<Mutex<Option<Canceller>>>,
}

impl Console {
    /// Opens the console, on which Tab completes these `commands`.
    pub fn open(commands: &'static [&'static str]) -> anyhow::Result<Self> {
        let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm);
        let config = config.completion_type(CompletionType::List).build();
        let mut editor = if io::stdin().is_terminal() { Some(Editor::with_config(config)?) } else { None };
        if let Some(editor) = editor.as_mut().filter(|_| !commands.is_empty()) {
            editor.set_helper(Some(Completions(commands)));
        }
        // The editor installs a handler of its own, so ours must come after it.
        let latest = Arc::new(Mutex::new(None::<Canceller>));
        let interrupted = latest.clone();
        ctrlc::set_handler(move || {
            if let Ok(latest) = interrupted.lock()
                && let Some(canceller) = &*latest
            {
                canceller.cancel();
            }
        })?;
        Ok(Self { editor, unread: VecDeque::new(), latest })
    }

    /// From now on, Ctrl-C stops `reply`.
    pub fn watch(&self, reply: &Reply) {
        *self.latest.lock().expect("nothing panics while holding it") = Some(reply.canceller());
    }

    /// Reads lines until `take`, which adds each to the text, says that no more follow. `prompt` starts the first line,
    /// and `continuation` the others.
    pub fn read(
        &mut self,
        prompt: &str,
        continuation: &str,
        take: impl Fn(&mut String, &str) -> bool,
    ) -> anyhow::Result<Typed> {
        let mut text = String::new();
        loop {
            match self.line(if text.is_empty() { prompt } else { continuation })? {
                Typed::Text(line) if take(&mut text, &line) => {}
                Typed::End if text.is_empty() => return Ok(Typed::End),
                Typed::Text(_) | Typed::End => return Ok(Typed::Text(text)),
                Typed::Interrupt => return Ok(Typed::Interrupt),
            }
        }
    }

    /// Whether a script gives the lines, and not a person.
    pub fn is_piped(&self) -> bool {
        self.editor.is_none()
    }

    /// Whether the answer to `question` is yes. A script is not shown it, so a line that answers neither way is left
    /// to be read next.
    pub fn confirm(&mut self, question: &str) -> anyhow::Result<bool> {
        let Typed::Text(line) = self.line(&format!("{question} [y/N] "))? else { return Ok(false) };
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(true),
            "n" | "no" => {}
            _ if self.is_piped() => self.unread.push_front(line),
            _ => {}
        }
        Ok(false)
    }

    fn piped_line(&mut self) -> anyhow::Result<Typed> {
        if self.unread.is_empty() {
            let mut text = String::new();
            io::stdin().read_line(&mut text).map_err(|error| anyhow!("The input cannot be read: {error}."))?;
            self.unread.extend(with_line_feeds(text.trim_start_matches('\u{feff}')).lines().map(String::from));
        }
        Ok(self.unread.pop_front().map_or(Typed::End, Typed::Text))
    }

    fn line(&mut self, prompt: &str) -> anyhow::Result<Typed> {
        let Some(editor) = &mut self.editor else { return self.piped_line() };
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
