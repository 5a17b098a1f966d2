//! The stages of sampling, and their names in llama.cpp.

use std::str::FromStr;

/// A stage of sampling. [`Sampling`](super::Sampling) has the settings of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The repeat, frequency and presence penalties.
    Penalties,
    /// The penalty for continuing a repeated run of tokens.
    Dry,
    /// Keeps the logits within some standard deviations of the largest.
    TopNSigma,
    /// Keeps a number of the likeliest tokens.
    TopK,
    /// Keeps the tokens whose surprise is nearest to the expected.
    Typical,
    /// Keeps the likeliest tokens, up to a cumulative probability.
    TopP,
    /// Keeps the tokens that have at least some fraction of the best one's probability.
    MinP,
    /// Now and then drops all but the last of the likely tokens.
    Xtc,
    /// Divides the logits by the temperature.
    Temperature,
}

/// Each stage with its letter and names, in the default order.
pub const STAGES: [(Stage, char, &[&str]); 9] = [
    (Stage::Penalties, 'e', &["penalties"]),
    (Stage::Dry, 'd', &["dry"]),
    (Stage::TopNSigma, 's', &["top_n_sigma"]),
    (Stage::TopK, 'k', &["top_k"]),
    (Stage::Typical, 'y', &["typ_p", "typ", "typical", "typical_p"]),
    (Stage::TopP, 'p', &["top_p", "nucleus"]),
    (Stage::MinP, 'm', &["min_p"]),
    (Stage::Xtc, 'x', &["xtc"]),
    (Stage::Temperature, 't', &["temperature", "temp"]),
];

impl FromStr for Stage {
    type Err = String;

    /// Reads a name such as `top_k`, or a letter such as `k`.
    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let found = STAGES.iter().find(|(_, letter, names)| names.contains(&&*name) || name.chars().eq([*letter]));
        found.map(|&(stage, ..)| stage).ok_or_else(|| {
            let known = STAGES.map(|(_, letter, names)| format!("{} ({letter})", names[0]));
            format!("\"{text}\" is not a sampler. Choose from {}.", known.join(", "))
        })
    }
}

impl Stage {
    /// The stage's name in llama.cpp.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        let (.., names) = STAGES.into_iter().find(|&(stage, ..)| stage == self).expect("every stage is listed");
        names[0]
    }

    /// Reads names with `;` or `,` between them.
    #[doc(hidden)]
    pub fn list(names: &str) -> Result<Vec<Self>, String> {
        names.split([';', ',']).filter(|name| !name.trim().is_empty()).map(str::parse).collect()
    }
}
