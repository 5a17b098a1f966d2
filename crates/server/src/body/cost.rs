//! Estimates the memory that a JSON body takes to handle, from its bytes as they arrive.
//!
//! The figures come from the peak resident size for the costliest body of each kind, rounded up.

use crate::allowance::Cost;

/// Any byte: the text itself, and its copies.
const BYTE: Cost = Cost { peak: 12, kept: 4 };
/// More for a byte of text, which may be tokenized as one word.
const TEXT: Cost = Cost { peak: 28, kept: 2 };
/// More for a byte in a list of token ids.
const TOKEN_IDS: Cost = Cost { peak: 12, kept: 6 };
/// More for each value. serde copies it for every flattened struct, and then a template gets it.
const VALUE: Cost = Cost { peak: 360, kept: 80 };
/// More for each list or object.
const CONTAINER: Cost = Cost { peak: 2400, kept: 400 };
/// The longest field name that matters here.
const MAX_NAME_BYTES: usize = 16;

/// The fields that the route at `path` reads straight into a list of token ids.
fn token_fields(path: &str) -> &'static [&'static str] {
    match path {
        "/v1/completions" | "/v1/completions/render" | "/completion" | "/completions" => &["prompt"],
        "/v1/embeddings" | "/embedding" | "/embeddings" => &["input", "content"],
        "/tokenize" => &["content"],
        "/detokenize" => &["tokens"],
        _ => &[],
    }
}

/// What a string is taken to hold, going by its field's name.
#[derive(Clone, Copy, Default)]
enum Holds {
    #[default]
    Text,
    Base64,
    Json,
}

/// A scanner that adds up a body's [`Cost`]. It needs no valid JSON.
#[derive(Default)]
pub struct Meter {
    pub cost: Cost,
    token_fields: &'static [&'static str],
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_in_token_field: bool,
    /// Whether the latest field is Ollama's list of images, and has not ended.
    is_in_images: bool,
    /// The start of the latest string, which a colon shows to be a field's name.
    name: Vec<u8>,
    holds: Holds,
}

impl Meter {
    /// A meter for a body that is sent to `path`.
    pub fn new(path: &str) -> Self {
        Self { token_fields: token_fields(path), ..Self::default() }
    }

    /// Takes in the next bytes of the body.
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.add(BYTE);
            if self.is_in_string { self.in_string(byte) } else { self.between_strings(byte) }
        }
    }

    fn in_string(&mut self, byte: u8) {
        if byte == b'"' && !self.is_escaped {
            self.is_in_string = false;
            self.holds = Holds::Text;
            return;
        }
        self.is_escaped = byte == b'\\' && !self.is_escaped;
        if self.name.len() < MAX_NAME_BYTES {
            self.name.push(byte);
        }
        match (self.holds, byte) {
            (Holds::Base64, _) => {}
            (Holds::Json, b',' | b':') => self.add(VALUE),
            (Holds::Json, b'[' | b'{') => self.add(CONTAINER),
            _ => self.add(TEXT),
        }
    }

    fn between_strings(&mut self, byte: u8) {
        match byte {
            b'"' => {
                self.is_in_string = true;
                self.name.clear();
                if self.is_in_images {
                    self.holds = Holds::Base64;
                    self.add(VALUE);
                }
                if self.is_in_token_field {
                    self.add(VALUE);
                }
            }
            b'[' | b'{' => {
                self.depth += 1;
                self.holds = Holds::Text;
                self.add(CONTAINER);
            }
            b']' | b'}' => {
                self.depth = self.depth.saturating_sub(1);
                self.is_in_images = false;
            }
            b':' => {
                self.is_in_images = self.name == b"images";
                if self.depth == 1 {
                    self.is_in_token_field = self.token_fields.iter().any(|field| field.as_bytes() == self.name);
                }
                self.holds = match &self.name[..] {
                    b"url" | b"image_url" | b"data" => Holds::Base64,
                    b"arguments" => Holds::Json,
                    _ => Holds::Text,
                };
                self.add(VALUE);
            }
            _ if self.is_in_token_field => self.add(TOKEN_IDS),
            b',' => self.add(VALUE),
            _ => {}
        }
    }

    fn add(&mut self, more: Cost) {
        self.cost.peak = self.cost.peak.saturating_add(more.peak);
        self.cost.kept = self.cost.kept.saturating_add(more.kept);
    }
}

#[test]
fn a_body_costs_by_what_its_route_makes_of_it() {
    let per_byte = |path: &str, start: &str, unit: &str| {
        let mut meter = Meter::new(path);
        start.as_bytes().chunks(1).for_each(|chunk| meter.feed(chunk));
        let before = meter.cost.peak;
        meter.feed(unit.as_bytes());
        (meter.cost.peak - before) / unit.len()
    };
    let ids = per_byte("/completion", r#"{"stop": "\\", "a": "\"", "prompt": [["#, "1,");
    let values = per_byte("/v1/messages", r#"{"prompt": ["#, "1,");
    let text = per_byte("/v1/messages", r#"{"data": "", "text": ""#, "1,");
    let image = per_byte("/v1/messages", r#"{"data": ""#, "1,");
    assert!(image < ids && ids < text && text < values);
    assert_eq!(per_byte("/completion", r#"{"prompt": [1], "other": {"prompt": ["#, "1,"), values);
    assert!(per_byte("/v1/responses", r#"{"arguments": "["#, "1,") >= values);
}
