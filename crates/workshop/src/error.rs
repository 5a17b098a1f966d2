//! What can go wrong in the workshop.

use std::path::PathBuf;

use ingle_quant::Format;

use crate::{importance, quantize::Mix};

const COLLECT: &str =
    "Make one with `ingle imatrix`, and give it to `ingle quantize` or `ingle convert` with --imatrix.";

/// Why a job could not be done.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] ingle_models::Error),
    #[error(transparent)]
    Text(#[from] ingle_text::Error),
    #[error(transparent)]
    File(#[from] ingle_gguf::Error),
    #[error(transparent)]
    Device(#[from] ingle_graph::Error),
    #[error("{}: {cause}", path.display())]
    Importance { path: PathBuf, cause: importance::ImportanceError },
    #[error("This model has {positions} positions, and cannot take {tokens} tokens at once. Give it fewer.")]
    PastPositions { tokens: usize, positions: usize },
    #[error("A thread could not be started: {0}. Try fewer threads.")]
    Spawn(std::io::Error),
    #[error("The output {} is the same file as the input {}, which would be lost. Choose another output.", output.display(), input.display())]
    OutputIsInput { output: PathBuf, input: PathBuf },
    #[error("{} is a download in a shared cache, where an edit would be lost. Write a copy with -o.", .0.display())]
    InCache(PathBuf),

    #[error("\"{0}\" is not a known type. The types are {names}.", names = Mix::names())]
    UnknownMix(String),
    #[error("\"{pattern}\" is not a regular expression: {cause}.")]
    BadPattern { pattern: String, cause: regex_lite::Error },
    #[error("{0} gives nonsense without an importance matrix. {COLLECT}")]
    NeedsImportance(&'static str),
    #[error(
        "The importance matrix has nothing for {tensor}, and {format} gives nonsense without it. Collect it from more text, or choose a larger type with --tensor-type."
    )]
    TensorNeedsImportance { tensor: String, format: Format },
    #[error("{}: the tensor {tensor} is already {format}, and quantizing twice loses quality. Start from the original weights, or add --allow-requantize.", path.display())]
    Requantize { path: PathBuf, tensor: String, format: Format },
    #[error("{}: the tensor {tensor} holds NaN or infinite values. The model is damaged: download or convert it again.", path.display())]
    NotFinite { path: PathBuf, tensor: String },
    #[error("{}: the tensor {tensor} holds {value:e}, and {format} reaches only {limit:e}. Choose BF16 or F32, for that tensor with --tensor-type or for all.", path.display())]
    OutOfRange { path: PathBuf, tensor: String, value: f32, format: Format, limit: f32 },
    #[error("The writing of {} was cancelled.", .0.display())]
    Cancelled(PathBuf),
    #[error("{}: it has no weights to quantize. Name a model.", .0.display())]
    NothingToQuantize(PathBuf),

    #[error("The text has {tokens} tokens, and one chunk takes {size}. Give a longer text, or a smaller -c.")]
    ShortText { tokens: usize, size: usize },
    #[error("A chunk of {0} tokens is too short. Choose at least {min}.", min = crate::subject::MIN_CHUNK)]
    ShortChunk(usize),
    #[error("The prompt has {tokens} tokens, but a trace takes from 1 to {most}.")]
    TraceLength { tokens: usize, most: usize },
    #[error("{}: the text has token {token}, but the weights know only {vocabulary} tokens. Download or convert the model again.", path.display())]
    UnknownToken { path: PathBuf, token: u32, vocabulary: usize },
    #[error("{}: the model computed NaN or infinite values for {what}. Look for damaged weights with `ingle gguf check`.", path.display())]
    Diverged { path: PathBuf, what: String },
    #[error("{} and {} have different vocabularies. Compare two forms of the same model.", model.display(), base.display())]
    OtherVocabulary { model: PathBuf, base: PathBuf },
    #[error("{}: {problem}. Save it again with `ingle perplexity BASE -f TEXT --kl-divergence-base FILE`.", path.display())]
    SavedLogits { path: PathBuf, problem: String },

    #[error("\"{0}\" is not a known shape. The shapes are {names}.", names = crate::bench::Shape::names())]
    UnknownShape(String),
    #[error("{shape} as {mix} needs {:.1} GB of memory, but {:.1} GB is free. Choose a smaller shape or type.", *needed as f64 / 1e9, *free as f64 / 1e9)]
    ShapeTooLarge { shape: &'static str, mix: &'static str, needed: u64, free: u64 },

    #[error("{}: there is no key \"{key}\". `ingle gguf show` lists the keys.", path.display())]
    NoSuchKey { path: PathBuf, key: String },
    #[error("{0} ties shards together, and cannot be changed. Use `ingle gguf split` or `ingle gguf merge`.")]
    ShardKey(String),
    #[error("\"{0}\" is not a type of value. The types are {names}, and arrays such as [string].", names = crate::files::TYPES.join(", "))]
    UnknownValueType(String),
    #[error("\"{text}\" is not a value of type {kind}. Change the value, or choose another type with --type.")]
    BadValue { text: String, kind: String },
}
