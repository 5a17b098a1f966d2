//! Recognizes the stages of a tokenizer.json around a Unigram model.

use base64::prelude::{BASE64_STANDARD, Engine};
use ingle_gguf::Metadata;
use serde_json::{Value, json};

use super::pipeline::Refusal;
use crate::keys;

pub fn describe(normalizers: &[&Value], pre_tokenizers: &[&Value], metadata: &mut Metadata) -> Result<(), Refusal> {
    let refusal = || Refusal::of("pre-tokenizer", &json!(pre_tokenizers));
    let (splits, metaspace) = match pre_tokenizers {
        [only] => (false, only),
        [first, second] if first["type"] == "WhitespaceSplit" => (true, second),
        _ => return Err(refusal()),
    };
    let scheme = metaspace["prepend_scheme"].as_str().unwrap_or("always");
    let is_plain = metaspace["replacement"] == "▁" && metaspace["split"] != false && scheme != "first";
    if metaspace["type"] != "Metaspace" || !is_plain {
        return Err(refusal());
    }
    metadata.set(keys::ADD_SPACE_PREFIX, scheme != "never" && metaspace["add_prefix_space"] != false);

    let mut rest = normalizers;
    if let [first, others @ ..] = normalizers
        && first["type"] == "Precompiled"
    {
        let map = BASE64_STANDARD.decode(first["precompiled_charsmap"].as_str().unwrap_or_default());
        let map = map.map_err(|_| Refusal("a precompiled_charsmap that is not Base64".into()))?;
        if !map.is_empty() {
            metadata.set(keys::CHARSMAP, map);
        }
        rest = others;
    }
    let collapses = |stage: &Value| {
        stage["pattern"]["Regex"] == " {2,}" && [" ", "▁"].iter().any(|content| stage["content"] == *content)
    };
    let strips = |stage: &Value| *stage == json!({"type": "Strip", "strip_left": false, "strip_right": true});
    let spaces = match rest {
        [] if splits => "split",
        [only] if splits && collapses(only) && only["content"] == " " => "split",
        [only] if !splits && collapses(only) => "collapse",
        [first, second] if !splits && strips(first) && collapses(second) => "strip",
        _ => return Err(Refusal::of("normalizer and pre-tokenizer", &json!([rest, pre_tokenizers]))),
    };
    metadata.set(keys::WHITE_SPACE, spaces);
    metadata.set(keys::TIDY_SPACES, true);
    Ok(())
}
