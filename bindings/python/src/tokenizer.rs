//! Text to tokens and back.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::{Json, errors::exception, handle::interruptibly};

/// A text up to this many bytes is over too soon to be worth a thread.
const SHORT: usize = 1 << 16;

#[pyclass(frozen, module = "ingle._native")]
pub struct Tokenizer(pub ingle_bridge::Tokenizer);

#[pymethods]
impl Tokenizer {
    #[new]
    fn new(py: Python, name: PathBuf) -> PyResult<Self> {
        interruptibly(py, move || ingle_bridge::Tokenizer::load(&name)).map(Self)
    }

    fn facts(&self) -> String {
        self.0.facts().to_string()
    }

    fn encode(&self, py: Python, text: String, options: Json) -> PyResult<Vec<u32>> {
        let tokenizer = self.0.clone();
        let is_short = text.len() <= SHORT;
        let encode = move || tokenizer.encode(&text, options.0);
        if is_short { py.detach(encode).map_err(exception) } else { interruptibly(py, encode) }
    }

    fn decode(&self, py: Python, tokens: Vec<u32>) -> PyResult<String> {
        py.detach(|| self.0.decode(&tokens)).map_err(exception)
    }

    fn piece(&self, token: u32) -> PyResult<&[u8]> {
        self.0.piece(token).map_err(exception)
    }
}
