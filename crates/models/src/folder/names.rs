//! Shows a folder's tensors under GGUF's names and in GGUF's arrangement, without copying a matrix.

use std::collections::BTreeMap;

use ingle_gguf::Tensor;

use crate::{Fault, Stored};

/// A folder's name for a module, GGUF's, and how one shows as the other. Each `#` stands for a number.
pub type Rename = (&'static str, &'static str, View);

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Whole,
    /// Whole, unless the config ties it to the embeddings. Then it is ignored.
    Untied,
    /// Within each run of this many rows, the two halves are dealt alternately.
    Interleaved(usize),
    /// The first or second half of each matrix's rows.
    Half(usize),
    /// One matrix of a stack. The name's last number is its place.
    Expert,
    /// Something that is computed, and that some folders store all the same.
    Ignored,
}

/// The numbers that `pattern`'s `#`s stand for in `module`, if it matches.
fn numbers(pattern: &str, module: &str) -> Option<Vec<usize>> {
    let (pattern, module) = (pattern.split('.'), module.split('.'));
    (pattern.clone().count() == module.clone().count()).then_some(())?;
    let differing = pattern.zip(module).filter(|(expected, part)| expected != part || *expected == "#");
    differing.map(|(expected, part)| part.parse().ok().filter(|_| expected == "#")).collect()
}

/// The result is ordered by layer, then as `table` is.
pub fn rename(tensors: Vec<Tensor>, table: &[Rename], tied: bool) -> Result<Vec<Stored>, Fault> {
    // Each tensor of the result, as its parts by their place in a stack.
    let mut renamed: BTreeMap<_, BTreeMap<usize, Stored>> = BTreeMap::new();
    for tensor in tensors {
        let name = tensor.info.name.clone();
        // A stack of experts may be a bare parameter, with no module of its own.
        let parts = name.rsplit_once('.').filter(|(_, suffix)| matches!(*suffix, "weight" | "bias"));
        let (module, suffix) = parts.unwrap_or((&name, "weight"));
        let mut known = false;
        for (row, &(theirs, ours, view)) in table.iter().enumerate() {
            let Some(numbers) = numbers(theirs, module) else { continue };
            known = true;
            if view != View::Ignored && !(view == View::Untied && tied) {
                let layer = numbers.first().copied();
                let mut stored = viewed(tensor.clone().into(), view)?;
                stored.weight.name = format!("{}.{suffix}", ours.replace('#', &layer.unwrap_or(0).to_string()));
                let place = if view == View::Expert { numbers[numbers.len() - 1] } else { 0 };
                renamed.entry((layer, row, suffix.to_owned())).or_default().insert(place, stored);
            }
        }
        if !known {
            return Err(Fault::Unsupported(format!("the tensor {name}")));
        }
    }
    renamed.into_values().map(stacked).collect()
}

fn viewed(mut tensor: Stored, view: View) -> Result<Stored, Fault> {
    let Stored { shape, weight } = &mut tensor;
    let name = &weight.name;
    let divisible = |count: usize, by: usize| match count.is_multiple_of(by) {
        true => Ok(()),
        false => Err(Fault::bad_value(format!("the length of {name}"), count, format!("a multiple of {by}"))),
    };
    match view {
        View::Interleaved(run) if shape.len() == 1 && weight.columns > 0 => {
            divisible(weight.columns, run)?;
            let column =
                ingle_graph::Weight { rows: weight.columns, columns: 1, deinterleaved: Some(run), ..weight.clone() };
            let bytes: Vec<u8> = (0..column.rows).flat_map(|row| column.row(0, row)).copied().collect();
            weight.matrices = vec![bytes.into()];
        }
        View::Interleaved(run) => {
            divisible(weight.rows, run)?;
            weight.deinterleaved = Some(run);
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
