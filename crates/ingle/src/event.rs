//! The events of a reply.

use ingle_engine::{Ending, Scored};
use ingle_text::Piece;

/// Something that happens in a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// More text, in whole characters.
    Text(String),
    /// More of what the model thinks before it answers a [`Chat`](crate::Chat) or a
    /// [`Conversation`](crate::Conversation).
    Reasoning(String),
    /// A call of a tool begins.
    #[non_exhaustive]
    ToolCall {
        /// Counts the reply's calls from 0.
        index: usize,
        /// The tool's name.
        name: String,
    },
    /// More of the latest call's arguments. The pieces join to a JSON object, unless the reply is cut short.
    #[non_exhaustive]
    ToolArguments {
        /// The call's index.
        index: usize,
        /// The next piece of the arguments' JSON text.
        text: String,
    },
    /// A generated token, if [`logprobs`](crate::ReplyOptions::logprobs) is set. The text that it completes comes next.
    Token(Scored),
    /// A token of the prompt, if [`prompt_logprobs`](crate::ReplyOptions::prompt_logprobs) is set. These come before
    /// any generated token.
    PromptToken(Scored),
    /// This many of a chat's oldest turns were dropped to fit the context. A turn runs from the user's message up to
    /// the user's next.
    DroppedTurns(usize),
    /// The last event.
    End(Ending),
}

impl Event {
    pub(crate) fn of(piece: Piece) -> Self {
        match piece {
            Piece::Reasoning(text) => Self::Reasoning(text),
            Piece::Text(text) => Self::Text(text),
            Piece::Call(index, name) => Self::ToolCall { index, name },
            Piece::Arguments(index, text) => Self::ToolArguments { index, text },
        }
    }
}
