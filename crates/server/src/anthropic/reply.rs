//! Writes a reply as the events of a stream. An unstreamed reply is the message that those events build.

use futures_util::StreamExt;
use ingle::{Ending, Event};
use serde_json::{Map, Value, json};

use crate::{ApiError, Generation, openai::new_id, reasoning};

pub struct Writer {
    generation: Generation,
    blocks: Blocks,
    /// The message's id. It is made at the first event, when it is known how much of the prompt was in the cache.
    id: Option<String>,
    ending: Option<Ending>,
    /// The kind of block that reasoning goes into.
    thinking: Kind,
    /// Nothing of the reply is wanted.
    is_silent: bool,
}

impl Writer {
    pub fn new(generation: Generation, omits_thinking: bool, is_silent: bool) -> Self {
        let thinking = if omits_thinking { Kind::OmittedThinking } else { Kind::Thinking };
        Self { generation, blocks: Blocks::default(), id: None, ending: None, thinking, is_silent }
    }

    /// The stream's next few events.
    pub async fn next(&mut self) -> Option<Result<Vec<Value>, ApiError>> {
        Some(self.generation.next().await?.map(|(_, event)| self.write(event)))
    }

    fn write(&mut self, event: Event) -> Vec<Value> {
        let mut events = Vec::new();
        if self.id.is_none() {
            self.id = Some(new_id("msg_"));
            events.extend([json!({"type": "message_start", "message": self.message()}), json!({"type": "ping"})]);
        }
        match event {
            Event::End(ending) => {
                self.ending = Some(if self.is_silent { Ending::MaxTokens } else { ending });
                events.extend(self.blocks.stop());
                let delta = json!({"stop_reason": self.stop_reason(), "stop_sequence": self.stop_sequence()});
                events.push(json!({"type": "message_delta", "delta": delta, "usage": self.usage()}));
                events.push(json!({"type": "message_stop"}));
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
    pub fn message(&self) -> Value {
        json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.generation.served.name,
            "content": Vec::from_iter(self.blocks.0.iter().map(|(kind, text)| kind.block(text))),
            "stop_reason": self.stop_reason(),
            "stop_sequence": self.stop_sequence(),
            "usage": self.usage(),
        })
    }

    fn stop_reason(&self) -> Option<&'static str> {
        Some(match self.ending? {
            Ending::MaxTokens => "max_tokens",
            Ending::StopString => "stop_sequence",
            Ending::ContextFull => "model_context_window_exceeded",
            _ if self.blocks.0.iter().any(|(kind, _)| matches!(kind, Kind::Call { .. })) => "tool_use",
            _ => "end_turn",
        })
    }

    fn stop_sequence(&self) -> Option<&str> {
        if self.ending == Some(Ending::StopString) { self.generation.replies()[0].stop_string() } else { None }
    }

    /// The three kinds of input add up to the prompt.
    fn usage(&self) -> Value {
        let usage = self.generation.replies()[0].usage();
        json!({
            "input_tokens": usage.prompt_tokens.saturating_sub(usage.reused_tokens),
            "cache_read_input_tokens": usage.reused_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": if self.is_silent { 0 } else { usage.generated_tokens },
        })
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
    fn block(&self, text: &str) -> Value {
        match self {
            Self::OmittedThinking => json!({"type": "thinking", "thinking": "", "signature": reasoning::encode(text)}),
            Self::Thinking => json!({"type": "thinking", "thinking": text, "signature": SIGNATURE}),
            Self::Text => json!({"type": "text", "text": text}),
            Self::Call { id, name } => {
                // A call that was cut short has no input, and the stop reason says so.
                let input: Map<_, _> = serde_json::from_str(text).unwrap_or_default();
                json!({"type": "tool_use", "id": id, "name": name, "input": input})
            }
        }
    }

    fn delta(&self, text: &str) -> Option<Value> {
        match self {
            Self::OmittedThinking => None,
            Self::Thinking => Some(json!({"type": "thinking_delta", "thinking": text})),
            Self::Text => Some(json!({"type": "text_delta", "text": text})),
            Self::Call { .. } => Some(json!({"type": "input_json_delta", "partial_json": text})),
        }
    }
}

/// Each content block with its text. Only the last is open.
#[derive(Default)]
struct Blocks(Vec<(Kind, String)>);

impl Blocks {
    /// Adds to the open block if it is of this kind, and otherwise starts another.
    fn add(&mut self, kind: Kind, text: &str) -> Vec<Value> {
        let mut events = Vec::new();
        if self.0.last().is_none_or(|(open, _)| *open != kind) {
            events = self.stop();
            let mut block = kind.block("");
            if let Some(signature) = block.get_mut("signature") {
                *signature = "".into();
            }
            events.push(json!({"type": "content_block_start", "index": self.0.len(), "content_block": block}));
            self.0.push((kind, String::new()));
        }
        events.extend(self.extend(text));
        events
    }

    fn extend(&mut self, more: &str) -> Option<Value> {
        if more.is_empty() {
            return None;
        }
        let (kind, text) = self.0.last_mut()?;
        text.push_str(more);
        let delta = kind.delta(more)?;
        Some(self.delta(delta))
    }

    fn delta(&self, delta: Value) -> Value {
        json!({"type": "content_block_delta", "index": self.0.len() - 1, "delta": delta})
    }

    fn stop(&self) -> Vec<Value> {
        let Some((kind, text)) = self.0.last() else { return Vec::new() };
        let mut events = Vec::new();
        if let Some(signature) = kind.block(text).get("signature") {
            events.push(self.delta(json!({"type": "signature_delta", "signature": signature})));
        }
        events.push(json!({"type": "content_block_stop", "index": self.0.len() - 1}));
        events
    }
}
