//! A vocabulary for each form of calls, and ways to put a reply through its grammar and its parser.

use std::sync::Arc;

use ingle_grammar::{Calls, Constraint, Matcher, Vocabulary};
use ingle_text::{
    CallForm, EncodeOptions, Notation, Piece, ReplyParser, ReplyReader, TextStream, Token, Tokenizer, Tool,
    ranked_metadata,
};

/// Each form, with a call of `f` in it. `@` stands for the arguments.
pub const FORMS: [(&CallForm, &str); 19] = [
    (&CallForm::GENERIC, r#"<tool_call>[{"name": "f", "arguments": @}]</tool_call>"#),
    (&CallForm::HERMES, "<tool_call>\n{\"name\": \"f\", \"arguments\": @}\n</tool_call>"),
    (&CallForm::NEMOTRON, r#"<TOOLCALL>[{"name": "f", "arguments": @}]</TOOLCALL>"#),
    (&CallForm::GRANITE, r#"<|tool_call|>[{"name": "f", "arguments": @}]"#),
    (&CallForm::LLAMA, r#"<|python_tag|>{"name": "f", "parameters": @}"#),
    (&CallForm::MISTRAL, r#"[TOOL_CALLS][{"name": "f", "arguments": @}]"#),
    (&CallForm::MISTRAL_ARGS, "[TOOL_CALLS]f[ARGS]@"),
    (&CallForm::PHI, r#"<|tool_call|>[{"name": "f", "arguments": @}]<|/tool_call|>"#),
    (
        &CallForm::DEEPSEEK,
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>@<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    (
        &CallForm::DEEPSEEK_FENCED,
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n@\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    (
        &CallForm::KIMI,
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>@<|tool_call_end|><|tool_calls_section_end|>",
    ),
    (&CallForm::HARMONY, "<|channel|>commentary to=functions.f <|constrain|>json<|message|>@"),
    (&CallForm::QWEN_XML, "<tool_call>\n<function=f>\n@</function>\n</tool_call>"),
    (&CallForm::GLM, "<tool_call>f\n@</tool_call>"),
    (&CallForm::GEMMA, "<|tool_call>call:f@<tool_call|>"),
    (&CallForm::LFM2, "<|tool_call_start|>[f@]<|tool_call_end|>"),
    (&CallForm::OLMO, "<function_calls>f@</function_calls>"),
    (&CallForm::MINIMAX, "<minimax:tool_call>\n<invoke name=\"f\">\n@</invoke>\n</minimax:tool_call>"),
    (
        &CallForm::DSML,
        "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n@</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    ),
];

/// Arguments in the notation of `form`, from their names and their values as they are written. Where the form has a
/// string flag, a value is flagged as no string unless it starts with its own flag.
pub fn arguments(form: &CallForm, entries: &[(&str, &str)]) -> String {
    let each =
        |write: &dyn Fn(&str, &str) -> String| Vec::from_iter(entries.iter().map(|(key, value)| write(key, value)));
    match form.notation {
        Notation::Json => format!("{{{}}}", each(&|key, value| format!("\"{key}\": {value}")).join(", ")),
        Notation::Python => format!("({})", each(&|key, value| format!("{key}={value}")).join(", ")),
        Notation::Gemma => format!("{{{}}}", each(&|key, value| format!("{key}:{value}")).join(",")),
        Notation::Tagged(tags) => each(&|key, value| {
            let flag = tags.string_flag.filter(|flag| !value.starts_with(flag.yes)).map_or("", |flag| flag.no);
            [
                tags.key_open,
                key,
                tags.key_close,
                tags.value_open,
                flag,
                tags.padding,
                value,
                tags.padding,
                tags.value_close,
                "\n",
            ]
            .concat()
        })
        .concat(),
    }
}

/// A vocabulary of bytes, of an end token, and of the control tokens that a family has.
pub struct Family {
    pub tokenizer: Arc<Tokenizer>,
    pub vocabulary: Vocabulary,
}

impl Family {
    pub fn new(controls: &[&str]) -> Self {
        let bytes = Vec::from_iter(0..=u8::MAX);
        let mut metadata = ranked_metadata(&Vec::from_iter(bytes.chunks(1)), 0);
        let mut texts = metadata.require::<&[String]>("tokenizer.ggml.tokens").unwrap().to_vec();
        texts.extend(["</s>"].iter().chain(controls).map(|&name| name.to_owned()));
        metadata.set("tokenizer.ggml.token_type", [vec![1; 256], vec![3; texts.len() - 256]].concat());
        metadata.set("tokenizer.ggml.tokens", texts);
        metadata.set("tokenizer.ggml.eos_token_id", 256_u32);
        let tokenizer = Arc::new(Tokenizer::from_gguf(&metadata).unwrap());
        Self { vocabulary: Vocabulary::new(&tokenizer, tokenizer.len()), tokenizer }
    }

    pub fn encode(&self, text: &str) -> Vec<Token> {
        self.tokenizer.encode(text, EncodeOptions { add_special: false, parse_special: true })
    }

    pub fn allowed(&self, matcher: &mut Matcher) -> Vec<Token> {
        let mut logits = vec![0.0; self.tokenizer.len()];
        matcher.restrict(&mut logits).unwrap();
        (0..).zip(logits).filter(|(_, logit)| logit.is_finite()).map(|(token, _)| token).collect()
    }

    pub fn fits(&self, constraint: &Constraint, text: &str) -> bool {
        let mut matcher = Matcher::new(constraint, &self.vocabulary).unwrap();
        let mut tokens = self.encode(text).into_iter().chain([256]);
        tokens.all(|token| self.allowed(&mut matcher).contains(&token) && matcher.accept(token).map(|()| true).unwrap())
    }

    /// The thinking and the text of a reply, and then each call's name and arguments.
    pub fn read(&self, parser: ReplyParser, text: &str) -> Vec<String> {
        let mut reader = ReplyReader::new(parser, &self.tokenizer);
        let mut stream = TextStream::default();
        let mut pieces = Vec::new();
        for token in self.encode(text) {
            let shown = stream.push(if self.tokenizer.is_control(token) { &[] } else { self.tokenizer.piece(token) });
            pieces.extend(reader.push(token, &shown, &self.tokenizer));
        }
        let mut parts = vec![String::new(); 2];
        for piece in pieces.into_iter().chain(reader.finish(true)) {
            match piece {
                Piece::Reasoning(text) => parts[0] += &text,
                Piece::Text(text) => parts[1] += &text,
                Piece::Call(_, name) => parts.extend([name, String::new()]),
                Piece::Arguments(index, text) => parts[3 + 2 * index] += &text,
            }
        }
        parts
    }

    /// What [`Family::read`] gives for a reply that may be text or calls, if the grammar lets it be written.
    pub fn reply(&self, form: &'static CallForm, tools: &[Tool], text: &str) -> Option<Vec<String>> {
        let constraint = Constraint::text_or_calls(Calls { form, tools, parallel: true }).unwrap();
        self.fits(&constraint, text).then(|| {
            self.read(ReplyParser::new(None).with_calls(form, tools, true).with_judge(constraint.call_judge()), text)
        })
    }
}
