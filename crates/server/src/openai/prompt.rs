//! The prompts of a text completion.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    Input,
    inputs::{Inputs, TextOrTokens},
};

/// The texts to continue, and the model to do it.
#[derive(Deserialize, ToSchema)]
pub struct TextPrompts {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    pub prompt: Inputs,
}

/// A job's inputs for a request's `prompt`.
pub fn inputs(prompt: Inputs) -> Vec<Input> {
    let input = |prompt| match prompt {
        TextOrTokens::Text(text) => Input::Text(text),
        TextOrTokens::Tokens(tokens) => Input::Tokens(tokens),
    };
    prompt.into_vec().into_iter().map(input).collect()
}
