//! Whisper's tokens: text, then the end, the start, the languages, six special tokens, and a timestamp for each
//! position.

use std::{ops::Range, sync::Arc};

use ingle_models::SpeechSizes;
use ingle_text::{Token, Tokenizer};

use crate::{Error, Language, TranscribeOptions};

/// The size of the English-only models' vocabulary. The others have one more token of text, and large-v3 one more
/// language as well.
const ENGLISH_ONLY: usize = 51_864;
/// Where the English-only vocabulary's text tokens end.
const ENGLISH_END: usize = 50_256;
/// The special tokens between the languages and the timestamps.
const SPECIALS: usize = 6;

/// Characters that mark speakers, sounds and music in subtitles.
const NON_SPEECH: &str = "\"#()*+/:;<=>@[\\]^_`{|}~「」『』♩♪♫♬♭♮♯";

/// A model's tokens, and what its layout says about the model.
pub struct Vocabulary {
    pub tokenizer: Arc<Tokenizer>,
    /// Ends a window's tokens. All before it are text.
    pub end: Token,
    pub languages: usize,
    is_multilingual: bool,
    /// The encoder's positions in a window.
    pub positions: usize,
    /// The most tokens that the decoder takes.
    pub context: usize,
    /// Whether the model can be trusted with timestamps.
    pub has_timestamps: bool,
    /// Whether the model was trained to translate.
    pub translates: bool,
}

impl Vocabulary {
    /// Lays out the vocabulary of a model of these `sizes`. Gives `None` if its tokens cannot be Whisper's.
    pub fn new(tokenizer: Arc<Tokenizer>, sizes: &SpeechSizes) -> Option<Self> {
        let size = sizes.vocabulary;
        let positions = sizes.audio_positions;
        let context = sizes.text_positions;
        let decoder_layers = sizes.text_layers;
        let languages = if size > ENGLISH_ONLY + 1 { 100 } else { 99 };
        let special = 2 + languages + SPECIALS + positions + 1;
        let end = size.checked_sub(special)?.min(ENGLISH_END + usize::from(size != ENGLISH_ONLY));
        // The distilled models before large-v3 have two layers, and learned little of timestamps.
        let has_timestamps = decoder_layers != 2 || !(ENGLISH_ONLY..=ENGLISH_ONLY + 1).contains(&size);
        let is_multilingual = size != ENGLISH_ONLY;
        // Turbo and the distilled models cut large-v3's decoder to four layers or two, and then only transcribed.
        let translates = size != ENGLISH_ONLY + 2 || decoder_layers > 4;
        if !(1..=tokenizer.len()).contains(&end) {
            return None;
        }
        let end = end as Token;
        Some(Self { tokenizer, end, languages, is_multilingual, positions, context, has_timestamps, translates })
    }

    /// Whether the model knows more than English.
    pub fn is_multilingual(&self) -> bool {
        self.is_multilingual
    }

    /// The language that `options` name, unless it is to be detected. One that the model lacks is refused.
    pub fn check_language(&self, options: &TranscribeOptions) -> Result<Option<Language>, Error> {
        let name = options.language.as_deref().map(str::trim);
        let name = name.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("auto"));
        let known = |name: &str| {
            Language::named(name).filter(|language| language.0 < self.languages).ok_or_else(|| {
                let mut codes: Vec<_> = (0..self.languages).map(|index| Language(index).code()).collect();
                codes.sort_unstable();
                let codes = codes.join(", ");
                Error::Setting(format!("The language {name:?} is unknown. Choose auto, or one of these: {codes}."))
            })
        };
        let language = name.map(known).transpose()?;
        if self.is_multilingual() {
            Ok(language)
        } else if options.translate || language.is_some_and(|language| language != Language::ENGLISH) {
            let message = "This model knows only English. For another language, or to translate, take one without .en.";
            Err(Error::Setting(message.into()))
        } else {
            Ok(Some(Language::ENGLISH))
        }
    }

    pub fn start(&self) -> Token {
        self.end + 1
    }

    pub fn language(&self, language: Language) -> Token {
        self.start() + 1 + language.0 as Token
    }

    fn special(&self, index: usize) -> Token {
        self.language(Language(self.languages + index))
    }

    pub fn task(&self, translate: bool) -> Token {
        self.special(if translate { 0 } else { 1 })
    }

    /// Opens the text that came before a window.
    pub fn previous(&self) -> Token {
        self.special(3)
    }

    pub fn no_speech(&self) -> Token {
        self.special(4)
    }

    pub fn no_timestamps(&self) -> Token {
        self.special(5)
    }

    pub fn timestamps(&self) -> Range<usize> {
        let first = self.special(SPECIALS) as usize;
        first..first + self.positions + 1
    }

    /// The position that a token names, if it is a timestamp.
    pub fn time(&self, token: Token) -> Option<usize> {
        (token as usize).checked_sub(self.timestamps().start)
    }

    /// The tokens that open a note such as `[Music]` or a speaker's name, and that nobody says.
    pub fn non_speech_tokens(&self) -> Vec<Token> {
        let is_non_speech = |piece: &[u8]| match piece.strip_prefix(b" ").unwrap_or(piece) {
            // A dash or a quote may stand within a word. The two bytes begin each sign of music.
            b"-" | b"'" => piece[0] == b' ',
            b"--" | b"---" | b"-(" | b"-[" | b"('" | b"\xe2\x99" => true,
            b"" => false,
            rest => str::from_utf8(rest).is_ok_and(|text| text.chars().all(|sign| NON_SPEECH.contains(sign))),
        };
        (0..self.end).filter(|&token| is_non_speech(self.tokenizer.piece(token))).collect()
    }
}
