//! Chat templates: a conversation in, a prompt's tokens out.

mod bos;
mod built_in;
mod capabilities;
mod check;
mod conversation;
mod escape;
mod history;
mod images;
mod jinja;
mod layout;
mod loaded_tools;
mod prompt;
mod tojson;

use std::path::Path;
use std::sync::OnceLock;

use ingle_gguf::Metadata;
use serde_json::{Map, Value, json};

pub(crate) use self::bos::is_left_to_template;
use self::capabilities::Capabilities;
pub use self::conversation::{Conversation, Image, Message, Part, Tool, ToolCall, ToolChoice};
use self::escape::Escaper;
use self::images::text_part;
pub use self::images::{ImagePiece, PromptImages};
use self::jinja::Jinja;
pub use self::prompt::Prompt;
use crate::{Error, Token, Tokenizer, folder, keys};

/// A Jinja template that lays out a conversation as a model was trained to see it.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    jinja: Jinja,
    /// Whether the template was written for no model in particular, and so always leaves BOS to the tokenizer.
    generic: bool,
    /// The second template that some models have, for conversations with tools.
    for_tools: Option<Box<Self>>,
    /// Variables that hold unless a conversation gives its own.
    arguments: Map<String, Value>,
    capabilities: OnceLock<Capabilities>,
    /// Whether the template takes a message's content only as a list of parts, as those of some vision-language models
    /// do.
    needs_parts: OnceLock<bool>,
}

/// A prompt's text.
#[derive(Default)]
struct Rendering {
    text: String,
    /// The offsets at which no control token may start, in order.
    escaped: Vec<usize>,
    /// The runs of tokens that have no text, in order.
    inserted: Vec<Insertion>,
}

/// A run of tokens that have no text, such as an image's, and its offset in a prompt's text.
struct Insertion {
    offset: usize,
    tokens: Vec<Token>,
}

impl ChatTemplate {
    /// Compiles a template written for `transformers`.
    pub fn new(source: &str) -> Result<Self, Error> {
        Ok(Self {
            jinja: Jinja::new(source)?,
            generic: false,
            for_tools: None,
            arguments: Map::new(),
            capabilities: OnceLock::new(),
            needs_parts: OnceLock::new(),
        })
    }

    /// Sets defaults for [`Conversation::template_arguments`].
    pub fn with_arguments(self, arguments: Option<&str>) -> Result<Self, Error> {
        Ok(Self { arguments: check::template_arguments(arguments)?, ..self })
    }

    /// The text that the template was compiled from.
    pub fn source(&self) -> &str {
        self.jinja.source()
    }

    /// Compiles a template that leaves BOS to the tokenizer.
    pub fn generic(source: &str) -> Result<Self, Error> {
        Ok(Self { generic: true, ..Self::new(source)? })
    }

    /// The ChatML template, for a model that has no template.
    pub fn chatml() -> Self {
        Self::named("chatml").expect("ChatML is built in")
    }

    /// A built-in template, such as `llama3`.
    fn named(name: &str) -> Result<Self, Error> {
        let Some(source) = built_in::source(name) else {
            let mut problem = format!("it names the layout {name:?}, which is not built in");
            let similar = built_in::names_like(name);
            if !similar.is_empty() {
                problem += &format!(" (similar names: {})", similar.join(", "));
            }
            return Err(Error::TemplateSyntax(problem));
        };
        Self::generic(&source)
    }

    /// A GGUF file's default template, if it has any.
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>, Error> {
        let source = metadata.optional::<&str>(keys::CHAT_TEMPLATE)?;
        let names = metadata.optional::<&[String]>(keys::CHAT_TEMPLATE_NAMES)?;
        match (source, names) {
            // Some files hold a built-in template's name in place of a source.
            (Some(name), _) if !name.trim().is_empty() && !name.contains('{') => Self::named(name.trim()).map(Some),
            (Some(source), _) if !source.trim().is_empty() => {
                // If the template for tools is invalid, the default one gets the tools in the generic form.
                let for_tools = metadata.optional::<&str>(&format!("{}.tool_use", keys::CHAT_TEMPLATE))?;
                let for_tools = for_tools.and_then(|source| Self::new(source).ok()).map(Box::new);
                Ok(Some(Self { for_tools, ..Self::new(source)? }))
            }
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
            messages.iter().map(|message| json!({"role": message.role, "content": message.text()})).collect();
        Ok(self.tokens(tokenizer, &self.render_escaped(tokenizer, json!({"messages": messages}), |_| {})?))
    }

    /// Renders with the special tokens in `variables` escaped, since none of those inputs is trusted. What `complete`
    /// adds to them is trusted.
    fn render_escaped(
        &self,
        tokenizer: &Tokenizer,
        mut variables: Value,
        complete: impl Fn(&mut Value),
    ) -> Result<Rendering, Error> {
        let render = |mut variables: Value| {
            complete(&mut variables);
            self.render(tokenizer, &variables)
        };
        let plain = render(variables.clone());
        let escaper = Escaper::new(tokenizer, self.jinja.source(), &variables)?;
        if escaper.escape(&mut variables) {
            let escaped_text = render(variables)?;
            // The plain rendering stands unless the variables gave it a control token, or made it fail.
            if !plain.as_ref().is_ok_and(|text| tokenizer.controls(text).eq(tokenizer.controls(&escaped_text))) {
                return Ok(escaper.unescape(&escaped_text));
            }
        }
        Ok(Rendering { text: plain?, ..Rendering::default() })
    }

    fn tokens(&self, tokenizer: &Tokenizer, Rendering { text, escaped, inserted }: &Rendering) -> Vec<Token> {
        let mut tokens = Vec::new();
        let mut start = 0;
        let control_allowed = |offset| escaped.binary_search(&offset).is_err();
        for insertion in inserted {
            tokenizer.encode_from(&text[..insertion.offset], start, control_allowed, &mut tokens);
            tokens.extend(&insertion.tokens);
            start = insertion.offset;
        }
        tokenizer.encode_from(text, start, control_allowed, &mut tokens);
        if self.generic || !tokenizer.template_writes_bos {
            bos::ensure_one(tokenizer, &mut tokens);
        }
        tokens
    }

    fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<String, Error> {
        // A list that is only printed has the line break escaped.
        const PROBE: &str = "probe\ntext";
        let shows = |content: Value| {
            let text = self.render_as_given(tokenizer, &json!({"messages": [{"role": "user", "content": content}]}));
            text.is_ok_and(|text| text.contains(PROBE))
        };
        if !self.needs_parts.get_or_init(|| !shows(PROBE.into()) && shows(json!([text_part(PROBE)]))) {
            return self.render_as_given(tokenizer, variables);
        }
        let mut variables = variables.clone();
        for message in variables["messages"].as_array_mut().into_iter().flatten() {
            if let Some(text) = message["content"].as_str() {
                message["content"] = json!([text_part(text)]);
            }
        }
        self.render_as_given(tokenizer, &variables)
    }

    fn render_as_given(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<String, Error> {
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
