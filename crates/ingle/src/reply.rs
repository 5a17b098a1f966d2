//! Generated text, as it arrives.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use ingle_engine::{Backlog, ContextShift, Ending, Usage};
use ingle_text::{Piece, ReplyReader};

use crate::{
    Error, Event, Model, ReplyOptions, Tokenizer, constraint::PendingCheck, history::History, lock, vision::PromptImage,
};

/// The bytes of unread events at which a reply pauses, until it is given another limit. They are those of some 300,000
/// tokens, so replies that are read one after another still run side by side.
const MAX_UNREAD_BYTES: usize = 64 << 20;

/// What reaches a reply from other threads.
pub(crate) enum Notification {
    Engine(Box<ingle_engine::Event>),
    DroppedTurns(usize),
    Cancelled,
    /// The engine let go of the request. After its last event that is never read, so it means the engine died.
    Abandoned,
}

/// Sends notifications to a reply, and wakes the task that polls it.
#[derive(Clone)]
pub(crate) struct Notifier {
    sender: mpsc::Sender<Notification>,
    waker: Arc<Mutex<Option<Waker>>>,
    /// Counts the engine's events that have been sent and not received.
    backlog: Arc<Backlog>,
}

impl Notifier {
    pub fn send(&self, notification: Notification) {
        _ = self.sender.send(notification);
        if let Some(waker) = self.swap_waker(None) {
            waker.wake();
        }
    }

    fn swap_waker(&self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut lock(&self.waker), waker)
    }
}

/// A request, before [`Model::submit`] has prepared it for the engine.
pub(crate) struct PendingRequest {
    pub prompt: Vec<u32>,
    pub images: Vec<PromptImage>,
    pub options: ReplyOptions,
    pub context_shift: Option<ContextShift>,
    pub cancelled: Arc<AtomicBool>,
    pub backlog: Arc<Backlog>,
    pub on_event: Box<dyn FnMut(ingle_engine::Event) + Send>,
}

/// Stops a [`Reply`] or some [`Vectors`](crate::Vectors) from any thread.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// # let model = ingle::Model::load("chat.gguf")?;
/// let mut reply = model.complete("The capital of France is ", &model.reply_options())?;
/// let canceller = reply.canceller();
/// std::thread::spawn(move || canceller.cancel());
/// assert!("Paris.".starts_with(&reply.text()?));
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone)]
pub struct Canceller {
    pub(crate) cancelled: Arc<AtomicBool>,
    /// Tells a reply that it is cancelled. Vectors need no such notification.
    pub(crate) notifier: Option<Notifier>,
}

impl Canceller {
    /// Stops the work. A reply ends at once with [`Ending::Cancelled`], after the text that it already has. Vectors
    /// that are not yet made give way to an error of [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
        if let Some(notifier) = &self.notifier {
            notifier.send(Notification::Cancelled);
            notifier.backlog.wake_engine();
        }
    }
}

/// The events of one reply. Each `next` waits for one. Dropping it stops the generation.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// use ingle::{Ending, Event};
///
/// # let model = ingle::Model::load("chat.gguf")?;
/// let mut options = model.reply_options();
/// options.logprobs = Some(3);
/// let mut reply = model.complete("The capital of France is ", &options)?;
/// for event in &mut reply {
///     match event? {
///         Event::Token(scored) => println!("{:?} has a log-probability of {}", scored.text, scored.logprob),
///         Event::End(ending) => assert_eq!(ending, Ending::Finished),
///         _ => {}
///     }
/// }
/// assert_eq!(reply.usage().generated_tokens, reply.tokens().len());
/// # Ok::<(), ingle::Error>(())
/// ```
pub struct Reply<'a> {
    /// Where notifications arrive. It is `None` once the last event is ready.
    receiver: Option<mpsc::Receiver<Notification>>,
    pub(crate) notifier: Notifier,
    cancelled: Arc<AtomicBool>,
    usage: Usage,
    tokens: Vec<u32>,
    stops: Vec<String>,
    /// Events that are ready to be given.
    ready: VecDeque<Result<Event, Error>>,
    /// Parses a reply to a conversation into reasoning, text and tool calls.
    pub(crate) reader: Option<Box<ReplyReader>>,
    /// The answer so far, if it has to be checked at its end.
    pending_check: Option<PendingCheck>,
    /// The history of the chat that this reply becomes part of.
    pub(crate) history: Option<&'a mut History>,
    model: Model,
}

/// Passes the engine's events on to a reply.
struct EventForwarder(Notifier);

impl EventForwarder {
    fn forward(&self, event: ingle_engine::Event) {
        self.0.backlog.add(event.bytes());
        self.0.send(Notification::Engine(Box::new(event)));
    }
}

impl Drop for EventForwarder {
    fn drop(&mut self) {
        self.0.send(Notification::Abandoned);
    }
}

impl Reply<'_> {
    pub(crate) fn new(model: &Model, prompt: Vec<u32>, options: &ReplyOptions) -> (Self, PendingRequest) {
        let (sender, receiver) = mpsc::channel();
        let backlog = Arc::<Backlog>::default();
        backlog.set_limit(MAX_UNREAD_BYTES);
        let notifier = Notifier { sender, waker: Arc::default(), backlog: backlog.clone() };
        let cancelled = Arc::default();
        let forwarder = EventForwarder(notifier.clone());
        let mut usage = Usage::default();
        usage.prompt_tokens = prompt.len();
        let reply = Self {
            receiver: Some(receiver),
            notifier,
            cancelled: Arc::clone(&cancelled),
            usage,
            tokens: Vec::new(),
            stops: options.stop.clone(),
            ready: VecDeque::new(),
            reader: None,
            pending_check: options.constraint.as_ref().and_then(PendingCheck::new),
            history: None,
            model: model.clone(),
        };
        let on_event = Box::new(move |event| forwarder.forward(event));
        (
            reply,
            PendingRequest {
                prompt,
                images: Vec::new(),
                options: options.clone(),
                context_shift: None,
                cancelled,
                backlog,
                on_event,
            },
        )
    }

    /// A handle that stops this reply.
    pub fn canceller(&self) -> Canceller {
        Canceller { cancelled: self.cancelled.clone(), notifier: Some(self.notifier.clone()) }
    }

    /// Pauses the generation while the events that have not been read take more than about `bytes` of memory, in place
    /// of 64 MiB. It goes on, with the same text, once half of them have been read.
    pub fn limit_unread(&self, bytes: usize) {
        self.notifier.backlog.set_limit(bytes);
    }

    /// Waits at most `timeout` for an event, and says whether `next` would now return at once, as it does at the end.
    ///
    /// ```
    /// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
    /// # let model = ingle::Model::load("chat.gguf")?;
    /// # let is_interrupted = || false;
    /// let mut reply = model.complete("The capital of France is ", &model.reply_options())?;
    /// while !reply.wait(std::time::Duration::from_millis(100)) {
    ///     if is_interrupted() {
    ///         reply.canceller().cancel();
    ///     }
    /// }
    /// assert_eq!(reply.next().transpose()?, Some(ingle::Event::Text("P".into())));
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let start = Instant::now();
        self.fill(|receiver| receiver.recv_timeout(timeout.saturating_sub(start.elapsed())).ok())
    }

    /// The reply's token counts and times, up to the latest event.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The tokens generated up to the latest event, with an end-of-turn token and those of a stop string.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The stop string that ended the reply, once it has ended with [`Ending::StopString`].
    pub fn stop_string(&self) -> Option<&str> {
        let tokenizer = &self.model.tokenizer().0;
        let shown = self.tokens.iter().filter(|&&token| !tokenizer.is_control(token));
        let bytes = Vec::from_iter(shown.flat_map(|&token| tokenizer.piece(token)).copied());
        let text = String::from_utf8_lossy(&bytes);
        let found = self.stops.iter().filter(|stop| !stop.is_empty()).filter_map(|stop| Some((text.find(stop)?, stop)));
        found.min().map(|(_, stop)| stop.as_str())
    }

    /// Polls for the next event, for async code: it never waits, and wakes the task when there may be more.
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Result<Event, Error>>> {
        self.notifier.swap_waker(Some(context.waker().clone()));
        if self.fill(|receiver| receiver.try_recv().ok()) { Poll::Ready(self.next()) } else { Poll::Pending }
    }

    /// The tokenizer of the model that generates the reply.
    pub fn tokenizer(&self) -> &Tokenizer {
        self.model.tokenizer()
    }

    /// Waits for the rest of the reply, and gives its text.
    pub fn text(&mut self) -> Result<String, Error> {
        self.map(|event| event.map(|event| if let Event::Text(text) = event { text } else { String::new() })).collect()
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.fill(|receiver| receiver.recv().ok());
        let event = self.ready.pop_front()?;
        if let (Ok(event), Some(history)) = (&event, &mut self.history) {
            history.record(event);
        }
        Some(event)
    }
}

impl Reply<'_> {
    /// Takes notifications until an event is ready or none can come. It is false if `receive` gives up first.
    fn fill(&mut self, receive: impl Fn(&mpsc::Receiver<Notification>) -> Option<Notification>) -> bool {
        while self.ready.is_empty()
            && let Some(receiver) = &self.receiver
        {
            match receive(receiver) {
                Some(Notification::Engine(event)) => {
                    self.notifier.backlog.remove(event.bytes());
                    self.enqueue(*event);
                }
                Some(Notification::Cancelled) => self.enqueue(ingle_engine::Event::End(Ending::Cancelled, self.usage)),
                Some(Notification::Abandoned) => self.enqueue_last(Err(Error::new(ingle_engine::Error::Stopped))),
                Some(Notification::DroppedTurns(turns)) => self.ready.push_back(Ok(Event::DroppedTurns(turns))),
                None => return false,
            }
        }
        true
    }

    fn enqueue(&mut self, event: ingle_engine::Event) {
        use ingle_engine::Event::{End, Failed, Prompt, Token};
        match event {
            Token { token, scored, text, usage } => {
                self.tokens.push(token);
                self.usage = usage;
                self.ready.extend(scored.map(Event::Token).map(Ok));
                let pieces = match &mut self.reader {
                    Some(reader) => reader.push(token, &text, &self.model.tokenizer().0),
                    None if text.is_empty() => Vec::new(),
                    None => vec![Piece::Text(text)],
                };
                self.enqueue_pieces(pieces);
            }
            Prompt(scored) => self.ready.push_back(Ok(Event::PromptToken(scored))),
            End(ending, usage) => {
                self.usage = usage;
                let is_whole = ending == Ending::Finished;
                let rest = self.reader.as_mut().map(|reader| reader.finish(is_whole));
                self.enqueue_pieces(rest.unwrap_or_default());
                let checked = match self.pending_check.take() {
                    Some(answer) if is_whole => answer.check(),
                    _ => Ok(()),
                };
                self.enqueue_last(checked.map(|()| Event::End(ending)));
            }
            Failed(error) => {
                if matches!(&error, ingle_engine::Error::Device(cause) if matches!(**cause, ingle_graph::Error::File(_)))
                {
                    self.model.0.has_lost_weights.store(true, Ordering::Relaxed);
                }
                self.enqueue_last(Err(Error::new(error)));
            }
        }
    }

    fn enqueue_pieces(&mut self, pieces: Vec<Piece>) {
        for piece in pieces {
            match (&piece, &mut self.pending_check) {
                (Piece::Text(text), Some(answer)) => answer.text += text,
                // Calls stand in place of the answer.
                (Piece::Call(..), _) => self.pending_check = None,
                _ => {}
            }
            self.ready.push_back(Ok(Event::of(piece)));
        }
    }

    fn enqueue_last(&mut self, event: Result<Event, Error>) {
        self.ready.push_back(event);
        self.receiver = None;
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        self.notifier.backlog.wake_engine();
    }
}
