//! `ingle complete`.

use crate::{
    flags::{Generation, Loading},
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
}

impl Complete {
    pub fn run(self) -> anyhow::Result<()> {
        let prompt = self.prompt.read(true)?.unwrap_or_default();
        let model = self.loading.load()?;
        stream(model.complete(&prompt, &self.generation.options(&model, &self.prompt)?)?, true)
    }
}
