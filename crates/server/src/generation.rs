//! A job under way: the events of all its choices.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;
use ingle::{Ending, Event, Message, Reply, Scored, Usage};

use crate::{ApiError, AppState, ReasoningFormat, Served, allowance, reasoning::ReasoningWriter, state::Permit};

/// A stream of each choice's index and [`Event`]. A choice's last is [`Event::End`], and an error ends them all.
/// Dropping it stops the work.
pub struct Generation {
    // Fields are dropped in order, and a model counts as idle once `served` is.
    replies: Vec<Reply<'static>>,
    /// The model, and the name to give it in the reply.
    pub served: Arc<Served>,
    /// The choices that have not ended. They take turns.
    open: VecDeque<usize>,
    /// A reasoning writer for each choice.
    writers: Vec<ReasoningWriter>,
    /// Events that are ready to be given, each with its choice's index.
    ready: VecDeque<(usize, Event)>,
    permit: Option<Permit>,
    state: AppState,
}

/// One whole reply.
#[derive(Clone, Debug)]
pub struct Choice {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// The generated tokens, if their log probabilities were asked for.
    pub scored: Vec<Scored>,
    /// The prompt's tokens, if their log probabilities were asked for.
    pub prompt_scored: Vec<Scored>,
    pub ending: Ending,
    pub usage: Usage,
}

/// A tool call in a [`Choice`].
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub arguments: String,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            text: String::new(),
            reasoning: String::new(),
            calls: Vec::new(),
            scored: Vec::new(),
            prompt_scored: Vec::new(),
            ending: Ending::Cancelled,
            usage: Usage::default(),
        }
    }
}

impl Choice {
    /// Takes in an event.
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Text(text) => self.text += &text,
            Event::Reasoning(text) => self.reasoning += &text,
            Event::ToolCall { name, .. } => self.calls.push(Call { name, arguments: String::new() }),
            Event::ToolArguments { index, text, .. } => self.calls[index].arguments += &text,
            Event::Token(scored) => self.scored.push(scored),
            Event::PromptToken(scored) => self.prompt_scored.push(scored),
            Event::End(ending) => self.ending = ending,
            _ => {}
        }
    }
}

impl Generation {
    pub fn new(
        replies: Vec<Reply<'static>>,
        format: ReasoningFormat,
        served: Arc<Served>,
        permit: Permit,
        state: AppState,
    ) -> Self {
        allowance::pass_peak();
        let open = (0..replies.len()).collect();
        let writers = vec![ReasoningWriter::new(format); replies.len()];
        Self { served, replies, open, writers, ready: VecDeque::new(), permit: Some(permit), state }
    }

    /// Begins every choice with a message that it continues, as if the model had just written that.
    pub fn echo(&mut self, begun: &Message) {
        let text = begun.text();
        for index in 0..self.replies.len() {
            if let Some(reasoning) = begun.reasoning.clone().filter(|reasoning| !reasoning.is_empty()) {
                self.push(index, Event::Reasoning(reasoning));
            }
            if !text.is_empty() {
                self.push(index, Event::Text(text.clone()));
            }
        }
    }

    fn push(&mut self, index: usize, event: Event) {
        self.ready.extend(self.writers[index].write(event).into_iter().map(|event| (index, event)));
    }

    /// Each choice's reply, for its `usage()`, `tokens()` and `stop_string()` up to its latest event.
    pub fn replies(&self) -> &[Reply<'static>] {
        &self.replies
    }

    /// Stops the choices that are left, and gives the job's place in the queue back.
    fn close(&mut self) {
        for index in self.open.drain(..) {
            self.replies[index].canceller().cancel();
            self.state.metrics.record(self.replies[index].usage());
        }
        self.permit = None;
    }
}

impl Stream for Generation {
    type Item = Result<(usize, Event), ApiError>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if let Some(ready) = this.ready.pop_front() {
            return Poll::Ready(Some(Ok(ready)));
        }
        for _ in 0..this.open.len() {
            let index = this.open[0];
            this.open.rotate_left(1);
            let Poll::Ready(Some(event)) = this.replies[index].poll_next(context) else { continue };
            if let Ok(Event::End(_)) = event {
                this.open.pop_back();
                this.state.metrics.record(this.replies[index].usage());
            }
            if event.is_err() || this.open.is_empty() {
                this.close();
            }
            this.push(index, event?);
            return Poll::Ready(this.ready.pop_front().map(Ok));
        }
        if this.open.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.close();
    }
}
