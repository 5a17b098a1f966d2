//! Streams of server-sent events.

use std::convert::Infallible;

pub use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse, sse::KeepAlive};
use futures_util::{Stream, StreamExt};
use serde_json::Value;

/// An event that is only a `data:` line.
pub fn data(value: &Value) -> Event {
    Event::default().data(value.to_string())
}

/// An event whose `event:` line repeats the value's `type`.
pub fn typed(value: &Value) -> Event {
    Event::default().event(value["type"].as_str().unwrap_or("message")).data(value.to_string())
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
