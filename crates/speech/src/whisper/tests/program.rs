//! A device whose Whisper follows scripts. Its pages hold tokens and words in place of keys and values, so it gives the
//! right logits only if the engine names the right pages.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::{Arc, Mutex},
};

use ingle_graph::{
    Backend, Builder, Error, Graph, Limits, Mask, PAGE_TOKENS, Program, Qkv, Rows, Span, Step, Store, Value,
};
use ingle_models::{SpeechSizes, ports};
use ingle_text::Token;

use super::tokens::{END, NO_TIMESTAMPS, START, at};
use crate::tests::{Spoken, words_in};

/// Gives the transcripts of some words, each with its weight. It is also shown the prompt.
pub type Scripts = Box<dyn Fn(&[Spoken], &[Token]) -> Vec<(Vec<Token>, f32)> + Send>;

/// What the model is to say, and what it has been asked.
pub struct State {
    pub scripts: Scripts,
    /// The logits of the languages and of there being no speech, right after the start.
    pub first_logits: Vec<(Token, f32)>,
    /// How many times the encoder has run.
    pub encoded: usize,
    /// The prompt of each request that decoded text.
    pub prompts: Vec<Vec<Token>>,
    /// The most windows that one step of the decoder has attended to.
    pub most_windows_in_a_step: usize,
    /// How many self-attention pages have been used.
    pub pages: usize,
    /// How many cross-attention pages have been used.
    pub cross_pages: usize,
}

/// A graph with Whisper's ports, whose nodes never run.
pub fn graph(sizes: &SpeechSizes) -> Graph {
    let mut builder = Builder::default();
    builder.input_with_rows(ports::MEL, 1, Rows::ratio(2, 1));
    builder.end_entry_point(ports::ENCODER, None);
    let logits = builder.input("rows", sizes.vocabulary);
    builder.attention(Qkv { query: logits, key: logits, value: logits }, sizes.vocabulary, 1.0, Mask::Causal);
    builder.output(ports::LOGITS, logits);
    builder.end_entry_point(ports::TEXT, None);
    builder.into_graph()
}

pub struct ScriptedBackend(pub Arc<Mutex<State>>);

impl Backend for ScriptedBackend {
    fn compile(&self, graph: &Graph, _: Limits) -> Result<Box<dyn Program>, Error> {
        Ok(Box::new(ScriptedProgram {
            graph: graph.clone(),
            state: self.0.clone(),
            frames: Vec::new(),
            windows: HashMap::new(),
            pages: HashMap::new(),
            logits: Vec::new(),
        }))
    }
}

/// A token in a page.
#[derive(Clone, Copy, Default)]
struct Cached {
    token: Token,
    /// The run of the encoder that the token attended to.
    run: usize,
}

/// What cross-attention pages hold.
struct Encoded {
    words: Vec<Spoken>,
    run: usize,
}

struct ScriptedProgram {
    graph: Graph,
    state: Arc<Mutex<State>>,
    frames: Vec<f32>,
    /// Each encoded window, by its first page.
    windows: HashMap<usize, Encoded>,
    pages: HashMap<usize, [Cached; PAGE_TOKENS]>,
    logits: Vec<f32>,
}

impl ScriptedProgram {
    fn decode(&mut self, step: &Step, span: &Span, state: &mut State) {
        let window = &self.windows[&step.page(Store::Context, span, 0)];
        for row in span.rows.clone() {
            let position = step.positions()[row];
            let page = self.pages.entry(step.page(Store::Pages, span, position)).or_default();
            page[position % PAGE_TOKENS] = Cached { token: step.tokens()[row], run: window.run };
        }
        if step.outputs().contains(&(span.rows.end - 1)) {
            let mut history = Vec::new();
            for position in 0..step.len_in(Store::Pages, span) {
                let cached = self.pages[&step.page(Store::Pages, span, position)][position % PAGE_TOKENS];
                assert_eq!(cached.run, window.run, "the token was computed under another window");
                history.push(cached.token);
            }
            self.logits.extend(state.logits(&window.words, &history));
        }
    }
}

impl State {
    fn logits(&mut self, words: &[Spoken], history: &[Token]) -> Vec<f32> {
        let mut logits = vec![-60.0_f32; at(1501) as usize];
        if history.last() == Some(&START) {
            self.first_logits.iter().for_each(|&(token, logit)| logits[token as usize] = logit);
            return logits;
        }
        let last_special = history.iter().rposition(|token| (START..=NO_TIMESTAMPS).contains(token)).unwrap();
        let (prompt, generated) = history.split_at(last_special + 1);
        if generated.is_empty() {
            self.prompts.push(prompt.to_vec());
        }
        logits[END as usize] = -50.0;
        for (script, weight) in (self.scripts)(words, prompt).iter().filter(|(script, _)| script.starts_with(generated))
        {
            let logit = &mut logits[*script.get(generated.len()).unwrap_or(&END) as usize];
            *logit = (logit.exp() + weight).ln();
        }
        logits
    }
}

impl Program for ScriptedProgram {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn write(&mut self, _: Value, rows: &[f32]) -> Result<(), Error> {
        self.frames = rows.into();
        Ok(())
    }

    fn submit(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        let shared = self.state.clone();
        let state = &mut *shared.lock().unwrap();
        let first_cross_page = |span| step.page(Store::Context, span, 0);
        state.cross_pages = state.cross_pages.max(step.needed(Store::Context));
        if self.graph.entry_points[self.graph.entry_point_of(nodes.start)].name == ports::ENCODER {
            state.encoded += 1;
            let words = words_in(self.frames.iter().copied().step_by(2));
            self.windows.insert(first_cross_page(&step.spans()[0]), Encoded { words, run: state.encoded });
            return Ok(());
        }
        let windows = step.spans().iter().map(first_cross_page).collect::<HashSet<_>>().len();
        state.most_windows_in_a_step = state.most_windows_in_a_step.max(windows);
        state.pages = state.pages.max(step.needed(Store::Pages));
        self.logits.clear();
        for span in step.spans() {
            self.decode(step, span, state);
        }
        Ok(())
    }

    fn read(&mut self, _: &Step, _: Value) -> Result<&[f32], Error> {
        Ok(&self.logits)
    }

    fn copy(&mut self, _: Store, from: u32, to: u32) -> Result<(), Error> {
        self.pages.insert(to as usize, self.pages[&(from as usize)]);
        Ok(())
    }

    fn save(&mut self, _: Store, _: u32, _: &mut [u8]) -> Result<(), Error> {
        unreachable!("there is no prompt cache")
    }

    fn load(&mut self, _: Store, _: u32, _: &[u8]) -> Result<(), Error> {
        unreachable!("there is no prompt cache")
    }
}
