//! `llama-bench`'s lists and ranges, of which every combination is measured.

use super::flag::Flag;
use crate::usage::usage_error;

const MAX_VALUES: usize = 1024;

/// The flags for which `bench` takes lists itself.
const SIZES: [&str; 4] = ["n-prompt", "n-gen", "n-depth", "threads"];
/// The flags of which each value needs a run of its own. The first changes least often.
#[rustfmt::skip]
const SETTINGS: [&str; 10] = [
    "model", "n-gpu-layers", "n-cpu-moe", "device", "tensor-split", "override-tensor", "batch-size",
    "ubatch-size", "cache-type-k", "cache-type-v",
];
/// The flags in which, to ingle itself, a comma is part of one value.
const WHOLE: [&str; 4] = ["model", "device", "tensor-split", "override-tensor"];

/// The flags of each run.
pub fn runs(mut flags: Vec<Flag>, is_tool: bool) -> anyhow::Result<Vec<Vec<Flag>>> {
    let mut take = |name: &str| {
        let mut items = Vec::new();
        for flag in flags.extract_if(.., |flag| flag.name == name && flag.text().is_some()) {
            for item in flag.text().unwrap_or_default().split(',') {
                let values = match range(item) {
                    Some(values) if !WHOLE.contains(&name) => values,
                    _ => vec![item.into()],
                };
                items.extend(values.into_iter().map(|value| Flag::own(name, Some(value.into()))));
            }
        }
        items
    };
    let mut runs = vec![Vec::from_iter(SIZES.into_iter().flat_map(&mut take))];
    let too_many =
        || usage_error(format!("The lists make more than {MAX_VALUES} tests, which is the limit. Shorten them."));
    if runs[0].len() > MAX_VALUES {
        return Err(too_many());
    }
    for values in SETTINGS.into_iter().filter(|name| is_tool || !WHOLE.contains(name)).map(take) {
        if runs.len() * values.len() > MAX_VALUES {
            return Err(too_many());
        } else if !values.is_empty() {
            let with_each = |run: &Vec<Flag>| Vec::from_iter(values.chunks(1).map(|value| [run, value].concat()));
            runs = runs.iter().flat_map(with_each).collect();
        }
    }
    Ok(runs.into_iter().map(|run| [run, flags.clone()].concat()).collect())
}

/// The values of `FIRST-LAST`, perhaps with `+STEP` or `*FACTOR`. Anything else is left for the flag to judge.
fn range(text: &str) -> Option<Vec<String>> {
    let (first, rest) = text.split_once('-')?;
    let (last, step) = rest.split_at(rest.find(['+', '*']).unwrap_or(rest.len()));
    let first: u32 = first.parse().ok()?;
    let last: u32 = last.parse().ok()?;
    let by = if step.is_empty() { 1 } else { step[1..].parse().ok()? };
    let next = |value: &u32| if step.starts_with('*') { value.checked_mul(by) } else { value.checked_add(by) };
    if first > last || next(&first) <= Some(first) {
        return None;
    }
    let values = std::iter::successors(Some(first), next).take_while(|&value| value <= last).take(MAX_VALUES + 1);
    Some(values.map(|value| value.to_string()).collect())
}

#[test]
fn a_range_counts_up_by_a_step_or_a_factor() {
    for (text, values) in [("2-4", "2 3 4"), ("0-9+4", "0 4 8"), ("16-64*2", "16 32 64"), ("7-7", "7")] {
        assert_eq!(range(text).unwrap().join(" "), values);
    }
    for text in ["8", "-1", "4-2", "1-9+0", "0-9*2", "1-9*", "q4-q8"] {
        assert_eq!(range(text), None, "{text}");
    }
}
