//! The tokenizer's keys in Ollama's files.

use base64::{Engine, prelude::BASE64_STANDARD};
use ingle_gguf::{Array, Metadata, Value};

const MODEL: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const TYPES: &str = "tokenizer.ggml.token_type";
const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
const SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
/// GGUF's type for a token such as `<0x0A>`.
const BYTE_TYPE: i32 = 6;

/// Mends the keys of a file that Ollama calls by this `architecture`.
pub fn translate(metadata: &mut Metadata, architecture: &str) {
    let text = |metadata: &Metadata, key| metadata.optional::<&str>(key).ok().flatten().unwrap_or_default().to_owned();
    let pre = match architecture {
        "gptoss" => Some("gpt-4o"),
        "mistral3" => Some("tekken"),
        "lfm2" | "lfm2moe" => Some("lfm2"),
        _ => None,
    };
    if let Some(pre) = pre.filter(|_| text(metadata, MODEL) == "gpt2" && text(metadata, PRE) == "default") {
        metadata.set(PRE, pre);
    }
    // Some of its files name Llama's.
    if architecture == "glmocr" {
        metadata.set(PRE, "chatglm-bpe");
    }
    if let Some(ends) = metadata.remove("tokenizer.ggml.eos_token_ids") {
        metadata.set("tokenizer.ingle.eos_token_ids", ends);
    }
    if architecture.starts_with("gemma") && text(metadata, MODEL) == "llama" {
        if metadata.get(SPACE_PREFIX).is_none() {
            metadata.set(SPACE_PREFIX, false);
        }
        if text(metadata, PRE) == "gemma4" {
            metadata.set(MODEL, "gemma4");
            mark_bytes(metadata);
        }
    }
    // One character of base64 in each string.
    if let Some(Value::Array(Array::String(characters))) = metadata.get(CHARSMAP)
        && let Ok(charsmap) = BASE64_STANDARD.decode(characters.concat())
    {
        metadata.set(CHARSMAP, charsmap);
    }
}

/// Gives the tokens that stand for bytes their type. Ollama knows them by their names alone.
fn mark_bytes(metadata: &mut Metadata) {
    let Ok(tokens) = metadata.require::<&[String]>("tokenizer.ggml.tokens") else { return };
    let Ok(types) = metadata.require::<&[i32]>(TYPES) else { return };
    let is_byte = |token: &str| token.len() == 6 && token.starts_with("<0x") && token.ends_with('>');
    let marked = tokens.iter().zip(types).map(|(token, &kind)| if is_byte(token) { BYTE_TYPE } else { kind });
    metadata.set(TYPES, Vec::from_iter(marked));
}
