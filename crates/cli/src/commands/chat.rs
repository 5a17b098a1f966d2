//! `ingle chat`.

mod conversation;
mod saved;
mod settings;

use std::path::PathBuf;

use anyhow::ensure;

use self::{conversation::Settings, settings::Session};
use crate::{
    compat::tool_in_use,
    flags::{ModelFlags, fetch_from_library, listed},
    generation::GenerationFlags,
    input::{Prompt, as_message, read_file},
    reply::{Layout, stream},
    template::TemplateFlags,
    usage::usage_error,
    vision::{TEXT_ONLY, VisionFlags, read_image},
};

#[derive(clap::Args)]
#[command(mut_group("ModelName", |group| group.multiple(true)))]
pub struct Chat {
    #[command(flatten)]
    prompt: Prompt,
    /// The system prompt (-sys)
    #[arg(long, alias = "sys", value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// A file with the system prompt (-sysf)
    #[arg(long, alias = "sysf", value_name = "FILE", overrides_with = "system_prompt")]
    system_prompt_file: Option<PathBuf>,
    /// Go on after answering -p or -f, and take each piped line as a message (-cnv)
    #[arg(long, alias = "cnv")]
    conversation: bool,
    /// Answer one message, whatever else is said; with -p, leave standard input unread (-st)
    #[arg(long, alias = "st")]
    single_turn: bool,
    /// An image to go before the first message; may be given several times, or as a list with commas
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// Read lines until one ends in \ or / (-mli)
    #[arg(long, alias = "mli")]
    multiline_input: bool,
    #[command(flatten)]
    model: ModelFlags,
    /// A question to answer, as with -p
    #[arg(value_name = "QUESTION", help_heading = None)]
    question: Vec<String>,
    #[command(flatten)]
    generation: GenerationFlags,
    #[command(flatten)]
    vision: VisionFlags,
    #[command(flatten)]
    template: TemplateFlags,
}

impl Chat {
    pub fn run(mut self) -> anyhow::Result<()> {
        let question = Vec::from_iter(self.model.name.spare_argument()?.into_iter().chain(self.question)).join(" ");
        if !question.is_empty() {
            // To llama.cpp it is a mistake, such as a value that has lost its flag.
            if tool_in_use().is_some() {
                return Err(usage_error(format!("The argument {question:.40?} is unexpected. Give a prompt with -p.")));
            }
            self.prompt.set_question(question)?;
        }
        let is_multi_turn = self.conversation && !self.single_turn;
        let message = match (is_multi_turn, self.single_turn) {
            (true, _) => self.prompt.given(false)?.filter(|text| !text.trim().is_empty()),
            (_, true) => self.prompt.read(false)?,
            _ => self.prompt.read_with_pipe()?,
        };
        let system = self.system_prompt_file.as_deref().map(read_file).transpose()?.map(|text| as_message(&text));
        ensure!(message.as_ref().is_none_or(|text| !text.trim().is_empty()), "The message is empty. Give it with -p.");
        let images = self
            .image
            .iter()
            .flat_map(|list| listed(list))
            .map(|path| read_image(&path))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let name = self.model.name.given();
        let load = || {
            fetch_from_library(name)?;
            self.model.load_with(|options| {
                self.vision.apply(options);
                self.template.apply(options)
            })
        };
        let (model, mut options) = self.generation.load(&self.prompt, load)?;
        ensure!(images.is_empty() || model.sees(), TEXT_ONLY);
        options.reasoning_budget = self.template.reasoning_budget();
        // What keeps to a constraint, or is printed under another program's name, is for a program to read.
        let is_rendered = options.constraint.is_none() && tool_in_use().is_none();
        let layout = Layout::Answer { reasoning: self.template.reasoning_format, is_rendered };
        let mut chat = model.chat();
        if let Some(system) = system.or(self.system_prompt.map(|text| self.prompt.unescaped(&text))) {
            chat.set_system(system);
        }
        match message.map(|text| as_message(&text)) {
            Some(text) if !is_multi_turn => stream(chat.send_with(&text, &images, &options)?, layout),
            opening => {
                let settings = Settings { opening, multiline: self.multiline_input, single_turn: self.single_turn };
                let images = if model.sees() { Some(images) } else { None };
                conversation::converse(Session::new(name, model, chat, options, layout), images, settings)
            }
        }
    }
}
