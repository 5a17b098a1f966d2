//! A model that follows scripts, and recordings that it can transcribe: each word is a tone whose height is a letter.

use std::{convert::Infallible, ops::Range, sync::Arc};

use ingle_text::{Token, Tokenizer, ranked_metadata};

use crate::speech::{
    Error, Segment, Session, SpeechModel, TranscribeOptions, TranscriptionHandle, Vocabulary, units::POSITION,
};

pub const END: Token = 256;
pub const START: Token = END + 1;
pub const TRANSLATE: Token = START + 100;
pub const PREVIOUS: Token = TRANSLATE + 3;
pub const NO_TIMESTAMPS: Token = TRANSLATE + 5;

pub fn at(position: usize) -> Token {
    NO_TIMESTAMPS + 1 + position as Token
}

/// Each byte is its own token.
pub fn tokenizer(size: usize) -> Arc<Tokenizer> {
    let bytes = Vec::from_iter(0..=u8::MAX);
    Arc::new(Tokenizer::from_gguf(&ranked_metadata(&Vec::from_iter(bytes.chunks(1)), size)).unwrap())
}

pub fn vocabulary() -> Vocabulary {
    Vocabulary::new(tokenizer(0), at(1501) as usize, [1500, 448], 4).unwrap()
}

pub fn bytes(text: impl AsRef<[u8]>) -> Vec<Token> {
    text.as_ref().iter().map(|&byte| byte.into()).collect()
}

pub fn phrase(time: Range<usize>, text: impl AsRef<[u8]>) -> Vec<Token> {
    [vec![at(time.start)], bytes(text), vec![at(time.end)]].concat()
}

pub type Spoken = (u8, Range<usize>);

/// So many positions of a `background` level, with words in it.
pub fn recording(positions: usize, background: f32, words: &[Spoken]) -> Vec<f32> {
    let mut levels = vec![background; positions];
    words.iter().for_each(|(letter, time)| levels[time.clone()].fill(f32::from(*letter) / 256.0));
    levels.into_iter().flat_map(|level| [level, -level].repeat(POSITION / 2)).collect()
}

/// Gives the transcripts of some words, each with its weight. It is also shown the prompt.
type Scripts = Box<dyn Fn(&[Spoken], &[Token]) -> Vec<(Vec<Token>, f32)>>;

pub struct Scripted {
    scripts: Scripts,
    words: Vec<Spoken>,
    /// The logits of the languages and of there being no speech, right after the start.
    pub first_logits: Vec<(Token, f32)>,
    pub encoded: usize,
    /// The prompt of each attempt.
    pub prompts: Vec<Vec<Token>>,
}

impl Scripted {
    pub fn new(scripts: impl Fn(&[Spoken], &[Token]) -> Vec<(Vec<Token>, f32)> + 'static) -> Self {
        let words = Vec::new();
        let first_logits = vec![(START + 1, 0.0)];
        let prompts = Vec::new();
        Self { scripts: Box::new(scripts), words, first_logits, encoded: 0, prompts }
    }

    pub fn saying(tokens: Vec<Token>) -> Self {
        Self::new(move |_, _| vec![(tokens.clone(), 1.0)])
    }

    /// Writes up to `most` phrases of four words. It garbles a word that is cut, and its times are a little `late`.
    pub fn transcribing(most: usize, late: usize) -> Self {
        let letter = |(letter, time): &Spoken| [b' ', if time.len() == 20 { *letter } else { b'?' }];
        let line = move |words: &[Spoken]| {
            let time = words[0].1.start..(words[words.len() - 1].1.end + late).min(1500);
            phrase(time, Vec::from_iter(words.iter().flat_map(letter)))
        };
        Self::new(move |words, _| vec![(words.chunks(4).take(most).flat_map(line).collect(), 1.0)])
    }

    pub fn run(&mut self, mut session: Session, samples: &[f32]) -> Vec<Segment> {
        let mut audio = chunks(samples);
        let mut segments = Vec::new();
        while session.prepare(&mut audio).unwrap() {
            segments.extend(session.transcribe_window(self).unwrap());
        }
        segments
    }

    pub fn transcribe(&mut self, samples: &[f32], options: &TranscribeOptions) -> Vec<Segment> {
        self.run(Session::new(vocabulary().into(), options).unwrap(), samples)
    }
}

pub fn chunks(samples: &[f32]) -> impl Iterator<Item = Result<Vec<f32>, Infallible>> {
    samples.chunks(7001).map(|chunk| Ok(chunk.to_vec()))
}

impl SpeechModel for Scripted {
    fn encode(&mut self, samples: &[f32], _: &TranscriptionHandle) -> Result<Vec<f32>, Error> {
        self.encoded += 1;
        Ok(samples.iter().copied().step_by(POSITION).collect())
    }

    fn attend(&mut self, states: &[f32], _: bool) -> Result<(), Error> {
        let mut end = 0;
        let runs = states.chunk_by(|left, right| left == right).map(|run| {
            end += run.len();
            ((run[0] * 256.0) as u8, end - run.len()..end)
        });
        self.words = runs.filter(|(letter, _)| letter.is_ascii_alphabetic()).collect();
        Ok(())
    }

    fn predict(
        &mut self,
        prompt: &[Token],
        branches: &[&[Token]],
        process_logits: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        let scripts = (self.scripts)(&self.words, prompt);
        for (index, branch) in branches.iter().enumerate() {
            let mut logits = vec![-60.0_f32; at(1501) as usize];
            if prompt.last() == Some(&START) {
                self.first_logits.iter().for_each(|&(token, logit)| logits[token as usize] = logit);
            } else {
                if branch.is_empty() {
                    self.prompts.push(prompt.to_vec());
                }
                logits[END as usize] = -50.0;
                for (script, weight) in scripts.iter().filter(|(script, _)| script.starts_with(branch)) {
                    let logit = &mut logits[*script.get(branch.len()).unwrap_or(&END) as usize];
                    *logit = (logit.exp() + weight).ln();
                }
            }
            process_logits(index, &logits);
        }
        Ok(())
    }

    /// Each word is a space and a letter, and takes up the pause before it.
    fn align(&mut self, _: &[Token], count: usize, _: usize) -> Result<Vec<usize>, Error> {
        let starts = self.words.iter().flat_map(|(_, time)| [time.start, time.end]);
        Ok([0].into_iter().chain(starts).take(count).collect())
    }
}
