//! Repairs the histories that clients really send, which interruptions, limits and compaction have left ragged.

use std::collections::{HashMap, HashSet, VecDeque};

use super::Message;

const NO_RESULT: &str = "Error: this call has no result. It was interrupted, or never run.";
/// The user's turn where a template requires one and there is none.
const NO_QUESTION: &str = "Continue.";
/// The assistant's turn where a template requires one between results and the user's next message.
const NO_ANSWER: &str = "I have the results.";

pub fn is_system(message: &Message) -> bool {
    matches!(message.role.as_str(), "system" | "developer")
}

/// Wraps a tool's result as a user's message, for a template that has no role for it.
pub fn reported(result: &str) -> String {
    format!("<tool_response>\n{result}\n</tool_response>")
}

/// A message, with the result of each of its tool calls once that is found.
struct Turn {
    message: Message,
    results: Vec<Option<Message>>,
}

/// A tool call, by its message's index among the turns and its own index in that message.
#[derive(Clone, Copy)]
struct CallIndex {
    turn: usize,
    call: usize,
}

/// The messages with exactly one result for each call, right after it and in the calls' order, since many templates
/// write no ids. Each call of a message has an id of its own. A result that answers no call has none.
pub fn pair_results(messages: &[Message]) -> Vec<Message> {
    let mut turns: Vec<Turn> = Vec::new();
    // The calls that may lack a result: for each id those of the last message that used it, and the latest of any id.
    let mut by_id: HashMap<&str, VecDeque<CallIndex>> = HashMap::new();
    let mut latest: VecDeque<CallIndex> = VecDeque::new();
    for message in messages {
        if message.role != "tool" {
            if !message.tool_calls.is_empty() {
                latest = (0..message.tool_calls.len()).map(|call| CallIndex { turn: turns.len(), call }).collect();
                for call in &message.tool_calls {
                    by_id.remove(call.id.as_str());
                }
                for (call, &index) in message.tool_calls.iter().zip(&latest) {
                    by_id.entry(&call.id).or_default().push_back(index);
                }
            }
            turns.push(Turn { message: message.clone(), results: vec![None; message.tool_calls.len()] });
            continue;
        }
        // Where either side has no id, results answer calls in order.
        let candidates = match message.tool_call_id.as_deref().unwrap_or_default() {
            "" => &mut latest,
            id if by_id.contains_key(id) => by_id.entry(id).or_default(),
            _ => by_id.entry("").or_default(),
        };
        let is_unanswered = |index: &CallIndex| turns[index.turn].results[index.call].is_none();
        match std::iter::from_fn(|| candidates.pop_front()).find(is_unanswered) {
            Some(index) => turns[index.turn].results[index.call] = Some(message.clone()),
            None => {
                turns.push(Turn { message: Message { tool_call_id: None, ..message.clone() }, results: Vec::new() })
            }
        }
    }

    let mut paired = Vec::new();
    for Turn { mut message, results } in turns {
        let mut ids = HashSet::new();
        let mut answers = Vec::new();
        for (call, result) in message.tool_calls.iter_mut().zip(results) {
            if call.id.is_empty() || !ids.insert(call.id.clone()) {
                call.id = format!("call_{}_{}", paired.len(), answers.len());
            }
            let result = result.unwrap_or_else(|| Message::new("tool", NO_RESULT));
            answers.push(Message { tool_call_id: Some(call.id.clone()), ..result });
        }
        paired.push(message);
        paired.extend(answers);
    }
    paired
}

/// Rearranges the result of [`pair_results`] as the strictest templates take it: the user speaks first, user and
/// assistant alternate apart from tool calls and their results, and no assistant message is empty.
pub fn alternate(messages: Vec<Message>) -> Vec<Message> {
    let mut turns: Vec<Message> = Vec::new();
    let mut has_question = false;
    for mut message in messages {
        let follows_result = turns.last().is_some_and(|last| last.role == "tool");
        let text = message.text();
        let is_orphan = message.role == "tool" && message.tool_call_id.is_none();
        if is_system(&message) && !has_question {
            turns.push(message);
            continue;
        } else if message.role == "assistant" && text.is_empty() && message.tool_calls.is_empty() {
            continue;
        }
        // Qwen's templates do not count a reported result as a question.
        let start = text.trim_start();
        let is_question = message.role == "user" && !start.is_empty() && !start.starts_with("<tool_response>");
        if !has_question && !is_question {
            turns.push(Message::new("user", NO_QUESTION));
        }
        has_question = true;
        if is_orphan && !follows_result {
            message = Message::new("user", reported(&text));
        } else if is_system(&message) && !follows_result {
            message.role = "user".into();
        } else if message.role == "user" && follows_result {
            turns.push(Message::new("assistant", NO_ANSWER));
        }
        let joins_result = follows_result && (is_orphan || is_system(&message));
        match turns.last_mut() {
            Some(last) if joins_result || (last.role == message.role && last.role != "tool") => join(last, message),
            _ => turns.push(message),
        }
    }
    if !has_question {
        turns.push(Message::new("user", NO_QUESTION));
    }
    turns
}

fn join(message: &mut Message, next: Message) {
    if !message.text().is_empty() && !next.text().is_empty() {
        message.push_text("\n\n");
    }
    message.content.extend(next.content);
    if let Some(reasoning) = next.reasoning {
        add_paragraph(message.reasoning.get_or_insert_default(), &reasoning);
    }
    message.tool_calls.extend(next.tool_calls);
}

fn add_paragraph(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(more);
}
