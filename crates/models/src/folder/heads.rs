//! Decoders that embed or rerank, whose LM head is absent or is cut down to the rows for yes and no.

use std::path::Path;

use super::{
    Config, Import, read_json,
    sentences::{LAST_TOKEN_POOLING, RANK},
};
use crate::{Error, ModelError, Stored, rearrange};

fn class(config: Config<'_>) -> &str {
    config.get("architectures").and_then(|classes| classes[0].as_str()).unwrap_or_default()
}

pub fn is_classifier(config: Config) -> bool {
    class(config).ends_with("ForSequenceClassification")
}

/// Notes a folder that was saved without an LM head on purpose. `names` are those of its tensors.
pub fn note_absent<'a>(import: &mut Import, mut names: impl Iterator<Item = &'a String>) {
    let class = class(import.config);
    if import.architecture.is_encoder() {
        return;
    }
    if is_classifier(import.config) {
        import.has_head = false;
        import.set("pooling_type", RANK);
    } else if import.has_head && !names.any(|name| name.contains("lm_head")) {
        let pools = import.metadata.get(&format!("{}.pooling_type", import.architecture.name)).is_some();
        import.has_head = !pools && (!class.ends_with("Model") || class.ends_with("HeadModel"));
        if !import.has_head && !pools {
            import.set("pooling_type", LAST_TOKEN_POOLING);
        }
    }
}

/// The tokens whose logits are a generative reranker's score.
#[derive(Clone, Copy)]
pub struct Answers {
    yes: u32,
    no: u32,
}

/// The tokens for yes and no, in a copy of Qwen3-Reranker from before it named them for sentence-transformers.
pub fn answers_by_card(folder: &Path, config: Config) -> Result<Option<Answers>, Error> {
    let card = std::fs::read(folder.join("README.md")).unwrap_or_default();
    let is_reranker = String::from_utf8_lossy(&card).lines().any(|line| line.starts_with("# Qwen3-Reranker"));
    if !is_reranker || is_classifier(config) {
        return Ok(None);
    }
    let path = folder.join("tokenizer.json");
    answers(Config(&read_json(&path)?["model"]["vocab"]), "yes", "no").map(Some).map_err(|error| error.at(path))
}

/// Reads the ids of the tokens for yes and no from these keys of `config`.
pub fn answers(config: Config, yes_key: &str, no_key: &str) -> Result<Answers, ModelError> {
    let token = |key: &str| config.count(key)?.ok_or_else(|| ModelError::bad_value(key, "missing", "a token's id"));
    Ok(Answers { yes: token(yes_key)?, no: token(no_key)? })
}

/// Puts the LM head's rows for yes and no in its place, as llama.cpp's converter does.
pub fn keep_answers(import: &mut Import, tensors: &mut Vec<Stored>) -> Result<(), ModelError> {
    let Some(Answers { yes, no }) = import.answers else { return Ok(()) };
    let answers = [yes, no];
    let find = |name: &str| tensors.iter().find(|tensor| tensor.weight.name == name);
    let missing = || ModelError::MissingTensor("embed_tokens.weight".into());
    let lm_head = &find("output.weight").or(find("token_embd.weight")).ok_or_else(missing)?.weight;
    if let Some(token) = answers.iter().find(|&&token| token as usize >= lm_head.rows) {
        return Err(ModelError::bad_value("the token for yes or no", token, format!("less than {}", lm_head.rows)));
    }
    let mut kept = rearrange::rows(lm_head, &answers.map(|token| token as usize..token as usize + 1));
    kept.name = "cls.output.weight".into();
    tensors.retain(|tensor| tensor.weight.name != "output.weight");
    tensors.push(kept.into());
    import.set("pooling_type", RANK);
    import.set("classifier.output_labels", vec!["yes", "no"]);
    Ok(())
}
