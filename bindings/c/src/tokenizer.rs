//! Text to tokens and back.

use std::ffi::c_char;

use ingle_bridge::{Tokenizer, no_options};

use crate::{
    arguments::{self, array, json, path, result},
    handles,
    memory::{give, give_json},
    status::{guard, ingle_status},
};

/// A model's tokenizer.
pub struct ingle_tokenizer(pub Tokenizer);

/// Loads only the tokenizer of a model. It has no options yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_tokenizer_load(
    name: *const c_char,
    options: *const c_char,
    tokenizer: *mut *mut ingle_tokenizer,
) -> ingle_status {
    guard(|| {
        let tokenizer = result(tokenizer, "tokenizer")?;
        no_options(json(options, "options")?)?;
        *tokenizer = handles::open(ingle_tokenizer(Tokenizer::load(path(name, "name")?)?));
        Ok(())
    })
}

/// Gives a JSON object with `vocabulary_size`, `bos` and `eos`. Free it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_tokenizer_facts(
    tokenizer: *const ingle_tokenizer,
    json: *mut *mut c_char,
) -> ingle_status {
    guard(|| {
        let json = result(json, "json")?;
        *json = give_json(&handles::get(tokenizer)?.0.facts());
        Ok(())
    })
}

/// Gives the tokens of a text. Free them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_tokenizer_encode(
    tokenizer: *const ingle_tokenizer,
    text: *const c_char,
    length: isize,
    options: *const c_char,
    tokens: *mut *mut u32,
    count: *mut usize,
) -> ingle_status {
    guard(|| {
        // Both results are cleared before either is refused.
        let tokens = result(tokens, "tokens");
        let count = result(count, "count");
        let tokens = tokens?;
        let count = count?;
        let text = arguments::text(text, length, "text")?;
        let encoded = handles::get(tokenizer)?.0.encode(text, json(options, "options")?)?;
        *tokens = give(&encoded);
        *count = encoded.len();
        Ok(())
    })
}

/// Gives the text that tokens stand for, with a NUL after it. Free it. It has no options yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_tokenizer_decode(
    tokenizer: *const ingle_tokenizer,
    tokens: *const u32,
    count: usize,
    options: *const c_char,
    text: *mut *mut c_char,
    length: *mut usize,
) -> ingle_status {
    guard(|| {
        let text = result(text, "text");
        let length = result(length, "length");
        let text = text?;
        let length = length?;
        no_options(json(options, "options")?)?;
        let decoded = handles::get(tokenizer)?.0.decode(array(tokens, count, "tokens")?)?;
        *text = give(decoded.as_bytes()).cast();
        *length = decoded.len();
        Ok(())
    })
}

/// Gives the bytes of one token, which need not be whole characters, with a NUL after them. Free them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_tokenizer_piece(
    tokenizer: *const ingle_tokenizer,
    token: u32,
    bytes: *mut *mut c_char,
    length: *mut usize,
) -> ingle_status {
    guard(|| {
        let bytes = result(bytes, "bytes");
        let length = result(length, "length");
        let bytes = bytes?;
        let length = length?;
        let tokenizer = handles::get(tokenizer)?;
        let piece = tokenizer.0.piece(token)?;
        *bytes = give(piece).cast();
        *length = piece.len();
        Ok(())
    })
}

/// Closes a tokenizer.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_tokenizer_close(tokenizer: *mut ingle_tokenizer) -> ingle_status {
    handles::close(tokenizer, |_| {})
}
