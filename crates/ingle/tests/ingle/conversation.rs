//! Replies to whole conversations.

use ingle::{Constraint, Conversation, Ending, ErrorKind, Event, Message, Model, ReplyOptions, Tool, ToolChoice};
use ingle_testkit::{END_OF_TURN, Tiny};

use crate::{finish, greedy, load, script};

fn asking(choice: ToolChoice) -> Conversation {
    let mut conversation = Conversation::new(vec![Message::new("user", "Hi")]);
    let schema = r#"{"properties": {"on": {"type": "boolean"}}, "required": ["on"]}"#;
    conversation.tools = vec![Tool::new("other", "", ""), Tool::new("switch", "", schema)];
    conversation.tool_choice = choice;
    conversation
}

fn events(model: &Model, conversation: &Conversation, options: &ReplyOptions) -> Vec<Event> {
    model.respond(conversation, options).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_named_tool_is_called_whatever_the_model_would_say() {
    let (model, _folder) = load(&Tiny::dense(64), 1024);
    let conversation = asking(ToolChoice::Named("switch".into()));
    let all = events(&model, &conversation, &greedy(300));
    let [first, pieces @ .., last] = &all[..] else { panic!("{all:?}") };
    assert!(matches!(first, Event::ToolCall { index: 0, name, .. } if name == "switch"), "{first:?}");
    assert_eq!(last, &Event::End(Ending::Finished));
    let piece = |event: &Event| match event {
        Event::ToolArguments { index: 0, text, .. } => text.clone(),
        other => panic!("{other:?} is among the arguments"),
    };
    let arguments: serde_json::Value = serde_json::from_str(&pieces.iter().map(piece).collect::<String>()).unwrap();
    assert!(pieces.len() > 1 && arguments["on"].is_boolean());

    assert_eq!(events(&model, &conversation, &greedy(5)), [Event::Text("<tool".into()), Event::End(Ending::MaxTokens)]);
}

#[test]
fn a_model_that_decides_may_answer_in_text() {
    let (model, _folder) = load(&Tiny::reciting(&script("\nNo <t", &[END_OF_TURN])), 1024);
    let mut reply = model.respond(&asking(ToolChoice::Auto), &greedy(20)).unwrap();
    assert_eq!(finish(&mut reply), ("No <t".into(), Ending::Finished));
}

#[test]
fn thinking_is_set_apart_unless_a_model_that_never_thinks_is_constrained() {
    let (model, _folder) = load(&Tiny::reciting(&script("\n<think>a", &[END_OF_TURN])), 1024);
    let conversation = asking(ToolChoice::None);
    assert_eq!(
        events(&model, &conversation, &greedy(20)),
        [Event::Reasoning("a".into()), Event::End(Ending::Finished)]
    );

    let mut options = greedy(20);
    options.constraint = Some(Constraint::regex("<think>b").unwrap());
    assert_eq!(model.respond(&conversation, &options).unwrap().text().unwrap(), "<think>b");
}

#[test]
fn a_refusal_tells_its_kind() {
    let (model, _folder) = load(&Tiny::dense(64), 1024);
    let kind = |conversation: &Conversation| model.respond(conversation, &greedy(1)).err().unwrap().kind();
    assert_eq!(kind(&asking(ToolChoice::Named("missing".into()))), ErrorKind::Input);
    let mut conversation = asking(ToolChoice::Auto);
    conversation.tools[0].parameters = r#"{"not": {}}"#.into();
    conversation.tools[0].strict = true;
    assert_eq!(kind(&conversation), ErrorKind::Constraint);
}

#[test]
fn a_given_template_and_its_arguments_replace_the_models_and_yield_to_a_conversations() {
    let folder = tempfile::tempdir().unwrap();
    let path = Tiny::dense(64).write_folder(folder.path());
    let load = |template: &str, arguments: &str| {
        let mut options = ingle::LoadOptions::default();
        options.chat_template = Some(template.into());
        options.template_arguments = Some(arguments.into());
        Model::load_with(&path, &options)
    };
    let model = load("\u{feff}{{ a }}{{ b }}\r\n{{ messages[0].content }}", r#"{"a": 1, "b": 2}"#).unwrap();
    let mut conversation = Conversation::new(vec![Message::new("user", "Hi")]);
    conversation.template_arguments = Some(r#"{"b": 345}"#.into());
    assert_eq!(model.render(&conversation).unwrap().0, "1345\nHi");
    assert_eq!(model.chat().send("Hi", &greedy(1)).unwrap().usage().prompt_tokens, "12\nHi".len());
    for (template, arguments) in [("{% if", "{}"), (" ", "{}"), ("llama9", "{}"), ("chatml", "[]")] {
        assert_eq!(load(template, arguments).unwrap_err().kind(), ingle::ErrorKind::Setting, "{template}");
    }
}

#[test]
fn reasoning_ends_with_its_budget_in_a_conversation_and_in_a_chat() {
    // It would think for ever.
    let (model, _folder) = load(&Tiny::reciting(&script("\n<think>aa", &[])), 1024);
    let mut options = greedy(20);
    options.reasoning_budget = Some(3);
    let mut chat = model.chat();
    assert_eq!(chat.send("Hi", &options).unwrap().text().unwrap(), "a");
    assert_eq!(chat.messages()[1].reasoning.as_deref(), Some("aaa"));
    for choice in [ToolChoice::None, ToolChoice::Auto] {
        let reasoning = Event::Reasoning("a".into());
        let text = Event::Text("a".into());
        let expected = [reasoning.clone(), reasoning.clone(), reasoning, text, Event::End(Ending::MaxTokens)];
        assert_eq!(events(&model, &asking(choice), &options), expected);
    }
}

#[test]
fn a_reply_that_breaks_what_a_relaxed_schema_left_out_ends_in_an_error() {
    let (model, _folder) = load(&Tiny::dense(64), 1024);
    let reply = |items: &str| {
        let schema = format!(
            r#"{{"type": "array", "prefixItems": {items}, "items": false, "minItems": 2, "uniqueItems": true}}"#
        );
        assert_eq!(Constraint::json_schema(&schema).unwrap_err().kind(), ErrorKind::Constraint);
        let mut options = greedy(300);
        options.constraint = Some(Constraint::relaxed_json_schema(&schema).unwrap());
        model.respond(&asking(ToolChoice::None), &options).unwrap().text()
    };
    let valid = reply(r#"[{"const": 1}, {"const": 2}]"#).unwrap();
    assert_eq!(serde_json::from_str::<[u8; 2]>(&valid).unwrap(), [1, 2]);
    let error = reply(r#"[{"const": 1}, {"const": 1}]"#).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Constraint);
    assert!(error.to_string().contains("[1,1] has non-unique elements (#/uniqueItems). It was: ["), "{error}");
}
