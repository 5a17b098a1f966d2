//! The MoE router: chooses one token's top experts and their routing weights.

use ingle_graph::{Activation, ExpertGroups, Routing};

use crate::{
    elementwise,
    rows::each_vector,
    simd::{LANES, Simd},
};

/// Writes the chosen experts' indices, then their routing weights. `scratch` holds three elements for each expert.
#[inline(always)]
pub fn route<S: Simd>(s: S, scores: &[f32], routing: &Routing, scratch: &mut [f32], out: &mut [f32]) {
    let (weights, scratch) = scratch.split_at_mut(scores.len());
    let (ranks, scratch) = scratch.split_at_mut(scores.len());
    if routing.sigmoid {
        elementwise::activate(s, scores, Activation::Sigmoid, weights);
    } else {
        let highest = s.splat(scores.iter().copied().fold(f32::MIN, f32::max));
        for (scores, weights) in scores.chunks(LANES).zip(weights.chunks_mut(LANES)) {
            s.store_some(s.exp(s.sub(s.load_some(scores), highest)), weights);
        }
        let total: f32 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
    match (&routing.bias, routing.groups) {
        (Some(bias), _) => each_vector!(s, ranks, |weights, bias| s.add(weights, bias)),
        (None, Some(_)) => ranks.copy_from_slice(weights),
        (None, None) => ranks.copy_from_slice(scores),
    }
    if let Some(groups) = routing.groups {
        drop_groups(groups, ranks, &mut scratch[..groups.count]);
    }

    let (experts, chosen) = out.split_at_mut(out.len() / 2);
    top_k(ranks, experts, chosen);
    chosen.iter_mut().zip(&*experts).for_each(|(weight, &expert)| *weight = weights[expert as usize]);
    let total = if routing.unnormalized { 1.0 } else { chosen.iter().sum::<f32>() + 1e-20 };
    for (weight, &expert) in chosen.iter_mut().zip(&*experts) {
        *weight = *weight / total * routing.gains.as_ref().map_or(1.0, |gains| gains[expert as usize]);
    }
}

/// Ranks the experts of all but the best groups last.
fn drop_groups(ExpertGroups { count, kept, by_top_two }: ExpertGroups, ranks: &mut [f32], sums: &mut [f32]) {
    let size = ranks.len() / count;
    for (group, sum) in ranks.chunks(size).zip(&mut *sums) {
        let highest = &mut [0.0; 2][..1 + usize::from(by_top_two)];
        top_k(group, &mut [0.0; 2], highest);
        *sum = highest.iter().sum();
    }
    for (own, group) in ranks.chunks_mut(size).enumerate() {
        let is_better = |&other: &usize| sums[other] > sums[own] || sums[other] == sums[own] && other < own;
        if (0..count).filter(is_better).count() >= kept {
            group.fill(f32::NEG_INFINITY);
        }
    }
}

/// An insertion sort that keeps only the `highest`. A NaN goes first, so that it shows in the result.
fn top_k(ranks: &[f32], indices: &mut [f32], highest: &mut [f32]) {
    for (index, &rank) in ranks.iter().enumerate() {
        let mut place = index.min(highest.len());
        while place > 0 && (rank > highest[place - 1] || rank.is_nan()) {
            if place < highest.len() {
                indices[place] = indices[place - 1];
                highest[place] = highest[place - 1];
            }
            place -= 1;
        }
        if place < highest.len() {
            indices[place] = index as f32;
            highest[place] = rank;
        }
    }
}
