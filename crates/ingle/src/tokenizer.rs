//! A model's tokenizer, with or without the model.

use std::{path::Path, sync::Arc};

use ingle_models::Source;
use ingle_text::EncodeOptions;

use crate::{Error, Progress, locate::locate_tokenizer};

/// Turns text into a model's tokens and back.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// let tokenizer = ingle::Tokenizer::load("chat.gguf", &|_| {})?;
/// let tokens = tokenizer.encode("Hello<|im_end|>", false, true);
/// assert_eq!(tokens.last().copied(), tokenizer.eos());
/// assert_eq!(tokenizer.decode(&tokens), "Hello<|im_end|>");
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer(pub(crate) Arc<ingle_text::Tokenizer>);

impl Tokenizer {
    /// Loads only the tokenizer of anything that [`locate`](crate::locate) takes, whatever its architecture.
    pub fn load(name: impl AsRef<Path>, progress: &dyn Fn(Progress)) -> Result<Self, Error> {
        let path = locate_tokenizer(name.as_ref(), progress)?;
        if path.is_dir() {
            return ingle_text::Tokenizer::from_folder(&path).map(Arc::new).map(Self).map_err(Error::new);
        }
        Self::of(&Source::open(&path).map_err(Error::new)?)
    }

    pub(crate) fn of(source: &Source) -> Result<Self, Error> {
        // A folder's source has its tokenizer's keys only if one of them is overridden.
        let tokenizer = if source.path.is_dir() && source.metadata.get("tokenizer.ggml.tokens").is_some() {
            ingle_text::Tokenizer::from_gguf(&source.metadata)
        } else {
            ingle_text::Tokenizer::of_model(&source.path, &source.metadata)
        };
        tokenizer.map(Arc::new).map(Self).map_err(Error::new)
    }

    /// The tokens of `text`.
    ///
    /// With `add_special`, the tokens that the model expects around a text are added, such as BOS.
    /// With `parse_special`, a control token's name in the text becomes that token.
    pub fn encode(&self, text: &str, add_special: bool, parse_special: bool) -> Vec<u32> {
        self.0.encode(text, EncodeOptions { add_special, parse_special })
    }

    /// The text that `tokens` stand for, with the names of control tokens. An unknown token has none.
    pub fn decode(&self, tokens: &[u32]) -> String {
        self.0.decode(tokens)
    }

    /// The BOS token, which opens a text, if the model has one.
    pub fn bos(&self) -> Option<u32> {
        self.0.bos()
    }

    /// The EOS token, which closes a text, if the model has one.
    pub fn eos(&self) -> Option<u32> {
        self.0.eos()
    }

    /// How many tokens there are. Their ids count from 0.
    pub fn vocabulary_size(&self) -> usize {
        self.0.len()
    }

    /// Whether a model ends its turn or its text with this token.
    pub fn ends_generation(&self, token: u32) -> bool {
        self.0.ends_generation(token)
    }

    /// The bytes of one token, which need not be whole characters.
    pub fn piece(&self, token: u32) -> &[u8] {
        self.0.piece(token)
    }
}
