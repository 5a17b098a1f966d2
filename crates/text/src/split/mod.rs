//! Pre-tokenizers, which cut text into the words that BPE merges within, under the names that GGUF gives them.

mod classes;
mod expression;
mod pattern;
mod thousands;
mod unnamed;

use Pattern::*;
pub use classes::is_any_punctuation;
use expression::*;
pub use expression::{KIMI_K2, ONE_PUNCTUATION};
pub use pattern::Pattern;
pub use thousands::Thousands;
pub use unnamed::recognize;

pub struct PreTokenizer {
    /// The pre-tokenizer's names in GGUF. Conversion writes the first.
    pub names: &'static [&'static str],
    /// The splitting patterns, each of which cuts the pieces that the one before left.
    patterns: &'static [Pattern],
    /// Whether a word that is a token is taken whole.
    pub ignore_merges: bool,
    /// Whether a text starts with BOS where the file does not say.
    pub add_bos: bool,
}

const fn merging(names: &'static [&'static str], patterns: &'static [Pattern]) -> PreTokenizer {
    PreTokenizer { names, patterns, ignore_merges: false, add_bos: false }
}

const fn whole_words(names: &'static [&'static str], patterns: &'static [Pattern]) -> PreTokenizer {
    PreTokenizer { names, patterns, ignore_merges: true, add_bos: false }
}

#[rustfmt::skip]
static PRE_TOKENIZERS: &[PreTokenizer] = &[
    whole_words(&[
        "llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano",
    ], &[Llama3]).with_bos(),
    whole_words(&["tekken", "pixtral"], &[Tekken]).with_bos(),
    whole_words(&["glm4", "glm5"], &[Llama3]),
    merging(&["dbrx", "smaug-bpe", "chatglm-bpe"], &[Llama3]),
    merging(&["gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"], &[O200k]),
    whole_words(&["granite-embed-multi-97m"], &[O200k]),
    merging(&["qwen35"], &[Qwen35]),
    merging(&["bloom", "poro-chat", "gpt3-finnish"], &[Bloom]),
    merging(&[
        "qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "grok-2", "kormo", "solar-open", "f2llmv2",
        "openpangu", "bailingmoe", "bailingmoe2", "llada-moe",
    ], &[Qwen2]),
    merging(&[
        "gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "trillion", "granite-docling", "exaone4", "a.x-4.0",
        "mellum", "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de",
        "jina-v2-code",
    ], &[Gpt2]),
    merging(&[
        "smollm", "starcoder", "refact", "command-r", "cohere2_moe", "codeshell", "exaone", "minerva-7b", "mellum2",
    ], &[Digit, Gpt2]),
    merging(&["falcon"], &[Punctuation, Gpt2, ThreeAsciiDigits]),
    merging(&["default"], &[PunctuationButBacktick, Gpt2, Digits, ThreeAsciiDigits]),
    merging(&["deepseek-coder"], &[Newline, SpacedLetters, SpacedPunctuation, Asian, Digit]),
    merging(&["deepseek-llm"], &[Newline, DeepSeekLetters, DeepSeekPunctuation, TrailingSpace, Asian, Digit]),
    merging(&["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"], &[UpToThreeDigits, HanAndKana, DeepSeek3]),
    merging(&["spark2_5"], &[UpToThreeDigits, HanAndKana, Regex(&SPARK), Digit]),
    whole_words(&["kimi-k2"], &[Regex(&KIMI_K2)]),
    merging(&["seed-coder"], &[Regex(&SEED_CODER)]),
    merging(&["exaone-moe"], &[Regex(&EXAONE_MOE)]),
    merging(&["k2-horizon"], &[Regex(&K2_HORIZON)]),
    merging(&["ufakzeka"], &[Regex(&UFAKZEKA)]),
    merging(&["laguna"], &[Regex(&LINES), Qwen2]),
    whole_words(&["minicpm5"], &[UpToThreeDigits, Regex(&MINICPM5)]),
    whole_words(&["youtu"], &[Regex(&YOUTU_SCRIPTS), Regex(&YOUTU_WORDS)]),
    merging(&["viking"], &[Bloom, Digit]),
    merging(&["jais-2"], &[Llama3, SpacesByPowersOfTwo]),
    merging(&["tiny_aya", "cohere2moe"], &[Numbers(Thousands::AtWordEnd), O200k]),
    merging(&["superbpe"], &[Digits, Numbers(Thousands::BeforeThrees)]),
    merging(&["afmoe"], &[Digits, Numbers(Thousands::Isolated), Regex(&AFMOE_SCRIPTS), DeepSeek3]),
    merging(&["chameleon"], &[
        Regex(&CHAMELEON_SENTINEL), Regex(&CHAMELEON_IMAGE), Regex(&CHAMELEON_INDENT), Digit, Regex(&ONE_PUNCTUATION),
        Gpt2,
    ]).with_bos(),
];

impl PreTokenizer {
    const fn with_bos(self) -> Self {
        Self { add_bos: true, ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        PRE_TOKENIZERS.iter().find(|pre| pre.names.contains(&name))
    }

    /// The pre-tokenizer with these `patterns`, preferring one that also agrees on `ignore_merges`.
    pub fn made_of(patterns: &[Pattern], ignore_merges: bool) -> Option<&'static Self> {
        // Conversion does not write a name that few versions of llama.cpp know where an older one will do.
        let candidates = PRE_TOKENIZERS.iter().filter(|pre| pre.names[0] != "granite-embed-multi-97m");
        candidates.filter(|pre| pre.patterns == patterns).min_by_key(|pre| pre.ignore_merges != ignore_merges)
    }

    /// Calls `word` with each word in turn. Together they are the whole text.
    pub fn split(&self, text: &str, word: &mut impl FnMut(&str)) {
        split(self.patterns, text, word);
    }
}

/// The patterns that do what tokenizer.json's `regex` does, if that is known.
pub fn from_regex(regex: &str) -> Option<Vec<Pattern>> {
    // Line ends are written both as escapes and as themselves.
    let regex = regex.replace('\r', r"\r").replace('\n', r"\n");
    let mut all = PRE_TOKENIZERS.iter().flat_map(|pre| pre.patterns);
    match all.find(|pattern| matches!(pattern, Regex(expression) if expression.source == regex)) {
        Some(&pattern) => Some(vec![pattern]),
        None => Pattern::hand_written(&regex),
    }
}

fn split(patterns: &[Pattern], text: &str, word: &mut impl FnMut(&str)) {
    let Some((pattern, later)) = patterns.split_first() else { return word(text) };
    let mut start = 0;
    let mut cut = |end: usize| {
        if end > start {
            split(later, &text[start..end], word);
            start = end;
        }
    };
    pattern.cut(text, &mut cut);
    cut(text.len());
}

#[test]
fn every_pre_tokenizer_splits_long_repeats_whole() {
    for pre in PRE_TOKENIZERS {
        for repeated in [" ", "\n ", "7", "A", "a ", "中"] {
            let text = repeated.repeat(10_000) + "x";
            let mut joined = String::new();
            pre.split(&text, &mut |word| joined += word);
            assert!(joined == text, "{} on {repeated:?}", pre.names[0]);
        }
    }
}
