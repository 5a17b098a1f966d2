//! Speech to text.

use std::ffi::{c_char, c_void};

use ingle_bridge::{Audio, Transcriber};

use crate::{
    arguments::{self, array, json, result},
    handles,
    status::{Failure, guard, ingle_status},
    stream::{ingle_stream, start},
};

/// A speech model.
pub struct ingle_transcriber(Transcriber);

/// Loads a Whisper, named as any model is, or one of whisper.cpp's `.bin` files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_transcriber_load(
    name: *const c_char,
    options: *const c_char,
    transcriber: *mut *mut ingle_transcriber,
) -> ingle_status {
    guard(|| {
        let transcriber = result(transcriber, "transcriber")?;
        let loaded = Transcriber::load(arguments::path(name, "name")?, json(options, "options")?)?;
        *transcriber = handles::open(ingle_transcriber(loaded));
        Ok(())
    })
}

/// Closes a speech model. Its memory is freed once its streams have ended.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_transcriber_close(transcriber: *mut ingle_transcriber) -> ingle_status {
    handles::close(transcriber, |_| {})
}

/// Gives an INGLE_EVENT_SEGMENT for each part of the recording in a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_transcribe(
    transcriber: *const ingle_transcriber,
    path: *const c_char,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    transcribe(transcriber, || Ok(Audio::Path(arguments::path(path, "path")?.into())), options, stream)
}

/// Transcribes as ingle_transcribe() does, from the bytes of a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_transcribe_bytes(
    transcriber: *const ingle_transcriber,
    file: *const c_void,
    size: usize,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    transcribe(transcriber, || Ok(Audio::Bytes(array(file.cast::<u8>(), size, "file")?.into())), options, stream)
}

/// Transcribes as ingle_transcribe() does, from mono samples from -1 to 1, with `rate` of them in a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_transcribe_samples(
    transcriber: *const ingle_transcriber,
    samples: *const f32,
    count: usize,
    rate: u32,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    transcribe(transcriber, || Ok(Audio::Samples(array(samples, count, "samples")?.into(), rate)), options, stream)
}

unsafe fn transcribe(
    transcriber: *const ingle_transcriber,
    audio: impl FnOnce() -> Result<Audio, Failure>,
    options: *const c_char,
    stream: *mut *mut ingle_stream,
) -> ingle_status {
    start(stream, || Ok(handles::get(transcriber)?.0.transcribe(audio()?, json(options, "options")?)?))
}
