//! Finds where free text ends and a lazy grammar begins. Grammars and parsers share it, so they agree on the byte.

use super::CallForm;
use super::code::CodeTracker;

/// The places at which a lazy grammar begins.
#[derive(Clone, Debug)]
pub struct Triggers {
    /// Texts that trigger as they are, sorted.
    texts: Vec<String>,
    /// The form whose openers trigger where the start of a call follows. With one, nothing triggers within code.
    form: Option<&'static CallForm>,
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

fn first_bytes<'a>(texts: impl IntoIterator<Item = &'a str>) -> [bool; 256] {
    let mut set = [false; 256];
    texts.into_iter().filter_map(|text| text.bytes().next()).for_each(|byte| set[usize::from(byte)] = true);
    set
}

impl Triggers {
    /// These texts, wherever they stand.
    pub fn new(mut texts: Vec<String>) -> Self {
        texts.sort_unstable();
        Self { first_bytes: first_bytes(texts.iter().map(String::as_str)), texts, form: None, name_bytes: [false; 256] }
    }

    /// The starts of calls of the tools `names`. An opener that is only mentioned, in prose or in code, is none.
    ///
    /// With `is_bare_allowed`, a call may lack its opener if the form allows. Only a tool's name then tells it from JSON.
    pub fn of_calls(form: &'static CallForm, names: &[&str], is_bare_allowed: bool) -> Self {
        let mut texts = Vec::new();
        if let Some(bare) = form.bare
            && is_bare_allowed
        {
            texts.extend(names.iter().flat_map(|name| form.heads(name)).map(|head| format!("{bare}{head}")));
        }
        texts.sort_unstable();
        let mut name_bytes = first_bytes(names.iter().copied());
        (0..128).filter(u8::is_ascii_alphabetic).for_each(|byte| name_bytes[usize::from(byte)] = true);
        let first_bytes = first_bytes(texts.iter().map(String::as_str).chain(form.openers.iter().copied()));
        Self { texts, form: Some(form), first_bytes, name_bytes }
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
        let is_in_code = self.form.is_some() && scan.code.push(byte);
        if is_in_code || scan.held.is_empty() && !self.first_bytes[usize::from(byte)] {
            scan.held.clear();
            return false;
        }
        scan.held.push(byte);
        let ends = (0..=scan.held.len()).map(|start| (self.fit(&scan.held[start..]), start));
        let (fit, start) = ends.rev().max_by_key(|&(fit, _)| fit).expect("there is an empty end");
        scan.held.drain(..if fit == Fit::No { scan.held.len() } else { start });
        fit == Fit::Whole
    }

    fn fit(&self, text: &[u8]) -> Fit {
        if !text.first().is_some_and(|&byte| self.first_bytes[usize::from(byte)]) {
            return Fit::No;
        }
        let openers = self.form.into_iter().flat_map(|form| {
            form.openers.iter().map(move |opener| match text.strip_prefix(opener.as_bytes()) {
                Some(rest) => self.fit_after_opener(form, rest),
                None => fit(text, opener),
            })
        });
        let nearest = self.texts.get(self.texts.partition_point(|whole| whole.as_bytes() < text));
        nearest.map(|whole| fit(text, whole)).into_iter().chain(openers).max().unwrap_or(Fit::No)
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
