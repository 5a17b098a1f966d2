//! A conversation at a terminal, with its slash commands.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail, ensure};
use ingle::{Image, Message};

use super::{
    saved,
    settings::{QUOTES, Session, unquoted},
};
use crate::{
    commands::console::{Console, Typed, take_line},
    input::{as_message, read_file},
    output::note,
    reply::stream,
    vision::{TEXT_ONLY, read_image},
};

const HELP: &str = "\
/clear         forget the conversation, but not the system prompt
/regen         answer the last message again
/system TEXT   set the system prompt; without TEXT, show it
/read FILE     put a text file before the next message
/image FILE    put an image before the next message
/save FILE     write the conversation to a file
/load FILE     go on from a saved conversation
/set           change a parameter, the thinking or the format
/show          describe the model, its parameters or its template
/bye           leave, as /exit and Ctrl-D do
Put \"\"\" before and after several lines, or end a line with \\ to add another.
Tab completes commands and files. Start with a space to send what looks like a command.";

/// What Tab completes. A file's name follows those that end in a space.
#[rustfmt::skip]
const COMPLETIONS: &[&str] = &[
    "/bye", "/clear", "/exit", "/help", "/image ", "/load ", "/read ", "/regen", "/save ", "/system",
    "/set format json", "/set noformat", "/set nothink", "/set nowordwrap", "/set system", "/set think", "/set wordwrap",
    "/set parameter min_p", "/set parameter num_predict", "/set parameter repeat_penalty", "/set parameter seed",
    "/set parameter stop", "/set parameter temperature", "/set parameter top_k", "/set parameter top_p",
    "/show info", "/show parameters", "/show system", "/show template",
];

struct Conversation {
    session: Session,
    console: Console,
    /// The texts that `/read` has put before the next message.
    files: Vec<String>,
    /// The images that `/image` has put before the next message. It is `None` for a text-only model.
    images: Option<Vec<Image>>,
}

pub struct Settings {
    /// The first message, if it is not to be typed.
    pub opening: Option<String>,
    pub multiline: bool,
    pub single_turn: bool,
}

pub fn converse(session: Session, images: Option<Vec<Image>>, settings: Settings) -> anyhow::Result<()> {
    let Settings { opening, multiline, single_turn } = settings;
    let mut conversation = Conversation { session, console: Console::open(COMPLETIONS)?, files: Vec::new(), images };
    // A model may begin every chat with messages of its own.
    let given_turns = turns(conversation.session.chat.messages()).len();
    if io::stdin().is_terminal() {
        note(conversation.session.heading());
        note("Ctrl-C stops a reply, Ctrl-D leaves, and /help lists the commands.");
        if multiline {
            note("End a line with \\ to send the message.");
        }
    }
    if let Some(message) = opening {
        conversation.send(&message)?;
    }
    let take = |text: &mut String, line: &str| {
        if opens_quotes(text.lines().next().unwrap_or(line)) {
            let is_closed = !text.is_empty() && line.trim_end().ends_with(QUOTES);
            text.extend([line, "\n"]);
            return !is_closed;
        }
        let multiline = multiline && command(if text.is_empty() { line } else { text }).is_none();
        // Addresses and paths end in a slash, so it is a mark only where one is needed.
        if !multiline && line.ends_with('/') {
            text.push_str(line);
            return false;
        }
        take_line(text, line, multiline)
    };
    let mut failures = 0;
    while !single_turn || turns(conversation.session.chat.messages()).len() <= given_turns {
        let text = match conversation.console.read("> ", ". ", take)? {
            Typed::Text(text) if text.trim().is_empty() => continue,
            Typed::Text(text) => text,
            Typed::Interrupt => {
                note("Ctrl-D leaves.");
                continue;
            }
            Typed::End => break,
        };
        let outcome = match command(&text) {
            Some(("exit" | "quit" | "bye", "")) => break,
            Some((name, argument)) => conversation.run_command(name, argument),
            None => conversation.send(unquoted(&text).unwrap_or(text.trim_end_matches('\n'))),
        };
        match outcome {
            Err(error) if error.is::<io::Error>() => return Err(error),
            Err(error) => {
                note(format_args!("error: {error}"));
                failures += 1;
            }
            Ok(()) => {}
        }
    }
    // A person has seen each error, but a script has only the exit status.
    ensure!(failures == 0 || !conversation.console.is_piped(), "{failures} of the piped lines failed.");
    Ok(())
}

/// The messages that follow the system prompt, if there is one.
fn turns(messages: &[Message]) -> &[Message] {
    match messages {
        [first, rest @ ..] if first.role == "system" => rest,
        _ => messages,
    }
}

/// Whether a message's first line begins a text of several lines, by itself or as the system prompt.
fn opens_quotes(line: &str) -> bool {
    let text = ["/set system ", "/system "].iter().find_map(|command| line.strip_prefix(command)).unwrap_or(line);
    text.strip_prefix(QUOTES).is_some_and(|rest| !rest.contains(QUOTES))
}

/// The name and argument of a command. A text that starts with a path, such as `/usr/bin`, is none.
fn command(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('/')?;
    let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let is_command = name == "?" || (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic()));
    if is_command { Some((name, argument.trim())) } else { None }
}

/// A path as people type it, or as a terminal spells a dropped file: bare, in quotes, or with escaped spaces.
fn path(argument: &str) -> anyhow::Result<PathBuf> {
    let unquoted = ['"', '\''].into_iter().find_map(|quote| argument.strip_prefix(quote)?.strip_suffix(quote));
    let name = match unquoted {
        _ if Path::new(argument).exists() => argument.to_owned(),
        Some(name) => name.replace(r"'\''", "'"),
        None => argument.replace(r"\ ", " "),
    };
    ensure!(!name.is_empty(), "The file is missing. Name it after the command.");
    Ok(name.strip_prefix("~/").zip(std::env::home_dir()).map_or((&name).into(), |(rest, home)| home.join(rest)))
}

impl Conversation {
    fn run_command(&mut self, name: &str, argument: &str) -> anyhow::Result<()> {
        match (name, argument) {
            ("help" | "?", _) => note(HELP),
            ("set", setting) => self.session.set(setting)?,
            ("show", subject) => self.session.show(subject)?,
            ("clear", "") => {
                self.session
                    .chat
                    .restore(Vec::from_iter(self.session.chat.system().map(|prompt| Message::new("system", prompt))));
                self.files.clear();
                if let Some(images) = &mut self.images {
                    images.clear();
                }
                note("[The conversation is cleared.]");
            }
            ("regen", "") => self.regenerate()?,
            ("clear" | "regen" | "exit" | "quit" | "bye", _) => bail!("/{name} takes nothing after it."),
            ("system", prompt) => self.session.system(unquoted(prompt).unwrap_or(prompt)),
            ("read", file) => {
                let path = path(file)?;
                let text = as_message(&read_file(&path)?);
                ensure!(!text.trim().is_empty(), "{} is empty.", path.display());
                self.files.push(text);
                note(format_args!("[{} goes before your next message.]", path.display()));
            }
            ("image", file) => {
                let path = path(file)?;
                self.images.as_mut().ok_or_else(|| anyhow!(TEXT_ONLY))?.push(read_image(&path)?);
                note(format_args!("[{} goes before your next message.]", path.display()));
            }
            ("save", file) => self.save(&path(file)?)?,
            ("load", file) => {
                let messages = saved::load(&path(file)?)?;
                let has_images = messages.iter().flat_map(Message::images).next().is_some();
                ensure!(self.images.is_some() || !has_images, TEXT_ONLY);
                note(format_args!("[Loaded {} messages.]", turns(&messages).len()));
                self.session.chat.restore(messages);
            }
            _ => bail!("There is no command /{name}. See /help, or start with a space to send it as a message."),
        }
        Ok(())
    }

    fn send(&mut self, text: &str) -> anyhow::Result<()> {
        // Files that make a message too long would do the same to every later one.
        let mut parts = std::mem::take(&mut self.files);
        let images = self.images.as_mut().map(std::mem::take).unwrap_or_default();
        let advice = match (parts.is_empty(), images.is_empty()) {
            (true, true) => "",
            (false, true) => " What /read added was taken off again.",
            (_, false) => " The files were taken off again.",
        };
        parts.push(text.into());
        let reply = self.session.chat.send_with(&parts.join("\n\n"), &images, &self.session.options);
        let reply = reply.map_err(|error| anyhow!("{error}{advice}"))?;
        self.console.watch(&reply);
        stream(reply, self.session.layout)
    }

    fn regenerate(&mut self) -> anyhow::Result<()> {
        let messages = self.session.chat.messages();
        ensure!(!turns(messages).is_empty(), "There is no reply to make again.");
        let mut chat = self.session.chat.clone();
        chat.restore(messages[..messages.len() - 1].to_vec());
        self.session.options.sampling.seed = self.session.options.sampling.seed.map(|seed| seed.wrapping_add(1));
        if self.session.options.sampling.temperature <= 0.0 || self.session.options.beams.count > 1 {
            note("[With --temp 0 or --beams, nothing is left to chance.]");
        }
        let reply = chat.send_messages(Vec::new(), &self.session.options)?;
        self.console.watch(&reply);
        stream(reply, self.session.layout)?;
        self.session.chat = chat;
        Ok(())
    }

    /// Why replacing the file at `path` with this chat would lose something, if it would.
    fn loss_on_overwrite(&self, path: &Path) -> Option<&'static str> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        // Reading a model's file to learn that it is no chat would take all the memory.
        if file.len() < 1 << 28
            && let Ok(old) = saved::load(path)
        {
            let is_continued = turns(self.session.chat.messages()).starts_with(turns(&old));
            return if is_continued { None } else { Some("has messages that this chat does not") };
        }
        Some("is not a saved chat")
    }

    fn save(&mut self, path: &Path) -> anyhow::Result<()> {
        if let Some(loss) = self.loss_on_overwrite(path)
            && !self.console.confirm(&format!("{} {loss}. Replace it?", path.display()))?
        {
            let advice = "Name another file, or pipe in a line with y after /save to replace it";
            ensure!(!self.console.is_piped(), "Nothing was saved: {} {loss}. {advice}.", path.display());
            note("[Nothing was saved.]");
            return Ok(());
        }
        saved::save(self.session.chat.messages(), path)?;
        note(format_args!("[Saved to {}.]", path.display()));
        Ok(())
    }
}
