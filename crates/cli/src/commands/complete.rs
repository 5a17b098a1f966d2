//! `ingle complete`.

mod interactive;

use crate::{
    flags::{Generation, Loading, misuse},
    input::Prompt,
    output::stream,
};

#[derive(clap::Args)]
pub struct Complete {
    #[command(flatten)]
    prompt: Prompt,
    /// Changes nothing: the text is never put in a chat template (-no-cnv)
    #[arg(long, alias = "no-cnv")]
    no_conversation: bool,
    /// Changes nothing: the text is never repeated
    #[arg(long)]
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
        if !self.turns.are_needed() {
            return stream(model.complete(&text, &options)?, true);
        } else if options.logprobs.is_some() {
            return Err(misuse("Log probabilities do not go with -i or -r. To end at a text, use --stop."));
        }
        self.turns.run(&model, &text, options, &self.prompt)
    }
}
