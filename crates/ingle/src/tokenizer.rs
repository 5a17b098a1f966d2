//! A model's tokenizer, with or without the model.

use std::{path::Path, sync::Arc};

use ingle_models::Source;
use ingle_text::EncodeOptions;

use crate::{Error, Progress, locate::locate_tokenizer};

/// Turns text into a model's tokens and back.
#[derive(Clone)]
pub struct Tokenizer(pub(crate) Arc<ingle_text::Tokenizer>);

impl Tokenizer {
    /// Loads only the tokenizer of anything that [`locate`](crate::locate) takes, whatever its architecture.
    pub fn load(name: impl AsRef<Path>, progress: &dyn Fn(Progress)) -> Result<Self, Error> {
        let path = locate_tokenizer(name.as_ref(), progress)?;
        if path.is_dir() { Self::of_folder(&path) } else { Self::of(&Source::open(&path).map_err(Error::new)?) }
    }

    pub(crate) fn of(source: &Source) -> Result<Self, Error> {
        if source.path.is_dir() {
            return Self::of_folder(&source.path);
        }
        let tokenizer = ingle_text::Tokenizer::from_gguf(&source.metadata);
        Ok(Self(Arc::new(tokenizer.map_err(|error| Error::new(format!("{}: {error}", source.path.display())))?)))
    }

    fn of_folder(folder: &Path) -> Result<Self, Error> {
        Ok(Self(Arc::new(ingle_text::Tokenizer::from_folder(folder).map_err(Error::new)?)))
    }

    /// With `add_special`, the tokens that the model expects around a text are added, such as BOS.
    /// With `parse_special`, a control token's name in the text becomes that token.
    pub fn encode(&self, text: &str, add_special: bool, parse_special: bool) -> Vec<u32> {
        self.0.encode(text, EncodeOptions { add_special, parse_special })
    }

    /// The text that `tokens` stand for.
    pub fn decode(&self, tokens: &[u32]) -> String {
        self.0.decode(tokens)
    }

    /// The token that opens a text, if the model has one.
    pub fn bos(&self) -> Option<u32> {
        self.0.bos()
    }

    /// The token that closes a text, if the model has one.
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
