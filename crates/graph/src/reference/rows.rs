//! The ops that make one row from one or two others.

use std::f64::consts::{PI, SQRT_2};

use super::Row;
use crate::{Activation, ExpertGroups, Gating, Norm, Rope, Routing, Step};

pub fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
}

pub fn add(left: &[f32], right: &[f32], scale: f32) -> Row {
    left.iter().zip(right).map(|(left, right)| left + right * scale).collect()
}

pub fn weighted_sum<'a>(weights: &[f32], rows: impl Iterator<Item = &'a [f32]>) -> Row {
    let mut sums = Vec::new();
    for (&weight, row) in weights.iter().zip(rows) {
        sums.resize(row.len(), 0.0);
        sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(weight) * f64::from(x));
    }
    sums.iter().map(|&sum| sum as f32).collect()
}

pub fn gated(gate: &[f32], up: &[f32], gating: Gating) -> Row {
    let gated = |gate: f32, up: f32| match gating {
        Gating::By(activation) => activated(gate, activation) * up,
        Gating::ClampedSwiGlu(limit) => {
            let gate = gate.min(limit);
            let up = up.clamp(-limit, limit);
            gate * sigmoid(1.702 * f64::from(gate)) as f32 * (up + 1.0)
        }
    };
    gate.iter().zip(up).map(|(&gate, &up)| gated(gate, up)).collect()
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn activated(x: f32, activation: Activation) -> f32 {
    let x = f64::from(x);
    (match activation {
        Activation::Relu => x.max(0.0),
        Activation::ReluSquared => x.max(0.0) * x.max(0.0),
        Activation::Gelu => x * (1.0 + libm::erf(x / SQRT_2)) / 2.0,
        Activation::GeluTanh => x * sigmoid((8.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
        Activation::Silu => x * sigmoid(x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::Clamp(limit) => x.clamp((-limit).into(), limit.into()),
    }) as f32
}

pub fn normed(row: &[f32], norm: Option<&Norm>) -> Row {
    let Some(norm) = norm else { return row.to_vec() };
    let normed = |part: &[f32]| -> Row {
        let mean =
            if norm.centered { part.iter().map(|&x| f64::from(x)).sum::<f64>() / part.len() as f64 } else { 0.0 };
        let part: &Row = &part.iter().map(|x| x - mean as f32).collect();
        let root = (dot(part, part) / part.len() as f64 + f64::from(norm.epsilon)).sqrt() as f32;
        part.iter().zip(&*norm.gain).map(|(x, gain)| x / root * gain).collect()
    };
    row.chunks(norm.gain.len()).flat_map(normed).collect()
}

pub fn rotated(heads: &[f32], rope: Option<&Rope>, step: &Step, row: usize) -> Row {
    let mut heads = heads.to_vec();
    let Some(rope) = rope else { return heads };
    for head in heads.chunks_mut(rope.head_size) {
        for pair in 0..rope.frequencies.len() {
            let (sin, cos) = rope.angle(step, row, pair).sin_cos();
            let (first, second) = rope.pair(pair);
            let x = head[first] * rope.magnitude;
            let y = head[second] * rope.magnitude;
            head[first] = x * cos - y * sin;
            head[second] = x * sin + y * cos;
        }
    }
    heads
}

pub fn softmax(scores: &[f32]) -> Row {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let powers: Vec<_> = scores.iter().map(|score| f64::from(score - highest).exp()).collect();
    let total: f64 = powers.iter().sum();
    powers.iter().map(|power| (power / total) as f32).collect()
}

/// The indices of `ranks`, highest first and lowest index on a tie.
fn ranked(ranks: &[f32]) -> Vec<usize> {
    let mut indices: Vec<_> = (0..ranks.len()).collect();
    indices.sort_by(|&left, &right| ranks[right].total_cmp(&ranks[left]));
    indices
}

pub fn route(scores: &[f32], used: usize, routing: &Routing) -> Row {
    let weights =
        if routing.sigmoid { scores.iter().map(|&x| sigmoid(x.into()) as f32).collect() } else { softmax(scores) };
    let mut ranks = match (&routing.bias, routing.groups) {
        (Some(bias), _) => add(&weights, bias, 1.0),
        (None, Some(_)) => weights.clone(),
        (None, None) => scores.to_vec(),
    };
    if let Some(ExpertGroups { count, kept, by_top_two }) = routing.groups {
        let size = ranks.len() / count;
        let best = |group: &[f32]| ranked(group)[..1 + usize::from(by_top_two)].iter().map(|&index| group[index]).sum();
        for &group in &ranked(&ranks.chunks(size).map(best).collect::<Row>())[kept..] {
            ranks[group * size..][..size].fill(f32::NEG_INFINITY);
        }
    }
    let chosen = &ranked(&ranks)[..used];
    let total =
        if routing.unnormalized { 1.0 } else { chosen.iter().map(|&expert| weights[expert]).sum::<f32>() + 1e-20 };
    let weight = |&expert: &usize| weights[expert] / total * routing.gains.as_ref().map_or(1.0, |gains| gains[expert]);
    chosen.iter().map(|&expert| expert as f32).chain(chosen.iter().map(weight)).collect()
}
