//! The ways in which a call's arguments are written.

use serde_json::Value;

/// How arguments are written. Whichever it is, a reply's pieces give them as JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// `{"a": "text", "b": [true]}`
    Json,
    /// `(a="text", b=[True])`, in either quotes.
    Python,
    /// `{a:<|"|>text<|"|>,b:[true]}`
    Gemma,
    /// Each between tags: a string as it is, and any other value as JSON. Without a [`StringFlag`], only the tool's
    /// schema tells them apart.
    Tagged(&'static Tags),
}

/// `key_open key key_close value_open string_flag padding value padding value_close` for each argument, and then
/// `close`. A line break may come before `key_open`, `value_open` and `close`.
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the layout above names them")]
pub struct Tags {
    pub key_open: &'static str,
    pub key_close: &'static str,
    pub value_open: &'static str,
    pub string_flag: Option<StringFlag>,
    pub padding: &'static str,
    pub value_close: &'static str,
    pub close: &'static str,
}

/// What says whether the value that follows is a string, in a form that does not leave that to the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StringFlag {
    /// What stands before a string.
    pub yes: &'static str,
    /// What stands before any other value.
    pub no: &'static str,
}

impl Notation {
    /// What stands on both sides of a string in [`Notation::Gemma`], which has no escapes.
    pub const GEMMA_QUOTE: &str = "<|\"|>";
    /// The characters of which one follows a string's closing [`Notation::GEMMA_QUOTE`]. Any other quote is in the string.
    pub const GEMMA_FOLLOWERS: &str = ",]}";
}

impl Tags {
    /// The closing tag of a value as the template writes it, with the line breaks that may come before the next tag.
    pub fn padded_closers(&self) -> Vec<String> {
        ["", "\n", "\n\n"].map(|gap| [self.padding, self.value_close, gap].concat()).into()
    }

    /// The texts that end a value before the tag `next`. A closing tag that no such tag follows is a part of the value.
    pub fn value_ends(&self, next: &str) -> Vec<String> {
        let closers = self.padded_closers().into_iter().chain([format!("{}\n", self.value_close)]);
        closers.map(|closer| closer + next).collect()
    }
}

/// `arguments` in [`Notation::Python`].
pub fn python_arguments(arguments: &Value) -> String {
    fn list(items: impl Iterator<Item = String>) -> String {
        items.collect::<Vec<_>>().join(", ")
    }
    fn literal(value: &Value) -> String {
        match value {
            Value::Null => "None".into(),
            Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
            Value::Array(items) => format!("[{}]", list(items.iter().map(literal))),
            Value::Object(entries) => {
                let entry = |(key, item): (&String, _)| format!("{}: {}", Value::from(key.as_str()), literal(item));
                format!("{{{}}}", list(entries.iter().map(entry)))
            }
            _ => value.to_string(),
        }
    }
    match arguments.as_object() {
        Some(entries) => format!("({})", list(entries.iter().map(|(key, item)| format!("{key}={}", literal(item))))),
        None => format!("({})", literal(arguments)),
    }
}
