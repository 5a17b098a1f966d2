//! An adapter as PEFT saves it, shown under GGUF's names and in GGUF's arrangement by its base model's name table.

use std::{collections::BTreeMap, path::Path};

use ingle_gguf::Tensor;
use ingle_graph::Weight;

use super::{EMBEDDINGS, LoraPair, Update, Updates, peft_config::Settings, target};
use crate::{
    Error, ModelError, Source, Stored,
    folder::{Config, Names, View, read_json, read_safetensors},
};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// The ends of the names of A and B. An embedding's A is stored with a column for each token.
const SUFFIXES: LoraPair<[&str; 2]> =
    LoraPair { lora_a: [".lora_A.weight", ".lora_embedding_A"], lora_b: [".lora_B.weight", ".lora_embedding_B"] };
/// The first release of PEFT whose updates to stacked experts are right. Earlier ones took rows for columns.
const FIRST_WITH_STACKS: [u32; 3] = [0, 19, 1];

pub struct Contents {
    settings: Settings,
    /// A and B, by their module. A second adapted parameter of a module lies under its `base_layer`.
    pairs: BTreeMap<String, LoraPair<Tensor>>,
    /// The whole copies of the embeddings and the LM head that PEFT saves beside their updates.
    copies: Vec<(String, Weight)>,
}

/// The PEFT folder that `path` is, or is one of the two files of.
pub fn folder_of(path: &Path) -> Option<&Path> {
    let is_part = [CONFIG, WEIGHTS].iter().any(|name| path.ends_with(name)) && path.exists();
    if is_part { path.parent() } else { path.is_dir().then_some(path) }
}

impl Contents {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let config = folder.join(CONFIG);
        let weights = folder.join(WEIGHTS);
        if !config.exists() {
            return Err(ModelError::NotAdapter("this folder has no adapter_config.json").at(folder));
        }
        let settings = Settings::new(Config(&read_json(&config)?)).map_err(|error| error.at(&config))?;
        if !weights.exists() {
            return Err(ModelError::NoAdapterWeights.at(folder));
        }
        Self::new(settings, read_safetensors(&weights)?).map_err(|error| error.at(&weights))
    }

    fn new(settings: Settings, tensors: Vec<Tensor>) -> Result<Self, ModelError> {
        let mut halves = BTreeMap::<_, LoraPair<Option<Tensor>>>::new();
        let mut copies = Vec::new();
        for tensor in tensors {
            let name = tensor.info.name.trim_start_matches("base_model.model.").to_owned();
            let module_of = |suffixes: [&str; 2]| suffixes.iter().find_map(|suffix| name.strip_suffix(suffix));
            let is_matrix = tensor.info.shape.len() == 2 && !tensor.data.is_empty();
            match (module_of(SUFFIXES.lora_a), module_of(SUFFIXES.lora_b), name.strip_suffix(".weight")) {
                (Some(module), _, _) if is_matrix => halves.entry(module.to_owned()).or_default().lora_a = Some(tensor),
                (_, Some(module), _) if is_matrix => halves.entry(module.to_owned()).or_default().lora_b = Some(tensor),
                (None, None, Some(module)) if is_matrix && !module.contains("lora_") => {
                    copies.push((module.trim_end_matches(".base_layer").to_owned(), Stored::from(tensor).weight));
                }
                _ => return Err(ModelError::Unsupported(format!("the tensor {name}"))),
            }
        }
        let pair = |(module, halves): (String, LoraPair<Option<Tensor>>)| match (halves.lora_a, halves.lora_b) {
            (Some(lora_a), Some(lora_b)) => Ok((module, LoraPair { lora_a, lora_b })),
            (None, _) => Err(ModelError::MissingTensor(format!("{module}.lora_A"))),
            (_, None) => Err(ModelError::MissingTensor(format!("{module}.lora_B"))),
        };
        Ok(Self { settings, pairs: halves.into_iter().map(pair).collect::<Result<_, _>>()?, copies })
    }

    pub fn updates(&self, base: &Source) -> Result<Updates, ModelError> {
        let names = Names::of(&base.metadata)?;
        let unknown =
            |module: &str| ModelError::OtherModel(format!("it changes {module}, which this model does not have"));
        // Each update, as its parts by their place in a stack of experts.
        let mut stacks: BTreeMap<String, BTreeMap<usize, Update>> = BTreeMap::new();
        for (module, pair) in &self.pairs {
            let module = module.trim_end_matches(".base_layer");
            let module = stack_in(module, pair, &names, base).unwrap_or_else(|| module.into());
            let places = names.places(&module);
            if places.is_empty() {
                return Err(unknown(&module));
            }
            for place in places {
                let name = format!("{}.weight", place.name);
                let is_part = matches!(place.view, View::Expert);
                let experts = if is_part { 1 } else { target(base, &name)?.matrices.len() };
                let rearranged = || ModelError::Rearranged(module.clone());
                if let View::Other(_) | View::Chain(_) = place.view {
                    return Err(rearranged());
                }
                let viewed = place.view.of_update(&names.net, self.arranged(pair, &name, experts)?);
                let misfit = |_| ModelError::OtherModel(format!("the rows of its {module} do not fit this model's"));
                let LoraPair { lora_a, lora_b } = viewed.map_err(misfit)?.ok_or_else(rearranged)?;
                let update = Update { factor: self.settings.factor(&module, lora_b.columns), lora_a, lora_b };
                stacks.entry(name).or_default().insert(place.expert, update);
            }
        }
        for (module, copy) in &self.copies {
            let place = names.places(module).pop().ok_or_else(|| unknown(module))?;
            check_copy(module, copy, target(base, &format!("{}.weight", place.name))?)?;
        }
        stacks.into_iter().map(|(name, parts)| stacked(&name, parts).map(|update| (name, update))).collect()
    }

    /// Gives A and B a matrix for each expert. For a stack, PEFT stores A expert by expert, and interleaves B's
    /// columns.
    fn arranged(
        &self,
        LoraPair { lora_a, lora_b }: &LoraPair<Tensor>,
        name: &str,
        experts: usize,
    ) -> Result<LoraPair<Weight>, ModelError> {
        let whole = |tensor: &Tensor| Stored::from(tensor.clone()).weight;
        let [columns, down_rows] = dimensions(lora_a);
        let [up_columns, rows] = dimensions(lora_b);
        if name == EMBEDDINGS {
            let lora_a = gathered(lora_a, [1, columns, down_rows], |_, token, rank| rank * columns + token);
            return Ok(LoraPair { lora_a, lora_b: whole(lora_b) });
        } else if experts == 1 {
            return Ok(LoraPair { lora_a: whole(lora_a), lora_b: whole(lora_b) });
        } else if self.settings.release[..] < FIRST_WITH_STACKS[..] {
            return Err(ModelError::Unsupported(format!("an update to {name} by PEFT before 0.19.1")));
        } else if down_rows != up_columns || !down_rows.is_multiple_of(experts) {
            return Err(ModelError::OtherModel(format!(
                "its update to {name} is not for this model's {experts} experts"
            )));
        }
        let rank = down_rows / experts;
        Ok(LoraPair {
            lora_a: Weight::new(name, lora_a.info.format, [experts, rank, columns], &lora_a.data),
            lora_b: gathered(lora_b, [experts, rows, rank], |expert, row, column| {
                (row * rank + column) * experts + expert
            }),
        })
    }
}

/// A matrix's shape: its columns, then its rows.
fn dimensions(tensor: &Tensor) -> [usize; 2] {
    [tensor.info.shape[0], tensor.info.shape[1]]
}

/// The stack of experts in `module` that a pair is for. PEFT leaves its name out, so only its shape tells.
fn stack_in(
    module: &str,
    LoraPair { lora_a, lora_b }: &LoraPair<Tensor>,
    names: &Names,
    base: &Source,
) -> Option<String> {
    let fits = |parameter: &&String| {
        let places = names.places(parameter);
        let weight = places.first().and_then(|place| target(base, &format!("{}.weight", place.name)).ok());
        weight.is_some_and(|weight| {
            weight.columns == dimensions(lora_a)[0] && places.len() * weight.rows == dimensions(lora_b)[1]
        })
    };
    if !names.places(module).is_empty() {
        return None;
    }
    let parameters = names.children(module);
    parameters.iter().find(fits).or(parameters.first()).cloned()
}

/// A copy of `tensor` in another order. `index` gives the old place of each matrix, row and column.
fn gathered(tensor: &Tensor, shape: [usize; 3], index: impl Fn(usize, usize, usize) -> usize) -> Weight {
    let [matrices, rows, columns] = shape;
    let size = tensor.info.format.row_bytes(1);
    let mut bytes = Vec::with_capacity(tensor.data.len());
    for place in 0..matrices * rows * columns {
        let old = index(place / (rows * columns), place / columns % rows, place % columns);
        bytes.extend_from_slice(&tensor.data[old * size..][..size]);
    }
    Weight::new(&tensor.info.name, tensor.info.format, shape, &bytes.into())
}

fn stacked(name: &str, parts: BTreeMap<usize, Update>) -> Result<Update, ModelError> {
    let kind = |Update { lora_a, lora_b, factor }: &Update| {
        ([lora_a, lora_b].map(|weight| (weight.format, weight.rows, weight.columns)), factor.to_bits())
    };
    let mut whole: Option<Update> = None;
    for (expected, (place, part)) in parts.into_iter().enumerate() {
        match &mut whole {
            None if place == 0 => whole = Some(part),
            Some(whole) if place == expected && kind(whole) == kind(&part) => {
                whole.lora_a.matrices.extend(part.lora_a.matrices);
                whole.lora_b.matrices.extend(part.lora_b.matrices);
            }
            _ => return Err(ModelError::Unsupported(format!("treating the experts of {name} unequally"))),
        }
    }
    Ok(whole.expect("an entry is made with a part"))
}

/// Refuses an adapter's `copy` of a weight that differs from the model's by more than quantization, as the model's
/// runs.
fn check_copy(module: &str, copy: &Weight, weight: &Weight) -> Result<(), ModelError> {
    if (copy.rows, copy.columns) != (weight.rows, weight.columns) {
        let describe = |weight: &Weight| format!("{} × {}", weight.rows, weight.columns);
        let reason = format!("its {module} is {}, but this model's is {}", describe(copy), describe(weight));
        return Err(ModelError::OtherModel(reason));
    }
    let differs = |&row: &usize| {
        let mut error = 0.0;
        let mut size = 0.0;
        for (theirs, ours) in copy.decode_row(0, row).into_iter().zip(weight.decode_row(0, row)) {
            error += (theirs - ours) * (theirs - ours);
            size += theirs * theirs + ours * ours;
        }
        // Unrelated rows have an error of about `size`, and two bits a weight leave a twentieth of it.
        // Untrained tokens' rows are so small that they quantize to zero.
        error > 0.25 * size + 1e-8 * copy.columns as f32
    };
    match (0..copy.rows).find(differs) {
        Some(row) => {
            Err(ModelError::OtherModel(format!("its copy of {module} differs from this model's in row {row}")))
        }
        None => Ok(()),
    }
}
