//! Lets a model call a tool until it has an answer: `cargo run --example tools MODEL QUESTION`.

use ingle::{Message, Model, Tool, ToolCall};

const SCHEMA: &str = r#"{"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, name, question] = &Vec::from_iter(std::env::args())[..] else {
        return Err("Give a model and a question, such as: How many letters does 'strawberry' have?".into());
    };
    let model = Model::load(name)?;
    let mut chat = model.chat();
    chat.set_tools(vec![Tool::new("count_letters", "Counts the letters in a text.", SCHEMA)]);
    let mut messages = vec![Message::new("user", question)];
    loop {
        let text = chat.send_messages(messages, &model.reply_options())?.text()?;
        let calls = &chat.messages().last().expect("the reply is a message").tool_calls;
        if calls.is_empty() {
            println!("{text}");
            return Ok(());
        }
        messages = calls.iter().map(run).collect::<Result<_, _>>()?;
    }
}

/// Runs a call, and gives its result.
fn run(ToolCall { id, name, arguments, .. }: &ToolCall) -> serde_json::Result<Message> {
    eprintln!("{name}({arguments})");
    let arguments: serde_json::Value = serde_json::from_str(arguments)?;
    let letters = arguments["text"].as_str().unwrap_or_default().matches(char::is_alphabetic).count();
    Ok(Message::tool_result(id, format!(r#"{{"letters": {letters}}}"#)))
}
