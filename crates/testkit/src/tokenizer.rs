//! The tiny models' tokenizer. A byte's token is its value, so a test can count a text's tokens by eye.

use serde_json::{Map, Value, json};

/// `<|endoftext|>`, which ends a reply but is not the model's declared end token.
pub const END_OF_TEXT: u32 = 257;
/// `<|im_start|>`.
pub const START_OF_TURN: u32 = 258;
/// `<|im_end|>`, the model's declared end token.
pub const END_OF_TURN: u32 = 259;
/// The bytes, the one merged token `##`, and the control tokens.
pub const VOCABULARY: usize = 260;

/// ChatML. A message takes its role, its content, and four tokens more.
const TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}{% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

/// Each file's name and contents.
pub fn files() -> [(&'static str, Value); 2] {
    let mut stand_ins = '\u{100}'..;
    let mut spelling = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let mut vocabulary: Map<_, _> = (0..=u8::MAX).map(|byte| (spelling(byte).into(), byte.into())).collect();
    vocabulary.insert("##".into(), 256.into());
    let added = [(END_OF_TEXT, "<|endoftext|>"), (START_OF_TURN, "<|im_start|>"), (END_OF_TURN, "<|im_end|>")];
    let added = added.map(|(id, content)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({
        "version": "1.0", "added_tokens": added, "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["# #"]},
    });
    let settings = json!({"eos_token": "<|im_end|>", "chat_template": TEMPLATE});
    [("tokenizer.json", tokenizer), ("tokenizer_config.json", settings)]
}
