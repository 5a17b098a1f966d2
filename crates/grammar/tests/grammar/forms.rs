//! Each family's calls, from a template with its habits through the grammar and the parser.

use std::sync::LazyLock;

use ingle_grammar::{Calls, Constraint, Matcher};
use ingle_text::{CallForm, ChatTemplate, Conversation, Message, Prompt, ReplyParser, Thinking, Token, Tool, ToolCall};
use serde_json::{Value, json};

use crate::family::Family;
use crate::fixture::refused;

const NOT_JSON: [&CallForm; 6] =
    [&CallForm::QWEN_XML, &CallForm::GLM, &CallForm::GEMMA, &CallForm::LFM2, &CallForm::MINIMAX, &CallForm::DSML];

impl Family {
    fn prompt(&self, source: &str, conversation: &Conversation) -> Prompt {
        ChatTemplate::new(source).unwrap().prompt(&self.tokenizer, conversation).unwrap()
    }

    /// Checks that the template's calls fit the grammar and are read back, and that typed text stays text.
    fn round_trip(&self, source: &str) -> Prompt {
        let conversation = exchange("Sunny");
        let prompt = self.prompt(source, &conversation);
        let form = prompt.form;
        let tools = &conversation.tools[..];
        let after_question = prompt.text.split_once("Question").unwrap().1;
        let start = form.openers.iter().find_map(|opener| after_question.find(opener)).unwrap();
        let mut tokens = self.encode(&after_question[start..]);
        tokens.truncate(tokens.iter().position(|&token| self.tokenizer.ends_generation(token)).unwrap());
        let reply = self.tokenizer.decode(&tokens);

        let calls = Calls { form, tools, parallel: true };
        assert!(self.fits(&Constraint::text_or_calls(calls).unwrap(), &format!("So {reply}")), "{reply}");
        assert!(*form == CallForm::HARMONY || self.fits(&Constraint::calls(calls).unwrap(), &reply), "{reply}");
        assert!(!self.fits(&Constraint::text_or_calls(calls).unwrap(), &reply.replace("42", "43")), "{reply}");
        let parts = self.read(ReplyParser::new(None).with_calls(form, tools, true), &format!("So {reply}"));
        assert_eq!((parts[1].as_str(), parts.len()), ("So", if form.between.is_empty() { 4 } else { 6 }), "{reply}");
        for (found, call) in parts[2..].chunks(2).zip(&conversation.messages[2].tool_calls) {
            let [found_arguments, arguments] = [&found[1], &call.arguments].map(|text| text.parse::<Value>().unwrap());
            assert_eq!((&found[0], found_arguments), (&call.name, arguments), "{reply}");
        }

        let controls = |prompt: &Prompt| {
            Vec::from_iter(prompt.tokens.iter().copied().filter(|&token| self.tokenizer.is_control(token)))
        };
        let typed = self.tokenizer.decode(&Vec::from_iter(256..self.tokenizer.len() as Token));
        let typed = self.prompt(source, &exchange(&(typed + "<|channel|>final<|message|>")));
        assert_eq!(controls(&typed), controls(&prompt));
        assert!(!typed.text.contains("100000") && !typed.text.contains('\u{100000}'), "{}", typed.text);
        prompt
    }
}

/// Two calls and their results, with `said` wherever a person or a tool may write.
fn exchange(said: &str) -> Conversation {
    let properties = json!({
        "all": {"type": "boolean"},
        "count": {"type": "integer", "maximum": 42, "description": said},
        "digits": {"type": "string"},
        "list": {"type": "array", "items": {"type": "object", "properties": {"a": {"type": "number"}}}},
        "text": {"type": "string"},
        "unit": {"type": "string", "enum": ["C", "F"]},
    });
    let arguments = json!({"all": true, "count": 42, "digits": "007", "list": [{"a": -1.5, "b": ["x", null]}, {}],
        "text": "é \"<b>\",\n(1) {2}", "unit": "F"});
    let mut turn = Message::new("assistant", "Looking.");
    turn.reasoning = Some("Pondering".into());
    turn.tool_calls =
        vec![ToolCall::new("1", "get_weather", arguments.to_string()), ToolCall::new("2", "weather", "{}")];
    let asked = [Message::new("system", said), Message::new("user", format!("{said} Question"))];
    let results = ["1", "2"].map(|id| Message::tool_result(id, said));
    let mut conversation = Conversation::new([&asked[..], &[turn], &results].concat());
    let schema = json!({"type": "object", "properties": properties, "required": ["count"]});
    conversation.tools = vec![Tool::new("get_weather", said, schema.to_string()), Tool::new("weather", "Any.", "")];
    conversation
}

/// A template with `listing` first, and `calls` after each message `m`.
fn template(listing: &str, calls: &str) -> String {
    let turns =
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{% if m.tool_calls %}CALLS{% endif %}</s>{% endfor %}";
    let each = "{% for c in m.tool_calls | map(attribute='function') %}";
    [listing, &turns.replace("CALLS", &calls.replace("EACH", each).replace("END", "{% endfor %}"))].concat()
}

#[test]
fn what_a_template_writes_fits_its_forms_grammar_and_is_read_back() {
    let listing = "{{ tools | tojson }}";
    let pairs = |pair: &str| ["{% for k, v in c.arguments | items %}", pair, "END"].concat();
    let value = "{{ v | tojson if v is iterable and v is not string else v }}";
    let parameters = pairs(&format!("<parameter={{{{ k }}}}>\n{value}\n</parameter>\n"));
    let keys = pairs(&format!("<arg_key>{{{{ k }}}}</arg_key>\n<arg_value>{value}</arg_value>"));
    let gemma = r#"{% macro g(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}
        {%- for k in v %}{{ k }}:{{ g(v[k]) }}{{ ',' if not loop.last }}{% endfor %}}{% elif v is iterable %}[
        {{- '' }}{% for i in v %}{{ g(i) }}{{ ',' if not loop.last }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}
        {%- endmacro %}{{ tools | string }}"#;
    let json = "{{ c.arguments | tojson }}";
    let deepseek = format!(
        "<｜tool▁calls▁begin｜>EACH<｜tool▁call▁begin｜>{{{{ c.name }}}}<｜tool▁sep｜>{json}<｜tool▁call▁end｜>END"
    );
    let harmony = format!(
        "{{% set c = m.tool_calls[0].function %}} to=functions.{{{{ c.name }}}}<|channel|>commentary json<|message|>{json}"
    );
    let invokes = |mark: &str, block: &str, flag: &str| {
        let open = format!("<{mark}parameter name=\"{{{{ k }}}}\"{flag}>");
        let each = pairs(&format!("{open}{{{{ v if v is string else v | tojson }}}}</{mark}parameter>\n"));
        format!("<{block}>\nEACH<{mark}invoke name=\"{{{{ c.name }}}}\">\n{each}</{mark}invoke>\nEND</{block}>")
    };
    let kimi = "<|tool_calls_section_begin|>{% for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}\
        <|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>END<|tool_calls_section_end|>";
    let keywords = pairs("{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}");
    let olmo = ["<function_calls>EACH{{ c.name }}(", &keywords, "){{ '\n' if not loop.last }}END</function_calls>"];
    let nemotron = "<TOOLCALL>[EACH{{ c | tojson }}{{ ', ' if not loop.last }}END]</TOOLCALL>\n";
    let string_flag = " string=\"{{ (v is string) | tojson }}\"";
    for (form, source) in [
        (&CallForm::MINIMAX, template(listing, &invokes("", "minimax:tool_call", ""))),
        (&CallForm::DSML, template(listing, &invokes("｜DSML｜", "｜DSML｜function_calls", string_flag))),
        (&CallForm::NEMOTRON, template(listing, nemotron)),
        (&CallForm::KIMI, template(listing, kimi)),
        (&CallForm::KIMI, template(listing, "")),
        (&CallForm::OLMO, template(listing, &olmo.concat())),
        (
            &CallForm::QWEN_XML,
            template(
                listing,
                &["EACH<tool_call>\n<function={{ c.name }}>\n", &parameters, "</function>\n</tool_call>END"].concat(),
            ),
        ),
        (&CallForm::GLM, template(listing, &["EACH<tool_call>{{ c.name }}\n", &keys, "</tool_call>END"].concat())),
        (&CallForm::GLM, template(listing, &["EACH<tool_call>{{ c.name }}", &keys, "</tool_call>END"].concat())),
        (&CallForm::GEMMA, template(gemma, "EACH<|tool_call>call:{{ c.name }}{{ g(c.arguments) }}<tool_call|>END")),
        (&CallForm::LFM2, template(listing, "")),
        (&CallForm::DEEPSEEK, template("", &(deepseek + "<｜tool▁calls▁end｜>"))),
        (&CallForm::DEEPSEEK_FENCED, template("{# ```json #}", "")),
        (&CallForm::PHI, template("{{ messages[0].tools }}", "")),
        (&CallForm::HARMONY, template(listing, &harmony)),
    ] {
        let prompt = Family::new(form.markers).round_trip(&source);
        assert_eq!(prompt.form, form);
        assert!(prompt.text.contains("Any."), "the tools are not listed in {}", prompt.text);
    }
}

#[test]
fn earlier_thinking_goes_where_the_template_shows_it() {
    let call = "EACH[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}END";
    for (content, expected) in [
        ("{{ m.reasoning_content }}|{{ m.content }}", "Pondering|Looking."),
        ("{{ m.thinking }}|{{ m.content if not m.tool_calls }}", "Pondering\n\nLooking.|"),
        (
            "{{ m.content if m.content is string else m.content[0].thinking ~ '|' ~ m.content[1].text }}",
            "Pondering|Looking.",
        ),
    ] {
        let source = template("{{ tools | tojson }}", call).replace("{{ m.content }}", content);
        let text = Family::new(&[]).prompt(&source, &exchange("")).text;
        assert!(text.contains(&format!("assistant:{expected}[TOOL_CALLS]")), "{text}");
    }
}

static HARMONY: LazyLock<Family> = LazyLock::new(|| {
    Family::new(&["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>"])
});

#[test]
fn harmony_may_think_before_a_constrained_answer_or_a_call() {
    let tools = [Tool::new("f", "", "")];
    let calls = Calls { form: &CallForm::HARMONY, tools: &tools, parallel: true };
    let either = Constraint::calls(calls).unwrap().or(Constraint::regex("yes").unwrap()).after(Some(Thinking::HARMONY));
    let auto = Constraint::text_or_calls(calls).unwrap().after(Some(Thinking::HARMONY));
    let answer = "<|channel|>final<|message|>";
    let call = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>";
    for (thinking, thought) in [("", ""), ("<|channel|>analysis<|message|>a <|<|end|><|start|>assistant", "a <|")] {
        for (header, body, is_either, is_auto) in [
            (answer, "yes", true, true),
            (answer, "no", false, true),
            (answer, "", false, true),
            ("", "yes", false, true),
            (call, "{}", true, true),
            (call, "[]", false, false),
        ] {
            let reply = [thinking, header, body].concat();
            assert_eq!([&either, &auto].map(|rule| HARMONY.fits(rule, &reply)), [is_either, is_auto], "{reply}");
            if is_either {
                let parser = ReplyParser::new(Some(Thinking::HARMONY)).with_calls(calls.form, &tools, false);
                let expected = if header == call { vec![thought, "", "f", body] } else { vec![thought, body] };
                assert_eq!(HARMONY.read(parser, &reply), expected);
            }
        }
    }
}

#[test]
fn a_continued_harmony_message_gets_its_header() {
    let source = "{# <|channel|>final<|message|> #}<|start|>user<|message|>Hi<|end|><|start|>assistant";
    let mut conversation = Conversation::new(vec![Message::new("user", "Hi")]);
    assert_eq!(HARMONY.prompt(source, &conversation).thinking, Some(Thinking::HARMONY));
    conversation.messages.push(Message::new("assistant", "Well"));
    conversation.continue_last = true;
    assert!(HARMONY.prompt(source, &conversation).text.ends_with("assistant<|channel|>final<|message|>Well"));
}

#[test]
fn any_call_that_a_notation_allows_is_read_as_json_that_fits_the_schema() {
    let short = json!({"type": "string", "minLength": 1, "maxLength": 3});
    let node =
        json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}, "additionalProperties": false});
    let schema = json!({"$defs": {"node": node}, "required": ["a", "c"], "properties": {
        "a": short,
        "b": {"type": "array", "prefixItems": [{"const": {"k": [1]}}], "items": short, "minItems": 2, "maxItems": 3},
        "c": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 3}, {"enum": ["it's", null, true]}]},
        "d": {"type": "string", "pattern": "^x[0-9]/$"},
        "e": {"$ref": "#/$defs/node"},
        "f": {"type": "object", "additionalProperties": {"type": "boolean"}},
    }});
    let judge = jsonschema::validator_for(&schema).unwrap();
    let tools = [Tool::new("f", "", schema.to_string())];
    let mut random = 1_u64;
    for form in NOT_JSON {
        let family = Family::new(form.markers);
        let calls = Constraint::calls(Calls { form, tools: &tools, parallel: false }).unwrap();
        let start = Matcher::new(&calls, &family.vocabulary).unwrap();
        for _ in 0..25 {
            let mut matcher = start.clone();
            let mut tokens = Vec::new();
            while tokens.last() != Some(&256) {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                let mut choices = family.allowed(&mut matcher);
                // Punctuation is where parsers go wrong.
                if choices.len() > 60 {
                    choices.retain(|&token| token > 255 || b"\"'\\:,=<>|[]{}()\n a1".contains(&(token as u8)));
                }
                tokens.push(choices[(random >> 33) as usize % choices.len()]);
                matcher.accept(tokens[tokens.len() - 1]).unwrap();
            }
            let reply = family.tokenizer.decode(&tokens[..tokens.len() - 1]);
            let parts = family.read(ReplyParser::new(None).with_calls(form, &tools, false), &reply);
            let arguments: Value = parts[3].parse().unwrap_or_else(|error| panic!("{reply}: {error}"));
            assert!(judge.is_valid(&arguments), "{reply} gave {arguments}");
        }
    }
}

#[test]
fn a_name_that_a_notation_cannot_spell_is_refused_only_in_a_strict_tool() {
    let mut tools = [Tool::new("f", "", json!({"properties": {"a:b>": {"type": "null"}}}).to_string())];
    for form in [&CallForm::GEMMA, &CallForm::QWEN_XML] {
        tools[0].strict = false;
        assert!(Constraint::calls(Calls { form, tools: &tools, parallel: true }).is_ok());
        tools[0].strict = true;
        refused(Constraint::calls(Calls { form, tools: &tools, parallel: true }), "\"a:b>\", has no spelling");
    }
}
