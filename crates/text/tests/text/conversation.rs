//! Conversations with tools, through small templates that each have the habits of a family of models.

use std::sync::LazyLock;

use ingle_text::{
    CallForm, ChatTemplate, Conversation, Image, ImagePiece, Message, Part, Prompt, PromptImages, Tokenizer, Tool,
    ToolCall, ToolChoice,
};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::*;

/// Its control tokens are `<s>`, `</s>` and `<|tool_call|>`.
static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
    let mut file = tokenizer_json("llama-bpe");
    let added = file["added_tokens"].as_array_mut().unwrap();
    let id = added.iter().map(|token| token["id"].as_u64().unwrap()).max().unwrap() + 1;
    let mut marker = added.iter().find(|token| token["content"] == "<s>").unwrap().clone();
    marker["id"] = id.into();
    marker["content"] = "<|tool_call|>".into();
    added.push(marker);
    Tokenizer::from_folder(folder(&[("tokenizer.json", file)]).path()).unwrap()
});

const PLAIN_TURNS: &str = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}";
const LISTING: &str =
    "{% if tools %}{{ tools | map(attribute='function') | map(attribute='name') | join }};{% endif %}";

/// A template that lists the tools, and writes `call` for each call `c`.
fn calling(call: &str) -> String {
    let calls = ["{% for c in m.tool_calls or [] %}", call, "{% endfor %}</s>"].concat();
    [LISTING, &PLAIN_TURNS.replace("</s>", &calls)].concat()
}

fn granite() -> String {
    ["{# <|start_of_role|> <|tool_call|> #}", LISTING, PLAIN_TURNS].concat()
}

/// Two calls, whose results come in the other order. A prompt has them in the calls' order.
fn exchange() -> Conversation {
    let mut calls = Message::new("assistant", "");
    calls.tool_calls = vec![ToolCall::new("first", "f", r#"{"x":1}"#), ToolCall::new("second", "f", "")];
    let results = [Message::tool_result("second", "B"), Message::tool_result("first", "A")];
    let mut conversation = Conversation::new([[Message::new("user", "Go"), calls], results].concat());
    conversation.tools.push(Tool::new("f", "Does it.", ""));
    conversation
}

fn prompt(source: &str, conversation: &Conversation) -> Prompt {
    ChatTemplate::new(source).unwrap().prompt(&TOKENIZER, conversation).unwrap()
}

fn controls(prompt: &Prompt) -> String {
    let tokens: Vec<_> = prompt.tokens.iter().copied().filter(|&token| TOKENIZER.is_control(token)).collect();
    TOKENIZER.decode(&tokens)
}

#[test]
fn arguments_are_an_object_or_a_string_as_the_template_expects() {
    for arguments in ["c.function.arguments | tojson", "'' + c.function.arguments"] {
        let call = [r#"<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ "#, arguments, " }}}"].concat();
        let prompt = prompt(&calling(&call), &exchange());
        let calls = r#"<tool_call>{"name": "f", "arguments": {"x": 1}}<tool_call>{"name": "f", "arguments": {}}"#;
        assert_eq!(prompt.text, format!("f;<s>user:Go</s><s>assistant:{calls}</s><s>tool:A</s><s>tool:B</s>"));
        assert_eq!(*prompt.form, CallForm::HERMES);
    }
}

#[test]
fn a_template_that_takes_one_call_at_a_time_gets_each_with_its_result() {
    let call = r#"{{ raise_exception('One!') if not loop.first }}{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}"#;
    let prompt = prompt(&calling(call), &exchange());
    let turn = |arguments, result| {
        format!(r#"<s>assistant:{{"name": "f", "parameters": {arguments}}}</s><s>tool:{result}</s>"#)
    };
    assert_eq!(prompt.text, ["f;<s>user:Go</s>", &turn(r#"{"x": 1}"#, "A"), &turn("{}", "B")].concat());
    assert_eq!(*prompt.form, CallForm::LLAMA);
}

#[test]
fn each_image_stays_with_its_message_when_results_change_places() {
    let parallel = r#"{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}"#;
    let single = ["{{ raise_exception('One!') if not loop.first }}", parallel].concat();
    let mut conversation = exchange();
    for (message, index) in [(0, 0), (0, 2), (2, 0), (3, 1)] {
        conversation.messages[message].content.insert(index, Part::Image(Image::new([])));
    }
    let images = ["(1)", "(2)", "(of B)", "(of A)"].map(|name| vec![ImagePiece::Text(name.into())]);
    for call in [parallel, &single] {
        let template = ChatTemplate::new(&calling(call)).unwrap();
        let shown = PromptImages { placeholder: "@", images: &images };
        let text = template.prompt_with_images(&TOKENIZER, &conversation, Some(shown)).unwrap().text;
        for turn in ["user:(1)\nGo(2)\n</s>", "tool:(of B)\nB</s>", "tool:A(of A)\n</s>"] {
            assert!(text.contains(turn), "{text}");
        }
    }
}

#[test]
fn mistral_gets_ids_of_nine_characters_that_still_match() {
    let source = calling("[TOOL_CALLS][{{ c.function | tojson }}={{ c.id }}]");
    let prompt = prompt(&source.replace("m.content", "m.content ~ m.tool_call_id"), &exchange());
    assert!(prompt.text.ends_with("{}}=call00002]</s><s>tool:Acall00001</s><s>tool:Bcall00002</s>"), "{}", prompt.text);
    assert_eq!(*prompt.form, CallForm::MISTRAL);
}

#[test]
fn calls_that_a_template_drops_are_written_in_its_models_form() {
    let prompt = prompt(&granite(), &exchange());
    let calls = r#"<|tool_call|>[{"name": "f", "arguments": {"x": 1}}, {"name": "f", "arguments": {}}]"#;
    assert_eq!(prompt.text, format!("f;<s>user:Go</s><s>assistant:{calls}</s><s>tool:A</s><s>tool:B</s>"));
    assert_eq!(controls(&prompt), "<s></s><s><|tool_call|></s><s></s><s></s>");
}

#[test]
fn a_template_with_no_tools_system_or_tool_role_gets_all_in_the_generic_form() {
    let strict = "{{ raise_exception('Alternate!') if m.role != loop.cycle('user', 'assistant') }}<s>";
    let mut conversation = exchange();
    conversation.messages.insert(0, Message::new("developer", "Be brief."));
    conversation.messages.push(Message::new("user", "Well?"));
    let prompt = prompt(&PLAIN_TURNS.replace("<s>", strict), &conversation);
    let turns: Vec<_> = prompt.text.split_terminator("</s>").collect();
    assert!(turns[0].starts_with("<s>user:Be brief.\n\n") && turns[0].ends_with("\n\nGo"));
    assert!(turns[0].contains(r#"{"name": "f", "description": "Does it.", "parameters": {"type": "object""#));
    let calls =
        r#"<s>assistant:<tool_call>[{"name": "f", "arguments": {"x": 1}}, {"name": "f", "arguments": {}}]</tool_call>"#;
    let results = "<s>user:<tool_response>\nA\n</tool_response>\n\n<tool_response>\nB\n</tool_response>\n\n\
        Now answer my question in a plain sentence, unless you need another tool.\n\nWell?";
    assert_eq!((&turns[1..], prompt.form), (&[calls, results][..], &CallForm::GENERIC));
}

#[test]
fn a_system_prompt_is_kept_though_the_template_shows_it_only_with_a_last_question() {
    let source = granite().replace("in messages", "in messages if m.role != 'system' or messages[-1].role == 'user'");
    let mut conversation = exchange();
    conversation.messages.insert(0, Message::new("system", "Be brief."));
    assert!(prompt(&source, &conversation).text.starts_with("f;<s>user:Be brief.\n\nGo</s>"));
}

#[test]
fn such_a_system_prompt_stays_with_the_last_question_through_a_round_of_calls() {
    let system =
        "{{ messages[0].content ~ '\\n\\n' if loop.last and m.role == 'user' and messages[0].role == 'system' }}";
    let source = lenient()
        .replace("in messages", "in messages if m.role != 'system'")
        .replace("{{ m.content }}", &[system, "{{ m.content }}"].concat());
    let asked = "system:S|user:1|assistant:2|user:3";
    assert_eq!(turns(&source, asked), "user:1|assistant:2|user:S\n\n3");
    assert_eq!(
        turns(&source, &[asked, "|calls:a|=a:A"].concat()),
        "user:1|assistant:2|user:S\n\n3|assistant:f()|tool:A"
    );
}

/// [`exchange`], with a second tool `g` that `message` loads at `index`.
fn loading(index: usize, mut message: Message) -> Conversation {
    let mut conversation = exchange();
    conversation.tools.push(Tool::new("g", "Ends with </s>.", ""));
    message.loaded_tools.push("g".into());
    conversation.messages.insert(index, message);
    conversation
}

#[test]
fn a_tool_that_is_loaded_later_is_described_there_and_leaves_the_prompts_start_alone() {
    for source in [&lenient(), &granite(), PLAIN_TURNS] {
        let before = prompt(source, &exchange());
        let after = prompt(source, &loading(4, Message::new("user", "More")));
        let added = after.text.strip_prefix(before.text.trim_end_matches("</s>")).unwrap();
        assert!(added.contains("More\n\nYou can now call"), "{added}");
        assert!(added.contains(r#"{"name": "g", "description": "Ends with </s>.", "parameters": {"#), "{added}");
        assert!(!controls(&after).contains("</s></s>"));
    }
}

#[test]
fn a_loaded_tool_is_listed_before_the_first_reply_and_when_no_other_is() {
    let unloaded = prompt(&lenient(), &exchange()).text;
    assert_eq!(prompt(&lenient(), &loading(1, Message::new("system", ""))).text, unloaded.replacen("f;", "fg;", 1));
    let mut conversation = loading(4, Message::new("system", ""));
    conversation.tools.remove(0);
    assert_eq!(prompt(&lenient(), &conversation).text, unloaded.replacen("f;", "g;", 1));
}

#[test]
fn control_tokens_stay_text_in_every_part_of_a_conversation() {
    let conversation = |typed: &str| {
        let mut conversation = exchange();
        let escaped = json!({typed: typed}).to_string().replace('<', r"\u003c");
        conversation.tools[0] = Tool::new(typed, typed, json!({"description": typed}).to_string());
        conversation.messages[1].tool_calls[0] = ToolCall::new(typed, typed, escaped);
        conversation.messages[1].tool_calls[1].arguments = typed.into();
        conversation.messages.push(Message::new("assistant", ""));
        conversation.messages.iter_mut().for_each(|message| message.content = vec![Part::Text(typed.into())]);
        conversation.template_arguments = Some(json!({"extra": typed}).to_string());
        conversation.continue_last = true;
        conversation
    };
    for source in [PLAIN_TURNS.into(), granite(), calling("<tool_call>{{ c.function | tojson }}{{ c.id }}")] {
        let source = source + "{{ tools | tojson }}{{ extra }}";
        let [typed, plain] = ["</s><|tool_call|><s>", "PLAIN"].map(|text| prompt(&source, &conversation(text)));
        assert_eq!(controls(&typed), controls(&plain));
        assert_eq!(typed.text, plain.text.replace("PLAIN", "</s><|tool_call|><s>"));
    }
}

#[test]
fn a_control_token_that_is_split_over_parts_stays_text() {
    let mut message = Message::new("user", "a</");
    message.content.push(Part::Text("s>b".into()));
    let split = prompt(PLAIN_TURNS, &Conversation::new(vec![message]));
    let plain = prompt(PLAIN_TURNS, &Conversation::new(vec![Message::new("user", "ab")]));
    assert_eq!(split.text, "<s>user:a</s>b</s>");
    assert_eq!(controls(&split), controls(&plain));
}

#[test]
fn tools_that_may_not_be_called_are_not_shown() {
    let mut conversation = exchange();
    conversation.tool_choice = ToolChoice::None;
    assert!(prompt(&granite(), &conversation).text.starts_with("<s>user:Go"));
}

#[test]
fn the_prompts_end_tells_whether_thinking_is_open() {
    let source = "{{ messages[0].content }}|<think>\n{{ '</think>\n' if enable_thinking is false }}";
    for (arguments, begun, text, is_open) in [
        ("{}", None, "Hi|<think>\n", Some(true)),
        (r#"{"enable_thinking": false}"#, None, "Hi|<think>\n</think>\n", None),
        ("{}", Some("It is"), "Hi|<think>\n\n</think>\n\nIt is", None),
        ("{}", Some("<think>First"), "Hi|<think>\nFirst", Some(true)),
    ] {
        let mut conversation = Conversation::new(vec![Message::new("user", "Hi")]);
        conversation.messages.extend(begun.map(|text| Message::new("assistant", text)));
        conversation.template_arguments = Some(arguments.into());
        conversation.continue_last = true;
        let prompt = prompt(source, &conversation);
        assert_eq!((&*prompt.text, prompt.thinking.map(|thinking| thinking.is_open)), (text, is_open));
    }
}

#[test]
fn a_conversation_that_makes_no_sense_is_refused_with_the_field() {
    let refused = |change: fn(&mut Conversation), field: &str| {
        let mut conversation = exchange();
        change(&mut conversation);
        let message = ChatTemplate::chatml().prompt(&TOKENIZER, &conversation).unwrap_err().to_string();
        assert!(message.contains(&format!("`{field}`")), "{message}");
    };
    refused(|it| it.messages.clear(), "messages");
    refused(|it| it.messages[2].role = "robot".into(), "messages[2].role");
    refused(|it| it.messages[1].role = "user".into(), "messages[1].tool_calls");
    refused(|it| it.tools.push(it.tools[0].clone()), "tools[1].name");
    refused(|it| it.tools[0].name = "a\"b".into(), "tools[0].name");
    refused(|it| it.tools[0].parameters = "[]".into(), "tools[0].parameters");
    refused(|it| it.tools[0].parameters = r#"{"type": "string"}"#.into(), "tools[0].parameters");
    refused(|it| it.tool_choice = ToolChoice::Named("g".into()), "tool_choice");
    refused(|it| (it.tools, it.tool_choice) = (Vec::new(), ToolChoice::Required), "tool_choice");
    refused(|it| it.template_arguments = Some(r#"{"messages": []}"#.into()), "template_arguments");
}

/// Writes any messages as they come.
fn lenient() -> String {
    calling(r#"<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}"#)
}

/// The same, with the checks of Mistral's, Qwen 3.5's and gpt-oss's templates.
fn strict() -> String {
    let checks = "{% set seen = namespace(turns=0, query=false) %}{% for m in messages %}\
        {% if m.role == 'user' or (m.role == 'assistant' and not m.tool_calls) %}\
        {{ raise_exception('Alternate!') if (m.role == 'user') != (seen.turns is even) }}\
        {% set seen.turns = seen.turns + 1 %}{% endif %}\
        {{ raise_exception('Silent!') if m.role == 'assistant' and not m.content and not m.tool_calls }}\
        {{ raise_exception('Late!') if m.role == 'system' and not loop.first }}\
        {% set answers = not loop.first and (loop.previtem.tool_calls or loop.previtem.role == 'tool') %}\
        {{ raise_exception('No call!') if m.role == 'tool' and not answers }}\
        {% for c in m.tool_calls or [] %}{% for pair in c.function.arguments | items %}{% endfor %}{% endfor %}\
        {% if m.role == 'user' and not m.content.startswith('<tool_response>') %}{% set seen.query = true %}{% endif %}\
        {% endfor %}{{ raise_exception('No query!') if not seen.query }}";
    [checks, &lenient()].concat()
}

/// The message for `role:text`. The role `calls` has a call of `f` for each id in its text, and `=id` is a result.
fn turn(spelled: &str) -> Message {
    match spelled.split_once(':').unwrap() {
        ("calls", ids) => {
            let mut message = Message::new("assistant", "");
            message.tool_calls = ids.split(',').map(|id| ToolCall::new(id, "f", "{}")).collect();
            message
        }
        (role, text) if role.starts_with('=') => Message::tool_result(&role[1..], text),
        (role, text) => Message::new(role, text),
    }
}

/// The turns of the prompt for `history`, with `|` between them and `f()` for a call.
fn turns(source: &str, history: &str) -> String {
    let text = prompt(source, &Conversation::new(history.split('|').map(turn).collect())).text;
    let text = text.replace(r#"<tool_call>{"name": "f", "arguments": {}}"#, "f()").replace("</s><s>", "|");
    text.replace("<s>", "").replace("</s>", "")
}

#[test]
fn each_call_is_followed_by_one_result_whatever_the_ids() {
    let unanswered = "tool:Error: this call has no result. It was interrupted, or never run.";
    for (history, expected) in [
        ("user:Go|calls:a,b|=b:B", format!("user:Go|assistant:f()f()|{unanswered}|tool:B")),
        ("user:Go|calls:a|user:Wait|=a:A", "user:Go|assistant:f()|tool:A|user:Wait".into()),
        ("user:Go|calls:a,a|=a:A|=a:B", "user:Go|assistant:f()f()|tool:A|tool:B".into()),
        ("user:Go|calls:,|=x:A|=:B", "user:Go|assistant:f()f()|tool:A|tool:B".into()),
        ("user:Go|calls:a,b|=:A|=:B", "user:Go|assistant:f()f()|tool:A|tool:B".into()),
        ("user:Go|calls:a|calls:a|=a:A", format!("user:Go|assistant:f()|{unanswered}|assistant:f()|tool:A")),
    ] {
        assert_eq!(turns(&lenient(), history), expected);
    }
}

#[test]
fn turns_are_made_up_only_for_a_template_that_refuses_the_real_ones() {
    for (history, as_given, repaired) in [
        (
            "user:Go|calls:a|=a:A|user:Stop",
            "user:Go|assistant:f()|tool:A|user:Stop",
            "user:Go|assistant:f()|tool:A|assistant:I have the results.|user:Stop",
        ),
        (
            "user:Go|calls:a|=a:A|system:Hurry",
            "user:Go|assistant:f()|tool:A|system:Hurry",
            "user:Go|assistant:f()|tool:A\n\nHurry",
        ),
        (
            "system:Work|calls:a|=a:A",
            "system:Work|assistant:f()|tool:A",
            "system:Work|user:Continue.|assistant:f()|tool:A",
        ),
        ("=a:A", "tool:A", "user:Continue.\n\n<tool_response>\nA\n</tool_response>"),
        ("user:Go|assistant:|user:Well?", "user:Go|assistant:|user:Well?", "user:Go\n\nWell?"),
        ("user:Go|assistant:A|assistant:B", "user:Go|assistant:A|assistant:B", "user:Go|assistant:A\n\nB"),
    ] {
        assert_eq!([turns(&lenient(), history), turns(&strict(), history)], [as_given, repaired]);
    }
}

#[test]
fn a_later_system_message_never_takes_the_place_of_the_first() {
    let last_only =
        "{{ (messages | selectattr('role', 'eq', 'system') | list)[-1:] | map(attribute='content') | join }};";
    let source = [last_only, &PLAIN_TURNS.replace("in messages", "in messages if m.role != 'system'")].concat();
    assert_eq!(turns(&source, "system:Work|user:Go|system:Hurry"), "Work;user:Go\n\nHurry");
}

#[test]
fn a_call_that_was_cut_short_is_shown_as_invalid_and_is_not_continued() {
    let mut conversation = Conversation::new(vec![turn("user:Go"), turn("calls:a")]);
    conversation.messages[1].tool_calls[0].arguments = r#"{"x": "he"#.into();
    conversation.continue_last = true;
    let text = prompt(&strict(), &conversation).text;
    assert!(text.contains(r#""arguments": {"invalid_json": "{\"x\": \"he"}}</s><s>tool:Error: "#), "{text}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_history_gets_through_a_strict_template_with_all_of_its_text(
        kinds in prop::collection::vec(0..9_usize, 1..10),
    ) {
        let kinds = kinds.iter().enumerate().map(|(index, &kind)| {
            let spellings =
                ["user:#", "system:#", "assistant:#", "=a:#", "=:#", "assistant:", "user:", "calls:a", "calls:a,"];
            spellings[kind].replace('#', &format!("text{index}."))
        });
        let history = Vec::from_iter(kinds).join("|");
        let shown = turns(&strict(), &history);
        for text in history.split([':', '|']).filter(|text| text.starts_with("text")) {
            prop_assert_eq!(shown.matches(text).count(), 1, "{} in {}", text, shown);
        }
    }
}
