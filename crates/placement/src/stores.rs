//! Where a part's saved entries lie within the whole graph's.

use std::ops::Range;

use ingle_graph::{Graph, PAGE_TOKENS, Store};

use crate::partition::Part;

/// The runs of the whole graph's entry that, one after another, make the part's.
pub fn runs(whole: &Graph, part: &Part, store: Store) -> Vec<Range<usize>> {
    let (sizes, own, repeats): (Vec<_>, _, _) = match store {
        Store::States => (whole.states.iter().map(|len| size_of::<f32>() * len).collect(), &part.states, 1),
        _ => {
            let sizes = whole.caches.iter().map(|shape| if shape.store == store { shape.token_bytes() } else { 0 });
            (sizes.collect(), &part.caches, PAGE_TOKENS)
        }
    };
    let stride = sizes.iter().sum::<usize>();
    let mut runs = Vec::new();
    for position in 0..repeats {
        for &layer in own.iter().filter(|&&layer| sizes[layer] > 0) {
            let start = position * stride + sizes[..layer].iter().sum::<usize>();
            runs.push(start..start + sizes[layer]);
        }
    }
    runs
}
