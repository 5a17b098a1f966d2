//! Who writes the BOS of a chat's prompt: the template alone, or the tokenizer where the template does not.

use ingle_gguf::Metadata;

use crate::{Error, Token, Tokenizer, keys};

/// Whether only the template writes BOS, as `transformers` has it for a folder, and so for ingle's conversions.
///
/// Other GGUF files are made for llama.cpp, which adds BOS itself, and some have it taken out of their templates.
pub fn is_left_to_template(metadata: &Metadata) -> Result<bool, Error> {
    if let Some(stated) = metadata.optional(keys::TEMPLATE_WRITES_BOS)? {
        return Ok(stated);
    }
    // ingle's earlier conversions lack the key. Unlike llama.cpp's, they have this flag ahead of the tokens.
    let mut earlier_keys = metadata.iter().take_while(|(key, _)| *key != keys::TOKENS);
    Ok(earlier_keys.any(|(key, _)| key == keys::ADD_SEPARATOR))
}

/// Makes a prompt start with exactly one BOS, if the model wants one.
pub fn ensure_one(tokenizer: &Tokenizer, tokens: &mut Vec<Token>) {
    let Some(&bos) = tokenizer.opening.first() else { return };
    // A template may leave white space before its BOS.
    let is_blank = |token: Token| token != bos && tokenizer.piece(token).trim_ascii().is_empty();
    let start = tokens.iter().take_while(|&&token| is_blank(token)).count();
    let written = tokens[start..].iter().take_while(|&&token| token == bos).count();
    if written == 0 {
        tokens.splice(..0, tokenizer.opening.iter().copied());
    } else {
        tokens.drain(start + 1..start + written);
    }
}
