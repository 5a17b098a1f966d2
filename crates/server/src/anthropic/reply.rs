//! Writes a reply as the events of a stream. An unstreamed reply is the message that those events build.

use futures_util::StreamExt;
use ingle::{Ending, Event};

use super::events::{BlockDelta, Message, MessageEvent, MessageStop, MessageUsage, OutputBlock, StopReason};
use crate::{
    ApiError, Generation,
    literal::{AssistantRole, MessageType},
    openai::new_id,
    reasoning,
};

pub struct Writer {
    generation: Generation,
    blocks: Blocks,
    id: String,
    /// Whether `message_start` was sent. It waits for the first event, which tells how much of the prompt was cached.
    has_started: bool,
    ending: Option<Ending>,
    /// The kind of block that reasoning goes into.
    thinking: Kind,
    /// Nothing of the reply is wanted.
    is_silent: bool,
}

impl Writer {
    pub fn new(generation: Generation, omits_thinking: bool, is_silent: bool) -> Self {
        let thinking = if omits_thinking { Kind::OmittedThinking } else { Kind::Thinking };
        Self {
            generation,
            blocks: Blocks::default(),
            id: new_id("msg_"),
            has_started: false,
            ending: None,
            thinking,
            is_silent,
        }
    }

    /// The stream's next few events.
    pub async fn next(&mut self) -> Option<Result<Vec<MessageEvent>, ApiError>> {
        Some(self.generation.next().await?.map(|(_, event)| self.write(event)))
    }

    fn write(&mut self, event: Event) -> Vec<MessageEvent> {
        let mut events = Vec::new();
        if !self.has_started {
            self.has_started = true;
            events.extend([MessageEvent::MessageStart { message: self.message() }, MessageEvent::Ping]);
        }
        match event {
            Event::End(ending) => {
                self.ending = Some(if self.is_silent { Ending::MaxTokens } else { ending });
                events.extend(self.blocks.stop());
                events.push(MessageEvent::MessageDelta { delta: self.stop(), usage: self.usage() });
                events.push(MessageEvent::MessageStop);
            }
            _ if self.is_silent => {}
            Event::Reasoning(text) => events.extend(self.blocks.add(self.thinking.clone(), &text)),
            Event::Text(text) => events.extend(self.blocks.add(Kind::Text, &text)),
            Event::ToolCall { name, .. } => {
                events.extend(self.blocks.add(Kind::Call { id: new_id("toolu_"), name }, ""))
            }
            Event::ToolArguments { text, .. } => events.extend(self.blocks.extend(&text)),
            _ => {}
        }
        events
    }

    /// The message so far.
    pub fn message(&self) -> Message {
        Message {
            id: self.id.clone(),
            r#type: MessageType,
            role: AssistantRole,
            model: self.generation.served.name.clone(),
            content: self.blocks.0.iter().map(|Written { kind, text }| kind.block(text)).collect(),
            stop: self.stop(),
            usage: self.usage(),
        }
    }

    fn stop(&self) -> MessageStop {
        let stop_reason = self.ending.map(|ending| match ending {
            Ending::MaxTokens => StopReason::MaxTokens,
            Ending::StopString => StopReason::StopSequence,
            Ending::ContextFull => StopReason::ModelContextWindowExceeded,
            _ if self.blocks.0.iter().any(|block| matches!(block.kind, Kind::Call { .. })) => StopReason::ToolUse,
            _ => StopReason::EndTurn,
        });
        let stop_sequence = match self.ending {
            Some(Ending::StopString) => self.generation.replies()[0].stop_string().map(String::from),
            _ => None,
        };
        MessageStop { stop_reason, stop_sequence }
    }

    fn usage(&self) -> MessageUsage {
        let usage = self.generation.replies()[0].usage();
        MessageUsage {
            input_tokens: usage.prompt_tokens.saturating_sub(usage.reused_tokens),
            cache_read_input_tokens: usage.reused_tokens,
            cache_creation_input_tokens: 0,
            output_tokens: if self.is_silent { 0 } else { usage.generated_tokens },
        }
    }
}

#[derive(Clone, PartialEq)]
enum Kind {
    Thinking,
    /// Thinking that the client is not shown, and sends back in the signature.
    OmittedThinking,
    Text,
    Call {
        id: String,
        name: String,
    },
}

/// Nothing is signed, but some clients drop thinking whose signature is empty.
const SIGNATURE: &str = "unsigned";

impl Kind {
    fn block(&self, text: &str) -> OutputBlock {
        match self {
            Self::OmittedThinking => {
                OutputBlock::Thinking { thinking: String::new(), signature: reasoning::encode(text) }
            }
            Self::Thinking => OutputBlock::Thinking { thinking: text.into(), signature: SIGNATURE.into() },
            Self::Text => OutputBlock::Text { text: text.into() },
            Self::Call { id, name } => {
                // A call that was cut short has no input, and the stop reason says so.
                let input = serde_json::from_str(text).unwrap_or_default();
                OutputBlock::ToolUse { id: id.clone(), name: name.clone(), input }
            }
        }
    }

    fn delta(&self, text: &str) -> Option<BlockDelta> {
        match self {
            Self::OmittedThinking => None,
            Self::Thinking => Some(BlockDelta::Thinking { thinking: text.into() }),
            Self::Text => Some(BlockDelta::Text { text: text.into() }),
            Self::Call { .. } => Some(BlockDelta::InputJson { partial_json: text.into() }),
        }
    }
}

/// A content block, with its text so far.
struct Written {
    kind: Kind,
    text: String,
}

/// The content blocks so far. Only the last is open.
#[derive(Default)]
struct Blocks(Vec<Written>);

impl Blocks {
    /// Adds to the open block if it is of this kind, and otherwise starts another.
    fn add(&mut self, kind: Kind, text: &str) -> Vec<MessageEvent> {
        let mut events = Vec::new();
        if self.0.last().is_none_or(|open| open.kind != kind) {
            events = self.stop();
            let mut block = kind.block("");
            if let OutputBlock::Thinking { signature, .. } = &mut block {
                signature.clear();
            }
            events.push(MessageEvent::ContentBlockStart { index: self.0.len(), content_block: block });
            self.0.push(Written { kind, text: String::new() });
        }
        events.extend(self.extend(text));
        events
    }

    fn extend(&mut self, more: &str) -> Option<MessageEvent> {
        if more.is_empty() {
            return None;
        }
        let Written { kind, text } = self.0.last_mut()?;
        text.push_str(more);
        let delta = kind.delta(more)?;
        Some(self.delta(delta))
    }

    fn delta(&self, delta: BlockDelta) -> MessageEvent {
        MessageEvent::ContentBlockDelta { index: self.0.len() - 1, delta }
    }

    fn stop(&self) -> Vec<MessageEvent> {
        let Some(Written { kind, text }) = self.0.last() else { return Vec::new() };
        let mut events = Vec::new();
        if let OutputBlock::Thinking { signature, .. } = kind.block(text) {
            events.push(self.delta(BlockDelta::Signature { signature }));
        }
        events.push(MessageEvent::ContentBlockStop { index: self.0.len() - 1 });
        events
    }
}
