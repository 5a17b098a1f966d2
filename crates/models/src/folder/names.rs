//! Shows a folder's tensors under GGUF's names and in GGUF's arrangement, without copying a matrix.

use std::collections::BTreeMap;

use ingle_gguf::{Metadata, Tensor};

use crate::{Fault, Stored, architectures};

/// A folder's name for a module, GGUF's, and how one shows as the other. Each `#` stands for a number.
pub type Rename = (&'static str, &'static str, View);

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Whole,
    /// Part of the output head, which is ignored if the config does without one, as by tying it to the embeddings.
    Head,
    /// Within each attention head's rows, the two halves are dealt alternately.
    Interleaved,
    /// The first or second half of each matrix's rows.
    Half(usize),
    /// One matrix of a stack. The name's last number is its place.
    Expert,
    /// Something that is computed or unused, and that some folders store all the same.
    Ignored,
}

/// The numbers that `pattern`'s `#`s stand for in `module`, if it matches.
fn numbers(pattern: &str, module: &str) -> Option<Vec<usize>> {
    let (pattern, module) = (pattern.split('.'), module.split('.'));
    (pattern.clone().count() == module.clone().count()).then_some(())?;
    let differing = pattern.zip(module).filter(|(expected, part)| expected != part || *expected == "#");
    differing.map(|(expected, part)| part.parse().ok().filter(|_| expected == "#")).collect()
}

/// Where a folder's module, or a part of it, lies in GGUF.
pub struct Place {
    /// Without `.weight` or `.bias`.
    pub name: String,
    pub view: View,
    /// Its place in a stack, or 0.
    pub expert: usize,
    /// Its layer, and its row of the table.
    order: (Option<usize>, usize),
}

/// One model's name table.
pub struct Names {
    pub table: Vec<Rename>,
    /// What a model with a head may put before the names of its body.
    prefix: String,
    head_size: usize,
}

impl Names {
    /// The table for a model with these keys, which have been checked.
    pub fn of(metadata: &Metadata) -> Result<Self, Fault> {
        let architecture = architectures::named(metadata.require("general.architecture")?)?;
        let key = |key: &str| format!("{}.{key}", architecture.name);
        let size = |name: &str| metadata.require::<usize>(&key(name));
        let head_size = match metadata.optional(&key("attention.key_length"))? {
            None | Some(0) => size("embedding_length")? / size("attention.head_count")?,
            Some(head_size) => head_size,
        };
        Ok(Self { table: architecture.tensors.concat(), prefix: key(""), head_size })
    }

    pub fn places(&self, module: &str) -> Vec<Place> {
        let module = module.strip_prefix(&self.prefix).unwrap_or(module);
        let place = |(row, &(theirs, ours, view)): (usize, &Rename)| {
            let numbers = numbers(theirs, module)?;
            let layer = numbers.first().copied();
            let expert = if view == View::Expert { numbers[numbers.len() - 1] } else { 0 };
            Some(Place { name: ours.replace('#', &layer.unwrap_or(0).to_string()), view, expert, order: (layer, row) })
        };
        self.table.iter().enumerate().filter_map(place).collect()
    }

    /// The names in the table that lie directly under `module`.
    pub fn children(&self, module: &str) -> Vec<String> {
        let parts = self.table.iter().filter_map(|(theirs, ..)| theirs.rsplit_once('.'));
        parts.filter_map(|(parent, child)| numbers(parent, module).map(|_| format!("{module}.{child}"))).collect()
    }

    pub fn view(&self, tensor: Stored, view: View) -> Result<Stored, Fault> {
        viewed(tensor, view, self.head_size)
    }

    /// The result is ordered by layer, then as the table is.
    pub fn rename(&self, tensors: Vec<Tensor>, has_head: bool) -> Result<Vec<Stored>, Fault> {
        // Each tensor of the result, as its parts by their place in a stack.
        let mut renamed: BTreeMap<_, BTreeMap<usize, Stored>> = BTreeMap::new();
        for tensor in tensors {
            // Older checkpoints name the parts of a layer norm by their symbols.
            let name = tensor.info.name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias");
            // A stack of experts may be a bare parameter, with no module of its own.
            let parts = name.rsplit_once('.').filter(|(_, suffix)| matches!(*suffix, "weight" | "bias"));
            let (module, suffix) = parts.unwrap_or((&name, "weight"));
            let places = self.places(module);
            if places.is_empty() {
                return Err(Fault::Unsupported(format!("the tensor {name}")));
            }
            for Place { name, view, expert, order } in places {
                if view != View::Ignored && (view != View::Head || has_head) {
                    let mut stored = self.view(tensor.clone().into(), view)?;
                    stored.weight.name = format!("{name}.{suffix}");
                    renamed.entry((order, suffix.to_owned())).or_default().insert(expert, stored);
                }
            }
        }
        renamed.into_values().map(stacked).collect()
    }
}

fn viewed(mut tensor: Stored, view: View, head_size: usize) -> Result<Stored, Fault> {
    let Stored { shape, weight } = &mut tensor;
    let name = &weight.name;
    let divisible = |count: usize, by: usize| match count.is_multiple_of(by) {
        true => Ok(()),
        false => Err(Fault::bad_value(format!("the length of {name}"), count, format!("a multiple of {by}"))),
    };
    match view {
        View::Interleaved if shape.len() == 1 && weight.columns > 0 => {
            divisible(weight.columns, head_size)?;
            let column = ingle_graph::Weight {
                rows: weight.columns,
                columns: 1,
                deinterleaved: Some(head_size),
                ..weight.clone()
            };
            let bytes: Vec<u8> = (0..column.rows).flat_map(|row| column.row(0, row)).copied().collect();
            weight.matrices = vec![bytes.into()];
        }
        View::Interleaved => {
            divisible(weight.rows, head_size)?;
            weight.deinterleaved = Some(head_size);
        }
        View::Half(half) if shape.len() > 1 => {
            divisible(weight.rows, 2)?;
            weight.rows /= 2;
            shape[1] = weight.rows;
            for matrix in &mut weight.matrices {
                *matrix = matrix.slice(half * matrix.len() / 2..(half + 1) * matrix.len() / 2);
            }
        }
        View::Expert => shape.push(1),
        _ => {}
    }
    Ok(tensor)
}

fn stacked(parts: BTreeMap<usize, Stored>) -> Result<Stored, Fault> {
    let mut whole: Option<Stored> = None;
    for (expected, (place, part)) in parts.into_iter().enumerate() {
        let name = format!("{} of expert {expected}", part.weight.name);
        match &mut whole {
            _ if place != expected => return Err(Fault::MissingTensor(name)),
            None => whole = Some(part),
            Some(Stored { shape, weight }) => {
                let stack = shape.len() - 1;
                if part.shape.split_last().map(|(_, matrix)| matrix) != Some(&shape[..stack]) {
                    return Err(Fault::MisshapenTensor { name, found: part.shape, expected: shape[..stack].to_vec() });
                } else if part.weight.format != weight.format {
                    return Err(Fault::bad_value(format!("the type of {name}"), part.weight.format, weight.format));
                }
                shape[stack] += 1;
                weight.matrices.extend(part.weight.matrices);
            }
        }
    }
    Ok(whole.expect("an entry is made with a part"))
}
