//! Reply parsers.

use ingle_text::{CallForm, Piece, ReplyParser, ReplyReader, Thinking, Tool};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixture::*;

/// Has all that could be mistaken for the end of the arguments.
const TRICKY: &str = r#"{"a": {"b": "} \" </tool_call> \\"}, "é": ["中"]}"#;

/// Two calls in each form. `@` stands for the first's arguments.
const REPLIES: [(&CallForm, &str); 9] = [
    (
        &CallForm::HERMES,
        "<tool_call>\n{\"name\": \"get_weather\", \"arguments\": @}\n</tool_call>\n\
         <tool_call>\n{\"name\": \"weather\", \"arguments\": {}}\n</tool_call>",
    ),
    (
        &CallForm::GENERIC,
        r#"<tool_call>[{"name": "get_weather", "arguments": @}, {"name": "weather", "arguments": {}}]</tool_call>"#,
    ),
    (
        &CallForm::GRANITE,
        r#"<|tool_call|>[{"name": "get_weather", "arguments": @}, {"name": "weather", "arguments": {}}]"#,
    ),
    (&CallForm::GRANITE, r#"[{"name": "get_weather", "arguments": @}, {"name": "weather", "arguments": {}}]"#),
    (&CallForm::LLAMA, r#"{"name": "get_weather", "parameters": @}; {"name": "weather", "parameters": {}}"#),
    (
        &CallForm::LLAMA,
        r#"<|python_tag|>{"type": "function", "name": "get_weather", "parameters": @}; {"name": "weather", "parameters": {}}"#,
    ),
    (
        &CallForm::MISTRAL,
        r#"[TOOL_CALLS][{"name": "get_weather", "arguments": @, "id": "abc123XYZ"}, {"name": "weather", "arguments": {}}]"#,
    ),
    (&CallForm::MISTRAL_ARGS, "[TOOL_CALLS]get_weather[ARGS]@[TOOL_CALLS]weather[ARGS]{}"),
    (&CallForm::MISTRAL_ARGS, "[TOOL_CALLS]get_weather[CALL_ID]abc123XYZ[ARGS]@[TOOL_CALLS]weather[ARGS]{}"),
];

fn tools() -> [Tool; 2] {
    ["weather", "get_weather"].map(|name| Tool::new(name, "", ""))
}

fn parser(form: &'static CallForm) -> ReplyParser {
    ReplyParser::new(Some(Thinking::THINK)).with_calls(form, &tools(), true)
}

/// The pieces of a whole reply, with neighbours of one kind joined.
fn parse<'a>(mut parser: ReplyParser, parts: impl IntoIterator<Item = &'a str>) -> Vec<Piece> {
    let pieces: Vec<_> = parts.into_iter().flat_map(|part| parser.push(part)).collect();
    let mut joined = Vec::new();
    for piece in pieces.into_iter().chain(parser.finish(true)) {
        match (joined.last_mut(), piece) {
            (Some(Piece::Reasoning(text)), Piece::Reasoning(more))
            | (Some(Piece::Text(text)), Piece::Text(more))
            | (Some(Piece::Arguments(_, text)), Piece::Arguments(_, more)) => *text += &more,
            (_, piece) => joined.push(piece),
        }
    }
    joined
}

fn text(text: &str) -> Piece {
    Piece::Text(text.into())
}

fn reasoning(text: &str) -> Piece {
    Piece::Reasoning(text.into())
}

fn call(index: usize, name: &str, arguments: &str) -> [Piece; 2] {
    [Piece::Call(index, name.into()), Piece::Arguments(index, arguments.into())]
}

#[test]
fn each_form_gives_thinking_text_and_parallel_calls() {
    for (form, calls) in REPLIES {
        let reply = format!("<think>\nNo {calls} yet.\n</think>\n\nLet me see.\n{}", calls.replace('@', TRICKY));
        let opening = [reasoning(&format!("No {calls} yet.")), text("Let me see.")];
        let expected = [opening, call(0, "get_weather", TRICKY), call(1, "weather", "{}")].concat();
        assert_eq!(parse(parser(form), [&*reply]), expected);
    }
}

#[test]
fn text_that_only_resembles_a_marker_is_kept_whole() {
    for reply in ["  <thin ice> \n", "a <think>b</think>", r#"[{"name": "Ann"}] <tool_cal"#, r#"{"name": "weather "#] {
        for (form, _) in REPLIES {
            assert_eq!(parse(parser(form), [reply]), [text(reply)]);
        }
    }
}

#[test]
fn thinking_that_the_prompt_opened_needs_no_opening_tag() {
    let parser = || ReplyParser::new(Some(Thinking { is_open: true, ..Thinking::THINK }));
    assert_eq!(parse(parser(), ["Hm.\n</think>\n\nYes."]), [reasoning("Hm."), text("Yes.")]);
    assert_eq!(parse(parser(), ["Hm. </thi"]), [reasoning("Hm. </thi")]);
}

#[test]
fn a_constrained_answer_may_quote_a_call() {
    for reply in [r#"{"a": "<tool_call>"}"#, r#"[{"name": "weather", "arguments": {}}]"#] {
        assert_eq!(
            parse(ReplyParser::new(None).with_calls(&CallForm::GENERIC, &tools(), false), [reply]),
            [text(reply)]
        );
    }
}

#[test]
fn text_and_arguments_come_as_soon_as_they_are_certain() {
    let mut parser = parser(&CallForm::HERMES);
    assert_eq!(parser.push("Yes <tool"), [text("Yes")]);
    assert_eq!(parser.push(r#"_call>{"name": "weather", "arguments": {"ci"#), call(0, "weather", r#"{"ci"#));
}

#[test]
fn nothing_is_lost_wherever_a_reply_is_cut() {
    for (form, calls) in REPLIES {
        let reply = format!("So: {}", calls.replace('@', TRICKY));
        let named = reply.find("get_weather").unwrap() + "get_weather".len();
        let start = reply.find(TRICKY).unwrap();
        let second = reply.rfind("weather").unwrap();
        for (cut, _) in reply.char_indices().skip(1) {
            let pieces = parse(parser(form), [&reply[..cut]]);
            if cut <= named {
                assert_eq!(pieces, [text(&reply[..cut])]);
            } else if cut > start {
                assert_eq!(pieces[1..3], call(0, "get_weather", &TRICKY[..TRICKY.len().min(cut - start)]));
            }
            if (second..=second + "weather".len()).contains(&cut) {
                assert!(matches!(&pieces[3], Piece::Text(rest) if rest.ends_with(&reply[second..cut])), "{pieces:?}");
            }
        }
    }
}

#[test]
fn a_control_token_is_seen_in_its_place_though_text_before_it_is_held_back() {
    let tokenizer = tokenizer("llama-bpe");
    let parser = ReplyParser::new(Some(Thinking { open: "<unused>", close: "<s>", is_open: true, ..Thinking::THINK }));
    let mut reader = ReplyReader::new(parser, &tokenizer);
    let tokens = tokenizer.encode("a<s>b", PARSE);
    let pieces = tokens.into_iter().zip(["", "", "ab"]).flat_map(|(token, text)| reader.push(token, text, &tokenizer));
    assert_eq!(pieces.collect::<Vec<_>>(), [reasoning("a"), text("b")]);
}

#[test]
fn harmony_sorts_messages_by_their_headers() {
    let parser = || ReplyParser::new(Some(Thinking::HARMONY)).with_calls(&CallForm::HARMONY, &tools(), true);
    let reply = |messages: &[&str]| parse(parser(), [&*messages.join("<|end|><|start|>assistant")]);
    let thought = "<|channel|>analysis<|message|>Hm";
    let preamble = "<|channel|>commentary<|message|>Wait.";
    assert_eq!(reply(&[thought, thought, "<|channel|>final<|message|>Yes"]), [reasoning("HmHm"), text("Yes")]);
    assert_eq!(reply(&["<|channel|>final <|constrain|>JSON<|message|>{}"]), [text("{}")]);
    assert_eq!(reply(&["<|channel|>commentary to=python code<|message|>1+1"]), [reasoning("1+1")]);
    assert_eq!((reply(&["<|channel|>anal"]), reply(&["No header"])), (vec![], vec![text("No header")]));
    for header in [
        "<|channel|>commentary to=functions.weather <|constrain|>json",
        "<|channel|>analysis to=functions.weather",
        " to=functions.weather<|channel|>commentary json",
    ] {
        let expected = [[reasoning("Hm"), text("Wait.")], call(0, "weather", TRICKY)].concat();
        assert_eq!(reply(&[thought, preamble, &format!("{header}<|message|>{TRICKY}")]), expected);
    }
}

#[test]
fn a_value_between_tags_has_the_type_that_the_schema_gives_it() {
    for (schema, written, expected) in [
        (r#"{"type": "string"}"#, "12", r#""12""#),
        (r#"{"type": "string"}"#, "\n a\"</para\n", r#""\n a\"</para\n""#),
        (r#"{"type": "integer"}"#, "12", "12"),
        (r#"{"type": "boolean"}"#, "True", "true"),
        (r#"{"type": "array"}"#, "['</parameter>', None]", r#"["</parameter>", null]"#),
        (r#"{"type": ["string", "null"]}"#, "None", "null"),
        (r#"{"anyOf": [{"type": "string"}, {"type": "null"}]}"#, "12", r#""12""#),
        (r#"{"enum": ["1", "2"]}"#, "1", r#""1""#),
        (r##"{"$ref": "#/$defs/text"}"##, "true", r#""true""#),
        (r##"{"$ref": "#/properties/a"}"##, "1.5", "1.5"),
        ("{}", "it's", r#""it's""#),
    ] {
        let schema = format!(r#"{{"properties": {{"a": {schema}}}, "$defs": {{"text": {{"type": "string"}}}}}}"#);
        let parser = ReplyParser::new(None).with_calls(&CallForm::QWEN_XML, &[Tool::new("f", "", schema)], true);
        let reply = format!("<tool_call>\n<function=f>\n<parameter=a>\n{written}\n</parameter>\n</function>");
        assert_eq!(parse(parser, [&*reply]), call(0, "f", &format!(r#"{{"a": {expected}}}"#)));
    }
}

#[test]
fn a_string_is_streamed_in_every_notation() {
    for (form, start) in [
        (&CallForm::GEMMA, r#"<|tool_call>call:f{a:<|"|>say "hi<|"#),
        (&CallForm::LFM2, r#"<|tool_call_start|>[f(a='say "hi"#),
        (&CallForm::GLM, r#"<tool_call>f<arg_key>a</arg_key><arg_value>say "hi</arg"#),
    ] {
        let tool = Tool::new("f", "", r#"{"properties": {"a": {"type": "string"}}}"#);
        let pieces = ReplyParser::new(None).with_calls(form, &[tool], true).push(start);
        assert_eq!(pieces, call(0, "f", r#"{"a": "say \"hi"#));
    }
}

#[test]
fn a_cut_after_a_call_loses_only_its_closing_marks() {
    for (rest, shown) in [("<tool_call", None), ("<tool_call|><|tool_call>call:we", Some("<|tool_call>call:we"))] {
        let pieces = parse(parser(&CallForm::GEMMA), ["<|tool_call>call:weather{}", rest]);
        assert_eq!(pieces[2..], Vec::from_iter(shown.map(text)));
    }
    assert_eq!(parse(parser(&CallForm::LFM2), ["<|tool_call_start|>[weather(), get_w"])[2..], [text("get_w")]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_pieces_are_the_same_however_the_text_is_cut(
        which in 0..REPLIES.len(),
        opening in "(<think>|</think>|<|think|>|\n| |é|\\{|\\[|<tool_call>|\"){0,8}",
        cuts in vec(0..300usize, 0..60),
        end in 0..300usize,
    ) {
        let (form, calls) = REPLIES[which];
        let reply = opening + &calls.replace('@', TRICKY);
        let reply = &reply[..reply.floor_char_boundary(end)];
        let mut cuts: Vec<_> = cuts.iter().chain(&[0, end]).map(|&cut| reply.floor_char_boundary(cut)).collect();
        cuts.sort_unstable();
        let parts = cuts.windows(2).map(|pair| &reply[pair[0]..pair[1]]);
        prop_assert_eq!(parse(parser(form), parts), parse(parser(form), [reply]));
    }
}
