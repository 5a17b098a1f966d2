//! Chat templates: a conversation in, a prompt's tokens out.

mod conversation;
mod jinja;
mod shield;
mod tojson;

use std::path::Path;

use ingle_gguf::Metadata;
use serde_json::{Value, json};

pub use self::conversation::{Conversation, Message, Tool, ToolCall, ToolChoice};
use self::jinja::Jinja;
use self::shield::Shield;
use crate::{Error, Token, Tokenizer, folder, keys};

const CHATML: &str = "\
    {% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// A Jinja template that lays out a conversation as a model was trained to see it.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    jinja: Jinja,
    /// A model's own template writes BOS where it belongs. A generic one leaves that to the tokenizer.
    generic: bool,
}

impl ChatTemplate {
    /// Compiles a template written for `transformers`.
    pub fn new(source: &str) -> Result<Self, Error> {
        Ok(Self { jinja: Jinja::new(source)?, generic: false })
    }

    /// The ChatML layout, for a model that has no template.
    pub fn chatml() -> Self {
        Self { jinja: Jinja::new(CHATML).expect("the ChatML template compiles"), generic: true }
    }

    /// A GGUF file's default template, if it has any.
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>, Error> {
        match (
            metadata.optional::<&str>(keys::CHAT_TEMPLATE)?,
            metadata.optional::<&[String]>(keys::CHAT_TEMPLATE_NAMES)?,
        ) {
            // Some files hold a layout's name in place of its template.
            (Some("chatml"), _) => Ok(Some(Self::chatml())),
            (Some(source), _) if !source.trim().is_empty() => Self::new(source).map(Some),
            (None, Some(names @ [_, ..])) => {
                Err(Error::TemplateSyntax(format!("the model has the templates {names:?}, but none named \"default\"")))
            }
            _ => Ok(None),
        }
    }

    /// A Hugging Face folder's default template, from `chat_template.jinja` or else `tokenizer_config.json`.
    pub fn from_folder(folder: &Path) -> Result<Option<Self>, Error> {
        let mut metadata = Metadata::default();
        folder::write_templates(folder, &mut metadata)?;
        Self::from_gguf(&metadata)
    }

    /// The prompt that asks for the reply to `messages`. Only the template can write a control token: one typed in a
    /// message stays text.
    pub fn encode(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Vec<Token>, Error> {
        let messages: Value =
            messages.iter().map(|Message { role, content, .. }| json!({"role": role, "content": content})).collect();
        self.encode_variables(tokenizer, json!({"messages": messages}))
    }

    /// `variables` is an object of the template's inputs, none of which is trusted.
    fn encode_variables(&self, tokenizer: &Tokenizer, mut variables: Value) -> Result<Vec<Token>, Error> {
        let mut text = self.render(tokenizer, &variables)?;
        let mut typed = Vec::new();
        let shield = Shield::new(tokenizer, self.jinja.source(), &variables)?;
        if shield.cover(&mut variables) {
            let covered = self.render(tokenizer, &variables)?;
            // The plain rendering stands unless the variables gave it a control token.
            if !controls(tokenizer, &text).eq(controls(tokenizer, &covered)) {
                (text, typed) = shield.uncover(&covered);
            }
        }
        let mut tokens = Vec::new();
        tokenizer.encode_into(&text, |offset| typed.binary_search(&offset).is_err(), &mut tokens);
        if self.generic && tokens.first() != tokenizer.opening.as_ref() {
            tokens.splice(..0, tokenizer.opening);
        }
        Ok(tokens)
    }

    fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<String, Error> {
        let special = &tokenizer.special;
        let mut context = json!({"add_generation_prompt": true, "tools": null, "documents": null});
        for (name, token) in [
            ("bos_token", special.bos),
            ("eos_token", special.eos),
            ("unk_token", special.unknown),
            ("sep_token", special.separator),
            ("pad_token", special.padding),
            ("mask_token", special.mask),
        ] {
            if let Some(token) = token {
                context[name] = String::from_utf8_lossy(tokenizer.piece(token)).into();
            }
        }
        for (name, value) in variables.as_object().into_iter().flatten() {
            context[name] = value.clone();
        }
        self.jinja.render(&context)
    }
}

/// The control tokens written in `text`, in order.
fn controls(tokenizer: &Tokenizer, text: &str) -> impl Iterator<Item = Token> {
    let next = |from| tokenizer.added.next(text, from, |_| true);
    let found = std::iter::successors(next(0), move |(_, span)| next(span.end));
    found.map(|(token, _)| token).filter(|&token| tokenizer.is_control(token))
}
