//! Tokens with a role: which are control tokens, which open and close a text, and which end a reply.

use foldhash::HashSet;
use ingle_gguf::Metadata;

use crate::added::{AddedToken, AddedTokens};
use crate::vocabulary::Kind;
use crate::{Error, Token, keys};

/// Tokens that end a turn. They are control tokens even where a file says otherwise, as older files do.
const END_OF_TURN: &[&str] = &[
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|EOT|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|tool_response>",
    "<|observation|>",
    "<｜end▁of▁sentence｜>",
];

/// Tokens that end a turn only if they are control tokens. Elsewhere they are ordinary markup.
const END_OF_TURN_IF_CONTROL: &[&str] = &["</s>", "<eos>", "<EOT>", "▁<EOT>", "[EOT]", "[EOS]"];

/// Gemma 4's markup. llama.cpp's files make it text so that it is printed, which would let a message forge it.
const MARKUP: &[&str] = &["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>"];

/// The tokens that have a role, all within the vocabulary.
pub struct Special {
    pub bos: Option<Token>,
    pub eos: Option<Token>,
    pub unknown: Option<Token>,
    pub separator: Option<Token>,
    pub padding: Option<Token>,
    pub mask: Option<Token>,
    /// The end-of-generation tokens, sorted.
    pub ends: Vec<Token>,
}

impl Special {
    /// Reads the roles, and corrects `kinds` where they show a token to be a control token.
    pub fn new(metadata: &Metadata, model: &str, texts: &[String], kinds: &mut [Kind]) -> Result<Self, Error> {
        let id = |key| role_id(metadata, key, texts.len());
        let mut special = Self {
            bos: id(keys::BOS)?.or(id(keys::CLS)?),
            eos: id(keys::EOS)?,
            unknown: id(keys::UNKNOWN)?,
            separator: id(keys::SEPARATOR)?,
            padding: id(keys::PADDING)?,
            mask: id(keys::MASK)?,
            ends: id_list(metadata, keys::END_TOKENS, texts.len())?,
        };

        // A file may leave out the ids that are usual for its model.
        let roles = [&mut special.bos, &mut special.eos, &mut special.unknown, &mut special.separator];
        let usual: &[&str] = match model {
            "llama" | "t5" => &["<s>", "</s>", "<unk>"],
            "bert" => &["[CLS]", "[SEP]", "[UNK]", "[SEP]"],
            _ => &[],
        };
        for (role, name) in roles.into_iter().zip(usual) {
            *role = role.or_else(|| texts.iter().position(|text| text == name).map(|index| index as Token));
        }

        special.ends.extend([special.eos, id(keys::EOT)?, id(keys::EOM)?].into_iter().flatten());
        let untyped = metadata.get(keys::TYPES).is_none();
        for &token in special.ends.iter().chain(&special.bos).chain(&special.unknown) {
            if untyped || kinds[token as usize] == Kind::UserDefined {
                kinds[token as usize] = Kind::Control;
            }
        }

        let has = |name| texts.iter().any(|text| text == name);
        // GLM ends its turn by beginning the next.
        let is_glm = has("<|observation|>");
        for ((token, text), kind) in (0..).zip(texts).zip(kinds) {
            let text = text.as_str();
            let ends = END_OF_TURN.contains(&text)
                || *kind == Kind::Control && END_OF_TURN_IF_CONTROL.contains(&text)
                || is_glm && text == "<|user|>";
            if ends || *kind == Kind::UserDefined && MARKUP.contains(&text) {
                *kind = Kind::Control;
            }
            if ends {
                special.ends.push(token);
            }
        }
        // In the Harmony format, `<|end|>` closes one message of a turn that `<|return|>` ends.
        if has("<|return|>") {
            special.ends.retain(|&token| texts[token as usize] != "<|end|>");
        }
        special.ends.sort_unstable();
        Ok(special)
    }
}

/// The control and user-defined tokens, with the white space that each swallows.
pub fn added_tokens(metadata: &Metadata, texts: &[String], kinds: &[Kind]) -> Result<AddedTokens, Error> {
    let strip_left = HashSet::from_iter(id_list(metadata, keys::STRIP_LEFT, texts.len())?);
    let strip_right = HashSet::from_iter(id_list(metadata, keys::STRIP_RIGHT, texts.len())?);
    // Standard GGUF has no place for stripping. Phi-3 depends on it, and is known by its name.
    let name = metadata.optional::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    let phi3 = metadata.get(keys::STRIP_RIGHT).is_none() && (name.contains("phi-3") || name.contains("phi3"));
    let added = (0..).zip(texts).zip(kinds).filter(|(_, kind)| matches!(kind, Kind::Control | Kind::UserDefined));
    let added = added.map(|((token, text), kind)| AddedToken {
        token,
        control: *kind == Kind::Control,
        strip_left: strip_left.contains(&token),
        strip_right: strip_right.contains(&token)
            || phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&text.as_str()),
    });
    AddedTokens::new(added.collect(), texts)
}

/// The token that `key` names. Converters write -1, 4294967295 or another id outside the vocabulary for "none".
fn role_id(metadata: &Metadata, key: &str, count: usize) -> Result<Option<Token>, Error> {
    // Every type of number reads as a float, which holds any id within a vocabulary exactly.
    match metadata.optional::<f32>(key)? {
        Some(id) if (0.0..count as f32).contains(&id) => Ok(metadata.optional(key)?),
        _ => Ok(None),
    }
}

/// The tokens that `key` lists.
pub fn id_list(metadata: &Metadata, key: &'static str, count: usize) -> Result<Vec<Token>, Error> {
    let ids = metadata.optional::<&[i32]>(key)?.unwrap_or_default();
    ids.iter().map(|&id| checked(key, id.into(), count)).collect()
}

fn checked(key: &'static str, id: i64, count: usize) -> Result<Token, Error> {
    Token::try_from(id).ok().filter(|&token| (token as usize) < count).ok_or_else(|| Error::Invalid {
        key,
        problem: format!("names token {id}, but the vocabulary has {count} tokens"),
    })
}
