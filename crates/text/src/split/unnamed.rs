//! Recognizes the pre-tokenizer of a file that names none, as those written before May 2024 do, by its vocabulary.

/// A well-known vocabulary. Fine-tuning adds and renames special tokens, but leaves ordinary ones where they are.
struct Known {
    pre: &'static str,
    /// The id of `Hello`.
    hello: usize,
    /// The id of ` world`.
    world: usize,
    least_tokens: usize,
}

const fn known(pre: &'static str, hello: usize, world: usize) -> Known {
    Known { pre, hello, world, least_tokens: 0 }
}

const KNOWN: &[Known] = &[
    // Llama 3 adds 28,000 tokens to OpenAI's cl100k, which the next has as it is.
    Known { least_tokens: 128_000, ..known("llama-bpe", 9906, 1917) },
    known("dbrx", 9906, 1917),
    known("qwen2", 9707, 1879),
    known("gpt-2", 15496, 995),
    // GPT-NeoX's vocabulary.
    known("mpt", 12092, 1533),
    known("falcon", 9856, 1079),
    known("bloom", 59414, 8876),
    known("starcoder", 8302, 5810),
    // The first StarCoder's vocabulary, which is also Granite's.
    known("refact", 8279, 5788),
    known("smollm", 19556, 905),
    known("command-r", 28339, 3845),
    known("deepseek-coder", 17535, 1835),
    known("deepseek-llm", 17464, 1843),
];

/// The name of the pre-tokenizer that goes with the byte-level vocabulary `texts`, if that is well known.
pub fn recognize(texts: &[String]) -> Option<&'static str> {
    let has = |id: usize, text: &str| texts.get(id).is_some_and(|own| own == text);
    let fits =
        |known: &&Known| texts.len() >= known.least_tokens && has(known.hello, "Hello") && has(known.world, "Ġworld");
    KNOWN.iter().find(fits).map(|known| known.pre)
}
