//! Reads the text and JSON files of a model's folder.

use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::tag_non_finite;
use crate::Error;

pub fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => Err(malformed(path, "it is not UTF-8 text")),
        (text, ..) => Ok(text.into_owned()),
    }
}

pub fn read_optional_text(path: &Path) -> Result<Option<String>, Error> {
    match read_text(path) {
        Err(Error::Read { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Reads a JSON object, which is empty if the file is missing.
pub fn read_settings(path: &Path) -> Result<Value, Error> {
    let settings = match read_optional_text(path)? {
        Some(text) => parse(path, &tag_non_finite(&text))?,
        None => Map::new(),
    };
    Ok(Value::Object(settings))
}

pub fn parse<'a, T: Deserialize<'a>>(path: &Path, json: &'a str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| match ingle_gguf::Error::failed_download(json.as_bytes()) {
        Some(failed_download) => failed_download.in_file(path).into(),
        None => malformed(path, error),
    })
}

pub fn malformed(path: &Path, problem: impl ToString) -> Error {
    Error::Malformed { path: path.into(), problem: problem.to_string() }
}
