//! A transcript in the layout of whisper-cli's JSON.

use std::path::Path;

use ingle::{Language, Segment, TranscribeOptions, Transcriber};
use ingle_media::Clock;
use serde_json::{Value, json};

/// Whisper's names for its sizes, by the depth of the encoder.
const KINDS: [(usize, &str); 5] = [(4, "tiny"), (6, "base"), (12, "small"), (24, "medium"), (32, "large")];

pub struct Document {
    head: Value,
    segments: Vec<Value>,
}

impl Document {
    pub fn new(model: &Path, transcriber: &Transcriber, options: &TranscribeOptions) -> Self {
        let sizes = transcriber.sizes();
        let kind = KINDS.iter().find(|(layers, _)| *layers == sizes.audio_layers);
        let half = |positions: usize, heads: usize, layers: usize| json!({"ctx": positions, "state": sizes.width, "head": heads, "layer": layers});
        let head = json!({
            "systeminfo": concat!("ingle ", env!("CARGO_PKG_VERSION")),
            "model": {
                "type": kind.map_or("unknown", |(_, name)| name),
                "multilingual": transcriber.is_multilingual(),
                "vocab": sizes.vocabulary,
                "audio": half(sizes.audio_positions, sizes.audio_heads, sizes.audio_layers),
                "text": half(sizes.text_positions, sizes.text_heads, sizes.text_layers),
                "mels": sizes.mel_bins,
            },
            "params": {"model": model.to_string_lossy(), "language": options.language, "translate": options.translate},
        });
        Self { head, segments: Vec::new() }
    }

    pub fn push(&mut self, segment: &Segment, with_tokens: bool) {
        let mut entry = timed(segment.start, segment.end, &segment.text);
        if with_tokens {
            entry["tokens"] = tokens(segment).collect();
        }
        self.segments.push(entry);
    }

    pub fn finish(mut self, language: Option<Language>) -> String {
        self.head["result"] = json!({"language": language.map(|language| language.code())});
        self.head["transcription"] = self.segments.into();
        format!("{:#}\n", self.head)
    }
}

fn timed(start: f64, end: f64, text: &str) -> Value {
    let from = Clock::at(start);
    let to = Clock::at(end);
    json!({
        "timestamps": {"from": format!("{from:#}"), "to": format!("{to:#}")},
        "offsets": {"from": from.0, "to": to.0},
        "text": text,
    })
}

/// Only words are timed, so a token gets the fraction of its word's time that it has of the text.
fn tokens(segment: &Segment) -> impl Iterator<Item = Value> {
    let bytes = segment.words.iter().flat_map(|word| {
        let time = |byte: usize| word.start + (word.end - word.start) * byte as f64 / word.text.len() as f64;
        (0..word.text.len()).map(move |byte| time(byte)..time(byte + 1))
    });
    let bytes = Vec::from_iter(bytes);
    let mut offset = 0;
    segment.tokens.iter().map(move |token| {
        let start = bytes.get(offset).map_or(segment.end, |times| times.start);
        offset += token.text.len();
        let end = bytes.get(offset.wrapping_sub(1)).map_or(start, |times| times.end.max(start));
        let mut entry = timed(start, end, &token.text);
        let probability = (f64::from(token.probability) * 1e6).round() / 1e6;
        entry["id"] = token.id.into();
        entry["p"] = probability.into();
        entry["t_dtw"] = (-1).into();
        entry
    })
}
