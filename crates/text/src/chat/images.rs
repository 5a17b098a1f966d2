//! Images in a conversation: has the template place them, and puts what stands for each in its place.
//!
//! Unused private characters go through the template's inputs: one for each image, and one for wherever the
//! placeholder was typed. So every placeholder that comes out is an image's.

use serde_json::{Value, json};

use super::escape::unused_stand_ins;
use super::{Insertion, Message, Part, Rendering};
use crate::{Error, Token};

/// A piece of what stands for an image in a prompt.
#[derive(Clone, Debug)]
pub enum ImagePiece {
    /// Text that is tokenized with the text around it, and may name control tokens.
    Text(String),
    /// Tokens that go into the prompt as they are.
    Tokens(Vec<Token>),
}

/// How a conversation's images stand in the prompt of a vision-language model.
#[derive(Clone, Copy, Debug)]
pub struct PromptImages<'a> {
    /// What the model's chat template writes for an image.
    pub placeholder: &'a str,
    /// What replaces the placeholder, for each image in order.
    pub images: &'a [Vec<ImagePiece>],
}

/// The private-use characters that track a conversation's images through a template.
pub struct Marks<'a> {
    shown: PromptImages<'a>,
    /// A mark for each of the images that are shown.
    images: Vec<char>,
    /// The mark for a placeholder that the user typed, which must stay text.
    typed: char,
    /// Whether the template writes the placeholder for a part of a message's content.
    takes_parts: bool,
}

impl<'a> Marks<'a> {
    /// Chooses marks that none of the template's inputs, `variables`, has. `render` returns `None` where the template
    /// fails.
    pub fn new(
        shown: PromptImages<'a>,
        variables: &Value,
        render: impl Fn(&Value) -> Option<String>,
    ) -> Result<Self, Error> {
        let mut images = unused_stand_ins(variables.to_string().chars(), 1 + shown.images.len())?;
        let typed = images.remove(0);
        let probe = json!({"messages": [{"role": "user", "content": [{"type": "image"}, text_part("Hi")]}]});
        let takes_parts = render(&probe).is_some_and(|text| text.contains(shown.placeholder));
        Ok(Self { shown, images, typed, takes_parts })
    }

    /// The messages, with a mark in place of each image.
    pub fn mark(&self, messages: &[Message]) -> Vec<Message> {
        let mut marked = messages.to_vec();
        let parts = marked.iter_mut().flat_map(|message| &mut message.content);
        let images = parts.filter(|part| matches!(part, Part::Image(_)));
        for (image, mark) in images.zip(&self.images) {
            *image = Part::Text(mark.to_string());
        }
        marked
    }

    /// The number of the image that `c` marks.
    fn image(&self, c: char) -> Option<usize> {
        self.images.binary_search(&c).ok()
    }

    /// Hides the placeholder in every string and key of `value`.
    pub fn hide_typed(&self, value: &mut Value) {
        let hide = |text: &str| text.replace(self.shown.placeholder, &self.typed.to_string());
        match value {
            Value::String(text) => *text = hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_typed(item)),
            Value::Object(entries) => {
                entries.values_mut().for_each(|item| self.hide_typed(item));
                *entries = std::mem::take(entries).into_iter().map(|(key, item)| (hide(&key), item)).collect();
            }
            _ => {}
        }
    }

    /// Gives the marked images to the template, as parts or else as placeholders in the text.
    pub fn place(&self, messages: &mut Value) {
        let is_mark = |c| self.image(c).is_some();
        for message in messages.as_array_mut().into_iter().flatten() {
            let Some(text) = message["content"].as_str().filter(|text| text.contains(is_mark)) else { continue };
            message["content"] = if self.takes_parts && message["role"] == "user" {
                let parts = text.split(is_mark).flat_map(|text| [json!({"type": "image"}), text_part(text)]);
                parts.skip(1).filter(|part| part["text"] != "").collect()
            } else {
                text.replace(is_mark, &format!("{}\n", self.shown.placeholder)).into()
            };
        }
    }

    /// Puts each image's pieces in place of its placeholder, and the typed ones back as text. The images go in the
    /// order of their marks in `laid_out`, where tools' results may have changed places.
    pub fn expand(&self, rendering: &Rendering, laid_out: &Value) -> Result<Rendering, Error> {
        let PromptImages { placeholder, images } = self.shown;
        let written = rendering.text.matches(placeholder).count();
        let given = images.len();
        if written != given {
            return Err(Error::TemplateRender(format!("it has places for {written} images, and there are {given}")));
        }
        let marked = laid_out.to_string();
        let mut images = marked.chars().filter_map(|c| images.get(self.image(c)?));
        let mut expanded = Rendering::default();
        let mut next = 0;
        for (offset, c) in rendering.text.char_indices() {
            if offset < next {
                continue;
            } else if rendering.text[offset..].starts_with(placeholder) {
                next = offset + placeholder.len();
                for piece in images.next().into_iter().flatten() {
                    match piece {
                        ImagePiece::Text(text) => expanded.text.push_str(text),
                        ImagePiece::Tokens(tokens) => {
                            expanded.inserted.push(Insertion { offset: expanded.text.len(), tokens: tokens.clone() })
                        }
                    }
                }
            } else if c == self.typed {
                expanded.push_escaped(placeholder);
            } else {
                if rendering.escaped.binary_search(&offset).is_ok() {
                    expanded.escaped.push(expanded.text.len());
                }
                expanded.text.push(c);
            }
        }
        Ok(expanded)
    }
}

pub fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
