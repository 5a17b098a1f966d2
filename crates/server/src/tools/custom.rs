//! Custom tools, which take one text. A model calls one as a function whose only argument is that text.

use ingle::Tool;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::lark;
use crate::{
    ApiError,
    field::{located, required},
};

/// What a custom tool's text must match. A chat has a grammar under `grammar`, and a response beside the type.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type")]
pub struct InputFormat {
    r#type: InputType,
    grammar: Option<Grammar>,
    #[serde(flatten, deserialize_with = "located")]
    inline: Grammar,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum InputType {
    Text,
    Grammar,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a grammar")]
#[schema(as = InputGrammar)]
struct Grammar {
    syntax: Option<Syntax>,
    definition: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = GrammarSyntax)]
enum Syntax {
    Lark,
    Regex,
}

/// The function for a custom tool whose text has the `format` that is at `path`.
pub fn function(name: &str, description: String, path: &str, format: Option<&InputFormat>) -> Result<Tool, ApiError> {
    let mut explanation = String::from("The tool's whole input, as plain text.");
    let mut pattern = None;
    if let Some(format) = format
        && format.r#type == InputType::Grammar
    {
        let (grammar, path) = match &format.grammar {
            Some(grammar) => (grammar, format!("{path}.grammar")),
            None => (&format.inline, path.into()),
        };
        let syntax = required(grammar.syntax, &path, "syntax")?;
        let definition = required(grammar.definition.as_deref(), &path, "definition")?;
        pattern = match syntax {
            Syntax::Regex => Some(definition.into()),
            Syntax::Lark => {
                explanation += &format!(" It follows this Lark grammar:\n{definition}");
                lark::to_regex(definition)
            }
        };
    }
    let mut input = json!({"type": "string", "description": explanation});
    if let Some(pattern) = pattern {
        input["pattern"] = format!("^(?:{pattern})$").into();
    }
    let parameters = json!({"type": "object", "properties": {"input": input}, "required": ["input"]});
    Ok(Tool::new(name, description, parameters.to_string()))
}

/// The function's arguments for an earlier call's input.
pub fn arguments(input: &str) -> Value {
    json!({"input": input})
}

/// Takes the text out of the function's arguments, as their pieces come.
#[derive(Clone, Debug, Default)]
pub struct InputReader {
    /// The unescaped quotes so far. The text lies between the third and the fourth.
    quotes: usize,
    /// An escape that is not yet whole.
    escape: String,
}

impl InputReader {
    /// The text that `piece` completes.
    pub fn push(&mut self, piece: &str) -> String {
        let mut text = String::new();
        for c in piece.chars() {
            let is_inside = self.quotes == 3;
            if is_inside && (c == '\\' || !self.escape.is_empty()) {
                self.escape.push(c);
                text += &self.take_escape();
            } else if c == '"' {
                self.quotes += 1;
            } else if is_inside {
                text.push(c);
            }
        }
        text
    }

    /// What the escape stands for, once it is whole. The longest is a surrogate pair.
    fn take_escape(&mut self) -> String {
        let text = match serde_json::from_str(&format!("\"{}\"", self.escape)) {
            Ok(text) => text,
            Err(_) if self.escape.len() < r"\ud83d\ude00".len() => return String::new(),
            Err(_) => char::REPLACEMENT_CHARACTER.into(),
        };
        self.escape.clear();
        text
    }
}

#[test]
fn the_input_is_the_same_however_the_arguments_are_cut() {
    let arguments = r#"{ "input" : "a\n\"b\" \\ \u00fc\ud83d\ude00é\/" }"#;
    for (cut, _) in arguments.char_indices() {
        let mut reader = InputReader::default();
        assert_eq!(reader.push(&arguments[..cut]) + &reader.push(&arguments[cut..]), "a\n\"b\" \\ ü😀é/");
    }
}
