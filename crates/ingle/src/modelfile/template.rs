//! Finds a chat template for one of Ollama's models whose file has none.
//!
//! Ollama prompts such a model with a template in Go's syntax, or with a *renderer* that is built into it. The families
//! that call tools or think in a form of their own get a Jinja template here, and the rest a built-in layout.

use ingle_gguf::Metadata;
use ingle_hub::ollama::Manifest;

const GEMMA4: &str = include_str!("gemma4.jinja");
const GLM4: &str = include_str!("glm4.jinja");
const HARMONY: &str = include_str!("harmony.jinja");
const LFM2: &str = include_str!("lfm2.jinja");
const MISTRAL: &str = include_str!("mistral.jinja");

/// The built-in layout that a template in Go's syntax spells, by a text that only it has. The first that fits counts.
const LAYOUTS: [(&str, &str); 17] = [
    ("<start_of_turn>", "gemma"),
    ("<|start_header_id|>", "llama3"),
    ("<|im_sep|>", "phi4"),
    ("<|im_start|>", "chatml"),
    ("<|start_of_role|>", "granite"),
    ("<｜Assistant｜>", "deepseek3"),
    ("[gMASK]", "chatglm4"),
    ("[SYSTEM_PROMPT] ", "mistral-v7"),
    ("[SYSTEM_PROMPT]", "mistral-v7-tekken"),
    ("<<SYS>>", "llama2-sys"),
    ("[INST] ", "mistral-v3"),
    ("[INST]", "mistral-v3-tekken"),
    ("<|end|>", "phi3"),
    ("<|assistant|>", "zephyr"),
    ("GPT4 Correct", "openchat"),
    ("### Instruction", "deepseek"),
    ("ASSISTANT:", "vicuna"),
];

/// A base model's template, which continues the text as it is.
const BARE_TEMPLATE: &str = "{% for message in messages %}{{ message.content }}{% endfor %}";

/// What stands in for the manifest's template or renderer, if it has either: Jinja, or a layout's name.
pub fn chat_template(manifest: &Manifest, metadata: &Metadata) -> Result<Option<String>, String> {
    let with_switch = |template: &str, name: &str, is_on: bool| format!("{{% set {name} = {is_on} %}}{template}");
    let unknown = |what: &str| format!("The model is prompted by {what}. Give a Jinja template with --chat-template.");
    let go = manifest.template.as_deref().unwrap_or_default();
    let found = match manifest.renderer.as_deref() {
        Some(name) if name.starts_with("gemma4") => {
            // The small models are those with per-layer embeddings.
            let per_layer = metadata.optional::<u32>("gemma4.embedding_length_per_layer_input").ok().flatten();
            let is_large = name == "gemma4-large" || (name == "gemma4" && per_layer == Some(0));
            with_switch(GEMMA4, "is_large", is_large)
        }
        Some("glm-4.7") => GLM4.into(),
        Some("glm-ocr") => "chatglm4".into(),
        Some("deepseek3.1" | "cogito") => "deepseek3".into(),
        Some(name) if name.starts_with("lfm2") => LFM2.into(),
        Some(name) if ["qwen3", "olmo3", "nemotron-3"].iter().any(|family| name.starts_with(family)) => "chatml".into(),
        Some(name) => return Err(unknown(&format!("Ollama's renderer {name}"))),
        None if go.contains("<|channel|>") => HARMONY.into(),
        None if go.contains("[SYSTEM_PROMPT]") && !go.contains("[SYSTEM_PROMPT] ") && go.contains("[TOOL_CALLS]") => {
            with_switch(MISTRAL, "has_args_token", go.contains("[ARGS]"))
        }
        None if go.is_empty() => return Ok(None),
        None if go.replace(|c: char| c.is_whitespace() || c == '-', "") == "{{.Prompt}}" => BARE_TEMPLATE.into(),
        None => {
            let layout = LAYOUTS.iter().find(|(mark, _)| go.contains(mark));
            layout.ok_or_else(|| unknown("a template in Go's syntax, of no layout that is built in"))?.1.into()
        }
    };
    Ok(Some(found))
}

#[cfg(test)]
mod tests {
    use ingle_testkit::Tiny;

    use super::*;
    use crate::{Conversation, LoadOptions, Message, Model, Tool, ToolCall};

    /// The prompt for the result of a tool's call, with the template that stands in for this one of Go's.
    fn prompt(go: &str) -> String {
        let manifest = Manifest { template: Some(go.into()), ..Manifest::default() };
        let chat_template = chat_template(&manifest, &Metadata::default()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let options = LoadOptions { chat_template, ..LoadOptions::default() };
        let model = Model::load_with(Tiny::dense(64).write_folder(folder.path()), &options).unwrap();
        let mut asked = Message::new("assistant", "");
        asked.reasoning = Some("Look.".into());
        asked.tool_calls.push(ToolCall::new("call00001", "sky", r#"{"city": "Oslo"}"#));
        let messages = [Message::new("system", "Be kind."), Message::new("user", "Rain?"), asked];
        let mut conversation = Conversation::new([&messages[..], &[Message::tool_result("call00001", "No.")]].concat());
        let city = r#"{"type": "string", "description": "Where."}"#;
        let days = r#"{"type": "array", "items": {"enum": ["a", "b"]}}"#;
        let schema =
            format!(r#"{{"type": "object", "properties": {{"city": {city}, "days": {days}}}, "required": ["city"]}}"#);
        conversation.tools.push(Tool::new("sky", "Looks up.", schema));
        model.render(&conversation).unwrap().0
    }

    /// The expected text follows OpenAI's description of Harmony.
    #[test]
    fn gpt_oss_gets_its_tools_and_their_results_in_harmony() {
        let expected = "<|start|>developer<|message|># Instructions\n\nBe kind.\n\n# Tools\n\n## functions\n\n\
            namespace functions {\n\n// Looks up.\ntype sky = (_: {\n// Where.\ncity: string,\ndays?: (\"a\" | \"b\")[],\n\
            }) => any;\n\n} // namespace functions<|end|><|start|>user<|message|>Rain?<|end|>\
            <|start|>assistant<|channel|>analysis<|message|>Look.<|end|>\
            <|start|>assistant to=functions.sky<|channel|>commentary json<|message|>{\"city\": \"Oslo\"}<|call|>\
            <|start|>functions.sky to=assistant<|channel|>commentary<|message|>No.<|end|><|start|>assistant";
        let prompt = prompt("<|start|>assistant<|channel|>final");
        assert!(prompt.contains("Reasoning: medium") && prompt.ends_with(expected), "{prompt}");
    }

    #[test]
    fn mistral_calls_in_the_form_that_its_go_template_has() {
        for (marks, call) in
            [("[ARGS]", r#"sky[ARGS]{"city": "Oslo"}"#), ("", r#"[{"name": "sky", "arguments": {"city": "Oslo"}}]"#)]
        {
            let prompt = prompt(&format!("[SYSTEM_PROMPT]{{{{ .System }}}}[TOOL_CALLS]{marks}"));
            assert!(prompt.contains("Be kind.[/SYSTEM_PROMPT][AVAILABLE_TOOLS][{\"type\": \"function\""), "{prompt}");
            assert!(prompt.contains(&format!("[/AVAILABLE_TOOLS][INST]Rain?[/INST][TOOL_CALLS]{call}")), "{prompt}");
        }
    }

    #[test]
    fn a_way_of_prompting_that_is_not_known_is_refused() {
        let find = |manifest: Manifest| chat_template(&manifest, &Metadata::default());
        let bare = Manifest { template: Some("{{ .Prompt }}".into()), ..Manifest::default() };
        assert_eq!(find(bare.clone()), Ok(Some(BARE_TEMPLATE.into())));
        assert!(find(Manifest { renderer: Some("novel".into()), ..bare }).unwrap_err().contains("renderer novel"));
        assert!(find(Manifest { template: Some("Q: {{ .Prompt }}".into()), ..Manifest::default() }).is_err());
    }
}
