//! The library, on tiny models.

mod chat;
mod conversation;
mod embed;
mod prompt_cache;
mod replies;
mod same_bits;
mod speculation;
mod steering;

use ingle::{Ending, Event, LoadOptions, Model, Reply, ReplyOptions};
use ingle_testkit::{Format, Tiny};
use tempfile::TempDir;

/// The folder must outlive the model.
fn load(model: &Tiny, context: usize) -> (Model, TempDir) {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), LoadOptions::default());
    (options.context, options.threads) = (Some(context), Some(1));
    (Model::load_with(model.write_gguf(folder.path().join("tiny.gguf"), Format::Q8_0), &options).unwrap(), folder)
}

fn greedy(max_tokens: usize) -> ReplyOptions {
    let mut options = ReplyOptions::default();
    (options.sampling.temperature, options.max_tokens) = (0.0, Some(max_tokens));
    options
}

/// The tokens of `text`, which are its bytes, and then `more`.
fn script(text: &str, more: &[u32]) -> Vec<u32> {
    text.bytes().map(u32::from).chain(more.iter().copied()).collect()
}

/// The rest of a reply's text, and why it ended.
fn finish(reply: &mut Reply) -> (String, Ending) {
    let mut text = String::new();
    loop {
        match reply.next().expect("a reply ends with an event that says so").unwrap() {
            Event::Text(more) => text += &more,
            Event::End(ending) => return (text, ending),
            other => panic!("{other:?} came after {text:?}"),
        }
    }
}
