//! A reply's events as plain data.

use ingle::{Ending, Event, Reply, Scored, ToolCall};
use serde_json::{Value, json};

use crate::{Error, EventKind, Stream, stream::Sink};

/// Streams a reply. `turn` keeps the ids of its tool calls apart from those of the conversation's other replies.
pub fn stream(reply: Reply<'static>, turn: usize) -> Result<Stream, Error> {
    let canceller = reply.canceller();
    Stream::spawn(move || canceller.cancel(), move |sink| relay(reply, turn, sink))
}

fn relay(mut reply: Reply, turn: usize, sink: &Sink) -> Result<Value, Error> {
    let mut answer = String::new();
    let mut reasoning = String::new();
    let mut calls = Vec::new();
    let mut prompt_logprobs = Vec::new();
    let mut reason = "finished";
    while let Some(event) = reply.next() {
        match event? {
            Event::Text(text) => {
                answer += &text;
                sink.send(EventKind::Text, json!({"text": text}));
            }
            Event::Reasoning(text) => {
                reasoning += &text;
                sink.send(EventKind::Reasoning, json!({"text": text}));
            }
            Event::ToolCall { index, name, .. } => {
                sink.send(EventKind::ToolCall, json!({"index": index, "name": name}));
                calls.push(ToolCall::new(format!("call_{turn}_{index}"), name, ""));
            }
            Event::ToolArguments { index, text, .. } => {
                calls[index].arguments += &text;
                sink.send(EventKind::ToolArguments, json!({"index": index, "text": text}));
            }
            Event::Token(scored) => sink.send(EventKind::Token, token(&reply, scored)),
            Event::PromptToken(scored) => prompt_logprobs.push(token(&reply, scored)),
            Event::End(Ending::StopString) => reason = "stop",
            Event::End(Ending::MaxTokens) => reason = "max_tokens",
            Event::End(Ending::ContextFull) => reason = "context_full",
            Event::End(Ending::Cancelled) => reason = "cancelled",
            _ => {}
        }
    }
    let calls = calls
        .into_iter()
        .map(|ToolCall { id, name, arguments, .. }| json!({"id": id, "name": name, "arguments": arguments}));
    let usage = reply.usage();
    Ok(json!({
        "reason": reason,
        "text": answer,
        "reasoning": reasoning,
        "tool_calls": Vec::from_iter(calls),
        "tokens": reply.tokens(),
        "prompt_logprobs": prompt_logprobs,
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "reused_tokens": usage.reused_tokens,
            "generated_tokens": usage.generated_tokens,
            "prompt_seconds": usage.prompt_time.as_secs_f64(),
            "generation_seconds": usage.generation_time.as_secs_f64(),
        },
    }))
}

fn token(reply: &Reply, scored: Scored) -> Value {
    // JSON has no −∞.
    let entry = |&(id, logprob): &(u32, f32)| {
        let text = String::from_utf8_lossy(reply.tokenizer().piece(id));
        json!({"id": id, "text": text, "logprob": logprob.max(f32::MIN)})
    };
    let mut token = entry(&(scored.token, scored.logprob));
    token["top"] = scored.top.iter().map(entry).collect();
    token
}
