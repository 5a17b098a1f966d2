//! Generated text, as it arrives.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
    mpsc,
};

use ingle_engine::{Ending, Request, Sampling, Usage};

use crate::{Chat, Error, Model, model::ENGINE_STOPPED};

/// How one reply is generated.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplyOptions {
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The most tokens to generate.
    pub max_tokens: Option<usize>,
    /// Texts that end the reply, and are left out of it.
    pub stop: Vec<String>,
    /// Keeps the model from ending its turn.
    pub ignore_eos: bool,
    /// Lets a completion go on past a full context: this many of its first tokens are kept, and the older half of the
    /// rest is dropped. A chat drops its oldest turns instead.
    pub keep: Option<usize>,
}

/// Something that happens in a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// More text, in whole characters.
    Text(String),
    /// This many of a chat's oldest turns, each a message and its answer, were forgotten to make room.
    DroppedTurns(usize),
    /// The last event.
    End(Ending),
}

/// What reaches a reply from other threads.
pub(crate) enum Note {
    Engine(ingle_engine::Event),
    DroppedTurns(usize),
    /// The engine let go of the request. After its last event that is never read, so it means the engine died.
    Abandoned,
}

/// Stops a reply from any thread.
#[derive(Clone)]
pub struct Canceller {
    cancelled: Arc<AtomicBool>,
    pub(crate) notes: mpsc::Sender<Note>,
}

impl Canceller {
    /// The reply ends at once, after the text that it already has.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
        _ = self.notes.send(Note::Engine(ingle_engine::Event::End(Ending::Cancelled)));
    }
}

/// The events of one reply. Each `next` waits for one. Dropping it stops the generation.
pub struct Reply<'a> {
    /// Gone once the last event has been given.
    notes: Option<mpsc::Receiver<Note>>,
    canceller: Canceller,
    usage: Usage,
    tokens: Vec<u32>,
    pub(crate) chat: Option<&'a mut Chat>,
    _model: Model,
}

/// Passes the engine's events on.
struct Listener(mpsc::Sender<Note>);

impl Listener {
    fn tell(&self, event: ingle_engine::Event) {
        _ = self.0.send(Note::Engine(event));
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = self.0.send(Note::Abandoned);
    }
}

impl Reply<'_> {
    pub(crate) fn new(model: &Model, prompt: Vec<u32>, options: &ReplyOptions) -> (Self, Request) {
        let (sender, notes) = mpsc::channel();
        let canceller = Canceller { cancelled: Arc::default(), notes: sender };
        let (listener, mut usage) = (Listener(canceller.notes.clone()), Usage::default());
        usage.prompt_tokens = prompt.len();
        let request = Request {
            prompt,
            sampling: options.sampling.clone(),
            max_tokens: options.max_tokens,
            stops: options.stop.clone(),
            ignore_end: options.ignore_eos,
            shorten: None,
            cancelled: canceller.cancelled.clone(),
            listener: Box::new(move |event| listener.tell(event)),
        };
        (Self { notes: Some(notes), canceller, usage, tokens: Vec::new(), chat: None, _model: model.clone() }, request)
    }

    /// A handle that stops this reply.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Counts and times, up to the latest event.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The tokens generated up to the latest event, with an end-of-turn token and those of a stop string.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Waits for the rest of the reply, and gives its text.
    pub fn text(&mut self) -> Result<String, Error> {
        self.map(|event| event.map(|event| if let Event::Text(text) = event { text } else { String::new() })).collect()
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        use ingle_engine::Event::{End, Failed, Token};
        let event = loop {
            match self.notes.as_ref()?.recv().ok()? {
                Note::Engine(Token(token, text, usage)) => {
                    self.tokens.push(token);
                    self.usage = usage;
                    if !text.is_empty() {
                        break Ok(Event::Text(text));
                    }
                }
                Note::Engine(End(ending)) => break Ok(Event::End(ending)),
                Note::Engine(Failed(error)) => break Err(Error::new(error)),
                Note::Abandoned => break Err(Error::new(ENGINE_STOPPED)),
                Note::DroppedTurns(turns) => break Ok(Event::DroppedTurns(turns)),
            }
        };
        match (&event, &mut self.chat) {
            (Ok(Event::End(_)) | Err(_), _) => self.notes = None,
            (Ok(event), Some(chat)) => chat.record(event),
            (Ok(_), None) => {}
        }
        Some(event)
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}
