//! The types of file that llama.cpp names, and the format that each gives to each tensor.

use std::str::FromStr;

use ingle_gguf::Metadata;
use ingle_quant::Format::{self, *};

use crate::Error;

/// A type of file, such as Q4_K_M: a main format, and larger ones for the tensors that matter most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mix {
    /// The type's name, as it is written in file names.
    pub name: &'static str,
    /// The value of `general.file_type`.
    pub file_type: u32,
    /// The format of most tensors.
    pub format: Format,
}

#[rustfmt::skip]
const MIXES: &[(&str, u32, Format)] = &[
    ("F32", 0, F32), ("F16", 1, F16), ("BF16", 32, BF16),
    ("Q8_0", 7, Q8_0), ("Q6_K", 18, Q6_K),
    ("Q5_K_M", 17, Q5_K), ("Q5_K_S", 16, Q5_K), ("Q5_1", 9, Q5_1), ("Q5_0", 8, Q5_0),
    ("Q4_K_M", 15, Q4_K), ("Q4_K_S", 14, Q4_K), ("Q4_1", 3, Q4_1), ("Q4_0", 2, Q4_0),
    ("IQ4_NL", 25, IQ4_NL), ("IQ4_XS", 30, IQ4_XS),
    ("MXFP4_MOE", 38, MXFP4), ("MXFP4", 38, MXFP4), ("NVFP4", 39, NVFP4),
    ("Q3_K_L", 13, Q3_K), ("Q3_K_M", 12, Q3_K), ("Q3_K_S", 11, Q3_K),
    ("IQ3_M", 27, IQ3_S), ("IQ3_S", 26, IQ3_S), ("IQ3_XS", 22, IQ3_S), ("IQ3_XXS", 23, IQ3_XXS),
    ("Q2_K", 10, Q2_K), ("Q2_K_S", 21, Q2_K),
    ("IQ2_M", 29, IQ2_S), ("IQ2_S", 28, IQ2_XS), ("IQ2_XS", 20, IQ2_XS), ("IQ2_XXS", 19, IQ2_XXS),
    ("IQ1_M", 31, IQ1_M), ("IQ1_S", 24, IQ1_S),
    ("Q2_0", 41, Q2_0), ("TQ2_0", 37, TQ2_0), ("TQ1_0", 36, TQ1_0), ("Q1_0", 40, Q1_0),
];

/// What a tensor does in its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The LM head, or embeddings that double as it.
    Output,
    Embeddings,
    Query,
    Key,
    /// Alone, or joined with the keys or with both keys and queries.
    Value,
    AttentionOutput,
    GateOrUp,
    Down,
    Other,
}

impl Role {
    pub fn of(name: &str, tied: bool) -> Self {
        let module = name.rsplit('.').nth(1).unwrap_or(name);
        match module {
            _ if name == "output.weight" => Self::Output,
            "token_embd" | "per_layer_token_embd" if tied => Self::Output,
            "token_embd" | "per_layer_token_embd" => Self::Embeddings,
            "attn_q" => Self::Query,
            "attn_k" => Self::Key,
            "attn_v" | "attn_qkv" | "attn_kv_b" => Self::Value,
            "attn_output" => Self::AttentionOutput,
            _ if module.starts_with("ffn_gate") || module.starts_with("ffn_up") => Self::GateOrUp,
            _ if module.starts_with("ffn_down") => Self::Down,
            _ => Self::Other,
        }
    }
}

/// All that a rule may ask about a tensor and its model.
pub struct Place {
    pub role: Role,
    /// The tensor is number `index` of `count`: among the layers or, for values, among the layers with attention.
    pub index: usize,
    pub count: usize,
    /// Whether the tensor's rows divide into blocks of the main format.
    pub divides: bool,
    pub is_expert: bool,
    pub experts: usize,
    /// The GQA ratio: query heads for each KV head.
    pub gqa_ratio: usize,
    pub importance: bool,
}

impl Place {
    fn in_first(&self, fraction: usize) -> bool {
        self.index < self.count / fraction
    }

    fn in_middle(&self) -> bool {
        (self.count / 8..self.count * 7 / 8).contains(&self.index)
    }

    /// About half of the layers: both ends, and every third between them.
    fn favoured(&self) -> bool {
        !self.in_middle() || (self.index - self.count / 8) % 3 == 2
    }
}

const ANY: &str = "";
const TINY: &str = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M";
const SMALL: &str = "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M IQ3_XXS IQ3_XS IQ3_S IQ3_M IQ4_NL IQ4_XS";

/// The mixes that a rule is for, when it applies, and the format that it gives.
type Rule = (&'static str, fn(&Place) -> bool, Format);

/// For each role, the first rule that applies decides. Without one, a tensor gets the main format.
#[rustfmt::skip]
const RULES: &[(Role, &[Rule])] = &[
    (Role::Output, &[
        (ANY, |at| !at.divides, Q8_0),
        ("Q8_0", |_| true, Q8_0),
        (TINY, |_| true, Q5_K),
        ("IQ3_XXS", |_| true, Q5_K),
        (ANY, |_| true, Q6_K),
    ]),
    (Role::Embeddings, &[
        ("IQ2_S IQ2_M IQ3_XXS", |_| true, IQ3_S),
        (TINY, |_| true, Q2_K),
        ("TQ1_0 TQ2_0 Q2_0", |_| true, Q4_K),
    ]),
    (Role::Query, &[
        ("IQ3_XS", |_| true, IQ3_XXS),
        ("IQ3_XXS", |_| true, IQ2_S),
    ]),
    (Role::Key, &[
        (TINY, |at| at.experts == 8, Q4_K),
        (ANY, |at| at.experts == 8, Q8_0),
        ("IQ3_XS", |_| true, IQ3_XXS),
        ("IQ3_XXS", |_| true, IQ2_S),
    ]),
    (Role::Value, &[
        (TINY, |at| at.gqa_ratio >= 4 || at.experts >= 4, Q4_K),
        ("IQ2_S IQ2_M", |_| true, IQ3_S),
        (TINY, |_| true, Q2_K),
        (ANY, |at| at.experts == 8, Q8_0),
        ("Q4_K_M Q5_K_M", Place::favoured, Q6_K),
        // The 70B models, whose values are a tiny fraction of their size.
        (SMALL, |at| at.count == 80 && at.gqa_ratio == 8, Q5_K),
        ("Q2_K_S", |at| at.count == 80 && at.gqa_ratio == 8, Q5_K),
        ("IQ4_NL IQ4_XS", |at| at.gqa_ratio >= 4, Q5_K),
        ("Q4_K_S", |at| at.index < 4, Q5_K),
        ("Q3_K_M", |at| at.index < 2, Q5_K),
        ("Q3_K_L", |_| true, Q5_K),
        ("Q3_K_M IQ3_M", |_| true, Q4_K),
        ("Q2_K Q2_K_S IQ3_XXS IQ3_XS IQ3_S", |at| at.gqa_ratio >= 4, Q4_K),
        ("IQ3_XXS", |at| !at.importance, IQ3_S),
        ("Q2_K", |_| true, Q3_K),
    ]),
    (Role::AttentionOutput, &[
        (TINY, |at| at.experts == 8, Q5_K),
        (SMALL, |at| at.experts == 8, Q5_K),
        ("Q3_K_L", |at| at.experts != 8, Q5_K),
        ("Q3_K_M IQ3_M", |_| true, Q4_K),
        ("IQ2_S IQ2_M IQ3_XXS", |_| true, IQ3_S),
        ("Q2_K", |_| true, Q3_K),
        ("IQ1_S IQ1_M", |_| true, IQ2_XXS),
    ]),
    (Role::GateOrUp, &[
        ("IQ3_XS", Place::in_middle, IQ3_XXS),
    ]),
    (Role::Down, &[
        ("Q4_K_M Q5_K_M", Place::favoured, Q6_K),
        ("Q5_0", |at| at.in_first(8) && at.importance, Q5_1),
        ("Q4_0", |at| at.in_first(8) && at.importance, Q4_1),
        ("IQ4_NL IQ4_XS", |at| at.in_first(8) && !at.importance, Q5_K),
        ("Q4_K_S", |at| at.in_first(8), Q5_K),
        ("Q3_K_L", |_| true, Q5_K),
        ("Q3_K_M", |at| at.in_first(16), Q5_K),
        ("Q3_K_M", |_| true, Q4_K),
        ("IQ3_M", |at| at.experts == 8 && at.favoured(), Q4_K),
        ("IQ3_M Q2_K_S", |at| at.in_first(8), Q4_K),
        ("IQ3_XXS", |at| at.in_first(8) && !at.importance, Q4_K),
        ("IQ3_XXS", |at| !at.importance, Q3_K),
        ("Q2_K", |_| true, Q3_K),
        ("IQ2_S IQ2_M", |at| at.in_first(8), IQ3_S),
        (TINY, |at| at.in_first(8), Q2_K),
    ]),
];

impl Mix {
    /// Every mix, from the largest to the smallest.
    pub fn all() -> impl Iterator<Item = Self> {
        MIXES.iter().map(|&(name, file_type, format)| Self { name, file_type, format })
    }

    /// The mixes' names, as a list in words.
    pub fn names() -> String {
        Self::all().map(|mix| mix.name).collect::<Vec<_>>().join(", ")
    }

    /// Refuses a mix that cannot do without an importance matrix.
    pub fn check_without_importance(self) -> Result<(), Error> {
        let mut rules = RULES.iter().flat_map(|(_, rules)| *rules);
        let needs = rules.any(|(mixes, _, format)| self.is_among(mixes) && format.needs_importance());
        if needs || self.format.needs_importance() { Err(Error::NeedsImportance(self.name)) } else { Ok(()) }
    }

    /// Sets the keys that say that a file is of this type.
    pub(crate) fn mark(self, metadata: &mut Metadata) {
        metadata.set("general.file_type", self.file_type);
        metadata.set("general.quantization_version", 2_u32);
    }

    fn is_among(self, mixes: &str) -> bool {
        mixes == ANY || mixes.split(' ').any(|name| name == self.name)
    }

    pub(super) fn format_at(self, place: &Place) -> Format {
        if self.format.is_float() {
            return self.format;
        } else if self.name == "MXFP4_MOE" {
            return if place.is_expert { MXFP4 } else { Q8_0 };
        }
        let mut rules = RULES.iter().filter(|(role, _)| *role == place.role).flat_map(|(_, rules)| *rules);
        match rules.find(|(mixes, applies, _)| self.is_among(mixes) && applies(place)) {
            Some(&(_, _, format)) => format,
            None => self.format,
        }
    }
}

/// Takes a name in either case, a name without its `_M`, or the number of a file type.
impl FromStr for Mix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let upper = text.to_ascii_uppercase();
        let named = Self::all().find(|mix| mix.name == upper || upper == mix.file_type.to_string());
        let short = || Self::all().find(|mix| upper.ends_with("_K") && mix.name.strip_suffix("_M") == Some(&upper));
        named.or_else(short).ok_or_else(|| Error::UnknownMix(text.into()))
    }
}

/// `format` if rows of `columns` divide into its blocks, or else one with shorter blocks that is no coarser.
pub fn fitting(format: Format, columns: usize) -> Format {
    let shorter = match format {
        Q6_K => Q8_0,
        Q5_K => Q5_1,
        Q4_K => Q5_0,
        Q3_K | Q2_K | Q2_0 | TQ2_0 | TQ1_0 | Q1_0 => Q4_0,
        _ => IQ4_NL,
    };
    [format, shorter].into_iter().find(|format| columns.is_multiple_of(format.block_len())).unwrap_or(F16)
}
