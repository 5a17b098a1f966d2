//! How models write their thinking and their calls. Parsers and grammars both work from these descriptions.

use super::{Notation, StringFlag, Tags};

/// The tags around a model's thinking, which comes before its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thinking {
    /// The tag that begins it.
    pub open: &'static str,
    /// The tag that ends it.
    pub close: &'static str,
    /// The white space that the model puts after `open`, before `close` and after `close`.
    pub spacing: [&'static str; 3],
    /// What comes before the answer, where a reply is a series of messages that each have a header. Otherwise empty.
    pub answer_header: &'static str,
    /// Whether the prompt has begun it. Otherwise the reply may.
    pub is_open: bool,
}

impl Thinking {
    /// The usual tags.
    pub const THINK: Self =
        Self { open: "<think>", close: "</think>", spacing: ["\n", "\n", "\n\n"], answer_header: "", is_open: false };
    /// Mistral's tags.
    pub const MISTRAL: Self = Self { open: "[THINK]", close: "[/THINK]", spacing: [""; 3], ..Self::THINK };
    /// Gemma 4's tags.
    pub const GEMMA: Self =
        Self { open: "<|channel>thought", close: "<channel|>", spacing: ["\n", "\n", ""], ..Self::THINK };
    /// gpt-oss thinks in a message to the channel `analysis`, and answers in one to `final`.
    pub const HARMONY: Self = Self {
        open: "<|channel|>analysis<|message|>",
        close: "<|end|><|start|>assistant",
        spacing: [""; 3],
        answer_header: "<|channel|>final<|message|>",
        is_open: false,
    };
}

/// One way to write calls: `opener gap call (between call)* end`, where a call is
/// `lead name before_arguments arguments`.
///
/// In the regular expressions, `~` stands for a little optional white space. Each is read as far as it can be, so
/// `between` must reach past all that it has in common with `end`.
#[derive(Debug, PartialEq, Eq)]
pub struct CallForm {
    /// Texts that announce calls. The first is the one that the model was trained on.
    pub openers: &'static [&'static str],
    /// What stands for the opener and the gap, if a model may leave those out.
    pub bare: Option<&'static str>,
    /// What shows, after an opener, that a call begins. An opener that none of these follows is only being mentioned.
    pub call_starts: &'static [&'static str],
    /// A regular expression.
    pub gap: &'static str,
    /// Texts of which one comes before a name.
    pub leads: &'static [&'static str],
    /// Characters that no name has, of which one follows it.
    pub name_ends: &'static str,
    /// A regular expression, which matches no `{`.
    pub before_arguments: &'static str,
    /// How the arguments are written.
    pub notation: Notation,
    /// A regular expression. Empty if a reply ends with its first call.
    pub between: &'static str,
    /// A regular expression.
    pub end: &'static str,
    /// The parts that may be control tokens.
    pub markers: &'static [&'static str],
}

impl CallForm {
    /// The most white space that `~` stands for. It is bounded, or a model could pad for ever.
    pub const MAX_SPACES: usize = 5;
    /// Among `call_starts`, the first character of a name, right after the opener.
    pub const NAME: &str = "";

    /// For models with no form of their own: `<tool_call>[{"name": "f", "arguments": {}}]</tool_call>`.
    pub const GENERIC: Self = Self {
        openers: &["<tool_call>"],
        bare: Some("["),
        call_starts: &["[{", "[ ", "[\n", "{\"", "{'", "{ ", "{\n"],
        gap: r"~\[~",
        leads: &[r#"{"name": ""#],
        name_ends: "\"",
        before_arguments: r#"", "arguments": "#,
        notation: Notation::Json,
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

    /// Nemotron Nano 2: `<TOOLCALL>[{"name": "f", "arguments": {}}]</TOOLCALL>`.
    pub const NEMOTRON: Self = Self {
        openers: &["<TOOLCALL>"],
        bare: None,
        end: r"\}~\]~</TOOLCALL>~",
        markers: &["<TOOLCALL>", "</TOOLCALL>"],
        ..Self::GENERIC
    };

    /// `{"name": "f", "parameters": {}}`.
    pub const LLAMA: Self = Self {
        openers: &["<|python_tag|>"],
        bare: Some(""),
        call_starts: &["{", Self::NAME],
        gap: "~",
        leads: &[r#"{"name": ""#, r#"{"type": "function", "name": ""#],
        before_arguments: r#"", "parameters": "#,
        between: r"\}(;~|\n)",
        end: r"\}\n?",
        markers: &["<|python_tag|>"],
        ..Self::GENERIC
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
        call_starts: &[Self::NAME],
        gap: "",
        leads: &[""],
        name_ends: "[",
        before_arguments: r"(\[CALL_ID\][a-zA-Z0-9]{9})?\[ARGS\]",
        notation: Notation::Json,
        between: r"\[TOOL_CALLS\]",
        end: "",
        markers: &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    };

    /// Phi-4-mini: `<|tool_call|>[{"name": "f", "arguments": {}}]<|/tool_call|>`.
    pub const PHI: Self = Self {
        openers: &["<|tool_call|>"],
        end: r"\}~\](<\|/tool_call\|>)?",
        markers: &["<|tool_call|>", "<|/tool_call|>"],
        ..Self::GENERIC
    };

    /// Qwen 3.5 and Qwen3-Coder: `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>` for each.
    pub const QWEN_XML: Self = Self {
        bare: Some(""),
        call_starts: &["<f", "{\""],
        leads: &["<function="],
        name_ends: ">",
        before_arguments: ">",
        notation: Notation::Tagged(&Tags {
            key_open: "<parameter=",
            key_close: ">",
            value_open: "",
            string_flag: None,
            padding: "\n",
            value_close: "</parameter>",
            close: "</function>",
        }),
        between: "~</tool_call>~<tool_call>~",
        end: "~</tool_call>~",
        ..Self::HERMES
    };

    /// GLM-4.5 and later: `<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>` for each call.
    pub const GLM: Self = Self {
        openers: &["<tool_call>"],
        name_ends: "\n<",
        before_arguments: "",
        notation: Notation::Tagged(&Tags {
            key_open: "<arg_key>",
            key_close: "</arg_key>",
            value_open: "<arg_value>",
            string_flag: None,
            padding: "",
            value_close: "</arg_value>",
            close: "</tool_call>",
        }),
        between: "~<tool_call>",
        markers: &["<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
        ..Self::MISTRAL_ARGS
    };

    /// Gemma 4: `<|tool_call>call:f{a:1}<tool_call|>` for each call.
    pub const GEMMA: Self = Self {
        openers: &["<|tool_call>"],
        bare: None,
        call_starts: &[Self::NAME],
        gap: "",
        leads: &["call:"],
        name_ends: "{",
        before_arguments: "",
        notation: Notation::Gemma,
        between: r"<tool_call\|>~<\|tool_call>",
        end: r"<tool_call\|>",
        markers: &["<|tool_call>", "<tool_call|>", Notation::GEMMA_QUOTE],
    };

    /// LFM2: `<|tool_call_start|>[f(a=1), g()]<|tool_call_end|>`.
    pub const LFM2: Self = Self {
        openers: &["<|tool_call_start|>"],
        bare: None,
        call_starts: &["["],
        gap: r"\[",
        leads: &[""],
        name_ends: "(",
        before_arguments: "",
        notation: Notation::Python,
        between: ", ?",
        end: r"\]<\|tool_call_end\|>",
        markers: &["<|tool_call_start|>", "<|tool_call_end|>"],
    };

    /// DeepSeek V3.1: `<｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁call▁end｜>` for each call, within two more tags.
    pub const DEEPSEEK: Self = Self {
        openers: &["<｜tool▁calls▁begin｜>"],
        bare: None,
        call_starts: &["<｜"],
        gap: "~<｜tool▁call▁begin｜>",
        leads: &[""],
        name_ends: "<",
        before_arguments: "<｜tool▁sep｜>",
        notation: Notation::Json,
        between: "<｜tool▁call▁end｜>~<｜tool▁call▁begin｜>",
        end: "<｜tool▁call▁end｜>~<｜tool▁calls▁end｜>",
        markers: &[
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁call▁begin｜>",
            "<｜tool▁sep｜>",
            "<｜tool▁call▁end｜>",
            "<｜tool▁calls▁end｜>",
        ],
    };

    /// DeepSeek V3 and R1, where the name follows `function<｜tool▁sep｜>` and the arguments are a block of code.
    pub const DEEPSEEK_FENCED: Self = Self {
        leads: &["function<｜tool▁sep｜>"],
        name_ends: "\n",
        before_arguments: r"\n```json\n",
        between: r"\n?```<｜tool▁call▁end｜>~<｜tool▁call▁begin｜>",
        end: r"\n?```<｜tool▁call▁end｜>~<｜tool▁calls▁end｜>",
        ..Self::DEEPSEEK
    };

    /// MiniMax M2: `<invoke name="f"><parameter name="a">1</parameter></invoke>` for each call, within two more tags.
    pub const MINIMAX: Self = Self {
        openers: &["<minimax:tool_call>"],
        bare: None,
        call_starts: &["<i"],
        gap: "~<invoke ",
        leads: &["name=\""],
        name_ends: "\"",
        before_arguments: "\">",
        notation: Notation::Tagged(&Tags {
            key_open: "<parameter name=\"",
            key_close: "\">",
            value_open: "",
            string_flag: None,
            padding: "",
            value_close: "</parameter>",
            close: "</invoke>",
        }),
        between: "~<invoke ",
        end: "~</minimax:tool_call>",
        markers: &["<minimax:tool_call>", "</minimax:tool_call>"],
    };

    /// DeepSeek V3.2: MiniMax's form with `｜DSML｜` in each tag, where an argument says whether it is a string.
    pub const DSML: Self = Self {
        openers: &["<｜DSML｜function_calls>"],
        call_starts: &["<｜"],
        gap: "~<｜DSML｜invoke ",
        notation: Notation::Tagged(&Tags {
            key_open: "<｜DSML｜parameter name=\"",
            key_close: "\" string=\"",
            value_open: "",
            string_flag: Some(StringFlag { yes: "true\">", no: "false\">" }),
            padding: "",
            value_close: "</｜DSML｜parameter>",
            close: "</｜DSML｜invoke>",
        }),
        between: "~<｜DSML｜invoke ",
        end: "~</｜DSML｜function_calls>",
        markers: &["｜DSML｜"],
        ..Self::MINIMAX
    };

    /// Kimi K2: `<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>` for each call, within
    /// two more tags. The number counts the conversation's calls.
    pub const KIMI: Self = Self {
        openers: &["<|tool_calls_section_begin|>"],
        bare: None,
        call_starts: &["<|"],
        gap: r"~<\|tool_call_begin\|>",
        leads: &["functions."],
        name_ends: ":",
        before_arguments: r":[0-9]{1,6}<\|tool_call_argument_begin\|>",
        notation: Notation::Json,
        between: r"<\|tool_call_end\|>~<\|tool_call_begin\|>",
        end: r"<\|tool_call_end\|>~<\|tool_calls_section_end\|>",
        markers: &[
            "<|tool_calls_section_begin|>",
            "<|tool_call_begin|>",
            "<|tool_call_argument_begin|>",
            "<|tool_call_end|>",
            "<|tool_calls_section_end|>",
        ],
    };

    /// OLMo 3: `<function_calls>f(a=1)</function_calls>`, with a line for each call.
    pub const OLMO: Self = Self {
        openers: &["<function_calls>"],
        call_starts: &[Self::NAME],
        gap: "",
        between: r"\n",
        end: "</function_calls>",
        markers: &["<function_calls>", "</function_calls>"],
        ..Self::LFM2
    };

    /// gpt-oss: one message, whose header names the tool after its channel or before it.
    pub const HARMONY: Self = Self {
        openers: &["<|channel|>commentary to=functions.", "to=functions."],
        name_ends: " <",
        before_arguments: r"(<\|channel\|>(commentary|analysis))?( json| ?<\|constrain\|>json)?<\|message\|>",
        between: "",
        markers: &["<|channel|>", "<|constrain|>", "<|message|>"],
        ..Self::MISTRAL_ARGS
    };

    /// The ways in which a call of `name` begins.
    pub fn heads(&self, name: &str) -> impl Iterator<Item = String> {
        self.leads.iter().flat_map(move |lead| self.name_ends.chars().map(move |end| format!("{lead}{name}{end}")))
    }
}
