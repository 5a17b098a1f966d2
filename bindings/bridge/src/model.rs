//! A model that generates, embeds or ranks.

use std::path::Path;

use ingle::{EmbedInput, EmbedOptions, Normalization};
use serde_json::{Value, json};

use crate::{
    Error, EventKind, Stream, Tokenizer, conversation,
    fields::{self, Given, set},
    options::{self, POOLINGS},
    reply,
    stream::{Sink, ending},
    threads::with_large_stack,
    unforked::Unforked,
};

/// A model in memory. It stays there until its clones and streams are gone.
#[derive(Clone)]
pub struct Model(Unforked<ingle::Model>);

impl Model {
    /// Loads a GGUF file, a safetensors folder or a repo.
    pub fn load(name: &Path, options: Value) -> Result<Self, Error> {
        with_large_stack(|| Ok(Self(Unforked::new(ingle::Model::load_with(name, &options::load(options)?)?))))
    }

    /// The model's properties, as a JSON object.
    pub fn facts(&self) -> Result<Value, Error> {
        let model = self.0.get()?;
        Ok(json!({
            "context_size": model.context_size(),
            "embedding_size": model.embedding_size(),
            "pooling": POOLINGS.iter().find(|(_, pooling)| *pooling == model.pooling()).map_or("none", |(name, _)| *name),
            "is_encoder": model.is_encoder(),
            "sees": model.sees(),
            "chat_template": model.chat_template(),
        }))
    }

    /// The model's tokenizer, which does not keep the weights in memory.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Ok(Tokenizer(self.0.get()?.tokenizer().clone()))
    }

    /// Continues a string, or a list of tokens.
    pub fn complete(&self, prompt: Value, options: Value) -> Result<Stream, Error> {
        with_large_stack(|| {
            let model = self.0.get()?;
            let prompt = Given::new(prompt, "prompt");
            let options = fields::options(options, |fields| options::reply(fields, model.reply_options()))?;
            let reply = match &prompt.value {
                Value::String(text) => model.complete(text, &options),
                Value::Array(_) => model.complete_tokens(&prompt.read::<Vec<_>>()?, &options),
                _ => return Err(prompt.wrong_type("a string or a list of tokens")),
            };
            reply::stream(reply?, 0)
        })
    }

    /// Answers a list of messages, or a string as the user's one message.
    pub fn chat(&self, messages: Value, options: Value) -> Result<Stream, Error> {
        with_large_stack(|| {
            let model = self.0.get()?;
            let (conversation, options) = fields::options(options, |fields| {
                Ok((conversation::read(messages, fields)?, options::reply(fields, model.reply_options())?))
            })?;
            reply::stream(model.respond(&conversation, &options)?, conversation.messages.len())
        })
    }

    /// Gives a vector for each text, in order.
    pub fn embed(&self, texts: &[impl AsRef<str>], options: Value) -> Result<Stream, Error> {
        self.0.get()?.check_embeds()?;
        let options = fields::options(options, |fields| {
            let mut embed = EmbedOptions::default();
            set!(fields, embed, dimensions);
            if fields.take("normalize")? == Some(false) {
                embed.normalization = Normalization::None;
            }
            Ok(embed)
        })?;
        self.vectors(&Vec::from_iter(texts.iter().map(|text| EmbedInput::Text(text.as_ref()))), &options)
    }

    /// Gives a vector of one score for each document, in order. It has no options yet.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>], options: Value) -> Result<Stream, Error> {
        self.0.get()?.check_reranks()?;
        options::no_options(options)?;
        let options = EmbedOptions::default();
        self.vectors(
            &Vec::from_iter(documents.iter().map(|document| EmbedInput::Pair(query, document.as_ref()))),
            &options,
        )
    }

    fn vectors(&self, inputs: &[EmbedInput], options: &EmbedOptions) -> Result<Stream, Error> {
        let vectors = self.0.get()?.vectors(inputs, options)?;
        let canceller = vectors.canceller();
        let work = |sink: &Sink| {
            ending(vectors.enumerate().try_for_each(|(index, vector)| {
                vector.map(|vector| sink.send_numbers(EventKind::Vector, json!({"index": index}), vector))
            }))
        };
        Stream::spawn(move || canceller.cancel(), work)
    }
}
