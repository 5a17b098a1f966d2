//! Spells a transcript in each response format, or as a stream.

use axum::{
    Json,
    http::{HeaderValue, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::{Segment, Word};
use ingle_media::Layout;

use super::{
    Route,
    order::{Format, Order},
    transcript::{
        Task, Transcript, TranscriptEvent, TranscriptLogprob, TranscriptSegment, TranscriptUsage, TranscriptWord,
    },
    work::{Event, Summary, Work},
};
use crate::{ApiError, Dialect, blocking, literal::DurationType, sse};

/// A float without the digits that widening it would add.
fn rounded(number: impl Into<f64>) -> f64 {
    (number.into() * 1e6).round() / 1e6
}

/// Segments carry their own spaces, as not every language has any.
fn text(segments: &[Segment]) -> String {
    String::from_iter(segments.iter().map(|segment| segment.text.as_str())).trim().into()
}

/// The tokens' log probabilities, if they were asked for.
fn logprobs(order: &Order, segments: &[Segment]) -> Option<Vec<TranscriptLogprob>> {
    if !order.logprobs {
        return None;
    }
    let tokens = segments.iter().flat_map(|segment| &segment.tokens);
    let entries = tokens.map(|token| TranscriptLogprob {
        token: token.text.clone(),
        bytes: token.text.as_bytes().into(),
        logprob: rounded(token.probability.max(f32::MIN_POSITIVE).ln()),
    });
    Some(entries.collect())
}

/// An event for each segment, and then one with the whole text.
pub fn stream(order: Order, work: Work) -> Response {
    let events = stream::unfold(Some((order, work, Vec::new())), async |state| {
        let (order, mut work, mut segments) = state?;
        let last = match work.next().await {
            Ok(Event::Segment(segment)) => {
                let delta = if segments.is_empty() { segment.text.trim_start() } else { &segment.text };
                let event = TranscriptEvent::Delta {
                    delta: delta.into(),
                    start: rounded(segment.start),
                    end: rounded(segment.end),
                    logprobs: logprobs(&order, std::slice::from_ref(&segment)),
                };
                segments.push(segment);
                return Some((vec![sse::data(&event)], Some((order, work, segments))));
            }
            Ok(Event::End(summary)) => {
                let event = TranscriptEvent::Done(plain(&order, &segments, &summary));
                vec![sse::data(&event), sse::done()]
            }
            Err(error) => {
                let dialect = if order.route == Route::Inference { Dialect::Native } else { Dialect::OpenAi };
                vec![sse::data(&error.body(dialect))]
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
            let reply = Transcript { usage: Some(usage(summary)), ..plain(order, segments, summary) };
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

fn usage(summary: &Summary) -> TranscriptUsage {
    TranscriptUsage { r#type: DurationType, seconds: summary.duration.ceil() as u64 }
}

/// What every JSON reply has.
fn plain(order: &Order, segments: &[Segment], summary: &Summary) -> Transcript {
    let text = match order.route {
        Route::Inference => segments.iter().flat_map(|segment| [&segment.text, "\n"]).collect(),
        _ => text(segments),
    };
    let mut reply = Transcript {
        text,
        logprobs: logprobs(order, segments),
        warnings: summary.warnings.clone(),
        ..Transcript::default()
    };
    if let Some((language, probability)) = summary.language
        && (order.language_only || order.format == Format::Verbose)
    {
        reply.detected_language = Some(language.name());
        reply.detected_language_probability = Some(rounded(probability));
    }
    reply
}

fn timed_word(word: &Word, text: &str) -> TranscriptWord {
    TranscriptWord {
        word: text.into(),
        start: rounded(word.start),
        end: rounded(word.end),
        probability: rounded(word.probability),
    }
}

fn verbose_segment(order: &Order, id: usize, segment: &Segment) -> TranscriptSegment {
    let words = segment.words.iter().map(|word| timed_word(word, &word.text));
    TranscriptSegment {
        id,
        seek: (segment.window_start * 100.0).round() as u64,
        start: rounded(segment.start),
        end: rounded(segment.end),
        text: segment.text.clone(),
        tokens: segment.tokens.iter().map(|token| token.id).collect(),
        temperature: rounded(segment.temperature),
        avg_logprob: rounded(segment.avg_logprob),
        compression_ratio: rounded(segment.compression_ratio),
        no_speech_prob: rounded(segment.no_speech_prob),
        words: if order.route == Route::Inference { Some(words.collect()) } else { None },
    }
}

fn verbose(order: &Order, segments: &[Segment], summary: &Summary) -> Transcript {
    let spoken = summary.language.map_or("unknown", |(language, _)| language.name());
    let described = segments.iter().enumerate().map(|(id, segment)| verbose_segment(order, id, segment));
    let words = segments.iter().flat_map(|segment| &segment.words).map(|word| timed_word(word, word.text.trim()));
    Transcript {
        task: Some(if order.options.translate { Task::Translate } else { Task::Transcribe }),
        // OpenAI names the language of a translation's text, and not of its speech.
        language: Some(if order.route == Route::Translations { "english" } else { spoken }),
        duration: Some(rounded(summary.duration)),
        usage: Some(usage(summary)),
        segments: Some(described.collect()),
        words: if order.words { Some(words.collect()) } else { None },
        ..plain(order, segments, summary)
    }
}
