//! A request's own rules for which tokens may come next, and for where its reply ends.

use ingle_text::Token;

/// Changes a request's logits before anything else sees them. Grammars, the sampler, beam search and log
/// probabilities all take the result for the model's own.
///
/// One processor serves all of a request's beams, so each call is given the `history`: the prompt, and then what that
/// beam has generated.
pub trait LogitsProcessor: Send {
    /// Changes the logits of the token that follows `history`. −∞ rules a token out.
    fn process(&mut self, history: &[Token], logits: &mut [f32]);

    /// Whether the reply ends with `token`, as it does with one of the tokenizer's end tokens.
    fn ends(&self, _history: &[Token], _token: Token) -> bool {
        false
    }

    /// Whether beam search is to rank a finished `history` below all that are not degenerate, however likely it is.
    fn is_degenerate(&self, _history: &[Token]) -> bool {
        false
    }
}
