//! Finds the known name that is most like an unknown one, for an error to offer.

use std::cmp::Reverse;

/// Of the `known` names, the one that shares the longest run of characters with `name`, and then the shortest.
pub fn nearest(name: &str, known: impl IntoIterator<Item = &'static str>) -> &'static str {
    let name = name.to_lowercase();
    let distance = |other: &&str| (Reverse(longest_shared_run(&name, other)), other.len());
    known.into_iter().min_by_key(distance).unwrap_or_default()
}

/// The length of the longest part of `known`, which is ASCII, that `name` has too.
fn longest_shared_run(name: &str, known: &str) -> usize {
    let is_shared = |&length: &usize| (0..=known.len() - length).any(|start| name.contains(&known[start..][..length]));
    (1..=known.len()).rev().find(is_shared).unwrap_or(0)
}
