//! Generating, embedding and ranking.

use std::ffi::c_char;

use ingle_bridge::Model;

use crate::{
    arguments::{self, array, json, path, result, text},
    conversation::ingle_conversation,
    handles,
    memory::give_json,
    status::{guard, ingle_status},
    stream::{ingle_stream, start},
    tokenizer::ingle_tokenizer,
};

/// A model that generates, embeds or ranks. Its streams are batched together, and each gets what it would get alone.
pub struct ingle_model(Model);

/// Loads a GGUF file, a safetensors folder, or a Hugging Face repo named as "owner/name[:QUANT]".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_model_load(
    name: *const c_char,
    options: *const c_char,
    model: *mut *mut ingle_model,
) -> ingle_status {
    guard(|| {
        let model = result(model, "model")?;
        *model = handles::open(ingle_model(Model::load(path(name, "name")?, json(options, "options")?)?));
        Ok(())
    })
}

/// Gives a JSON object with `context_size`, `embedding_size`, `pooling`, `is_encoder`, `sees` and `chat_template`.
/// Free it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_model_facts(model: *const ingle_model, json: *mut *mut c_char) -> ingle_status {
    guard(|| {
        let json = result(json, "json")?;
        *json = give_json(&handles::get(model)?.0.facts()?);
        Ok(())
    })
}

/// Gives a new handle to the model's tokenizer, which may outlive the model. Close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_model_tokenizer(
    model: *const ingle_model,
    tokenizer: *mut *mut ingle_tokenizer,
) -> ingle_status {
    guard(|| {
        let tokenizer = result(tokenizer, "tokenizer")?;
        *tokenizer = handles::open(ingle_tokenizer(handles::get(model)?.0.tokenizer()?));
        Ok(())
    })
}

/// Closes a model. Its memory is freed once its streams have ended.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_model_close(model: *mut ingle_model) -> ingle_status {
    handles::close(model, |_| {})
}

/// Starts the assistant's next turn, which is not added to the conversation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_chat(
    model: *const ingle_model,
    conversation: *const ingle_conversation,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || {
        let messages = handles::get(conversation)?.messages().clone();
        Ok(handles::get(model)?.0.chat(messages.into(), json(options, "options")?)?)
    })
}

/// Continues a prompt as it is. The name of a control token in it is read as that token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_complete(
    model: *const ingle_model,
    prompt: *const c_char,
    length: isize,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || {
        Ok(handles::get(model)?.0.complete(text(prompt, length, "prompt")?.into(), json(options, "options")?)?)
    })
}

/// Continues a prompt that is already tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_complete_tokens(
    model: *const ingle_model,
    tokens: *const u32,
    count: usize,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || {
        Ok(handles::get(model)?.0.complete(array(tokens, count, "tokens")?.into(), json(options, "options")?)?)
    })
}

/// Gives an INGLE_EVENT_VECTOR for each text, in order. `lengths` may be NULL if each text ends at a NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_embed(
    model: *const ingle_model,
    texts: *const *const c_char,
    lengths: *const isize,
    count: usize,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || {
        let texts = arguments::texts(texts, lengths, count, "texts")?;
        Ok(handles::get(model)?.0.embed(&texts, json(options, "options")?)?)
    })
}

/// Gives an INGLE_EVENT_VECTOR of one score for each document: the higher, the better it answers the query.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_rerank(
    model: *const ingle_model,
    query: *const c_char,
    query_length: isize,
    documents: *const *const c_char,
    lengths: *const isize,
    count: usize,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || {
        let documents = arguments::texts(documents, lengths, count, "documents")?;
        Ok(handles::get(model)?.0.rerank(text(query, query_length, "query")?, &documents, json(options, "options")?)?)
    })
}
