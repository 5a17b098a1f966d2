//! The JSON of a transcript, and of its stream's events.

use serde::Serialize;
use utoipa::ToSchema;

use crate::literal::DurationType;

/// A transcript. Most fields come only with `verbose_json`. Times are in seconds.
#[derive(Default, Serialize, ToSchema)]
pub struct Transcript {
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Vec<TranscriptLogprob>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detected_language: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detected_language_probability: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<TranscriptUsage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segments: Option<Vec<TranscriptSegment>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<Vec<TranscriptWord>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Transcribe,
    Translate,
}

#[derive(Serialize, ToSchema)]
pub struct TranscriptUsage {
    pub r#type: DurationType,
    pub seconds: u64,
}

#[derive(Serialize, ToSchema)]
pub struct TranscriptLogprob {
    pub token: String,
    pub bytes: Vec<u8>,
    pub logprob: f64,
}

#[derive(Serialize, ToSchema)]
pub struct TranscriptSegment {
    pub id: usize,
    /// Where the segment's window starts, in hundredths of a second.
    pub seek: u64,
    pub start: f64,
    pub end: f64,
    pub text: String,
    pub tokens: Vec<u32>,
    pub temperature: f64,
    pub avg_logprob: f64,
    pub compression_ratio: f64,
    pub no_speech_prob: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<Vec<TranscriptWord>>,
}

#[derive(Serialize, ToSchema)]
pub struct TranscriptWord {
    pub word: String,
    pub start: f64,
    pub end: f64,
    pub probability: f64,
}

/// An event of a transcript's stream.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type")]
pub enum TranscriptEvent {
    /// One segment.
    #[serde(rename = "transcript.text.delta")]
    Delta {
        delta: String,
        start: f64,
        end: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        logprobs: Option<Vec<TranscriptLogprob>>,
    },
    #[serde(rename = "transcript.text.done")]
    Done(Transcript),
}
