//! Streams of server-sent events.

use std::convert::Infallible;

pub use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse, sse::KeepAlive};
use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};

/// Log probabilities that wait for some text to be sent with are sent without any, once there are this many.
pub const MAX_UNSENT_LOGPROBS: usize = 4096;

const SERIALIZES: &str = "a reply's maps have only strings as keys";

/// An event that is only a `data:` line.
pub fn data(value: &impl Serialize) -> Event {
    Event::default().json_data(value).expect(SERIALIZES)
}

/// An event whose `event:` line repeats the value's `type`.
pub fn typed(value: &impl Serialize) -> Event {
    #[derive(Deserialize)]
    struct Typed<'a> {
        r#type: &'a str,
    }
    // A `serde_json::Value` of a large event would take ten times the memory of its text.
    let json = serde_json::to_string(value).expect(SERIALIZES);
    let name = serde_json::from_str::<Typed>(&json).map_or("message", |typed| typed.r#type);
    Event::default().event(name).data(&json)
}

/// The event that ends OpenAI's streams.
pub fn done() -> Event {
    Event::default().data("[DONE]")
}

/// Sends each event as it comes, and a comment during a long silence. A closed connection drops `events`.
pub fn respond(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    respond_with_heartbeat(events, Event::default().comment(""))
}

/// Sends each event as it comes, and `heartbeat` during a long silence.
pub fn respond_with_heartbeat(events: impl Stream<Item = Event> + Send + 'static, heartbeat: Event) -> Response {
    let stream = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new().event(heartbeat));
    // Otherwise nginx holds the events back.
    ([("x-accel-buffering", "no")], stream).into_response()
}
