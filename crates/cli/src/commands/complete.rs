//! `ingle complete`.

mod interactive;

use std::io::{self, IsTerminal, Write};

use crate::{
    flags::ModelFlags,
    generation::GenerationFlags,
    input::Prompt,
    reply::{Layout, stream},
    usage::usage_error,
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
    model: ModelFlags,
    #[command(flatten)]
    generation: GenerationFlags,
    #[command(flatten)]
    interactive: interactive::InteractiveFlags,
}

impl Complete {
    pub fn run(self) -> anyhow::Result<()> {
        // In interactive mode, standard input has the user's lines.
        let text = if self.interactive.is_interactive() { self.prompt.given(true)? } else { self.prompt.read(true)? };
        let text = text.unwrap_or_default();
        let (model, options) = self.generation.load(&self.prompt, || self.model.load())?;
        // In interactive mode, a terminal shows the text anyway.
        let is_shown = self.interactive.is_interactive() && io::stdout().is_terminal();
        let shown = if self.display_prompt && !is_shown && options.logprobs.is_none() { text.as_str() } else { "" };
        let display = || write!(io::stdout(), "{shown}").and_then(|()| io::stdout().flush());
        if !self.interactive.needs_loop() {
            let reply = model.complete(&text, &options)?;
            display()?;
            return stream(reply, Layout::Completion);
        } else if options.logprobs.is_some() {
            return Err(usage_error("Log probabilities do not go with -i or -r. To end at a text, use --stop."));
        }
        display()?;
        self.interactive.run(&model, &text, options, &self.prompt)
    }
}
