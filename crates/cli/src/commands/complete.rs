//! `ingle complete`.

mod interactive;

use std::io::{self, IsTerminal, Write};

use crate::{
    flags::{Generation, Loading, misuse},
    input::Prompt,
    output::{Layout, stream},
};

#[derive(clap::Args)]
pub struct Complete {
    #[command(flatten)]
    prompt: Prompt,
    /// Changes nothing: the text is never put in a chat template (-no-cnv)
    #[arg(long, alias = "no-cnv")]
    no_conversation: bool,
    /// Print the text before what follows it
    #[arg(long, overrides_with = "no_display_prompt")]
    display_prompt: bool,
    #[arg(long, hide = true)]
    no_display_prompt: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    generation: Generation,
    #[command(flatten)]
    turns: interactive::Turns,
}

impl Complete {
    pub fn run(self) -> anyhow::Result<()> {
        // When taking turns, standard input has the person's lines.
        let text = if self.turns.is_interactive() { self.prompt.given(true)? } else { self.prompt.read(true)? };
        let (text, model) = (text.unwrap_or_default(), self.loading.load()?);
        let options = self.generation.options(&model, &self.prompt)?;
        // When taking turns, a terminal shows the text anyway.
        let is_shown = self.turns.is_interactive() && io::stdout().is_terminal();
        let shown = if self.display_prompt && !is_shown && options.logprobs.is_none() { text.as_str() } else { "" };
        let display = || write!(io::stdout(), "{shown}").and_then(|()| io::stdout().flush());
        if !self.turns.are_needed() {
            let reply = model.complete(&text, &options)?;
            display()?;
            return stream(reply, Layout::Completion);
        } else if options.logprobs.is_some() {
            return Err(misuse("Log probabilities do not go with -i or -r. To end at a text, use --stop."));
        }
        display()?;
        self.turns.run(&model, &text, options, &self.prompt)
    }
}
