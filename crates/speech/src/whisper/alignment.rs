//! Finds when each token is spoken, from the cross-attention weights of the decoder's alignment heads.

use ingle_engine::sampler::softmax::{exp, log_sum_exp};

/// How many neighbouring positions a median is taken of.
const SMOOTHING: usize = 7;

/// How well each token fits each position: a row for each token.
pub struct Alignment {
    positions: usize,
    elements: Vec<f32>,
}

impl Alignment {
    pub fn new(tokens: usize, positions: usize) -> Self {
        Self { positions, elements: vec![0.0; tokens * positions] }
    }

    /// Adds one head's attention weights. `keys` has a row of at least `positions` for each element of a query.
    pub fn add<'a>(&mut self, queries: impl Iterator<Item = &'a [f32]>, keys: &[f32]) {
        let mut weights = vec![0.0; self.elements.len()];
        for (query, weights) in queries.zip(weights.chunks_mut(self.positions)) {
            let scale = 1.0 / (query.len() as f32).sqrt();
            for (element, keys) in query.iter().zip(keys.chunks(keys.len() / query.len())) {
                weights.iter_mut().zip(keys).for_each(|(score, key)| *score += element * scale * key);
            }
            let shift = log_sum_exp(weights);
            weights.iter_mut().for_each(|score| *score = exp(*score - shift));
        }
        self.standardize(&mut weights);
        for (weights, sums) in weights.chunks(self.positions).zip(self.elements.chunks_mut(self.positions)) {
            let first = [weights[0]; SMOOTHING / 2];
            let last = [weights[weights.len() - 1]; SMOOTHING / 2];
            let padded = [&first, weights, &last].concat();
            sums.iter_mut().zip(padded.array_windows()).for_each(|(sum, near)| *sum += median(*near));
        }
    }

    /// Standardizes each position's weights over the tokens, so that one which draws all tokens favours none.
    fn standardize(&self, weights: &mut [f32]) {
        let tokens = (weights.len() / self.positions) as f32;
        let means = |weights: &[f32], term: fn(f32) -> f32| {
            let mut means = vec![0.0; self.positions];
            for row in weights.chunks(self.positions) {
                means.iter_mut().zip(row).for_each(|(mean, &weight)| *mean += term(weight) / tokens);
            }
            means
        };
        let centres = means(weights, |weight| weight);
        for row in weights.chunks_mut(self.positions) {
            row.iter_mut().zip(&centres).for_each(|(weight, centre)| *weight -= centre);
        }
        let variances = means(weights, |weight| weight * weight);
        for row in weights.chunks_mut(self.positions) {
            row.iter_mut().zip(&variances).for_each(|(weight, variance)| *weight /= variance.sqrt().max(1e-18));
        }
    }

    /// Where each token starts on the best path from the first corner to the last, by dynamic time warping.
    pub fn starts(mut self) -> Vec<usize> {
        let width = self.positions;
        let tokens = self.elements.len() / self.positions;
        let before = |totals: &[f32], token: usize, position: usize| {
            let steps = [(1, 1), (0, 1), (1, 0)].into_iter().filter(|&(up, back)| up <= token && back <= position);
            let cells = steps.map(|(up, back)| (token - up, position - back));
            let total = |(token, position): (usize, usize)| totals[token * width + position];
            cells.reduce(|best, cell| if total(cell) > total(best) { cell } else { best })
        };
        for (token, position) in (0..tokens).flat_map(|token| (0..width).map(move |position| (token, position))) {
            if let Some((row, column)) = before(&self.elements, token, position) {
                self.elements[token * width + position] += self.elements[row * width + column];
            }
        }
        let mut starts = vec![0; tokens];
        let mut cell = Some((tokens - 1, width - 1));
        while let Some((token, position)) = cell {
            starts[token] = position;
            cell = before(&self.elements, token, position);
        }
        starts
    }
}

/// The median, by passes of a bubble sort, which have no branches.
fn median(mut elements: [f32; SMOOTHING]) -> f32 {
    for pass in 0..=SMOOTHING / 2 {
        for index in 1..SMOOTHING - pass {
            let left = elements[index - 1];
            let right = elements[index];
            elements[index - 1] = if left < right { left } else { right };
            elements[index] = if left < right { right } else { left };
        }
    }
    elements[SMOOTHING / 2]
}

#[test]
fn tokens_start_where_their_queries_begin_to_match_the_keys() {
    let owner = |position: usize| [10, 25].partition_point(|&start| start <= position);
    let mut keys: Vec<_> = (0..3 * 60).map(|index| f32::from(owner(index % 60) == index / 60)).collect();
    // A stray match, and one position that draws every token.
    keys[2 * 60 + 3] = 2.0;
    keys[18] = 1.0;
    keys[2 * 60 + 18] = 1.0;
    let mut alignment = Alignment::new(3, 40);
    alignment.add([[9.0, 0.0, 0.0], [0.0, 9.0, 0.0], [0.0, 0.0, 9.0]].iter().map(|query| &query[..]), &keys);
    assert_eq!(alignment.starts(), [0, 10, 25]);
}
