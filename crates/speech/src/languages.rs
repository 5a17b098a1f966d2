//! The languages that Whisper knows.

use std::fmt;

/// Each code and English name, in the order of their tokens. Models before large-v3 lack the last.
#[rustfmt::skip]
const LANGUAGES: [(&str, &str); 100] = [
    ("en", "english"), ("zh", "chinese"), ("de", "german"), ("es", "spanish"), ("ru", "russian"), ("ko", "korean"),
    ("fr", "french"), ("ja", "japanese"), ("pt", "portuguese"), ("tr", "turkish"), ("pl", "polish"), ("ca", "catalan"),
    ("nl", "dutch"), ("ar", "arabic"), ("sv", "swedish"), ("it", "italian"), ("id", "indonesian"), ("hi", "hindi"),
    ("fi", "finnish"), ("vi", "vietnamese"), ("he", "hebrew"), ("uk", "ukrainian"), ("el", "greek"), ("ms", "malay"),
    ("cs", "czech"), ("ro", "romanian"), ("da", "danish"), ("hu", "hungarian"), ("ta", "tamil"), ("no", "norwegian"),
    ("th", "thai"), ("ur", "urdu"), ("hr", "croatian"), ("bg", "bulgarian"), ("lt", "lithuanian"), ("la", "latin"),
    ("mi", "maori"), ("ml", "malayalam"), ("cy", "welsh"), ("sk", "slovak"), ("te", "telugu"), ("fa", "persian"),
    ("lv", "latvian"), ("bn", "bengali"), ("sr", "serbian"), ("az", "azerbaijani"), ("sl", "slovenian"),
    ("kn", "kannada"), ("et", "estonian"), ("mk", "macedonian"), ("br", "breton"), ("eu", "basque"),
    ("is", "icelandic"), ("hy", "armenian"), ("ne", "nepali"), ("mn", "mongolian"), ("bs", "bosnian"), ("kk", "kazakh"),
    ("sq", "albanian"), ("sw", "swahili"), ("gl", "galician"), ("mr", "marathi"), ("pa", "punjabi"), ("si", "sinhala"),
    ("km", "khmer"), ("sn", "shona"), ("yo", "yoruba"), ("so", "somali"), ("af", "afrikaans"), ("oc", "occitan"),
    ("ka", "georgian"), ("be", "belarusian"), ("tg", "tajik"), ("sd", "sindhi"), ("gu", "gujarati"), ("am", "amharic"),
    ("yi", "yiddish"), ("lo", "lao"), ("uz", "uzbek"), ("fo", "faroese"), ("ht", "haitian creole"), ("ps", "pashto"),
    ("tk", "turkmen"), ("nn", "nynorsk"), ("mt", "maltese"), ("sa", "sanskrit"), ("lb", "luxembourgish"),
    ("my", "myanmar"), ("bo", "tibetan"), ("tl", "tagalog"), ("mg", "malagasy"), ("as", "assamese"), ("tt", "tatar"),
    ("haw", "hawaiian"), ("ln", "lingala"), ("ha", "hausa"), ("ba", "bashkir"), ("jw", "javanese"), ("su", "sundanese"),
    ("yue", "cantonese"),
];

/// Other names and codes in use, with Whisper's code.
#[rustfmt::skip]
const ALIASES: [(&str, &str); 16] = [
    ("burmese", "my"), ("castilian", "es"), ("fil", "tl"), ("filipino", "tl"), ("flemish", "nl"), ("haitian", "ht"),
    ("jv", "jw"), ("letzeburgesch", "lb"), ("mandarin", "zh"), ("moldavian", "ro"), ("moldovan", "ro"), ("nb", "no"),
    ("panjabi", "pa"), ("pushto", "ps"), ("sinhalese", "si"), ("valencian", "ca"),
];

/// A language that Whisper knows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Language(pub(crate) usize);

impl Language {
    pub(crate) const ENGLISH: Self = Self(0);

    /// Takes a code, a locale such as `pt-BR`, or an English name, in any case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let name = name.split(['-', '_']).next()?;
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, code)| code);
        LANGUAGES.iter().position(|&(code, english)| code == name || english == name).map(Self)
    }

    /// The language's code, such as `de`.
    pub fn code(self) -> &'static str {
        LANGUAGES[self.0].0
    }

    /// The language's English name, such as `german`.
    pub fn name(self) -> &'static str {
        LANGUAGES[self.0].1
    }

    /// Whether it is written with spaces between words.
    pub(crate) fn has_spaces(self) -> bool {
        !matches!(self.code(), "zh" | "ja" | "th" | "lo" | "my" | "km" | "bo" | "yue")
    }
}

impl fmt::Debug for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.code())
    }
}
