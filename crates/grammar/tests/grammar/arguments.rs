//! A call's arguments reach the client as the model meant them, in every form.

use ingle_text::{CallForm, Notation, Tool};
use serde_json::{Map, Value, json};

use crate::family::{FORMS, Family, arguments};

/// The arguments that a call gives, if it can be written.
fn called(form: &'static CallForm, schema: &Value, entries: &[(&str, &str)]) -> Option<Value> {
    let (_, call) = FORMS.iter().find(|(other, _)| *other == form).unwrap();
    let tools = [Tool::new("f", "", schema.to_string())];
    let parts = Family::new(form.markers).reply(form, &tools, &call.replace('@', &arguments(form, entries)))?;
    assert_eq!(parts[..3], ["", "", "f"]);
    Some(parts[3].parse().unwrap())
}

#[test]
fn arguments_come_in_any_order_and_each_once() {
    let integer = json!({"type": "integer"});
    let schema = json!({"properties": {"limit": integer, "offset": integer, "path": integer}, "required": ["path"]});
    let path = ("path", "1");
    let offset = ("offset", "20");
    let limit = ("limit", "5");
    for (form, _) in FORMS {
        for order in [[path, offset, limit], [offset, path, limit], [limit, offset, path]] {
            assert_eq!(called(form, &schema, &order), Some(json!({"path": 1, "offset": 20, "limit": 5})));
        }
        for wrong in [&[path, path][..], &[path, limit, limit], &[offset, limit], &[], &[path, ("other", "1")]] {
            assert_eq!(called(form, &schema, wrong), None, "{form:?} {wrong:?}");
        }
    }
}

#[test]
fn a_tool_may_have_more_arguments_than_a_parameter_has_bits() {
    let names = Vec::from_iter((0..70).map(|index| format!("a{index}")));
    let properties = Map::from_iter(names.iter().map(|name| (name.clone(), json!({"type": "integer"}))));
    let schema = json!({"properties": properties, "required": ["a69"]});
    let entries = Vec::from_iter(names.iter().rev().map(|name| (name.as_str(), "1")));
    assert_eq!(called(&CallForm::HERMES, &schema, &entries).unwrap().as_object().unwrap().len(), 70);
    assert_eq!(called(&CallForm::HERMES, &schema, &entries[1..]), None);
}

#[test]
fn a_string_with_no_escapes_may_hold_its_own_closing_mark() {
    let schema = json!({"properties": {"code": {"type": "string"}, "any": {}, "n": {"type": "integer"}}});
    for (form, mark) in [
        (&CallForm::QWEN_XML, "</parameter>"),
        (&CallForm::GLM, "</arg_value>"),
        (&CallForm::GEMMA, Notation::GEMMA_QUOTE),
    ] {
        for text in ["tag = '@' # kept", "@", "a\n@\nb", "@@ @\n"].map(|text| text.replace('@', mark)) {
            let written = if *form == CallForm::GEMMA { [mark, &text, mark].concat() } else { text.clone() };
            // Two tags in a row cannot be told from the end of the value and the start of the next.
            if *form == CallForm::GLM && text.ends_with(['>', '\n']) {
                continue;
            }
            for key in ["code", "any"] {
                for entries in [[(key, &*written), ("n", "1")], [("n", "1"), (key, &*written)]] {
                    assert_eq!(called(form, &schema, &entries), Some(json!({key: text, "n": 1})), "{text:?}");
                }
            }
        }
    }
    let xml = "<config>\n  <parameter name=\"a\">1</parameter>\n</config>";
    assert_eq!(called(&CallForm::QWEN_XML, &schema, &[("code", xml)]), Some(json!({"code": xml})));
}

#[test]
fn a_value_between_tags_may_lack_its_last_line_break() {
    let tools = [Tool::new("f", "", json!({"properties": {"a": {"type": "string"}}}).to_string())];
    let reply = "<tool_call>\n<function=f>\n<parameter=a>\nx</parameter>\n</function>\n</tool_call>";
    assert_eq!(Family::new(&[]).reply(&CallForm::QWEN_XML, &tools, reply).unwrap()[3], r#"{"a": "x"}"#);
}

#[test]
fn a_string_flag_decides_the_type_and_must_fit_the_schema() {
    let schema = json!({"properties": {"any": {}, "text": {"type": "string"}, "n": {"type": "integer"}}});
    for (key, written, expected) in [
        ("any", "true\">12", Some(json!("12"))),
        ("any", "12", Some(json!(12))),
        ("any", "true\">[1]", Some(json!("[1]"))),
        ("any", "[1]", Some(json!([1]))),
        ("any", "word", None),
        ("text", "12", None),
        ("n", "true\">12", None),
    ] {
        assert_eq!(called(&CallForm::DSML, &schema, &[(key, written)]), expected.map(|value| json!({key: value})));
    }
}

#[test]
fn numbers_keep_their_digits_and_pythons_escapes_are_read() {
    let schema = json!({"properties": {"id": {"type": "integer", "format": "uint64"}, "rate": {"minimum": 0}}});
    for (form, _) in FORMS {
        let entries = [("id", "18446744073709551615"), ("rate", "1e-5")];
        assert_eq!(called(form, &schema, &entries), Some(json!({"id": u64::MAX, "rate": 1e-5})));
    }
    let schema = json!({"properties": {"a": {"type": "string", "maxLength": 4}}});
    assert_eq!(called(&CallForm::LFM2, &schema, &[("a", r"'\xfc\u00fc\U0001f600\''")]), Some(json!({"a": "üü😀'"})));
}

#[test]
fn an_opener_that_is_only_mentioned_is_text() {
    let tools = [Tool::new("f", "", "")];
    for (form, call) in FORMS {
        let family = Family::new(form.markers);
        let call = call.replace('@', &arguments(form, &[]));
        let opener = form.openers[0];
        let mut texts = vec![
            format!("{opener} is the tag that I use."),
            format!("I write \"{opener}\", then the call. It begins with {opener}"),
            format!("Like `{}`.", call.lines().next().unwrap()),
            format!("Like this:\n\n````xml\n{call}\n````\n\nThat is all."),
            format!("- Like this:\n  ~~~\n{call}\n  ~~~"),
        ];
        for text in &texts {
            assert_eq!(family.reply(form, &tools, text), Some(vec![String::new(), text.clone()]));
        }
        // A call may follow each of them, and a stray backtick.
        texts.push("A ` and a ```span```.".into());
        texts[1].push('.');
        for text in texts {
            let parts = family.reply(form, &tools, &format!("{text}\n{call}"));
            assert_eq!(parts, Some(vec![String::new(), text, "f".into(), "{}".into()]));
        }
    }
}

#[test]
fn a_call_is_not_lost_to_the_markdown_before_it() {
    let tools = [Tool::new("f", "", "")];
    let (form, call) = FORMS[1];
    let call = call.replace('@', "{}");
    let family = Family::new(&[]);
    let closed = [
        "Run this: ```bash\nls\n```",
        "1. ```bash\n   ls\n   ```",
        "* ```sh\n  ls\n  ```",
        "```markdown\n# T\n```bash\nls\n```\n```",
        "```\nls\n``` Now I run it.",
        "```\nls```",
        "Use ``` for code.",
        "Error:\n  x = a/b\n      ~~~^~\nFixing.",
    ];
    for text in closed.into_iter().chain(["```python\nx=1"]) {
        let expected = ["", text, "f", "{}"].map(String::from).to_vec();
        assert_eq!(family.reply(form, &tools, &format!("{text}\n{call}")), Some(expected));
    }
    // After code that is closed, the grammar holds again.
    for text in closed {
        assert_eq!(family.reply(form, &tools, &format!("{text}\n{}", call.replace("{}", "1"))), None, "{text}");
    }
}

#[test]
fn the_pattern_of_a_call_in_a_sentence_is_text() {
    let text = r#"I write <tool_call>{"name": <function-name>, "arguments": <args>}</tool_call> to call."#;
    assert_eq!(Family::new(&[]).reply(&CallForm::HERMES, &[Tool::new("f", "", "")], text).unwrap(), ["", text]);
}

#[test]
fn a_value_between_tags_is_a_string_unless_it_reads_as_a_valid_value_of_another_type() {
    let string_or = |other: Value| json!({"anyOf": [{"type": "string"}, other]});
    let strings = string_or(json!({"type": "array", "items": {"type": "string"}}));
    let large = string_or(json!({"type": "integer", "minimum": 10}));
    let read = |schema: &Value, text| {
        let schema = json!({"properties": {"a": schema}, "$defs": {"text": {"$anchor": "text", "type": "string"}}});
        called(&CallForm::QWEN_XML, &schema, &[("a", text)]).unwrap()["a"].take()
    };
    for text in ["[1 2 3]", "[1)", "t r u e", "(a=1)", "1 2"] {
        assert_eq!(read(&json!({}), text), text);
    }
    for (schema, text) in [
        (&strings, "[1, 2]"),
        (&large, "5"),
        (&json!({"enum": ["1", "2", 3]}), "1"),
        (&json!({"enum": ["None", "Low", null]}), "None"),
        (&json!({"$ref": "#text"}), "123"),
    ] {
        assert_eq!(read(schema, text), text);
    }
    assert_eq!([read(&strings, "['a']"), read(&large, "15")], [json!(["a"]), json!(15)]);
}
