//! Finds where free text ends and a lazy grammar begins. Grammars and parsers share it, so they agree on the byte.

use super::CallForm;
use super::code::CodeTracker;

/// The places at which a lazy grammar begins.
#[derive(Clone, Debug)]
pub struct Triggers {
    /// Texts that trigger as they are, sorted.
    texts: Vec<String>,
    /// The form whose openers trigger where the start of a call follows.
    form: Option<&'static CallForm>,
    /// Each way to begin a call of a tool, up to the end of its name, sorted.
    heads: Vec<String>,
    /// The bytes that a trigger begins with.
    first_bytes: [bool; 256],
    /// The bytes that are taken for the start of a tool's name.
    name_bytes: [bool; 256],
}

/// How far a text has come towards one of its [`Triggers`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TriggerScan {
    code: CodeTracker,
    /// The longest end of the text that is a trigger, or begins one.
    pub held: Vec<u8>,
    /// Whether the last byte was a space after a word.
    is_after_word: bool,
    /// Whether `held` begins after such a space.
    is_in_sentence: bool,
}

impl TriggerScan {
    /// Whether the text ends within Markdown's code, where a call is only being shown. Plain triggers know no code.
    pub fn is_in_code(&self) -> bool {
        self.code.is_in_code()
    }
}

/// How a text compares with a set of texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The text begins none of the set.
    No,
    /// The text is the start of one of the set.
    Prefix,
    /// The text is in the set.
    Whole,
}

fn fit(text: &[u8], whole: &str) -> Fit {
    match whole.as_bytes().strip_prefix(text) {
        Some([]) => Fit::Whole,
        Some(_) => Fit::Prefix,
        None => Fit::No,
    }
}

fn fit_among(text: &[u8], sorted: &[String]) -> Fit {
    sorted.get(sorted.partition_point(|whole| whole.as_bytes() < text)).map_or(Fit::No, |nearest| fit(text, nearest))
}

fn first_bytes<'a>(texts: impl IntoIterator<Item = &'a str>) -> [bool; 256] {
    let mut set = [false; 256];
    texts.into_iter().filter_map(|text| text.bytes().next()).for_each(|byte| set[usize::from(byte)] = true);
    set
}

impl Triggers {
    /// These texts, wherever they stand.
    pub fn new(mut texts: Vec<String>) -> Self {
        texts.sort_unstable();
        Self {
            first_bytes: first_bytes(texts.iter().map(String::as_str)),
            texts,
            form: None,
            heads: Vec::new(),
            name_bytes: [false; 256],
        }
    }

    /// The starts of calls of the tools `names`. An opener that is only mentioned is none.
    ///
    /// With `is_bare_allowed`, a call may lack its opener if the form allows. Only a tool's name then tells it from JSON.
    pub fn of_calls(form: &'static CallForm, names: &[&str], is_bare_allowed: bool) -> Self {
        let mut heads = Vec::from_iter(names.iter().flat_map(|name| form.heads(name)));
        heads.sort_unstable();
        let texts = match form.bare {
            Some(bare) if is_bare_allowed => heads.iter().map(|head| format!("{bare}{head}")).collect(),
            _ => Vec::new(),
        };
        let mut name_bytes = first_bytes(names.iter().copied());
        (0..128).filter(u8::is_ascii_alphabetic).for_each(|byte| name_bytes[usize::from(byte)] = true);
        let first_bytes = first_bytes(texts.iter().map(String::as_str).chain(form.openers.iter().copied()));
        Self { texts, form: Some(form), heads, first_bytes, name_bytes }
    }

    /// The texts that trigger as they are.
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// Whether a control token with this name counts as that text.
    pub fn has_marker(&self, name: &[u8]) -> bool {
        let markers = self.form.into_iter().flat_map(|form| form.markers).copied();
        markers.chain(self.texts.iter().map(String::as_str)).any(|marker| marker.as_bytes() == name)
    }

    /// Whether a whole trigger could lie within `text`.
    pub fn may_be_in(&self, text: &[u8]) -> bool {
        let openers = self.form.into_iter().flat_map(|form| form.openers).copied();
        let Some(start) = text.iter().position(|&byte| self.first_bytes[usize::from(byte)]) else { return false };
        openers.chain(self.texts.iter().map(String::as_str)).any(|trigger| trigger.len() <= text.len() - start)
    }

    /// Takes the next byte, and tells whether it completes a trigger, which `scan` then holds. Of several, the longest.
    pub fn push(&self, scan: &mut TriggerScan, byte: u8) -> bool {
        if scan.held.is_empty() {
            scan.is_in_sentence = scan.is_after_word && self.first_bytes[usize::from(byte)];
        }
        if self.form.is_some() {
            scan.code.push(byte);
            scan.is_after_word = byte == b' ' && scan.code.is_mid_line;
        }
        if scan.held.is_empty() && !self.first_bytes[usize::from(byte)] {
            return false;
        }
        scan.held.push(byte);
        let ends = (0..=scan.held.len()).map(|start| (self.fit(&scan.held[start..], scan.is_in_sentence), start));
        let (fit, start) = ends.rev().max_by_key(|&(fit, _)| fit).expect("there is an empty end");
        scan.held.drain(..if fit == Fit::No { scan.held.len() } else { start });
        fit == Fit::Whole
    }

    fn fit(&self, text: &[u8], is_in_sentence: bool) -> Fit {
        if !text.first().is_some_and(|&byte| self.first_bytes[usize::from(byte)]) {
            return Fit::No;
        }
        let openers = self.form.into_iter().flat_map(|form| {
            form.openers.iter().map(move |opener| match text.strip_prefix(opener.as_bytes()) {
                // In a sentence, even the start of a call may be a pattern with placeholders, so it takes a tool's name.
                Some(rest) if is_in_sentence && !form.gap.contains('<') => {
                    let gap = rest.iter().take(CallForm::MAX_SPACES).take_while(|byte| b" \n[".contains(byte)).count();
                    fit_among(&rest[gap..], &self.heads)
                }
                Some(rest) => self.fit_after_opener(form, rest),
                None => fit(text, opener),
            })
        });
        openers.fold(fit_among(text, &self.texts), Fit::max)
    }

    fn fit_after_opener(&self, form: &CallForm, text: &[u8]) -> Fit {
        let most_spaces = if form.gap.starts_with('~') { CallForm::MAX_SPACES } else { 0 };
        let spaces = text.iter().take(most_spaces).take_while(|byte| b" \n".contains(byte)).count();
        let fits = form.call_starts.iter().map(|&start| match text {
            [] => Fit::Prefix,
            [byte] if start == CallForm::NAME && self.name_bytes[usize::from(*byte)] => Fit::Whole,
            _ if start == CallForm::NAME => Fit::No,
            _ => fit(&text[spaces..], start),
        });
        fits.max().unwrap_or(Fit::No)
    }
}
