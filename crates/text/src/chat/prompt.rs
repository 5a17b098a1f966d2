//! The prompt for a whole conversation, and what it leads the model to write.

use serde_json::Value;

use super::capabilities::Capabilities;
use super::images::{Marks, PromptImages};
use super::loaded_tools::{self, Described};
use super::{ChatTemplate, Conversation, Message, Rendering, check, history, layout};
use crate::{CallForm, Error, Thinking, Token, Tokenizer};

/// What asks a model for its next turn.
#[derive(Clone, Debug)]
pub struct Prompt {
    /// The prompt as the template wrote it.
    pub text: String,
    /// The prompt's tokens. The only control tokens are those that the template wrote.
    pub tokens: Vec<Token>,
    /// How the model calls tools.
    pub form: &'static CallForm,
    /// The tags around the model's reasoning, unless the prompt has gone past that.
    pub thinking: Option<Thinking>,
    /// Whether the template or the vocabulary shows that this is a reasoning model.
    pub is_reasoning_model: bool,
}

impl ChatTemplate {
    /// The prompt that asks for the assistant's next turn, or for the rest of its last.
    pub fn prompt(&self, tokenizer: &Tokenizer, conversation: &Conversation) -> Result<Prompt, Error> {
        self.prompt_with_images(tokenizer, conversation, None)
    }

    /// Makes the prompt as [`ChatTemplate::prompt`] does, for a vision-language model. Without `shown`, images are left
    /// out.
    pub fn prompt_with_images(
        &self,
        tokenizer: &Tokenizer,
        conversation: &Conversation,
        shown: Option<PromptImages>,
    ) -> Result<Prompt, Error> {
        check::messages(conversation)?;
        let Described { messages, listed: tools } =
            loaded_tools::describe(&conversation.messages, check::tools(conversation)?);
        let template = match &self.for_tools {
            Some(for_tools) if !tools.is_empty() => for_tools,
            _ => self,
        };
        let source = template.jinja.source();
        let capabilities = template.capabilities.get_or_init(|| {
            Capabilities::probe(source, tokenizer, |variables| template.render(tokenizer, variables).ok())
        });
        check::names(conversation, capabilities.form)?;
        let (messages, prefilled) = match messages.split_last() {
            Some((last, earlier))
                if conversation.continue_last && last.role == "assistant" && last.tool_calls.is_empty() =>
            {
                (earlier, Some(last))
            }
            _ => (&messages[..], None),
        };

        let own = check::template_arguments(conversation.template_arguments.as_deref())?;
        let variables = Value::from_iter(self.arguments.clone().into_iter().chain(own));
        let render = |arrange: fn(&[Message]) -> Vec<Message>| {
            let lay_out = |messages: &[Message]| layout::lay_out(&arrange(messages), tools.clone(), capabilities);
            let mut variables = variables.clone();
            let inputs = lay_out(messages);
            variables["messages"] = inputs.messages;
            variables["tools"] = inputs.tools;
            let marks = match shown {
                Some(shown) => Some(Marks::new(shown, &variables, |probe| template.render(tokenizer, probe).ok())?),
                None => None,
            };
            if let Some(marks) = &marks {
                variables["messages"] = lay_out(&marks.mark(messages)).messages;
                marks.hide_typed(&mut variables);
            }
            let laid_out = variables["messages"].clone();
            let rendering = template.render_escaped(tokenizer, variables, |variables| {
                layout::join_calls(&mut variables["messages"], &laid_out);
                if let Some(marks) = &marks {
                    marks.place(&mut variables["messages"]);
                }
            })?;
            match &marks {
                Some(marks) => marks.expand(&rendering, &laid_out),
                None => Ok(rendering),
            }
        };
        // Turns are made up only for a template that refuses the real ones.
        let mut rendering = match render(history::pair_results) {
            Ok(rendering) => rendering,
            Err(_) => render(|messages| history::alternate(history::pair_results(messages)))?,
        };

        let knows = |tags: &Thinking| match tags.answer_header {
            "" => source.contains(tags.close) || tokenizer.has_added(tags.close),
            header => source.contains(header),
        };
        let known = [Thinking::HARMONY, Thinking::GEMMA, Thinking::THINK, Thinking::MISTRAL].into_iter().find(knows);
        let tags = known.unwrap_or(Thinking::THINK);
        let ends_with = |tag| rendering.text.trim_end().ends_with(tag);
        // With headers, what closes the reasoning also closes every other message.
        let is_over = ends_with(tags.close) && tags.answer_header.is_empty();
        let mut thinking = if is_over { None } else { Some(Thinking { is_open: ends_with(tags.open), ..tags }) };
        if let Some(message) = prefilled {
            thinking = rendering.resume(message, thinking);
        }
        let is_reasoning_model = known.is_some() || thinking.is_some_and(|thinking| thinking.is_open);
        let tokens = template.tokens(tokenizer, &rendering);
        Ok(Prompt { text: rendering.text, tokens, form: capabilities.form, thinking, is_reasoning_model })
    }
}

impl Rendering {
    /// Adds `message` as the prefilled start of the assistant's turn, and returns the state of the reasoning after it.
    fn resume(&mut self, message: &Message, thinking: Option<Thinking>) -> Option<Thinking> {
        let mut reasoning = message.reasoning.as_deref().unwrap_or_default();
        let text = message.text();
        let mut content = text.as_str();
        let Some(tags @ Thinking { open, close, spacing, is_open, .. }) = thinking else {
            self.push_escaped(content);
            return None;
        };
        let mut begins = !reasoning.is_empty();
        let mut ends = !content.is_empty();
        if let Some(rest) = content.trim_start().strip_prefix(open) {
            let (thought, answer) = rest.split_once(close).unwrap_or((rest, ""));
            reasoning = thought.trim_start();
            content = answer.trim_start();
            begins = true;
            ends = rest.contains(close);
        }
        if begins && !is_open {
            self.text.extend([open, spacing[0]]);
        }
        self.push_escaped(if ends { reasoning.trim_end() } else { reasoning });
        if ends && (begins || is_open) {
            self.text.extend([spacing[1], close, spacing[2]]);
        }
        if ends {
            self.text.push_str(tags.answer_header);
        }
        self.push_escaped(content);
        if ends { None } else { Some(Thinking { is_open: begins || is_open, ..tags }) }
    }

    /// Adds `text`, in which no control token may start.
    pub(super) fn push_escaped(&mut self, text: &str) {
        self.escaped.extend(text.char_indices().map(|(offset, _)| self.text.len() + offset));
        self.text.push_str(text);
    }
}
