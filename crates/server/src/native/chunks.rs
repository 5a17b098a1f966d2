//! Writes a completion as llama-server does: in a stream, a chunk for each piece of text, and then a result.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use futures_util::StreamExt;
use ingle::{Ending, Event, Scored, Usage};

use super::{
    completion::{Plan, Request},
    cutoff::Cutoff,
    reply::{Completion, CompletionOutcome, Sent, StopType},
};
use crate::{
    ApiError, Generation,
    held::Held,
    openai::{TokenLogprobs, timings},
    sse::MAX_UNSENT_LOGPROBS,
};

pub struct Writer {
    generation: Generation,
    request: Request,
    plan: Plan,
    response_fields: Arc<[String]>,
    choices: Vec<Unsent>,
}

/// What a choice has made since its last chunk.
#[derive(Clone, Default)]
struct Unsent {
    text: String,
    scored: Vec<Scored>,
    first_token: usize,
    cutoff: Cutoff,
    has_ended: bool,
}

impl Writer {
    pub fn new(generation: Generation, mut request: Request, plan: Plan) -> Self {
        let time = request.t_max_predict_ms.filter(|&time| time > 0).map(|time| Duration::from_millis(time as u64));
        let cutoff = Cutoff::new(request.n_indent.unwrap_or(0), time);
        let choices = vec![Unsent { cutoff, ..Unsent::default() }; generation.replies().len()];
        let response_fields = request.response_fields.take().unwrap_or_default().into();
        Self { generation, request, plan, response_fields, choices }
    }

    /// Waits for each choice's result.
    pub async fn results(mut self, held: &mut Held) -> Result<Vec<Sent>, ApiError> {
        let mut results = BTreeMap::new();
        while let Some((index, event)) = held.next(&mut self.generation).await.transpose()? {
            if let Some(ending) = self.take(index, event) {
                results.insert(index, self.result(index, ending));
            }
        }
        Ok(results.into_values().collect())
    }

    /// The stream's next few chunks.
    pub async fn next(&mut self) -> Option<Result<Vec<Sent>, ApiError>> {
        Some(self.generation.next().await?.map(|(index, event)| {
            let ending = self.take(index, event);
            let has_tokens = ending.is_some() && !self.unsent_tokens(index).is_empty();
            let mut chunks = Vec::new();
            let Unsent { text, scored, .. } = &self.choices[index];
            let logprobs = scored.len() * (1 + self.request.n_probs.unwrap_or(0));
            if has_tokens || !text.is_empty() || logprobs >= MAX_UNSENT_LOGPROBS {
                chunks.push(self.chunk(index).into());
            }
            if let Some(ending) = ending {
                chunks.push(self.result(index, ending));
            }
            chunks
        }))
    }

    /// Takes in an event, and says whether its choice ends with it.
    fn take(&mut self, index: usize, event: Event) -> Option<Ending> {
        let reply = &self.generation.replies()[index];
        let choice = &mut self.choices[index];
        let ending = match event {
            _ if choice.has_ended => None,
            Event::End(_) if self.plan.is_silent => Some(Ending::MaxTokens),
            Event::End(ending) => Some(ending),
            _ if self.plan.is_silent => None,
            Event::Token(scored) => {
                let is_end = self.plan.ends.contains(&scored.token);
                choice.scored.push(scored);
                if is_end { Some(Ending::Finished) } else { None }
            }
            Event::Text(text) => {
                let kept = choice.cutoff.push(&text, reply.usage().generation_time);
                choice.text += &text[..kept.unwrap_or(text.len())];
                if kept.is_some() { Some(Ending::MaxTokens) } else { None }
            }
            _ => None,
        }?;
        choice.has_ended = true;
        reply.canceller().cancel();
        Some(ending)
    }

    fn unsent_tokens(&self, index: usize) -> &[u32] {
        let tokens = self.generation.replies()[index].tokens();
        if self.plan.is_silent { &[] } else { &tokens[self.choices[index].first_token..] }
    }

    fn usage(&self, index: usize) -> Usage {
        let mut usage = self.generation.replies()[index].usage();
        if self.plan.is_silent {
            usage.generated_tokens = 0;
        }
        usage
    }

    fn chunk(&mut self, index: usize) -> Completion {
        let usage = self.usage(index);
        let tokens = self.unsent_tokens(index).to_vec();
        let choice = &mut self.choices[index];
        choice.first_token += tokens.len();
        let wants_tokens = self.request.stream == Some(true) || self.request.return_tokens == Some(true);
        let mut chunk = Completion {
            index,
            content: mem::take(&mut choice.text),
            tokens: if wants_tokens { tokens } else { Vec::new() },
            stop: false,
            id_slot: -1,
            tokens_predicted: usage.generated_tokens,
            tokens_evaluated: usage.prompt_tokens,
            completion_probabilities: None,
            outcome: None,
            timings: None,
        };
        let scored = mem::take(&mut choice.scored);
        if self.request.n_probs > Some(0) && !scored.is_empty() {
            let tokenizer = self.generation.served.model.tokenizer();
            chunk.completion_probabilities =
                Some(scored.into_iter().map(|scored| TokenLogprobs::new(tokenizer, scored)).collect());
        }
        if self.request.timings_per_token == Some(true) {
            chunk.timings = Some(timings(&usage));
        }
        chunk
    }

    fn result(&mut self, index: usize, ending: Ending) -> Sent {
        let chunk = self.chunk(index);
        let usage = self.usage(index);
        let (stop_type, word) = match ending {
            Ending::Finished => (StopType::Eos, None),
            Ending::StopString => (StopType::Word, self.generation.replies()[index].stop_string()),
            _ => (StopType::Limit, None),
        };
        let outcome = CompletionOutcome {
            model: self.generation.served.name.clone(),
            generation_settings: self.plan.settings.clone(),
            prompt: self.plan.prompts[index / self.plan.n].clone(),
            has_new_line: self.choices[index].cutoff.has_new_line,
            truncated: ending == Ending::ContextFull,
            stop_type,
            stopping_word: word.unwrap_or("").into(),
            // The last token is never fed back.
            tokens_cached: usage.prompt_tokens + usage.generated_tokens.saturating_sub(1),
        };
        let result = Completion { stop: true, outcome: Some(outcome), timings: Some(timings(&usage)), ..chunk };
        result.pick(&self.response_fields)
    }
}
