//! What can be wrong with a model.

mod nearest;

use std::path::PathBuf;

pub(crate) use nearest::nearest;

/// Why a model cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read, or is not sound GGUF.
    #[error(transparent)]
    File(#[from] ingle_gguf::Error),
    /// The contents do not make a model.
    #[error("{}: {cause}", path.display())]
    Model {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: ModelError,
    },
}

/// What is wrong with a model's contents. An [`Error`] adds the path.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ModelError {
    #[error("the architecture \"{name}\" is not supported, and the nearest name that ingle runs is \"{nearest}\".")]
    UnknownArchitecture { name: String, nearest: &'static str },
    #[error("{0} is not supported, and the model would give wrong results without it.")]
    Unsupported(String),
    #[error("{key} is {value}, but must be {expected}.")]
    BadValue { key: String, value: String, expected: String },
    #[error("the tensor {0} is missing. The model is incomplete: download or convert it again.")]
    MissingTensor(String),
    #[error("the tensor {name} has the shape {found:?}, but the model's settings call for {expected:?}.")]
    MisshapenTensor { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("the tensor {name} has the type {kind}, which is not supported. Use a model in BF16, F16 or F32.")]
    TensorType { name: String, kind: String },
    #[error("it has learned {positions} positions, too few for a context of {wanted}. Ask for {positions} or fewer.")]
    TooFewPositions { positions: usize, wanted: usize },
    #[error("there is no memory left to unpack {0}. Use a GGUF file of this model, which needs no unpacking.")]
    NoMemoryToUnpack(String),
    #[error("an adapter that changes {0} is not supported, as that matrix runs rearranged. Merge it into the model.")]
    Rearranged(String),
    #[error("it is a speech model, which turns recordings into text. Use it with `ingle transcribe`.")]
    IsSpeech,
    #[error("it is a {0} model, which cannot transcribe speech. Name a Whisper, such as openai/whisper-base.")]
    NotSpeech(String),
    #[error("it holds a vocabulary but no weights, so it can tokenize and nothing else.")]
    NoWeights,
    #[error("it is an encoder, which embeds or ranks texts and cannot generate any. Use it with `ingle embed`.")]
    IsEncoder,
    #[error("it embeds or ranks texts, and has no output layer to generate any with. Use it with `ingle embed`.")]
    NoLogits,
    #[error(
        "its classifier lacks the pooler, cls.weight, and would give wrong scores. Convert its safetensors with ingle."
    )]
    NoPooler,
    #[error("this folder has no {0}. Name a GGUF file, or a folder with config.json and safetensors weights.")]
    NotInFolder(&'static str),
    #[error("the shard {0} is missing. Download it into the same folder as the others.")]
    MissingShard(String),
    #[error("it is {0}. Download it again.")]
    Damaged(String),
    #[error("it is a LoRA adapter, not a model. Name its base model, and give this with --lora.")]
    IsAdapter,
    #[error("it is not a LoRA adapter: {0}. Name an adapter's GGUF file, or a folder that PEFT saved.")]
    NotAdapter(&'static str),
    #[error("this folder has no adapter_model.safetensors. Download it, or have PEFT save the adapter in that form.")]
    NoAdapterWeights,
    #[error("this adapter is for another model: {0}. Use it with the model that it was trained on.")]
    OtherModel(String),
    #[error("it is an image projector, not a model. Name its text model, and give this with --mmproj.")]
    IsProjector,
    #[error("it is an MTP head, which drafts for a model. Name that model, and give this with --model-draft.")]
    IsMtpHead,
    #[error("this MTP head is for another model: {0}. Use the model's own.")]
    OtherHead(String),
    #[error("it is a {0} model, not an image projector. Name the file with mmproj in its name.")]
    NotProjector(String),
    #[error("the projector type \"{name}\" is not supported, and the nearest name that ingle runs is \"{nearest}\".")]
    UnknownProjector { name: String, nearest: &'static str },
    #[error("the model type \"{0}\" has no image encoder that is supported. Use one that has, such as Qwen3-VL.")]
    NoTower(String),
    #[error("this folder has no preprocessor_config.json, which says how to prepare images. Download it too.")]
    NoProcessor,
    #[error("the projector {} is for another model: {reason}. Use this model's own.", path.display())]
    OtherProjector { path: PathBuf, reason: String },
    #[error(transparent)]
    Metadata(#[from] ingle_gguf::Error),
}

impl ModelError {
    pub(crate) fn at(self, path: impl Into<PathBuf>) -> Error {
        Error::Model { path: path.into(), cause: self }
    }

    pub(crate) fn bad_value(key: impl ToString, value: impl ToString, expected: impl ToString) -> Self {
        Self::BadValue { key: key.to_string(), value: value.to_string(), expected: expected.to_string() }
    }
}
