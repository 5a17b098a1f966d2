//! Counts and times of a whole request.

use ingle::Usage;
use serde::Serialize;
use utoipa::ToSchema;

use crate::Generation;

/// The sum over all choices, in which a prompt counts once for its `n` choices. They run side by side, so each time is
/// the longest.
pub fn total(generation: &Generation, n: usize) -> Usage {
    let mut total = Usage::default();
    for (index, usage) in generation.replies().iter().map(|reply| reply.usage()).enumerate() {
        if index % n == 0 {
            total.prompt_tokens += usage.prompt_tokens;
            total.reused_tokens += usage.reused_tokens;
        }
        total.generated_tokens += usage.generated_tokens;
        total.drafted_tokens += usage.drafted_tokens;
        total.accepted_tokens += usage.accepted_tokens;
        total.prompt_time = total.prompt_time.max(usage.prompt_time);
        total.generation_time = total.generation_time.max(usage.generation_time);
    }
    total
}

/// The `usage` of a chat or text completion.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Usage)]
pub struct Counts {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptTokensDetails,
}

#[derive(Clone, Serialize, ToSchema)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

pub fn counts(usage: Usage) -> Counts {
    Counts {
        prompt_tokens: usage.prompt_tokens,
        completion_tokens: usage.generated_tokens,
        total_tokens: usage.prompt_tokens + usage.generated_tokens,
        prompt_tokens_details: PromptTokensDetails { cached_tokens: usage.reused_tokens },
    }
}

/// llama-server's `timings`.
#[derive(Clone, Serialize, ToSchema)]
pub struct Timings {
    cache_n: usize,
    prompt_n: usize,
    prompt_ms: f64,
    prompt_per_token_ms: f64,
    prompt_per_second: f64,
    predicted_n: usize,
    predicted_ms: f64,
    predicted_per_token_ms: f64,
    predicted_per_second: f64,
    draft_n: usize,
    draft_n_accepted: usize,
}

pub fn timings(usage: &Usage) -> Timings {
    let computed = usage.prompt_tokens.saturating_sub(usage.reused_tokens);
    // The first token comes out of the prompt's last step, so it is no part of the generation's time.
    let steps = usage.generated_tokens.saturating_sub(1);
    let [prompt_ms, predicted_ms] = [usage.prompt_time, usage.generation_time].map(|time| time.as_secs_f64() * 1e3);
    let ratio = |amount: f64, per: f64| if per > 0.0 { amount / per } else { 0.0 };
    Timings {
        cache_n: usage.reused_tokens,
        prompt_n: computed,
        prompt_ms,
        prompt_per_token_ms: ratio(prompt_ms, computed as f64),
        prompt_per_second: ratio(computed as f64 * 1e3, prompt_ms),
        predicted_n: usage.generated_tokens,
        predicted_ms,
        predicted_per_token_ms: ratio(predicted_ms, steps as f64),
        predicted_per_second: ratio(steps as f64 * 1e3, predicted_ms),
        draft_n: usage.drafted_tokens,
        draft_n_accepted: usage.accepted_tokens,
    }
}
