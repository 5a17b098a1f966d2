//! A model that generates, embeds or ranks.

use std::path::Path;

use ingle::{EmbedInput, EmbedOptions, Normalization, ReplyOptions, ReplyOverrides};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Error, ErrorKind, EventKind, Stream, Tokenizer,
    arguments::{self, Options, no_options, shown_type},
    conversation,
    loading::{self, POOLINGS},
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
        with_large_stack(|| Ok(Self(Unforked::new(ingle::Model::load_with(name, &loading::language_model(options)?)?))))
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
            let options = reply_options(model, Options::new(options)?)?;
            let reply = match &prompt {
                Value::String(text) => model.complete(text, &options),
                Value::Array(_) => model.complete_tokens(&arguments::read::<Vec<_>>(&prompt, "prompt")?, &options),
                other => {
                    let message =
                        format!("\"prompt\" is {}, but must be a string or a list of tokens.", shown_type(other));
                    return Err(Error::new(ErrorKind::Type, message));
                }
            };
            reply::stream(reply?, 0)
        })
    }

    /// Answers a list of messages, or a string as the user's one message.
    pub fn chat(&self, messages: Value, options: Value) -> Result<Stream, Error> {
        with_large_stack(|| {
            let model = self.0.get()?;
            let mut options = Options::new(options)?;
            let conversation = conversation::read(messages, &mut options)?;
            let options = reply_options(model, options)?;
            reply::stream(model.respond(&conversation, &options)?, conversation.messages.len())
        })
    }

    /// Gives a vector for each text, in order.
    pub fn embed(&self, texts: &[impl AsRef<str>], options: Value) -> Result<Stream, Error> {
        self.0.get()?.check_embeds()?;
        let EmbedFields { dimensions, normalize } = Options::new(options)?.rest()?;
        let mut options = EmbedOptions::default();
        options.dimensions = dimensions;
        if normalize == Some(false) {
            options.normalization = Normalization::None;
        }
        self.vectors(&Vec::from_iter(texts.iter().map(|text| EmbedInput::Text(text.as_ref()))), &options)
    }

    /// Gives a vector of one score for each document, in order. It has no options yet.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>], options: Value) -> Result<Stream, Error> {
        self.0.get()?.check_reranks()?;
        no_options(options)?;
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

#[derive(Deserialize)]
struct EmbedFields {
    dimensions: Option<usize>,
    normalize: Option<bool>,
}

/// The model's own options for a reply, with the rest of `options` laid over them.
fn reply_options(model: &ingle::Model, options: Options) -> Result<ReplyOptions, Error> {
    Ok(options.rest::<ReplyOverrides>()?.apply(model.reply_options(), model.tokenizer())?)
}

#[cfg(test)]
mod tests {
    use ingle_testkit::Tiny;
    use serde_aux::serde_introspection::serde_introspect;
    use serde_json::Map;

    use super::*;

    #[test]
    fn every_option_of_a_server_has_the_same_effect_here() {
        let folder = tempfile::tempdir().unwrap();
        let model = ingle::Model::load(Tiny::dense(64).write_folder(folder.path())).unwrap();
        let defaults = format!("{:?}", model.reply_options());
        let values = [
            json!(1),
            json!(3),
            json!(0.5),
            json!(true),
            json!(false),
            json!("ngram"),
            json!("k"),
            json!({"97": 1}),
            json!("root ::= [a]"),
        ];
        let mut in_requests = 0;
        // These only qualify a constraint.
        let qualifiers = ["strict_schema", "grammar_trigger"];
        for &name in serde_introspect::<ReplyOverrides>().iter().filter(|name| !qualifiers.contains(name)) {
            let effect = |value: &Value| {
                let options = reply_options(&model, Options::new(json!({name: value})).unwrap()).ok()?;
                Some((value.clone(), format!("{options:?}"))).filter(|(_, options)| *options != defaults)
            };
            let (value, here) = values.iter().find_map(effect).unwrap_or_else(|| panic!("{name} has no effect"));
            let request = ReplyOverrides::from_request(&Map::from_iter([(name.into(), value)])).unwrap();
            let served = format!("{:?}", request.apply(model.reply_options(), model.tokenizer()).unwrap());
            assert!(served == here || served == defaults, "{name}");
            in_requests += usize::from(served == here);
        }
        assert!(in_requests > 40, "{in_requests}");
    }
}
