//! Completes a chat's commands, and the files that they name.

use rustyline::{
    Context, Helper,
    completion::{Completer, FilenameCompleter, Pair},
    highlight::Highlighter,
    hint::Hinter,
    validate::Validator,
};

/// Whole commands. A file's name follows those that end in a space.
pub struct Completions(pub &'static [&'static str]);

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &line[..cursor];
        if self.0.iter().any(|command| command.ends_with(' ') && typed.starts_with(command)) {
            return FilenameCompleter::new().complete_path(line, cursor);
        }
        let start = typed.rfind(' ').map_or(0, |space| space + 1);
        let commands = self.0.iter().filter(|command| !typed.is_empty() && command.starts_with(typed));
        let mut words = Vec::from_iter(commands.filter_map(|command| command[start..].split(' ').next()));
        words.dedup();
        Ok((
            start,
            words.into_iter().map(|word| Pair { display: word.into(), replacement: format!("{word} ") }).collect(),
        ))
    }
}

impl Hinter for Completions {
    type Hint = String;
}

impl Highlighter for Completions {}
impl Validator for Completions {}
impl Helper for Completions {}
