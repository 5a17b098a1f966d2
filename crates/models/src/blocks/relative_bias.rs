//! T5's relative position bias (Raffel et al., 2020), for an encoder with few positions.
//!
//! The bias is made a part of the product of query and key, so attention needs no other kernel. Each key head is
//! extended by its position, one-hot, and each query head by its bias toward every position.

use ingle_graph::{Index, Qkv, Value};

use super::{MAX_HEAD_SIZE, SelfAttention};
use crate::{ModelError, net::Net};

const BUCKETS: &str = "attention.relative_buckets_count";
/// The most heads, each of which takes up to 4 MB of biases.
const MAX_HEADS: usize = 64;
/// The distance up to which buckets grow.
const MAX_DISTANCE: f64 = 128.0;

/// What extends the heads of every layer.
pub struct RelativeBias {
    /// For each token and head, the bias toward each position, divided by the attention's scale.
    biases: Value,
    /// Each token's position, one-hot.
    one_hot: Value,
}

impl RelativeBias {
    /// Takes the table called `name`, which has a row for each bucket and a column for each head of `attention`.
    pub fn load(net: &mut Net, name: &str, attention: &SelfAttention) -> Result<Self, ModelError> {
        let &SelfAttention { heads, head_size, .. } = attention;
        let positions = net.size("context_length")?;
        // Whole blocks of a quantized KV cache.
        let width = positions.next_multiple_of(32);
        if head_size + width > MAX_HEAD_SIZE {
            let most = (MAX_HEAD_SIZE - head_size) / 32 * 32;
            return Err(net.bad_value("context_length", positions, format!("at most {most}")));
        }
        if heads > MAX_HEADS {
            return Err(net.bad_value("attention.head_count", heads, format!("at most {MAX_HEADS}")));
        }
        let buckets = net.size(BUCKETS)?;
        if !(4..=256).contains(&buckets) {
            return Err(net.bad_value(BUCKETS, buckets, "from 4 to 256"));
        }
        let table = net.elements(&format!("{name}.weight"), &[heads, buckets])?;

        let mut biases = Vec::with_capacity(positions * heads * width);
        let mut one_hot = vec![0.0; positions * width];
        for query in 0..positions {
            let rows = Vec::from_iter((0..width).map(|key| &table[bucket(query, key, buckets) * heads..][..heads]));
            for head in 0..heads {
                biases.extend(rows.iter().map(|row| row[head] / attention.scoring.scale));
            }
            one_hot[query * width + query] = 1.0;
        }
        Ok(Self {
            biases: by_position(net, "relative_bias", &biases, positions),
            one_hot: by_position(net, "one_hot_position", &one_hot, positions),
        })
    }

    /// Applies `attention` to `input`, with the bias added to its scores.
    pub fn apply(&self, net: &mut Net, attention: &SelfAttention, input: Value) -> Result<Value, ModelError> {
        let Qkv { query, key, value } = attention.project_qkv(net, input)?;
        if net.width(query) != attention.heads * attention.head_size {
            return Err(net.bad_value("attention.head_count", "different from layer to layer", "the same in all"));
        }
        let width = net.width(self.one_hot);
        let query = extend_heads(net, query, attention.head_size, self.biases, width);
        let key = extend_heads(net, key, attention.head_size, self.one_hot, width);
        let extended = SelfAttention { head_size: attention.head_size + width, ..attention.clone() };
        extended.attend(net, Qkv { query, key, value })
    }
}

/// Half of the buckets are for each direction. Half of those hold one distance each, and the rest grow geometrically.
fn bucket(query: usize, key: usize, buckets: usize) -> usize {
    let per_direction = buckets / 2;
    let exact = per_direction / 2;
    let first = if key > query { per_direction } else { 0 };
    let distance = query.abs_diff(key);
    if distance < exact {
        return first + distance;
    }
    let fraction = libm::log2(distance as f64 / exact as f64) / libm::log2(MAX_DISTANCE / exact as f64);
    first + (exact + (fraction * (per_direction - exact) as f64) as usize).min(per_direction - 1)
}

/// Looks up each token's position in a table with these `elements`.
fn by_position(net: &mut Net, name: &str, elements: &[f32], positions: usize) -> Value {
    let table = net.computed_matrix(name, elements, positions);
    net.embed_by(table, Index::Position)
}

/// Follows each of `heads` with `width` columns of `extension`, which has those for each head, or once for all.
fn extend_heads(net: &mut Net, heads: Value, head_size: usize, extension: Value, width: usize) -> Value {
    let heads_width = net.width(heads);
    let extension_width = net.width(extension);
    let runs = (0..heads_width / head_size).flat_map(|head| {
        let start = heads_width + head * width % extension_width;
        [head * head_size..(head + 1) * head_size, start..start + width]
    });
    let both = net.concat(heads, extension);
    net.slice(both, runs)
}

/// The expected distances are from `MPNetEncoder.relative_position_bucket` in `transformers`.
#[test]
fn buckets_begin_where_they_do_in_transformers() {
    let begins_bucket = |&distance: &usize| bucket(distance, 0, 32) != bucket(distance - 1, 0, 32);
    assert_eq!(Vec::from_iter((8..512).filter(begins_bucket)), [8, 12, 16, 23, 32, 46, 64, 91]);
}
