//! Tells the GGUF models in a repo apart by their file names, and picks one.

use crate::name::is_word_character;
use crate::{Error, Name};

/// What a name without a type asks for, best first.
pub(crate) const DEFAULT_TYPES: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// The kinds of draft for speculative decoding. A draft's name starts with one, or it lies in a folder of that name.
const DRAFTS: [&str; 4] = ["MTP", "EAGLE3", "DFLASH", "DSPARK"];

/// One model: a file or a set of shards.
#[derive(Debug)]
pub(crate) struct Variant {
    /// The path without shard numbers or extension, spelled so that it can follow the colon of a name.
    pub stem: String,
    /// The quantization type in upper case, if the path names one. A draft has none, so only its whole name picks it.
    quant: Option<String>,
    pub is_draft: bool,
    /// Every file that the model should have, in order.
    pub files: Vec<String>,
}

impl Variant {
    fn from_path(path: &str) -> Option<Self> {
        let (base, extension) =
            path.rsplit_once('.').filter(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))?;
        let (stem, files) = match split_numbering(base) {
            Some((stem, count)) => {
                (stem, (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.{extension}")).collect())
            }
            None => (base, vec![path.to_owned()]),
        };
        let upper = stem.to_ascii_uppercase();
        let quant = last_type(&upper);
        let companion = upper.contains("MMPROJ") || (upper.contains("IMATRIX") && quant.is_none());
        if companion {
            return None;
        }
        let is_draft = is_draft(&upper);
        let quant = if is_draft { None } else { quant };
        Some(Self { stem: stem.replace(|c| !is_word_character(c), "-"), quant, is_draft, files })
    }

    /// Whether it is an MTP head, in one file.
    pub fn is_mtp_head(&self) -> bool {
        matches!(&self.files[..], [file] if file.starts_with("MTP/") || file.to_ascii_uppercase().starts_with("MTP-"))
    }

    pub fn is_called(&self, wanted: &str) -> bool {
        self.stem.eq_ignore_ascii_case(wanted)
            || self.quant.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(wanted))
    }

    /// The shortest text after a colon that picks this one out of `all`.
    pub fn label<'a>(&'a self, all: &[Self]) -> &'a str {
        let unique = |quant: &&str| all.iter().filter(|other| other.is_called(quant)).count() == 1;
        self.quant.as_deref().filter(unique).unwrap_or(&self.stem)
    }
}

/// What picks the model of a GGUF file, or of a folder that is named after a type.
pub(crate) fn label_of(path: &str) -> Option<String> {
    match Variant::from_path(path) {
        Some(variant) => Some(variant.stem),
        None if path.contains('.') => None,
        None => last_type(&path.to_ascii_uppercase()),
    }
}

/// Whether an upper-case path is a draft's. A model with a built-in MTP head has `MTP` later in its name.
fn is_draft(path: &str) -> bool {
    let (folders, file) = path.rsplit_once('/').unwrap_or(("", path));
    let has_prefix = file.split_once('-').is_some_and(|(prefix, _)| DRAFTS.contains(&prefix));
    has_prefix || folders.split('/').any(|folder| DRAFTS.contains(&folder))
}

/// Splits `x-00002-of-00003` into `x` and 3.
fn split_numbering(base: &str) -> Option<(&str, u32)> {
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|&number| digits.len() == 5 && number > 0);
    let (rest, count) = base.rsplit_once("-of-")?;
    let (stem, index) = rest.rsplit_once('-')?;
    number(index)?;
    Some((stem, number(count)?))
}

/// The last type named in an upper-case path: a word such as `Q4` or `BF16`, and the short words that underscores
/// join to it. Unsloth's `UD-` prefix marks a different mix, so it is part of the type.
fn last_type(path: &str) -> Option<String> {
    let mut found = None;
    let mut previous = "";
    for phrase in path.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
        let words: Vec<_> = phrase.split('_').collect();
        if let Some(start) = words.iter().rposition(|word| starts_type(word)) {
            let more = words[start + 1..].iter().take_while(|word| (1..=3).contains(&word.len())).count();
            let prefix = if previous == "UD" { "UD-" } else { "" };
            found = Some(format!("{prefix}{}", words[start..=start + more].join("_")));
        }
        previous = phrase;
    }
    found
}

fn starts_type(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    letters != word && matches!(letters, "Q" | "IQ" | "TQ" | "F" | "FP" | "BF" | "MXFP" | "NVFP")
}

/// The models among `paths`. Of one that is offered both whole and in shards, the form that `prefer` likes is kept,
/// or else the whole one.
pub(crate) fn find_all(paths: &[String], prefer: impl Fn(&Variant) -> bool) -> Vec<Variant> {
    let mut variants: Vec<Variant> = Vec::new();
    for path in paths {
        if variants.last().is_none_or(|last| last.files.binary_search(path).is_err()) {
            variants.extend(Variant::from_path(path));
        }
    }
    variants.sort_by_cached_key(|variant| (variant.stem.clone(), !prefer(variant), variant.files.len()));
    variants.dedup_by(|later, first| later.stem == first.stem);
    variants
}

/// The variants called `wanted`, or else those of its `UD-` mix.
pub(crate) fn matching<'a>(all: &'a [Variant], wanted: &str) -> Vec<&'a Variant> {
    let called = |wanted: &str| Vec::from_iter(all.iter().filter(|variant| variant.is_called(wanted)));
    let exact = called(wanted);
    if exact.is_empty() { called(&format!("UD-{wanted}")) } else { exact }
}

/// The model that `name` asks for: its type, or else the first of [`DEFAULT_TYPES`] on offer, or else the only one.
pub(crate) fn choose<'a>(all: &'a [Variant], name: &Name) -> Result<&'a Variant, Error> {
    let offered_default = DEFAULT_TYPES.into_iter().find(|quant| !matching(all, quant).is_empty());
    let wanted = name.quant().or(offered_default);
    let models = Vec::from_iter(all.iter().filter(|variant| !variant.is_draft));
    let found = match wanted {
        Some(wanted) => matching(all, wanted),
        None => models.clone(),
    };
    if let [only] = found[..] {
        return Ok(only);
    }
    let repo = name.repo().to_owned();
    if models.is_empty() {
        return Err(Error::OnlyDrafts { repo, drafts: all.iter().map(|draft| draft.stem.clone()).collect() });
    }
    Err(Error::NoSuchType {
        repo,
        wanted: wanted.map_or_else(|| DEFAULT_TYPES.join(" or "), str::to_owned),
        types: models.iter().map(|variant| variant.label(all).to_owned()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(paths: &[&str], name: &str) -> Result<Vec<String>, String> {
        let all = find_all(&paths.iter().map(|path| path.to_string()).collect::<Vec<_>>(), |_| false);
        choose(&all, &name.parse().unwrap()).map(|variant| variant.files.clone()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_type_matches_whole_and_in_either_case() {
        let cases = [
            ("a/b", "m-Q4_K_M.gguf"),
            ("a/b:q4_k", "m.Q4_K.GGUF"),
            ("a/b:F16", "m-f16.gguf"),
            ("a/b:BF16", "m-BF16.gguf"),
            ("a/b:Q4_0", "my_model_q4_0_imat.gguf"),
            ("a/b:Q4_0_4_4", "m-Q4_0_4_4.gguf"),
            ("a/b:IQ2_XXS", "IQ2_XXS/m.gguf"),
            ("a/b:UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
            ("a/b:Q8_0", "m-fp16-Q8_0.gguf"),
            ("a/b:plain-model", "plain model.gguf"),
        ];
        let paths = cases.map(|(_, path)| path);
        for (name, path) in cases {
            assert_eq!(pick(&paths, name).unwrap(), [path]);
        }
    }

    #[test]
    fn projectors_and_importance_matrices_are_not_models() {
        let paths = ["m-Q8_0.gguf", "mmproj-m-f16.gguf", "m-imatrix.gguf", "README.md"];
        assert_eq!(pick(&paths, "a/b").unwrap(), ["m-Q8_0.gguf"]);
        assert!(pick(&paths, "a/b:F16").unwrap_err().ends_with("after a colon: Q8_0."));
    }

    #[test]
    fn two_models_of_one_type_are_told_apart_by_file_name() {
        let paths = ["big-Q4_K_M.gguf", "big-Q8_0.gguf", "small-Q4_K_M.gguf"];
        assert!(pick(&paths, "a/b").unwrap_err().ends_with("big-Q4_K_M, Q8_0, small-Q4_K_M."));
        assert_eq!(pick(&paths, "a/b:small-q4_k_m").unwrap(), ["small-Q4_K_M.gguf"]);
    }

    #[test]
    fn a_whole_file_is_preferred_to_its_shards() {
        let paths = ["m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf", "m-q8_0.gguf"];
        assert_eq!(pick(&paths, "a/b").unwrap(), paths[2..]);
        assert_eq!(pick(&paths[..2], "a/b").unwrap(), paths[..2]);
    }
}
