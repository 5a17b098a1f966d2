//! Reply parsers.

use ingle_text::{CallForm, Piece, ReplyParser, ReplyReader, Thinking};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixture::*;

const NAMES: [&str; 2] = ["weather", "get_weather"];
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

fn parser(form: &'static CallForm) -> ReplyParser {
    ReplyParser::new(Some(Thinking::THINK)).with_calls(form, &NAMES, true)
}

/// The pieces of a whole reply, with neighbours of one kind joined.
fn parse<'a>(mut parser: ReplyParser, parts: impl IntoIterator<Item = &'a str>) -> Vec<Piece> {
    let pieces: Vec<_> = parts.into_iter().flat_map(|part| parser.push(part)).collect();
    let mut joined = Vec::new();
    for piece in pieces.into_iter().chain(parser.finish()) {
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
        assert_eq!(parse(ReplyParser::new(None).with_calls(&CallForm::GENERIC, &NAMES, false), [reply]), [text(reply)]);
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
        let (start, second) = (reply.find(TRICKY).unwrap(), reply.rfind("weather").unwrap());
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
    let parser = ReplyParser::new(Some(Thinking { open: "<unused>", close: "<s>", is_open: true }));
    let mut reader = ReplyReader::new(parser, &tokenizer);
    let tokens = tokenizer.encode("a<s>b", PARSE);
    let pieces = tokens.into_iter().zip(["", "", "ab"]).flat_map(|(token, text)| reader.push(token, text, &tokenizer));
    assert_eq!(pieces.collect::<Vec<_>>(), [reasoning("a"), text("b")]);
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
