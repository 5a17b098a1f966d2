//! Downloads and quantizes model files.

use std::path::Path;

use ingle::{Format, Progress, QuantizeOptions};
use serde_json::{Value, json};

use crate::{
    Error, ErrorKind, EventKind, Stream,
    fields::{self, Given, Read, set},
    options,
    stream::{Sink, ending},
};

/// Fetches what loading `name` with these options needs, unless it is at hand. The last event has its `path`.
pub fn locate(name: &Path, options: Value) -> Result<Stream, Error> {
    let name = name.to_owned();
    let options = options::load(options)?;
    let work = move |sink: &Sink| match ingle::locate_with(name, &options, &|progress| report(progress, sink)) {
        Ok(path) => Ok(json!({"reason": "finished", "path": path.to_string_lossy()})),
        Err(error) => ending(Err(error)),
    };
    Stream::spawn(|| {}, work)
}

/// Writes `input` as a GGUF file of a type such as `Q4_K_M`. Unless that finishes, `output` stays as it was.
pub fn quantize(input: &Path, output: &Path, file_type: &str, options: Value) -> Result<Stream, Error> {
    let options = fields::options(options, |fields| {
        let mut options = QuantizeOptions::default();
        set!(fields, options, imatrix, output_format, embedding_format, leave_output, pure, allow_requantize);
        set!(fields, options, name, projector, threads);
        if let Some(formats) = fields.take::<Given>("tensor_formats")? {
            let formats = formats.entries()?.map(|(pattern, format)| Ok((pattern, format.read()?)));
            options.tensor_formats = formats.collect::<Result<_, Error>>()?;
        }
        Ok(options)
    })?;
    let input = input.to_owned();
    let output = output.to_owned();
    let file_type = file_type.to_owned();
    let work = move |sink: &Sink| {
        ending(ingle::quantize(input, output, &file_type, &options, &|progress| report(progress, sink)))
    };
    Stream::spawn(|| {}, work)
}

fn report(progress: Progress, sink: &Sink) {
    sink.send(EventKind::Progress, json!({"task": progress.task, "done": progress.done, "total": progress.total}));
    if sink.is_cancelled() {
        progress.cancel();
    }
}

impl Read for Format {
    fn read(given: Given) -> Result<Self, Error> {
        given.read::<String>()?.parse::<Self>().map_err(|error| Error::new(ErrorKind::Setting, error.to_string()))
    }
}
