//! Downloading and quantizing.

use std::ffi::c_char;

use crate::{
    arguments::{json, path, text},
    status::ingle_status,
    stream::{ingle_stream, start},
};

/// Downloads what loading a model with these options would, but with progress and a way to cancel.
/// The text of the last event is the model's path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_locate(
    name: *const c_char,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || Ok(ingle_bridge::locate(path(name, "name")?, json(options, "options")?)?))
}

/// Writes a GGUF file, a safetensors folder or a repo as a GGUF file of a type such as "Q4_K_M".
/// Unless the stream ends as "finished", `output` stays as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_quantize(
    input: *const c_char,
    output: *const c_char,
    file_type: *const c_char,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || {
        let input = path(input, "input")?;
        let output = path(output, "output")?;
        let file_type = text(file_type, -1, "file_type")?;
        Ok(ingle_bridge::quantize(input, output, file_type, json(options, "options")?)?)
    })
}
