//! The built-in chat templates, as in `--chat-template llama3`, and the Jinja that each one stands for.

use serde_json::Value;

/// A built-in template, as the text around each message.
///
/// In that text `{content}` and `{role}` are the message's, and `{bos}` and `{eos}` are the model's tokens.
#[derive(Clone, Copy)]
struct BuiltIn {
    /// What precedes the first message.
    opening: &'static str,
    system: &'static str,
    user: &'static str,
    assistant: &'static str,
    /// What asks for the reply.
    generation_prompt: &'static str,
    /// Where the system prompt is the start of the user's first turn, the rest of that turn.
    user_after_system: Option<&'static str>,
    /// What stands in for a missing system prompt.
    default_system: &'static str,
    /// The roles whose content loses the white space at its ends.
    trimmed: &'static [&'static str],
}

impl BuiltIn {
    const fn new(
        system: &'static str,
        user: &'static str,
        assistant: &'static str,
        generation_prompt: &'static str,
    ) -> Self {
        Self {
            opening: "",
            system,
            user,
            assistant,
            generation_prompt,
            user_after_system: None,
            default_system: "",
            trimmed: &[],
        }
    }

    /// A template in which turns differ only by `{role}`.
    const fn uniform(turn: &'static str, generation_prompt: &'static str) -> Self {
        Self::new(turn, turn, turn, generation_prompt)
    }

    const fn opened_by(self, opening: &'static str) -> Self {
        Self { opening, ..self }
    }

    const fn after_system(self, user: &'static str) -> Self {
        Self { user_after_system: Some(user), ..self }
    }

    const fn default_system(self, default_system: &'static str) -> Self {
        Self { default_system, ..self }
    }

    const fn trimming(self, trimmed: &'static [&'static str]) -> Self {
        Self { trimmed, ..self }
    }

    fn jinja(&self) -> String {
        let turn = |role: &str, text: &str| {
            let content = if self.trimmed.contains(&role) { "message.content | trim" } else { "message.content" };
            print(text).replace("{content}", &format!("{{{{ {content} }}}}"))
        };
        let mut source = print(self.opening);
        if !self.default_system.is_empty() {
            source.extend(["{% if messages[0].role != 'system' %}", &print(self.default_system), "{% endif %}"]);
        }
        source += "{% for message in messages %}{% if message.role == 'system' %}";
        if let Some(user) = self.user_after_system {
            source += "{% if not loop.first %}{{ raise_exception('Only the first message may be a system prompt') }}";
            source.extend(["{% endif %}", &turn("system", self.system)]);
            source.extend(["{% elif loop.index0 == 1 and messages[0].role == 'system' %}", &turn("user", user)]);
        } else {
            source += &turn("system", self.system);
        }
        source.extend(["{% elif message.role == 'assistant' %}", &turn("assistant", self.assistant)]);
        source.extend(["{% else %}", &turn("user", self.user), "{% endif %}{% endfor %}"]);
        source.extend(["{% if add_generation_prompt %}", &print(self.generation_prompt), "{% endif %}"]);
        source
    }
}

/// Jinja that prints `text`, in which `{content}` is left to be replaced.
fn print(text: &str) -> String {
    let tags = text.split(['{', '}']).map(|part| match part {
        "" => String::new(),
        "content" => "{content}".into(),
        "role" => "{{ message.role }}".into(),
        "bos" | "eos" => format!("{{{{ {part}_token }}}}"),
        // Quoted, because Jinja drops white space beside a block's tag.
        _ => format!("{{{{ {} }}}}", Value::from(part)),
    });
    tags.collect()
}

const ALL_ROLES: &[&str] = &["system", "user", "assistant"];

const LLAMA2: BuiltIn = BuiltIn::new("[INST] {content}\n", "[INST] {content} [/INST]", "{content}{eos}", "")
    .after_system("{content} [/INST]");
const LLAMA2_SYS: BuiltIn = BuiltIn { system: "[INST] <<SYS>>\n{content}\n<</SYS>>\n\n", ..LLAMA2 };
const GLM: BuiltIn = BuiltIn::uniform("<|{role}|>\n{content}", "<|assistant|>");
const BAILING: BuiltIn = BuiltIn::new(
    "<role>SYSTEM</role>{content}",
    "<role>HUMAN</role>{content}",
    "<role>ASSISTANT</role>{content}",
    "<role>ASSISTANT</role>",
);

#[rustfmt::skip]
const TEMPLATES: &[(&[&str], BuiltIn)] = &[
    (&["bailing"], BAILING),
    (&["bailing-think"], BuiltIn { generation_prompt: "<role>ASSISTANT</role><think>", ..BAILING }),
    (&["bailing2"], BuiltIn::new(
        "<role>SYSTEM</role>{content}<|role_end|>", "<role>HUMAN</role>{content}<|role_end|>",
        "<role>ASSISTANT</role>{content}<|role_end|>", "<role>ASSISTANT</role>",
    ).default_system("<role>SYSTEM</role>detailed thinking off<|role_end|>")),
    (&["chatglm3"], BuiltIn::uniform("<|{role}|>\n {content}", "<|assistant|>").opened_by("[gMASK]sop")),
    (&["chatglm4"], BuiltIn { generation_prompt: "<|assistant|>\n", ..GLM }.opened_by("[gMASK]<sop>")),
    (&["chatml"], BuiltIn::uniform("<|im_start|>{role}\n{content}<|im_end|>\n", "<|im_start|>assistant\n")),
    (&["command-r"], BuiltIn::new(
        "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>{content}<|END_OF_TURN_TOKEN|>",
        "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>{content}<|END_OF_TURN_TOKEN|>",
        "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>{content}<|END_OF_TURN_TOKEN|>",
        "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
    ).trimming(ALL_ROLES)),
    (&["deepseek"], BuiltIn::new(
        "{content}", "### Instruction:\n{content}\n", "### Response:\n{content}\n<|EOT|>\n", "### Response:\n",
    )),
    (&["deepseek-ocr"], BuiltIn::uniform("{content}", "")),
    (&["deepseek2"], BuiltIn::new(
        "{content}\n\n", "User: {content}\n\n", "Assistant: {content}<｜end▁of▁sentence｜>", "Assistant:",
    )),
    (&["deepseek3"], BuiltIn::new(
        "{content}\n\n", "<｜User｜>{content}", "<｜Assistant｜>{content}<｜end▁of▁sentence｜>", "<｜Assistant｜>",
    )),
    (&["exaone-moe"], BuiltIn::uniform("<|{role}|>\n{content}<|endofturn|>\n", "<|assistant|>\n").trimming(ALL_ROLES)),
    (&["exaone3", "exaone4"], BuiltIn::new(
        "[|system|]{content}[|endofturn|]\n", "[|user|]{content}\n", "[|assistant|]{content}[|endofturn|]\n",
        "[|assistant|]",
    ).trimming(ALL_ROLES)),
    (&["falcon3"], BuiltIn::uniform("<|{role}|>\n{content}\n", "<|assistant|>\n")),
    (&["gemma"], BuiltIn::new(
        "<start_of_turn>user\n{content}\n\n", "<start_of_turn>user\n{content}<end_of_turn>\n",
        "<start_of_turn>model\n{content}<end_of_turn>\n", "<start_of_turn>model\n",
    ).after_system("{content}<end_of_turn>\n").trimming(ALL_ROLES)),
    (&["gigachat"], BuiltIn::new(
        "{content}<|message_sep|>",
        "user<|role_sep|>{content}<|message_sep|>available functions<|role_sep|>[]<|message_sep|>",
        "assistant<|role_sep|>{content}<|message_sep|>", "assistant<|role_sep|>",
    ).opened_by("{bos}")),
    (&["glmedge"], GLM),
    (&["gpt-oss"], BuiltIn {
        assistant: "<|start|>assistant<|channel|>final<|message|>{content}<|end|>",
        ..BuiltIn::uniform("<|start|>{role}<|message|>{content}<|end|>", "<|start|>assistant")
    }),
    (&["granite", "granite-4.0"], BuiltIn::uniform(
        "<|start_of_role|>{role}<|end_of_role|>{content}<|end_of_text|>\n", "<|start_of_role|>assistant<|end_of_role|>",
    )),
    (&["grok-2"], BuiltIn::new(
        "System: {content}<|separator|>\n\n", "Human: {content}<|separator|>\n\n",
        "Assistant: {content}<|separator|>\n\n", "Assistant:",
    ).trimming(&["system", "user"])),
    (&["hunyuan-dense"], BuiltIn::new(
        "{content}<｜hy_place▁holder▁no▁3｜>", "<｜hy_User｜>{content}",
        "<｜hy_Assistant｜>{content}<｜hy_place▁holder▁no▁2｜>", "<｜hy_Assistant｜>",
    )),
    (&["hunyuan-moe"], BuiltIn::new(
        "<|startoftext|>{content}<|extra_4|>", "<|startoftext|>{content}<|extra_0|>", "{content}<|eos|>", "",
    )),
    (&["hunyuan-ocr"], BuiltIn::new(
        "{content}<｜hy_place▁holder▁no▁3｜>", "{content}<｜hy_User｜>", "{content}<｜hy_Assistant｜>", "",
    ).opened_by("<｜hy_begin▁of▁sentence｜>")),
    (&["kimi-k2"], BuiltIn::uniform(
        "<|im_{role}|>{role}<|im_middle|>{content}<|im_end|>", "<|im_assistant|>assistant<|im_middle|>",
    )),
    (&["llama2"], LLAMA2),
    (&["llama2-sys"], LLAMA2_SYS),
    (&["llama2-sys-bos"], BuiltIn { user: "{bos}[INST] {content} [/INST]", ..LLAMA2_SYS }),
    (&["llama2-sys-strip"], LLAMA2_SYS.trimming(ALL_ROLES)),
    (&["llama3"], BuiltIn::uniform(
        "<|start_header_id|>{role}<|end_header_id|>\n\n{content}<|eot_id|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ).trimming(ALL_ROLES)),
    (&["llama4"], BuiltIn::uniform(
        "<|header_start|>{role}<|header_end|>\n\n{content}<|eot|>", "<|header_start|>assistant<|header_end|>\n\n",
    ).trimming(ALL_ROLES)),
    (&["megrez"], BuiltIn::uniform(
        "<|role_start|>{role}<|role_end|>{content}<|turn_end|>", "<|role_start|>assistant<|role_end|>",
    )),
    (&["minicpm"], BuiltIn::new("{content}", "<用户>{content}<AI>", "{content}", "").trimming(ALL_ROLES)),
    (&["mistral-v1"], BuiltIn::new(" [INST] {content}\n\n", " [INST] {content} [/INST]", " {content}{eos}", "")
        .after_system("{content} [/INST]")),
    (&["mistral-v3"], BuiltIn::new("[INST] {content}\n\n", "[INST] {content}[/INST]", " {content}{eos}", "")
        .after_system("{content}[/INST]").trimming(&["assistant"])),
    (&["mistral-v3-tekken"], BuiltIn::new("[INST]{content}\n\n", "[INST]{content}[/INST]", "{content}{eos}", "")
        .after_system("{content}[/INST]")),
    (&["mistral-v7"], BuiltIn::new(
        "[SYSTEM_PROMPT] {content}[/SYSTEM_PROMPT]", "[INST] {content}[/INST]", " {content}{eos}", "",
    )),
    (&["mistral-v7-tekken"], BuiltIn::new(
        "[SYSTEM_PROMPT]{content}[/SYSTEM_PROMPT]", "[INST]{content}[/INST]", "{content}{eos}", "",
    )),
    (&["monarch"], BuiltIn::uniform("{bos}{role}\n{content}{eos}\n", "{bos}assistant\n")),
    (&["openchat"], BuiltIn::new(
        "{content}<|end_of_turn|>", "GPT4 Correct User: {content}<|end_of_turn|>",
        "GPT4 Correct Assistant: {content}<|end_of_turn|>", "GPT4 Correct Assistant:",
    )),
    (&["orion"], BuiltIn::new("Human: {content}\n\n", "Human: {content}\n\nAssistant: {eos}", "{content}{eos}", "")
        .after_system("{content}\n\nAssistant: {eos}")),
    (&["pangu-embedded"], BuiltIn::new(
        "[unused9]系统：{content}[unused10]", "[unused9]用户：{content}[unused10]", "[unused9]助手：{content}[unused10]",
        "[unused9]助手：",
    ).default_system("[unused9]系统：[unused10]")),
    (&["phi3"], BuiltIn::uniform("<|{role}|>\n{content}<|end|>\n", "<|assistant|>\n")),
    (&["phi4"], BuiltIn::uniform("<|im_start|>{role}<|im_sep|>{content}<|im_end|>", "<|im_start|>assistant<|im_sep|>")),
    (&["rwkv-world"], BuiltIn::new(
        "System: {content}\n\n", "User: {content}\n\n", "Assistant: {content}\n\n", "Assistant:",
    ).trimming(ALL_ROLES)),
    (&["seed_oss"], BuiltIn::uniform("<seed:bos>{role}\n{content}<seed:eos>", "<seed:bos>assistant\n")
        .trimming(&["assistant"])),
    (&["smolvlm"], BuiltIn::new(
        "{content}\n\n", "User: {content}<end_of_utterance>\n", "Assistant: {content}<end_of_utterance>\n",
        "Assistant:",
    ).opened_by("<|im_start|>")),
    (&["solar-open"], BuiltIn::uniform("<|begin|>{role}<|content|>{content}<|end|>", "<|begin|>assistant")),
    (&["vicuna"], BuiltIn::new("{content}\n\n", "USER: {content}\n", "ASSISTANT: {content}{eos}\n", "ASSISTANT:")),
    (&["vicuna-orca"], BuiltIn::new(
        "SYSTEM: {content}\n", "USER: {content}\n", "ASSISTANT: {content}{eos}\n", "ASSISTANT:",
    )),
    // It has no place for a system prompt, which therefore joins the user's first message.
    (&["yandex"], BuiltIn::new("", " Пользователь: {content}\n\n", " Ассистент: {content}\n\n", " Ассистент:[SEP]")),
    (&["zephyr"], BuiltIn::uniform("<|{role}|>\n{content}{eos}\n", "<|assistant|>\n")),
];

/// The Jinja source of the built-in template called `name`.
pub fn source(name: &str) -> Option<String> {
    TEMPLATES.iter().find(|(names, _)| names.contains(&name)).map(|(_, template)| template.jinja())
}

/// The built-in templates' names that begin with the same three characters as `name`.
pub fn names_like(name: &str) -> Vec<&'static str> {
    let start = name.chars().take(3).collect::<String>().to_lowercase();
    TEMPLATES.iter().flat_map(|(names, _)| *names).copied().filter(|known| known.starts_with(&start)).collect()
}
