//! A chat's conversation, and which of its turns still fit the context.

use std::ops::Range;

use ingle_text::{Conversation, Message, ToolCall};

use crate::event::Event;

/// A conversation that grows by the events of its replies.
#[derive(Clone)]
pub struct History {
    pub conversation: Conversation,
    /// How many of the oldest turns are left out of the prompt, to fit the context.
    pub dropped_turns: usize,
}

impl History {
    /// The conversation without its dropped turns.
    pub fn in_context(&self) -> Conversation {
        let mut conversation = self.conversation.clone();
        drop_oldest_turns(&mut conversation, self.dropped_turns);
        conversation
    }

    /// Adds an event of the reply that the last message stands for.
    pub fn record(&mut self, event: &Event) {
        let Some((reply, earlier)) = self.conversation.messages.split_last_mut() else { return };
        match event {
            Event::Text(text) => reply.push_text(text),
            Event::Reasoning(text) => reply.reasoning.get_or_insert_default().push_str(text),
            Event::ToolCall { index, name } => {
                reply.tool_calls.push(ToolCall::new(format!("call_{}_{index}", earlier.len()), name, ""));
            }
            Event::ToolArguments { index, text } => reply.tool_calls[*index].arguments.push_str(text),
            Event::DroppedTurns(turns) => self.dropped_turns += turns,
            Event::Token(_) | Event::PromptToken(_) | Event::End(_) => {}
        }
    }
}

pub fn is_system(message: &Message) -> bool {
    matches!(message.role.as_str(), "system" | "developer")
}

/// Removes the `count` oldest turns. If that would leave none, it removes nothing and returns false.
pub fn drop_oldest_turns(conversation: &mut Conversation, count: usize) -> bool {
    let Some(turns) = oldest_turns(&conversation.messages, count) else { return false };
    conversation.messages.drain(turns);
    true
}

/// The messages of the `count` oldest turns, if another follows them. The first turn starts after the system prompt,
/// and each other where the user speaks again, so a call is never parted from its result.
fn oldest_turns(messages: &[Message], count: usize) -> Option<Range<usize>> {
    let first = messages.iter().position(|message| !is_system(message))?;
    let is_user = |index: usize| messages[index].role == "user";
    let mut starts = (first..messages.len()).filter(|&index| index == first || (is_user(index) && !is_user(index - 1)));
    Some(first..starts.nth(count)?)
}
