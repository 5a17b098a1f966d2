//! Shows a folder's tensors under GGUF's names.

use std::{collections::BTreeMap, ops::Range};

use ingle_gguf::{Metadata, Tensor};

use super::View;
use crate::{ModelError, Stored, architectures, net::Net};

/// A folder's name for a module, GGUF's, and how one shows as the other.
///
/// Each `#` stands for a number, and a last `.*` for the module and all in it. A tensor keeps its `.weight` or `.bias`,
/// and a bare parameter gains `.weight`, unless GGUF's name ends in `.bias` or a dot. A `~` in GGUF's name stands for
/// `_shexp` if the model has routed experts, and otherwise for nothing.
pub type Rename = (&'static str, &'static str, View);

/// What the classes around a model put before the names of its body. Tables leave them out.
const WRAPPERS: &[&str] =
    &["model", "language_model", "text_model", "transformer", "backbone", "bert", "roberta", "mpnet", "nomic_bert"];
/// The parts of a folder that are not its text model.
#[rustfmt::skip]
const TOWERS: &[&str] = &[
    "audio_tower", "connector", "embed_audio", "embed_vision", "image_newline", "mm_projector", "mtp",
    "multi_modal_projector", "vision_embedder", "vision_model", "vision_tower", "visual",
];

fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split('.').skip_while(|part| WRAPPERS.contains(part))
}

/// The numbers that `pattern`'s `#`s stand for in `module`, if it matches.
fn indices(pattern: &str, module: &str) -> Option<Vec<usize>> {
    let mut module = parts(module);
    let mut indices = Vec::new();
    for expected in parts(pattern) {
        match expected {
            "*" => return Some(indices),
            "#" => indices.push(module.next()?.parse().ok()?),
            _ if module.next()? == expected => {}
            _ => return None,
        }
    }
    module.next().is_none().then_some(indices)
}

/// A tensor's name as a part of the layer after a model's `layers`, if it is in the first MTP layer. That is either stored
/// as such, or is the first of a module `mtp`, which has its projection and norms beside its layers.
pub fn in_mtp_layer(name: &str, layers: usize) -> Option<String> {
    let rest = match &Vec::from_iter(parts(name))[..] {
        ["mtp", "layers", "0", rest @ ..] => rest.join("."),
        ["mtp", "layers", ..] => return None,
        ["mtp", rest @ ..] => rest.join("."),
        ["layers", layer, rest @ ..] if layer.parse() == Ok(layers) => rest.join("."),
        _ => return None,
    };
    Some(format!("layers.{layers}.{rest}"))
}

/// Where a folder's module, or a part of it, lies in GGUF.
pub struct Place {
    /// The module's GGUF name, with its layer filled in.
    pub name: String,
    pub view: View,
    /// The module's index in a stack of experts, or 0.
    pub expert: usize,
    /// The sort key: the module's layer, and then its row of the table.
    order: (Option<usize>, usize),
}

/// One model's name table.
pub struct Names<'a> {
    table: Vec<Rename>,
    /// The settings that views go by.
    pub net: Net<'a>,
}

impl<'a> Names<'a> {
    /// The table for a text or speech model with these keys.
    pub fn of(metadata: &'a Metadata) -> Result<Self, ModelError> {
        let architecture = architectures::named(metadata.require("general.architecture")?)?;
        Ok(Self::new(Net::without_tensors(metadata, architecture.name), architecture.tensors))
    }

    /// Merges `tables`, of which the last that has a module counts.
    pub fn new(net: Net<'a>, tables: &[&[Rename]]) -> Self {
        let mut table = Vec::<Rename>::new();
        for &rows in tables {
            table.retain(|(old, ..)| rows.iter().all(|(new, ..)| parts(new).ne(parts(old))));
            table.extend(rows);
        }
        Self { table, net }
    }

    pub fn places(&self, module: &str) -> Vec<Place> {
        let has_experts = matches!(self.net.optional_size("expert_count"), Ok(Some(_)));
        let shared = if has_experts { "_shexp" } else { "" };
        let place = |(row, &(theirs, ours, view)): (usize, &Rename)| {
            let indices = indices(theirs, module)?;
            let layer = indices.first().copied();
            let expert = if let View::Expert = view { indices[indices.len() - 1] } else { 0 };
            let name = ours.replace('#', &layer.unwrap_or(0).to_string()).replace('~', shared);
            Some(Place { name, view, expert, order: (layer, row) })
        };
        self.table.iter().enumerate().filter_map(place).collect()
    }

    /// The names in the table that lie directly under `module`.
    pub fn children(&self, module: &str) -> Vec<String> {
        let parts = self.table.iter().filter_map(|(theirs, ..)| theirs.rsplit_once('.'));
        let under_module = parts.filter(|(parent, _)| indices(parent, module).is_some());
        under_module.map(|(_, child)| format!("{module}.{child}")).collect()
    }

    /// Whether the tensor `name` is not loaded, whatever its type.
    pub fn is_skipped(&self, name: &str, layers: &Range<usize>, modules: &[&str]) -> bool {
        let is_ignored = |&(theirs, _, view): &Rename| {
            let (module, _) = split(name);
            matches!(view, View::Ignored) && (indices(theirs, name).is_some() || indices(theirs, module).is_some())
        };
        parts(name).next().is_some_and(|first| TOWERS.contains(&first))
            || indices("layers.#.*", name).is_some_and(|indices| layers.contains(&indices[0]))
            || modules.iter().any(|module| indices(module, name).is_some())
            || self.table.iter().any(is_ignored)
    }

    /// Gives `tensors` their GGUF names and arrangements, ordered by layer and then as the table is.
    pub fn rename(&self, tensors: Vec<Tensor>, has_head: bool) -> Result<Vec<Stored>, ModelError> {
        // Each tensor of the result, as its parts by their place in a stack.
        let mut renamed: BTreeMap<_, BTreeMap<usize, Stored>> = BTreeMap::new();
        for tensor in tensors {
            // Older checkpoints name the parts of a layer norm by their symbols.
            let name = tensor.info.name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias");
            let (module, suffix) = split(&name);
            let places = self.places(module);
            if places.is_empty() {
                return Err(ModelError::Unsupported(format!("the tensor {name}")));
            }
            for Place { name, view, expert, order } in places {
                if has_head || !matches!(view, View::Head) || name == "output" {
                    let mut stored = Stored::from(tensor.clone());
                    stored.weight.name = match name.strip_suffix('.') {
                        Some(whole) => whole.into(),
                        None if name.ends_with(".bias") => name,
                        None => format!("{name}.{suffix}"),
                    };
                    renamed.entry((order, suffix.to_owned())).or_default().insert(expert, view.of(&self.net, stored)?);
                }
            }
        }
        let mut tensors: Vec<_> = renamed.into_values().map(stacked).collect::<Result<_, _>>()?;
        if !has_head {
            tie(&mut tensors);
        }
        // Without this, the embeddings would stand in for an LM head that was lost.
        let mut head = self.table.iter().filter(|(.., view)| has_head && matches!(view, View::Head));
        match head.find(|(_, ours, _)| tensors.iter().all(|tensor| tensor.weight.name != format!("{ours}.weight"))) {
            Some((theirs, ..)) => Err(ModelError::MissingTensor(format!("{theirs}.weight"))),
            None => Ok(tensors),
        }
    }
}

/// Keeps one copy of tied embeddings, which may be stored under either name or both. As in `transformers`, two that
/// differ stay apart.
fn tie(tensors: &mut Vec<Stored>) {
    let place = |name: &str| tensors.iter().position(|tensor| tensor.weight.name == name);
    let Some(output) = place("output.weight") else { return };
    let Some(table) = place("token_embd.weight") else {
        tensors[output].weight.name = "token_embd.weight".into();
        return;
    };
    let [first, second] = [table, output].map(|index| tensors[index].weight.matrices.iter().map(|bytes| &bytes[..]));
    if first.eq(second) {
        tensors.remove(output);
    }
}

/// A tensor's module and its suffix. A stack of experts may be a bare parameter, with no module of its own.
fn split(name: &str) -> (&str, &str) {
    const SUFFIXES: [&str; 6] = ["weight", "bias", "input_min", "input_max", "output_min", "output_max"];
    name.rsplit_once('.').filter(|(_, suffix)| SUFFIXES.contains(suffix)).unwrap_or((name, "weight"))
}

fn stacked(parts: BTreeMap<usize, Stored>) -> Result<Stored, ModelError> {
    let mut whole: Option<Stored> = None;
    for (expected, (place, part)) in parts.into_iter().enumerate() {
        let name = format!("{} of expert {expected}", part.weight.name);
        match &mut whole {
            _ if place != expected => return Err(ModelError::MissingTensor(name)),
            None => whole = Some(part),
            Some(Stored { shape, weight }) => {
                let stack = shape.len().saturating_sub(1);
                if part.shape.split_last().map(|(_, matrix)| matrix) != Some(&shape[..stack]) {
                    return Err(ModelError::MisshapenTensor {
                        name,
                        found: part.shape,
                        expected: shape[..stack].to_vec(),
                    });
                } else if part.weight.format != weight.format {
                    return Err(ModelError::bad_value(
                        format!("the type of {name}"),
                        part.weight.format,
                        weight.format,
                    ));
                }
                shape[stack] += 1;
                weight.matrices.extend(part.weight.matrices);
            }
        }
    }
    Ok(whole.expect("an entry is made with a part"))
}
