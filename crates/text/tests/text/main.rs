//! The public API, on small generated vocabularies. `fixtures/generate.py` wrote the expected values.

mod bos;
mod chat;
mod conversation;
mod fixture;
mod folder;
mod gguf;
mod layouts;
mod limits;
mod reply;
mod stream;
