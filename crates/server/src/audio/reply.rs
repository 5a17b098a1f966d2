//! Spells a transcript in each response format, or as a stream.

use axum::{
    Json,
    http::{HeaderValue, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::{Segment, Word};
use ingle_media::Layout;
use serde_json::{Value, json};

use super::{
    Route,
    order::{Format, Order},
    work::{Event, Summary, Work},
};
use crate::{ApiError, Dialect, blocking, sse};

/// A float without the digits that widening it would add.
fn rounded(number: impl Into<f64>) -> f64 {
    (number.into() * 1e6).round() / 1e6
}

/// Segments carry their own spaces, as not every language has any.
fn text(segments: &[Segment]) -> String {
    String::from_iter(segments.iter().map(|segment| segment.text.as_str())).trim().into()
}

fn logprobs(segments: &[Segment]) -> Value {
    let tokens = segments.iter().flat_map(|segment| &segment.tokens);
    let logprob = |probability: f32| rounded(probability.max(f32::MIN_POSITIVE).ln());
    tokens
        .map(
            |token| json!({"token": token.text, "bytes": token.text.as_bytes(), "logprob": logprob(token.probability)}),
        )
        .collect()
}

/// An event for each segment, and then one with the whole text.
pub fn stream(order: Order, work: Work) -> Response {
    let events = stream::unfold(Some((order, work, Vec::new())), async |state| {
        let (order, mut work, mut segments) = state?;
        let last = match work.next().await {
            Ok(Event::Segment(segment)) => {
                let delta = if segments.is_empty() { segment.text.trim_start() } else { &segment.text };
                let mut event = json!({"type": "transcript.text.delta", "delta": delta});
                event["start"] = rounded(segment.start).into();
                event["end"] = rounded(segment.end).into();
                if order.logprobs {
                    event["logprobs"] = logprobs(std::slice::from_ref(&segment));
                }
                segments.push(segment);
                return Some((vec![sse::data(&event)], Some((order, work, segments))));
            }
            Ok(Event::End(summary)) => {
                let mut event = plain(&order, &segments, &summary);
                event["type"] = "transcript.text.done".into();
                vec![sse::data(&event), sse::Event::default().data("[DONE]")]
            }
            Err(error) => {
                vec![sse::data(&error.body(if order.route == Route::Inference {
                    Dialect::Native
                } else {
                    Dialect::OpenAi
                }))]
            }
        };
        Some((last, None))
    });
    sse::respond(events.flat_map(stream::iter))
}

pub async fn whole(order: Order, mut work: Work) -> Result<Response, ApiError> {
    let mut segments = Vec::new();
    let summary = loop {
        match work.next().await? {
            Event::Segment(segment) => segments.push(segment),
            Event::End(summary) => break summary,
        }
    };
    blocking(move || {
        let mut response = spell(&order, &segments, &summary);
        for warning in summary.warnings.iter().filter_map(|warning| HeaderValue::from_str(warning).ok()) {
            response.headers_mut().append("x-ingle-warning", warning);
        }
        Ok(response)
    })
    .await
}

fn spell(order: &Order, segments: &[Segment], summary: &Summary) -> Response {
    let laid_out = |layout: Layout| {
        let numbered = (order.skipped + 1..).zip(segments);
        let entries = numbered.map(|(number, segment)| layout.entry(number, segment.start, segment.end, &segment.text));
        layout.header().to_owned() + &String::from_iter(entries)
    };
    let (kind, body) = match order.format {
        Format::Json => {
            let mut reply = plain(order, segments, summary);
            reply["usage"] = usage(summary);
            return Json(reply).into_response();
        }
        Format::Verbose => return Json(verbose(order, segments, summary)).into_response(),
        Format::Text if order.route == Route::Inference => ("text/plain; charset=utf-8", laid_out(Layout::Text)),
        Format::Text => ("text/plain; charset=utf-8", text(segments) + "\n"),
        Format::Srt => ("application/x-subrip; charset=utf-8", laid_out(Layout::Srt)),
        Format::Vtt => ("text/vtt; charset=utf-8", laid_out(Layout::Vtt)),
    };
    ([(CONTENT_TYPE, kind)], body).into_response()
}

fn usage(summary: &Summary) -> Value {
    json!({"type": "duration", "seconds": summary.duration.ceil() as u64})
}

/// What every JSON reply has.
fn plain(order: &Order, segments: &[Segment], summary: &Summary) -> Value {
    let mut reply = match order.route {
        Route::Inference => json!({"text": String::from_iter(segments.iter().map(|part| format!("{}\n", part.text)))}),
        _ => json!({"text": text(segments)}),
    };
    if order.logprobs {
        reply["logprobs"] = logprobs(segments);
    }
    if let Some((language, probability)) =
        summary.language.filter(|_| order.language_only || order.format == Format::Verbose)
    {
        reply["detected_language"] = language.name().into();
        reply["detected_language_probability"] = rounded(probability).into();
    }
    if !summary.warnings.is_empty() {
        reply["warnings"] = summary.warnings.clone().into();
    }
    reply
}

fn verbose(order: &Order, segments: &[Segment], summary: &Summary) -> Value {
    let word = |word: &Word, text: &str| json!({"word": text, "start": rounded(word.start), "end": rounded(word.end), "probability": rounded(word.probability)});
    let describe = |(id, segment): (usize, &Segment)| {
        let mut entry = json!({
            "id": id,
            "seek": (segment.window_start * 100.0).round() as u64,
            "start": rounded(segment.start),
            "end": rounded(segment.end),
            "text": segment.text,
            "tokens": Vec::from_iter(segment.tokens.iter().map(|token| token.id)),
            "temperature": rounded(segment.temperature),
            "avg_logprob": rounded(segment.avg_logprob),
            "compression_ratio": rounded(segment.compression_ratio),
            "no_speech_prob": rounded(segment.no_speech_prob),
        });
        if order.route == Route::Inference {
            entry["words"] = segment.words.iter().map(|each| word(each, &each.text)).collect();
        }
        entry
    };
    let spoken = summary.language.map_or("unknown", |(language, _)| language.name());
    let mut reply = plain(order, segments, summary);
    reply["task"] = if order.options.translate { "translate" } else { "transcribe" }.into();
    // OpenAI names the language of a translation's text, and not of its speech.
    reply["language"] = if order.route == Route::Translations { "english" } else { spoken }.into();
    reply["duration"] = rounded(summary.duration).into();
    reply["usage"] = usage(summary);
    reply["segments"] = segments.iter().enumerate().map(describe).collect();
    if order.words {
        reply["words"] =
            segments.iter().flat_map(|part| &part.words).map(|each| word(each, each.text.trim())).collect();
    }
    reply
}
