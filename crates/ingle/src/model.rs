//! A loaded model, and the thread that runs its engine.

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use ingle_devices::{DEFAULT_CONTEXT, DEFAULT_PARALLEL};
use ingle_engine::{Activity, Compiled, Engine, EngineThread, PrefixSharing, Request, Sampling, SavedPrompt};
use ingle_grammar::{Matcher, Vocabulary};
use ingle_graph::Graph;
use ingle_models::{SUPPRESS_TOKENS, Source};
use ingle_text::ChatTemplate;

use crate::{
    Chat, Constraint, Error, ErrorKind, LoadOptions, Message, Reply, ReplyOptions, ReplyOverrides, Tokenizer, catalog,
    conversation,
    embed::EmbedConfig,
    gguf::Value,
    identity::Fingerprint,
    loader::{Drafter, Loader, open_drafter},
    locate_whole, modelfile, overrides, prefixes,
    reply::PendingRequest,
    vision::{self, PromptImage, Vision},
};

/// The longest context that may be asked for.
pub const MAX_CONTEXT: usize = 1 << 24;
/// The sequences in a batch by default, and the least capacity of a step for rows of logits.
const SEQUENCES: usize = 64;
const MAX_SEQUENCES: usize = 1024;

/// A model in memory. Clones share it, and it is unloaded when the last clone, chat and reply are gone.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub tokenizer: Tokenizer,
    /// The chat template, or its error. An invalid template stops chats, but not completions.
    pub template: Result<ChatTemplate, String>,
    pub vision: Option<Arc<Vision>>,
    pub context: usize,
    pub embed_config: EmbedConfig,
    room: Option<usize>,
    vocabulary: usize,
    defaults: ReplyOptions,
    /// The messages that a chat begins with.
    pub opening: Vec<Message>,
    /// The weights' type and the devices, in words.
    setup: String,
    gpu_share: f64,
    fingerprint: Fingerprint,
    /// The vocabulary as grammars match it, which is built for the first constraint.
    grammar_vocabulary: OnceLock<Vocabulary>,
    /// Set once a step has failed because a file of weights was changed.
    pub has_lost_weights: AtomicBool,
    engine: EngineThread,
}

impl Model {
    /// Loads anything that [`locate`](crate::locate) takes.
    pub fn load(name: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(name, &LoadOptions::default())
    }

    /// Loads a model as [`Model::load`] does, with options.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
    /// let mut options = ingle::LoadOptions::default();
    /// options.context = Some(256);
    /// options.devices = vec!["cpu".into()];
    /// let model = ingle::Model::load_with("chat.gguf", &options)?;
    /// assert_eq!(model.context_size(), 256);
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn load_with(name: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let mut devices = crate::devices::open(options)?;
        let disk = prefixes::open_folder(options)?;
        let path = locate_whole(name.as_ref(), options, &|_| {})?;
        let manifest = modelfile::open(&path)?;
        let options = &modelfile::load_options(&manifest, options);
        let mut loader = Loader::open(&manifest.weights, options)?;
        loader.listed_projector = manifest.projector.clone();
        let (model, projector) = loader.model_and_projector()?;
        let tokenizer = loader.tokenizer()?;
        let longest = options.context.unwrap_or(model.context);
        let (draft, head) =
            match options.draft.as_ref().map(|name| open_drafter(name, &tokenizer, longest)).transpose()? {
                Some(Drafter::Model(graph)) => (Some(graph), None),
                Some(Drafter::MtpHead(head)) => (None, Some(head)),
                None => (None, None),
            };
        let model = loader.with_mtp_head(model, projector.as_ref(), head.as_ref())?;
        let source = loader.source;
        let vocabulary = model.vocabulary();
        devices.warn_of_unmatched(&model.graph);
        let templating = LoadOptions { chat_template: overrides::chat_template(options), ..options.clone() };
        let template = conversation::template(&source, projector.as_ref(), &manifest, &templating)?;
        let defaults = ReplyOptions { sampling: Sampling::recommended(&source.metadata), ..ReplyOptions::default() };
        let defaults = ReplyOverrides::from_ollama(&manifest.parameters)
            .and_then(|parameters| parameters.apply(defaults, &tokenizer))
            .map_err(|error| {
                Error::new(format!("{}: its parameter {}: {}", path.display(), error.field, error.message))
            })?;

        let embed_config = EmbedConfig::new(&source, &model, &tokenizer.0, options)?;
        let context = within("context size", embed_config.context, MAX_CONTEXT)?;
        let batch = options.batch_size()?;
        if context > model.context {
            tracing::warn!("The model was trained on {} tokens, and may do badly past that many.", model.context);
        }
        devices.set_context(context.min(options.context.unwrap_or(DEFAULT_CONTEXT)));
        let parallel = within("number of parallel replies", options.parallel.unwrap_or(SEQUENCES), MAX_SEQUENCES)?;
        // An image's rows under a bidirectional mask share a step with a token of every other reply.
        let bidirectional_rows = projector.as_ref().map_or(0, vision::bidirectional_rows);
        let batch = if bidirectional_rows > 0 { batch.max(bidirectional_rows + parallel) } else { batch };
        let capacity = embed_config.capacity(batch, parallel.max(SEQUENCES));
        let types = options.cache_types();
        let graph = model.graph.with_cache(types).map_err(Error::new)?;
        // The model picks the devices, and its draft goes along.
        devices.choose_for(&graph);
        tracing::info!("Running {} on {devices}.", source.path.display());
        let setup = format!("{}, on {devices}", catalog::file_type(&source));
        let fingerprint = Fingerprint::new(&source, projector.as_ref(), &options.adapters, &graph, types)?;
        let replies = options.parallel.unwrap_or(DEFAULT_PARALLEL);
        devices.set_sequences(ingle_engine::Layers::of(&graph).max_hybrid_states(
            context,
            replies,
            options.checkpoints,
        ));
        let devices = Arc::new(devices);
        let compile = |graph: Graph| Compiled::new(devices.clone(), graph.fused(), capacity.limits());
        let draft = draft.map(compile).transpose().map_err(Error::new)?;
        let mut engine = Engine::new(compile(graph).map_err(Error::new)?, draft, tokenizer.0.clone(), capacity);
        let gpu_share = devices.offloaded();
        engine.suppress(suppressed_tokens(&source)?);
        engine.limit_parallel(parallel);
        prefixes::configure(&mut engine, options, context, disk, &fingerprint)?;
        let room = engine.room();
        if let Some(threads) = options.threads {
            engine.limit_threads(threads);
        }
        if let Some(projector) = &projector {
            engine.set_media_encoder(Arc::new(projector.clone()), devices);
        }
        Ok(Self(Arc::new(Loaded {
            tokenizer,
            template,
            vision: projector.map(|projector| Arc::new(Vision::new(projector, options))),
            context,
            room,
            embed_config,
            vocabulary,
            defaults,
            opening: modelfile::opening(&manifest),
            setup,
            gpu_share,
            fingerprint,
            grammar_vocabulary: OnceLock::new(),
            has_lost_weights: AtomicBool::new(false),
            engine: EngineThread::spawn(engine).map_err(Error::new)?,
        })))
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The Jinja source of the chat template, unless that is invalid.
    pub fn chat_template(&self) -> Option<&str> {
        self.0.template.as_ref().ok().map(ChatTemplate::source)
    }

    /// Whether this is a vision model, which takes images.
    pub fn sees(&self) -> bool {
        self.0.vision.is_some()
    }

    /// How many tokens the context holds.
    pub fn context_size(&self) -> usize {
        self.0.context
    }

    /// The weights' type and the devices that run them, in words.
    #[doc(hidden)]
    pub fn setup(&self) -> &str {
        &self.0.setup
    }

    /// The share of the layers that were put on GPUs.
    #[doc(hidden)]
    pub fn gpu_share(&self) -> f64 {
        self.0.gpu_share
    }

    /// How many tokens the memory budget had room for in the KV cache when the model was loaded, if they take any.
    #[doc(hidden)]
    pub fn room(&self) -> Option<usize> {
        self.0.room
    }

    /// The replies that were running and waiting after the engine's latest step.
    #[doc(hidden)]
    pub fn activity(&self) -> Activity {
        self.0.engine.activity()
    }

    /// Whether the engine's thread is alive, has devices to run on, and has not found its weights changed.
    #[doc(hidden)]
    pub fn is_running(&self) -> bool {
        self.0.engine.is_alive() && !self.activity().is_stranded && !self.0.has_lost_weights.load(Ordering::Relaxed)
    }

    /// The default options for this model's replies, with the sampling settings that it recommends, and else ingle's.
    pub fn reply_options(&self) -> ReplyOptions {
        self.0.defaults.clone()
    }

    /// Starts a conversation. That with one of Ollama's models begins with its system prompt and its messages.
    pub fn chat(&self) -> Chat {
        Chat::new(self.clone())
    }

    /// Continues `prompt` as it is. The name of a control token in it is read as that token.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
    /// let model = ingle::Model::load("chat.gguf")?;
    /// let text = model.complete("The capital of France is ", &model.reply_options())?.text()?;
    /// assert_eq!(text, "Paris.");
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn complete(&self, prompt: &str, options: &ReplyOptions) -> Result<Reply<'static>, Error> {
        self.complete_tokens(&self.tokenizer().encode(prompt, true, true), options)
    }

    /// Continues a prompt that is already tokens.
    pub fn complete_tokens(&self, prompt: &[u32], options: &ReplyOptions) -> Result<Reply<'static>, Error> {
        let mut tokens = prompt.to_vec();
        let bos = self.0.tokenizer.0.bos();
        if tokens.is_empty() {
            tokens.extend(bos);
        }
        // Without its BOS token, a model that expects one rambles.
        let bos_len = usize::from(bos.is_some() && tokens.first() == bos.as_ref());
        let prompt_len = tokens.len();
        let (reply, mut pending) = Reply::new(self, tokens, options);
        pending.context_shift = options.keep.map(|keep| ingle_engine::keep_first(keep.clamp(bos_len, prompt_len)));
        self.submit(pending)?;
        Ok(reply)
    }

    /// Hands a request to the engine. Whatever is slow or may be refused happens here, on the caller's thread.
    pub(crate) fn submit(&self, pending: PendingRequest) -> Result<(), Error> {
        let PendingRequest { prompt, images, options, context_shift, cancelled, backlog, on_event } = pending;
        if self.is_encoder() {
            let message = "This model is an encoder or has no output layer. It can embed or rank, but not generate.";
            return Err(Error::of_kind(ErrorKind::Input, message));
        }
        let Loaded { tokenizer, context, vocabulary, fingerprint, grammar_vocabulary, vision, .. } = &*self.0;
        if !images.is_empty() && prompt.len() > *context {
            let tokens = prompt.len();
            let rows = images.iter().map(PromptImage::rows).sum();
            return Err(Error::new(ingle_engine::Error::ImagesTooLong { tokens, rows, context: *context }));
        }
        let prefixes = match options.cache_salt {
            _ if options.skip_prefix_cache => PrefixSharing::Off,
            Some(salt) => PrefixSharing::Salted(salt),
            None => PrefixSharing::Common,
        };
        let images = vision.iter().flat_map(|vision| images.iter().map(|image| vision.prepare(image, &prefixes)));
        let grammar_vocabulary =
            || grammar_vocabulary.get_or_init(|| Vocabulary::new(&tokenizer.0, tokenizer.0.len().min(*vocabulary)));
        let matcher = options.constraint.map(|Constraint(constraint)| Matcher::new(&constraint, grammar_vocabulary()));
        let open = |cache| SavedPrompt::open(&cache, fingerprint.identity()?).map_err(Error::new);
        let request = Request {
            prompt,
            images: images.collect::<Result<_, _>>()?,
            sampling: options.sampling,
            beams: options.beams,
            speculation: options.speculation,
            matcher: matcher.transpose().map_err(Error::new)?,
            max_tokens: options.max_tokens,
            stops: options.stop,
            ignore_eos: options.ignore_eos,
            logprobs: options.logprobs,
            prompt_logprobs: options.prompt_logprobs,
            prefixes,
            saved: options.prompt_cache.map(open).transpose()?,
            context_shift,
            cancelled,
            backlog,
            on_event,
        };
        request.check(*context, *vocabulary).map_err(Error::new)?;
        self.send(|engine| engine.submit(request))
    }

    pub(crate) fn send(&self, task: impl FnOnce(&mut Engine) + Send + 'static) -> Result<(), Error> {
        self.0.engine.send(task).map_err(Error::new)
    }
}

/// The tokens that the model must never generate. An id that no vocabulary has is passed over.
fn suppressed_tokens(source: &Source) -> Result<Vec<u32>, Error> {
    let invalid = || {
        let path = source.path.display();
        Error::new(format!(
            "{path}: {SUPPRESS_TOKENS} must be a list of token ids. Download or convert the model again."
        ))
    };
    let ids = match source.metadata.get(SUPPRESS_TOKENS).map(Value::of) {
        None => Vec::new(),
        Some(Value::Array(ids)) => ids,
        Some(_) => return Err(invalid()),
    };
    let mut tokens = Vec::new();
    for id in ids {
        let Value::Integer(id) = id else { return Err(invalid()) };
        tokens.extend(u32::try_from(id).ok());
    }
    Ok(tokens)
}

pub fn within(name: &str, value: usize, most: usize) -> Result<usize, Error> {
    if !(1..=most).contains(&value) {
        return Err(Error::of_kind(
            ErrorKind::Setting,
            format!("The {name} is {value}, but must be from 1 to {most}."),
        ));
    }
    Ok(value)
}
