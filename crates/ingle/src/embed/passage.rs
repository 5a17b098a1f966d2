//! An input's tokens, truncated if that is asked for. The special tokens around a text always stay.

use ingle_engine::Passage;
use ingle_text::{EncodeOptions, RankPrompt, Tokenizer};

use super::{EmbedConfig, EmbedInput, EmbedOptions};

/// The special tokens that a tokenizer puts around a text.
pub struct SpecialTokens {
    pub prefix: Vec<u32>,
    pub suffix: Vec<u32>,
}

impl SpecialTokens {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        let encode = |text| tokenizer.encode(text, EncodeOptions { add_special: true, parse_special: false });
        let mut prefix = encode("");
        let before_text = prefix.iter().zip(encode("a")).take_while(|&(&alone, beside)| alone == beside).count();
        let suffix = prefix.split_off(before_text);
        Self { prefix, suffix }
    }
}

/// Makes the passages of one request.
pub struct PassageBuilder<'a> {
    tokenizer: &'a Tokenizer,
    rank_prompt: Option<&'a RankPrompt>,
    special: SpecialTokens,
    /// The most tokens in a passage.
    limit: usize,
    /// The most tokens in a pair's document.
    document_limit: usize,
    truncates_start: bool,
}

impl<'a> PassageBuilder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, embed_config: &'a EmbedConfig, options: &EmbedOptions) -> Self {
        Self {
            tokenizer,
            rank_prompt: embed_config.rank_prompt.as_ref(),
            special: SpecialTokens::of(tokenizer),
            limit: options.truncate_to.map_or(usize::MAX, |limit| limit.min(embed_config.context)),
            document_limit: options.truncate_document_to.unwrap_or(usize::MAX),
            truncates_start: options.truncate_start,
        }
    }

    pub fn passage(&self, input: &EmbedInput) -> Passage {
        let SpecialTokens { prefix, suffix } = &self.special;
        let tokens = match (*input, self.rank_prompt) {
            (EmbedInput::Text(text), _) => self.with_special(prefix, &self.encode_plain(text), suffix),
            (EmbedInput::Tokens(tokens), _) => {
                let (before, rest) = tokens.split_at(if tokens.starts_with(prefix) { prefix.len() } else { 0 });
                let (text, after) = rest.split_at(rest.strip_suffix(&suffix[..]).unwrap_or(rest).len());
                self.with_special(before, text, after)
            }
            (EmbedInput::Pair(query, document), Some(rank_prompt)) => {
                self.rank_prompt_tokens(rank_prompt, query, document)
            }
            (EmbedInput::Pair(query, document), None) => return self.pair(query, document),
        };
        Passage { tokens, second: 0 }
    }

    fn encode_plain(&self, text: &str) -> Vec<u32> {
        self.tokenizer.encode(text, EncodeOptions::default())
    }

    fn truncate<'t>(&self, tokens: &'t [u32], most: usize) -> &'t [u32] {
        let kept = most.min(tokens.len());
        if self.truncates_start { &tokens[tokens.len() - kept..] } else { &tokens[..kept] }
    }

    fn with_special(&self, before: &[u32], text: &[u32], after: &[u32]) -> Vec<u32> {
        [before, self.truncate(text, self.limit.saturating_sub(before.len() + after.len())), after].concat()
    }

    /// The query and the document within `budget` tokens, by the `longest_first` truncation of `transformers`.
    fn truncate_pair<'t>(&self, query: &'t [u32], document: &'t [u32], budget: usize) -> (&'t [u32], &'t [u32]) {
        let document = self.truncate(document, self.document_limit);
        if query.len() <= document.len() {
            let query = self.truncate(query, budget / 2);
            (query, self.truncate(document, budget - query.len()))
        } else {
            let document = self.truncate(document, budget / 2);
            (self.truncate(query, budget - document.len()), document)
        }
    }

    fn pair(&self, query: &str, document: &str) -> Passage {
        let SpecialTokens { prefix, suffix } = &self.special;
        let [first_special, second_special] = self.tokenizer.encode_pair("", "");
        let separator = second_special.strip_suffix(&suffix[..]).unwrap_or(&second_special);
        let budget = self.limit.saturating_sub(first_special.len() + second_special.len());
        let query = self.encode_plain(query);
        let document = self.encode_plain(document);
        let (query, document) = self.truncate_pair(&query, &document, budget);
        let tokens = [prefix, query, suffix, separator, document, suffix].concat();
        Passage { tokens, second: second_special.len() + document.len() }
    }

    /// A pair within a decoder's reranking prompt. The prompt is tokenized as one text, so the pair is truncated as
    /// text, and again until that fits.
    fn rank_prompt_tokens(&self, rank_prompt: &RankPrompt, query: &str, document: &str) -> Vec<u32> {
        let mut tokens = rank_prompt.encode(self.tokenizer, query, document);
        if tokens.len() <= self.limit && self.document_limit == usize::MAX {
            return tokens;
        }
        let query = self.encode_plain(query);
        let document = self.encode_plain(document);
        let mut budget = self.limit.saturating_sub(rank_prompt.encode(self.tokenizer, "", "").len());
        loop {
            let (query, document) = self.truncate_pair(&query, &document, budget);
            tokens =
                rank_prompt.encode(self.tokenizer, &self.tokenizer.decode(query), &self.tokenizer.decode(document));
            if tokens.len() <= self.limit || budget == 0 {
                return tokens;
            }
            budget = budget.saturating_sub(tokens.len() - self.limit);
        }
    }

    /// The rest of an error's sentence, if the limit leaves no token for the text of `input`.
    pub fn truncation_error(&self, input: &EmbedInput) -> Option<String> {
        if self.limit == usize::MAX {
            return None;
        }
        let (empty, texts) = match input {
            EmbedInput::Pair(..) => (EmbedInput::Pair("", ""), 2),
            _ => (EmbedInput::Text(""), 1),
        };
        let least = self.passage(&empty).tokens.len() + texts;
        if self.limit >= least {
            return None;
        }
        Some(format!("cannot be cut to {} tokens. Allow at least {least}.", self.limit))
    }
}
