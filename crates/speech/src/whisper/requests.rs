//! What Whisper asks of the engine about one window. The caller waits for whole results, never for a token.

use std::{
    mem::take,
    sync::{Arc, mpsc},
};

use ingle_engine::{
    BeamStopping, EncoderInput, Ending, EngineThread, Event, Extensions, LogitsProcessor, Request, Trace, TraceRequest,
};
use ingle_text::Token;

use super::{
    hypothesis::{Hypothesis, repeats},
    logits_processor::TimestampProcessor,
};
use crate::{Error, TranscribeOptions, TranscriptionHandle};

/// Makes requests that cross-attend to one window. The engine keeps its cross-attention pages until this is dropped.
pub struct WindowRequests<'a> {
    pub engine: &'a EngineThread,
    pub input: Arc<EncoderInput>,
    pub handle: &'a TranscriptionHandle,
}

impl Drop for WindowRequests<'_> {
    fn drop(&mut self) {
        let input = self.input.clone();
        _ = self.engine.send(move |engine| engine.release(&input));
    }
}

/// A request that is about to be submitted, and where its reply will arrive.
struct Pending {
    request: Request,
    extensions: Extensions,
    reply: mpsc::Receiver<Result<Hypothesis, Error>>,
}

/// A logits processor that changes nothing, and sends on each row that it sees.
struct Probe(mpsc::Sender<Vec<f32>>);

impl LogitsProcessor for Probe {
    fn process(&mut self, _: &[Token], logits: &mut [f32]) {
        _ = self.0.send(logits.to_vec());
    }
}

impl WindowRequests<'_> {
    /// The logits that follow `prompt`.
    pub fn logits(&self, prompt: &[Token]) -> Result<Vec<f32>, Error> {
        let (sender, rows) = mpsc::channel();
        self.run(vec![self.greedy(prompt, 1, Probe(sender))])?;
        receive(&rows)
    }

    /// One attempt at the window's tokens: by beam search at a `temperature` of 0, and else the best of some samples.
    pub fn decode(
        &self,
        prompt: &[Token],
        processor: &TimestampProcessor,
        temperature: f32,
        options: &TranscribeOptions,
    ) -> Result<Hypothesis, Error> {
        let context = processor.vocabulary.context;
        let max_tokens = (context / 2).min(context - prompt.len());
        let mut all = Vec::new();
        if temperature > 0.0 {
            for sample in 0..options.best_of {
                let mut pending = self.greedy(prompt, max_tokens, processor.clone());
                pending.request.sampling.temperature = temperature;
                // The seed is the sample's own, so the same window always gets the same text.
                pending.request.sampling.seed = Some(u64::from(temperature.to_bits()) << 32 | sample as u64);
                all.push(pending);
            }
        } else {
            let mut pending = self.greedy(prompt, max_tokens, processor.clone());
            pending.request.beams.count = options.beams;
            all.push(pending);
        }
        let mut hypotheses = self.run(all)?;
        for hypothesis in &mut hypotheses {
            hypothesis.repeats = repeats(&hypothesis.tokens, hypothesis.has_ended, options.entropy_threshold);
        }
        let best = hypotheses.into_iter().reduce(|best, other| if other.is_better_than(&best) { other } else { best });
        Ok(best.expect("the options were checked"))
    }

    /// Runs the decoder over `tokens`, and gives its `outputs` with the encoder's.
    pub fn trace(&self, tokens: Vec<Token>, outputs: Vec<String>) -> Result<Trace, Error> {
        let (sender, result) = mpsc::channel();
        let on_result = Box::new(move |trace| _ = sender.send(trace));
        let request = TraceRequest { tokens, encoder_input: self.input.clone(), outputs, on_result };
        self.engine.send(|engine| engine.trace(request))?;
        Ok(receive(&result)??)
    }

    /// A request for up to `max_tokens`, each the likeliest that `processor` leaves.
    fn greedy(&self, prompt: &[Token], max_tokens: usize, processor: impl LogitsProcessor + 'static) -> Pending {
        let (sender, reply) = mpsc::channel();
        let mut hypothesis = Hypothesis::default();
        let on_event = move |event| match event {
            Event::Prompt(_) => {}
            Event::Token { token, scored, .. } => {
                hypothesis.tokens.push(token);
                hypothesis.logprobs.extend(scored.map(|scored| scored.logprob));
            }
            Event::End(Ending::Cancelled, _) => _ = sender.send(Err(Error::Cancelled)),
            Event::End(ending, _) => {
                hypothesis.has_ended = ending == Ending::Finished;
                _ = sender.send(Ok(take(&mut hypothesis)));
            }
            Event::Failed(error) => _ = sender.send(Err(error.into())),
        };
        let mut request = Request::new(prompt.into(), on_event);
        request.sampling.order = vec![ingle_engine::Stage::Temperature];
        request.sampling.temperature = 0.0;
        request.speculation.max_tokens = 0;
        request.max_tokens = Some(max_tokens);
        request.logprobs = Some(0);
        request.cancelled = self.handle.cancelled();
        let extensions = Extensions {
            processor: Some(Box::new(processor)),
            encoder_input: Some(self.input.clone()),
            beam_stopping: BeamStopping::Early,
        };
        Pending { request, extensions, reply }
    }

    /// Submits requests before the same step, and waits for their replies.
    fn run(&self, all: Vec<Pending>) -> Result<Vec<Hypothesis>, Error> {
        let mut requests = Vec::new();
        let mut replies = Vec::new();
        for Pending { request, extensions, reply } in all {
            requests.push((request, extensions));
            replies.push(reply);
        }
        self.engine.send(|engine| {
            for (request, extensions) in requests {
                engine.submit_with(request, extensions);
            }
        })?;
        replies.iter().map(|reply| receive(reply)?).collect()
    }
}

/// Waits for what the engine sends. It answers every request, unless its thread is gone.
fn receive<T>(receiver: &mpsc::Receiver<T>) -> Result<T, Error> {
    Ok(receiver.recv().map_err(|_| ingle_engine::Error::Stopped)?)
}
