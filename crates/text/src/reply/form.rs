//! How models write their thinking and their calls. Parsers and grammars both work from these descriptions.

/// The tags around a model's thinking, which comes before its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thinking {
    /// The tag that begins it.
    pub open: &'static str,
    /// The tag that ends it.
    pub close: &'static str,
    /// Whether the prompt has begun it. Otherwise the reply may.
    pub is_open: bool,
}

impl Thinking {
    /// The usual tags.
    pub const THINK: Self = Self { open: "<think>", close: "</think>", is_open: false };
    /// Mistral's tags.
    pub const MISTRAL: Self = Self { open: "[THINK]", close: "[/THINK]", is_open: false };
}

/// One way to write calls: `opener gap call (between call)* end`, where a call is
/// `lead name name_end before_arguments {…}`.
///
/// In the regular expressions, `~` stands for a little optional white space.
#[derive(Debug, PartialEq, Eq)]
pub struct CallForm {
    /// Texts that announce calls. The first is the one that the model was trained on.
    pub openers: &'static [&'static str],
    /// What stands for the opener and the gap, if a model may leave those out.
    pub bare: Option<&'static str>,
    /// A regular expression.
    pub gap: &'static str,
    /// Texts of which one comes before a name.
    pub leads: &'static [&'static str],
    /// A character that no name has.
    pub name_end: char,
    /// A regular expression, which matches no `{`.
    pub before_arguments: &'static str,
    /// A regular expression.
    pub between: &'static str,
    /// A regular expression.
    pub end: &'static str,
    /// The parts that may be control tokens.
    pub markers: &'static [&'static str],
}

impl CallForm {
    /// For models with no form of their own: `<tool_call>[{"name": "f", "arguments": {}}]</tool_call>`.
    pub const GENERIC: Self = Self {
        openers: &["<tool_call>"],
        bare: Some("["),
        gap: r"~\[~",
        leads: &[r#"{"name": ""#],
        name_end: '"',
        before_arguments: r#", "arguments": "#,
        between: r"\}~,~",
        end: r"\}~\]~</tool_call>",
        markers: &["<tool_call>", "</tool_call>"],
    };

    /// Hermes and Qwen: `<tool_call>{"name": "f", "arguments": {}}</tool_call>` for each call.
    pub const HERMES: Self = Self {
        bare: None,
        gap: "~",
        between: r"\}~</tool_call>~<tool_call>~",
        end: r"\}~</tool_call>~",
        ..Self::GENERIC
    };

    /// `<|tool_call|>[{"name": "f", "arguments": {}}]`.
    pub const GRANITE: Self = Self {
        openers: &["<|tool_call|>", "<tool_call>"],
        end: r"\}~\]",
        markers: &["<|tool_call|>"],
        ..Self::GENERIC
    };

    /// `{"name": "f", "parameters": {}}`.
    pub const LLAMA: Self = Self {
        openers: &["<|python_tag|>"],
        bare: Some(""),
        gap: "~",
        leads: &[r#"{"name": ""#, r#"{"type": "function", "name": ""#],
        name_end: '"',
        before_arguments: r#", "parameters": "#,
        between: r"\}(;~|\n)",
        end: r"\}\n?",
        markers: &["<|python_tag|>"],
    };

    /// `[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "a1b2c3d4e"}]`.
    pub const MISTRAL: Self = Self {
        openers: &["[TOOL_CALLS]"],
        bare: None,
        between: r#"(, "id": "[a-zA-Z0-9]{9}")?\}~,~"#,
        end: r#"(, "id": "[a-zA-Z0-9]{9}")?\}~\]"#,
        markers: &["[TOOL_CALLS]"],
        ..Self::GENERIC
    };

    /// Later Mistral models: `[TOOL_CALLS]f[ARGS]{}` for each call.
    pub const MISTRAL_ARGS: Self = Self {
        openers: &["[TOOL_CALLS]"],
        bare: None,
        gap: "",
        leads: &[""],
        name_end: '[',
        before_arguments: r"(CALL_ID\][a-zA-Z0-9]{9}\[)?ARGS\]",
        between: r"\[TOOL_CALLS\]",
        end: "",
        markers: &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    };

    /// The ways in which a call of `name` begins.
    pub fn heads(&self, name: &str) -> impl Iterator<Item = String> {
        self.leads.iter().map(move |lead| format!("{lead}{name}{}", self.name_end))
    }

    /// The texts at which free text turns into calls. Without an opener, only a tool's name tells a call from JSON.
    pub fn triggers(&self, names: &[&str]) -> Vec<String> {
        let heads = names.iter().flat_map(|name| self.heads(name));
        let bare = heads.filter_map(|head| Some(format!("{}{head}", self.bare?)));
        self.openers.iter().map(|&opener| opener.to_owned()).chain(bare).collect()
    }
}
