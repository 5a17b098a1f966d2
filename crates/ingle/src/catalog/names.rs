//! Which model a name means, and which ones a mistyped name may have meant.
//!
//! A name is only ever compared with those of the models, so it cannot lead to a path or a download.

use ingle_hub::{Name, ollama};

use super::{Entry, Origin};

/// The most bytes of a name that are compared for a suggestion.
const MAX_COMPARED_BYTES: usize = 200;

/// Why a name means no model.
#[derive(Debug, PartialEq, Eq)]
pub enum Miss {
    /// No model has it.
    Unknown,
    /// It is the short name of these models, which are joined by "or".
    Ambiguous(String),
}

/// A name as it is compared: in lower case, without Ollama's default tag, and with an address as the name that it stands
/// for.
fn canonical(name: &str) -> String {
    let of_hub = name.parse::<Name>().map(|name| name.to_string());
    let name = of_hub.or_else(|_| name.parse::<ollama::Name>().map(|name| name.to_string())).unwrap_or(name.into());
    name.strip_suffix(":latest").unwrap_or(&name).to_lowercase()
}

/// A canonical name without its owner, and without the ending that repos of GGUF files have.
fn short(name: &str) -> String {
    let (repo, tag) = name.split_at(name.find(':').unwrap_or(name.len()));
    let model = repo.rsplit('/').next().unwrap_or(repo);
    format!("{}{tag}", model.trim_end_matches("-gguf"))
}

fn untagged(name: &str) -> &str {
    name.split(':').next().unwrap_or(name)
}

impl Entry {
    fn names(&self) -> impl Iterator<Item = String> {
        [&self.name].into_iter().chain(&self.aliases).map(|name| canonical(name))
    }

    /// Whether `name` is one of the model's whole names, in any case.
    pub fn is_called(&self, name: &str) -> bool {
        let name = canonical(name);
        self.names().any(|own| own == name)
    }

    /// Whether its tag is a type. One of Ollama's is more often a size, and so makes another model.
    fn is_tagged_by_type(&self) -> bool {
        !matches!(self.origin, Origin::Library | Origin::Ollama)
    }
}

/// The model that `name` means: by its whole name, or else by its name without the owner, in any case. Without a type
/// that is the Q4_K_M, or else the Q8_0, or else the first.
pub fn find<'a, M: AsRef<Entry>>(models: &'a [M], name: &str) -> Result<&'a M, Miss> {
    if let Some(exact) = models.iter().find(|model| model.as_ref().name == name) {
        return Ok(exact);
    }
    let name = canonical(name);
    if let Some(model) = matching(models, &name, str::to_owned).first() {
        return Ok(model);
    } else if name.contains('/') {
        return Err(Miss::Unknown);
    }
    let found = matching(models, &short(&name), short);
    let mut repos = Vec::from_iter(found.iter().map(|model| model.as_ref()));
    repos.sort_by_key(|model| &model.name);
    repos.dedup_by_key(|model| untagged(&model.name));
    match repos.len() {
        0 => Err(Miss::Unknown),
        1 => Ok(found[0]),
        _ => Err(Miss::Ambiguous(either(&repos))),
    }
}

/// The models that have `wanted` among their names, as `spell` gives those. The best type comes first.
fn matching<'a, M: AsRef<Entry>>(models: &'a [M], wanted: &str, spell: fn(&str) -> String) -> Vec<&'a M> {
    let rank = |model: &Entry, name: &str| match name.strip_prefix(wanted)? {
        "" => Some(0),
        _ if !model.is_tagged_by_type() => None,
        ":q4_k_m" => Some(1),
        ":q8_0" => Some(2),
        tag if tag.starts_with(':') => Some(3),
        _ => None,
    };
    let best = |model: &Entry| model.names().filter_map(|name| rank(model, &spell(&name))).min();
    let mut ranked = Vec::from_iter(models.iter().filter_map(|model| Some((best(model.as_ref())?, model))));
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, model)| model).collect()
}

fn either(models: &[&Entry]) -> String {
    Vec::from_iter(models.iter().map(|model| model.name.as_str())).join(" or ")
}

/// A sentence, after a space, with the models that are nearest to `name`. It is empty if none is near.
pub fn suggestion(models: &[impl AsRef<Entry>], name: &str) -> String {
    if name.len() > MAX_COMPARED_BYTES {
        return String::new();
    }
    let letters = |name: &str| untagged(&short(&canonical(name))).replace(|c: char| !c.is_alphanumeric(), "");
    let wanted = letters(name);
    let mut near = Vec::new();
    for model in models.iter().map(AsRef::as_ref).filter(|model| model.damage.is_none()) {
        let own = letters(&model.name);
        let similarity = strsim::normalized_damerau_levenshtein(&wanted, &own);
        if similarity >= 0.7 || (wanted.len() >= 3 && own.contains(&wanted)) {
            near.push((similarity, model));
        }
    }
    near.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    let nearest = Vec::from_iter(near.into_iter().take(3).map(|(_, model)| model));
    if nearest.is_empty() { String::new() } else { format!(" Did you mean {}?", either(&nearest)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn models() -> Vec<Entry> {
        let of = |origin: Origin| move |name: &str| Entry::new(name.into(), name.into(), 1, origin.clone());
        let hub = ["a/Big-GGUF:Q2_K", "a/Big-GGUF:Q4_K_M", "a/Twin:Q8_0", "b/Twin:Q8_0", "b/SmolLM2-135M-Instruct"];
        let ollama = ["qwen3:8b", "llama3.2:latest", "hf.co/c/Tuned-GGUF:Q6_K"];
        hub.map(of(Origin::Hub)).into_iter().chain(ollama.map(of(Origin::Ollama))).collect()
    }

    #[test]
    fn a_model_answers_to_its_short_name_in_any_case() {
        let models = models();
        for (name, expected) in [
            ("a/big-gguf", "a/Big-GGUF:Q4_K_M"),
            ("big", "a/Big-GGUF:Q4_K_M"),
            ("BIG-GGUF:q2_k", "a/Big-GGUF:Q2_K"),
            ("smollm2-135m-instruct:latest", "b/SmolLM2-135M-Instruct"),
            ("https://huggingface.co/b/Twin", "b/Twin:Q8_0"),
            ("llama3.2", "llama3.2:latest"),
            ("https://ollama.com/library/qwen3:8b", "qwen3:8b"),
            ("c/Tuned-GGUF:Q6_K", "hf.co/c/Tuned-GGUF:Q6_K"),
        ] {
            assert_eq!(find(&models, name).unwrap().name, expected);
        }
    }

    #[test]
    fn a_name_never_means_another_model() {
        let models = models();
        for name in ["qwen3", "qwen3:4b", "c/Big", "big:Q8_0", "bi", "", "../a/Twin"] {
            assert_eq!(find(&models, name).unwrap_err(), Miss::Unknown, "{name}");
        }
        assert_eq!(find(&models, "twin").unwrap_err(), Miss::Ambiguous("a/Twin:Q8_0 or b/Twin:Q8_0".into()));
    }

    #[test]
    fn only_near_names_are_suggested() {
        let models = models();
        assert_eq!(suggestion(&models, "smollm2"), " Did you mean b/SmolLM2-135M-Instruct?");
        assert_eq!(suggestion(&models, "lama3.2"), " Did you mean llama3.2:latest?");
        assert_eq!(suggestion(&models, "qwen3"), " Did you mean qwen3:8b?");
        assert_eq!(suggestion(&models, "gemma3"), "");
    }
}
