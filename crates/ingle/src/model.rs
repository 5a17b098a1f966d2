//! A loaded model, and the thread that runs its engine.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use ingle_cpu::Cpu;
use ingle_engine::{Capacity, Engine, Request};
use ingle_graph::Backend;
use ingle_models::Source;
use ingle_text::ChatTemplate;

use crate::{Chat, Error, Reply, ReplyOptions, Tokenizer, locate};

/// The longest context that may be asked for.
const MAX_CONTEXT: usize = 1 << 24;
/// The most tokens in a step that may be asked for.
const MAX_BATCH: usize = 1 << 16;
/// Requests that run side by side. Others wait their turn.
const SEQUENCES: usize = 64;
pub const ENGINE_STOPPED: &str = "The model's thread has stopped. Load the model again.";

/// How a model is run. None of these changes its output.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// By default, one for each physical core that the process may use.
    pub threads: Option<usize>,
    /// Tokens in the context, which takes memory only as it fills. By default, the length that the model was trained on.
    pub context: Option<usize>,
    /// The most tokens in one step. By default, 512.
    pub batch: Option<usize>,
}

/// A model in memory. Clones share it, and it is unloaded when the last clone, chat and reply are gone.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub tokenizer: Tokenizer,
    /// A faulty template stops chats, but not completions.
    pub template: Result<ChatTemplate, String>,
    pub context: usize,
    vocabulary: usize,
    engine: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
}

impl Model {
    /// Loads anything that [`locate`] takes.
    pub fn load(name: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(name, &LoadOptions::default())
    }

    /// As [`Model::load`], with options.
    pub fn load_with(name: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let cpu = Cpu::new(options.threads).map_err(Error::new)?;
        let source = Source::open(&locate(name, &|_| {})?).map_err(Error::new)?;
        let model = ingle_models::Model::build(&source).map_err(Error::new)?;
        let (tokenizer, vocabulary) = (Tokenizer::of(&source)?, model.vocabulary());
        let template = match source.path.is_dir() {
            true => ChatTemplate::from_folder(&source.path),
            false => ChatTemplate::from_gguf(&source.metadata),
        };
        let template = template.map(|template| template.unwrap_or_else(ChatTemplate::chatml));
        let template = template.map_err(|error| format!("{}: {error}", source.path.display()));

        let context = within("context size", options.context.unwrap_or(model.context), MAX_CONTEXT)?;
        let batch = within("batch size", options.batch.unwrap_or(512), MAX_BATCH)?.min(context);
        if context > model.context {
            tracing::warn!("The model was trained on {} tokens, and may ramble past that many.", model.context);
        }
        tracing::info!("Running {} on {} with {} threads.", source.path.display(), cpu.isa().name(), cpu.threads());
        let capacity = Capacity { context, batch, sequences: SEQUENCES };
        let program = cpu.compile(&model.graph.fused(), capacity.limits()).map_err(Error::new)?;

        let (engine, (requests, queue)) =
            (Engine::new(program, vocabulary, tokenizer.0.clone(), capacity), mpsc::channel());
        let thread = thread::Builder::new().name("ingle".into()).spawn(|| serve(engine, queue)).map_err(Error::new)?;
        Ok(Self(Arc::new(Loaded { tokenizer, template, context, vocabulary, engine: Some((requests, thread)) })))
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// How many tokens the context holds.
    pub fn context_size(&self) -> usize {
        self.0.context
    }

    /// Starts a conversation.
    pub fn chat(&self) -> Chat {
        Chat::new(self.clone())
    }

    /// Continues `prompt` as it is. The name of a control token in it is read as that token.
    pub fn complete(&self, prompt: &str, options: &ReplyOptions) -> Result<Reply<'static>, Error> {
        self.complete_tokens(&self.tokenizer().encode(prompt, true, true), options)
    }

    /// Continues a prompt that is already tokens.
    pub fn complete_tokens(&self, prompt: &[u32], options: &ReplyOptions) -> Result<Reply<'static>, Error> {
        let mut tokens = prompt.to_vec();
        if tokens.is_empty() {
            tokens.extend(self.0.tokenizer.0.bos());
        }
        let (reply, mut request) = Reply::new(self, tokens, options);
        request.shorten = options.keep.map(|keep| ingle_engine::keeping(keep));
        self.submit(request).map(|()| reply)
    }

    pub(crate) fn submit(&self, request: Request) -> Result<(), Error> {
        request.check(self.0.context, self.0.vocabulary).map_err(Error::new)?;
        let (requests, _) = self.0.engine.as_ref().expect("it is there until the model is dropped");
        requests.send(request).map_err(|_| Error::new(ENGINE_STOPPED))
    }
}

fn within(name: &str, value: usize, most: usize) -> Result<usize, Error> {
    let message = || Error::new(format!("The {name} is {value}, but must be from 1 to {most}."));
    (1..=most).contains(&value).then_some(value).ok_or_else(message)
}

/// Sleeps while there is nothing to do, and returns when no more can come.
fn serve(mut engine: Engine, queue: mpsc::Receiver<Request>) {
    while let Ok(first) = queue.recv() {
        engine.submit(first);
        while !engine.is_idle() {
            queue.try_iter().for_each(|request| engine.submit(request));
            engine.step();
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.engine.take() {
            drop(requests);
            _ = thread.join();
        }
    }
}
