//! A batch's file of results, which is also its record of progress.
//!
//! Each result is appended as it comes, so an interruption loses at most a part of the last line. A later run keeps the
//! successes, and tries the rest again. At the end the file is written anew, in the order of the requests.

use std::{
    collections::HashMap,
    fs::{File, TryLockError},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};
use ingle_gguf::OutputFile;
use ingle_server::Answer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::requests::Request;

/// How each line begins.
const OPENING: &[u8] = br#"{"id":"batch_req_"#;

/// A line, as OpenAI's batches have it.
#[derive(Deserialize, Serialize)]
struct Line<'a> {
    id: &'a str,
    custom_id: Value,
    #[serde(borrow)]
    response: Option<Response<'a>>,
    error: Option<Failure>,
}

#[derive(Deserialize, Serialize)]
struct Response<'a> {
    status_code: u16,
    request_id: &'a str,
    body: &'a RawValue,
}

#[derive(Deserialize, Serialize)]
struct Failure {
    code: String,
    message: String,
}

/// Where a request's result lies in the file.
#[derive(Clone)]
struct Place {
    bytes: Range<u64>,
    is_success: bool,
}

pub struct Results<'a> {
    path: PathBuf,
    /// The file, which is locked.
    file: File,
    end: u64,
    requests: &'a [Request],
    places: Vec<Option<Place>>,
}

impl<'a> Results<'a> {
    /// Opens or creates the file. One that holds anything but results of these `requests` is refused, and left as it is.
    pub fn open(path: &Path, requests: &'a [Request]) -> anyhow::Result<Self> {
        let shown = path.display();
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|error| anyhow!("{shown} cannot be written: {error}."))?;
        if !file.metadata()?.is_file() {
            bail!("{shown} is not a file, so a batch could not go on from it. Name one with -o.");
        } else if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("Another batch is writing {shown}. Wait for it, or name another file with -o.");
        }

        let indices: HashMap<&str, usize> = requests.iter().map(|request| &*request.id).zip(0..).collect();
        let mut places = vec![None; requests.len()];
        let mut reader = BufReader::new(&file);
        let mut text = Vec::new();
        let mut end = 0;
        for number in 1.. {
            text.clear();
            reader.read_until(b'\n', &mut text)?;
            // A power cut may leave zeros in place of what was being written.
            let is_torn = text.iter().zip(OPENING).all(|(byte, expected)| byte == expected || *byte == 0);
            if !text.ends_with(b"\n") && is_torn {
                break;
            }
            let Ok(line) = serde_json::from_slice::<Line>(&text) else {
                bail!("Line {number} of {shown} is no result of a batch. Name another file with -o.");
            };
            let bytes = end..end + text.len() as u64;
            end = bytes.end;
            if line.error.is_none() {
                let Some(&index) = indices.get(line.id) else {
                    let advice = "Name another file with -o, or delete that line";
                    bail!("Line {number} of {shown} answers another request, or comes from another model. {advice}.");
                };
                places[index] = Some(Place { bytes, is_success: true });
            }
        }
        file.set_len(end)?;
        Ok(Self { path: path.into(), file, end, requests, places })
    }

    pub fn has(&self, index: usize) -> bool {
        self.places[index].is_some()
    }

    pub fn successes(&self) -> usize {
        self.places.iter().flatten().filter(|place| place.is_success).count()
    }

    /// Records that a request could not even be sent.
    pub fn add_refusal(&mut self, index: usize, problem: &str) -> io::Result<()> {
        self.append(index, None, Some(Failure { code: "invalid_request".into(), message: problem.into() }))
    }

    pub fn add_answer(&mut self, Answer { index, status, body }: &Answer) -> io::Result<()> {
        let mut failure = None;
        if *status != 200 {
            let error = &serde_json::from_slice::<Value>(body)?["error"];
            let code = error["code"].as_str().or(error["type"].as_str()).unwrap_or_default().into();
            failure = Some(Failure { code, message: error["message"].as_str().unwrap_or_default().into() });
        }
        let request_id = &self.requests[*index].id;
        self.append(
            *index,
            Some(Response { status_code: *status, request_id, body: serde_json::from_slice(body)? }),
            failure,
        )
    }

    fn append(&mut self, index: usize, response: Option<Response>, error: Option<Failure>) -> io::Result<()> {
        let Request { id, custom_id, .. } = &self.requests[index];
        let is_success = error.is_none();
        let mut text = serde_json::to_vec(&Line { id, custom_id: custom_id.clone(), response, error })?;
        text.push(b'\n');
        self.file.seek(SeekFrom::Start(self.end))?;
        let blame = |error: io::Error| io::Error::other(format!("{} cannot be written: {error}.", self.path.display()));
        self.file.write_all(&text).map_err(blame)?;
        let bytes = self.end..self.end + text.len() as u64;
        self.end = bytes.end;
        self.places[index] = Some(Place { bytes, is_success });
        Ok(())
    }

    /// Replaces the file with one that has each request's result, in order.
    pub fn put_in_order(mut self) -> anyhow::Result<()> {
        let mut ordered = OutputFile::create(&self.path)?;
        for Place { bytes, .. } in self.places.iter().flatten() {
            self.file.seek(SeekFrom::Start(bytes.start))?;
            io::copy(&mut (&self.file).take(bytes.end - bytes.start), &mut ordered)?;
        }
        // Windows replaces no file that is open.
        drop(self.file);
        Ok(ordered.commit()?)
    }
}
