//! Migrates the prompt caches in which an MLA layer has each key twice: once as a key, and once as a value.

use ingle_graph::{CacheShape, CacheTypes, Store};

/// One layer's part of a token in such a file.
struct Layer {
    /// The bytes that the program caches too.
    kept: usize,
    /// The bytes after those, of the keys' copy.
    dropped: usize,
}

/// The layout of a token in such a file.
pub struct DoubledMla {
    layers: Vec<Layer>,
    /// Whether the file's keys are those that the model computes. With values of another format than the keys', the
    /// later layers' were computed from other roundings.
    pub has_same_keys: bool,
}

impl DoubledMla {
    /// The layout for a model with these `caches` and `types`, if it has MLA.
    pub fn of(caches: &[CacheShape], types: CacheTypes) -> Option<Self> {
        if !caches.iter().any(|shape| shape.values_in_keys) {
            return None;
        }
        let layer = |shape: &CacheShape| {
            let dropped = if shape.values_in_keys { shape.heads * types.values.row_bytes(shape.key_size) } else { 0 };
            Layer { kept: shape.token_bytes(), dropped }
        };
        let layers = caches.iter().filter(|shape| shape.store == Store::Pages).map(layer).collect();
        Some(Self { layers, has_same_keys: types.keys == types.values })
    }

    /// The bytes that a token takes in the file.
    pub fn token_bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.kept + layer.dropped).sum()
    }

    /// Some of the file's `tokens`, in the program's layout.
    pub fn without_values(&self, tokens: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mut token in tokens.chunks(self.token_bytes()) {
            for layer in &self.layers {
                bytes.extend(&token[..layer.kept]);
                token = &token[layer.kept + layer.dropped..];
            }
        }
        bytes
    }
}
