//! An input's tokens, cut to a length if that is asked for. The special tokens around a text always stay.

use ingle_engine::Passage;
use ingle_text::{EncodeOptions, RankPrompt, Tokenizer};

use super::{EmbedInput, EmbedOptions, Shape};

/// The special tokens that a tokenizer puts around a text.
pub struct Frame {
    pub opening: Vec<u32>,
    pub closing: Vec<u32>,
}

impl Frame {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        let framed = |text| tokenizer.encode(text, EncodeOptions { add_special: true, parse_special: false });
        let mut opening = framed("");
        let before_text = opening.iter().zip(framed("a")).take_while(|&(&alone, beside)| alone == beside).count();
        let closing = opening.split_off(before_text);
        Self { opening, closing }
    }
}

/// Makes the passages of one request.
pub struct Encoder<'a> {
    tokenizer: &'a Tokenizer,
    question: Option<&'a RankPrompt>,
    frame: Frame,
    /// The most tokens in a passage, and in a pair's document.
    limit: usize,
    document_limit: usize,
    cuts_start: bool,
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, shape: &'a Shape, options: &EmbedOptions) -> Self {
        Self {
            tokenizer,
            question: shape.question.as_ref(),
            frame: Frame::of(tokenizer),
            limit: options.truncate_to.map_or(usize::MAX, |limit| limit.min(shape.context)),
            document_limit: options.truncate_document_to.unwrap_or(usize::MAX),
            cuts_start: options.truncate_start,
        }
    }

    pub fn passage(&self, input: &EmbedInput) -> Passage {
        let Frame { opening, closing } = &self.frame;
        let tokens = match (*input, self.question) {
            (EmbedInput::Text(text), _) => self.framed(opening, &self.bare(text), closing),
            (EmbedInput::Tokens(tokens), _) => {
                let (before, rest) = tokens.split_at(if tokens.starts_with(opening) { opening.len() } else { 0 });
                let (text, after) = rest.split_at(rest.strip_suffix(&closing[..]).unwrap_or(rest).len());
                self.framed(before, text, after)
            }
            (EmbedInput::Pair(query, document), Some(question)) => self.asked(question, query, document),
            (EmbedInput::Pair(query, document), None) => return self.pair(query, document),
        };
        Passage { tokens, second: 0 }
    }

    fn bare(&self, text: &str) -> Vec<u32> {
        self.tokenizer.encode(text, EncodeOptions::default())
    }

    fn cut<'t>(&self, tokens: &'t [u32], most: usize) -> &'t [u32] {
        let kept = most.min(tokens.len());
        if self.cuts_start { &tokens[tokens.len() - kept..] } else { &tokens[..kept] }
    }

    fn framed(&self, before: &[u32], text: &[u32], after: &[u32]) -> Vec<u32> {
        [before, self.cut(text, self.limit.saturating_sub(before.len() + after.len())), after].concat()
    }

    /// Cuts the longer of the two first, as `transformers` does, until both fit in `budget` tokens.
    fn cut_pair<'t>(&self, query: &'t [u32], document: &'t [u32], budget: usize) -> [&'t [u32]; 2] {
        let document = self.cut(document, self.document_limit);
        if query.len() <= document.len() {
            let query = self.cut(query, budget / 2);
            [query, self.cut(document, budget - query.len())]
        } else {
            let document = self.cut(document, budget / 2);
            [self.cut(query, budget - document.len()), document]
        }
    }

    fn pair(&self, query: &str, document: &str) -> Passage {
        let Frame { opening, closing } = &self.frame;
        let [first_frame, second_frame] = self.tokenizer.encode_pair("", "");
        let reopening = second_frame.strip_suffix(&closing[..]).unwrap_or(&second_frame);
        let budget = self.limit.saturating_sub(first_frame.len() + second_frame.len());
        let whole = [query, document].map(|text| self.bare(text));
        let [query, document] = self.cut_pair(&whole[0], &whole[1], budget);
        let tokens = [opening, query, closing, reopening, document, closing].concat();
        Passage { tokens, second: second_frame.len() + document.len() }
    }

    /// The prompt is tokenized as one text, so the pair is cut as text, and cut again until that fits.
    fn asked(&self, question: &RankPrompt, query: &str, document: &str) -> Vec<u32> {
        let mut tokens = question.encode(self.tokenizer, query, document);
        if tokens.len() <= self.limit && self.document_limit == usize::MAX {
            return tokens;
        }
        let whole = [query, document].map(|text| self.bare(text));
        let mut budget = self.limit.saturating_sub(question.encode(self.tokenizer, "", "").len());
        loop {
            let [query, document] = self.cut_pair(&whole[0], &whole[1], budget).map(|kept| self.tokenizer.decode(kept));
            tokens = question.encode(self.tokenizer, &query, &document);
            if tokens.len() <= self.limit || budget == 0 {
                return tokens;
            }
            budget = budget.saturating_sub(tokens.len() - self.limit);
        }
    }

    /// Says so if the limit leaves no token for the text of `input`.
    pub fn fault(&self, input: &EmbedInput) -> Option<String> {
        if self.limit == usize::MAX {
            return None;
        }
        let (empty, texts) = match input {
            EmbedInput::Pair(..) => (EmbedInput::Pair("", ""), 2),
            _ => (EmbedInput::Text(""), 1),
        };
        let least = self.passage(&empty).tokens.len() + texts;
        (self.limit < least).then(|| format!("cannot be cut to {} tokens. Allow at least {least}.", self.limit))
    }
}
