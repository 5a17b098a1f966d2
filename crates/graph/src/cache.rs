//! What a program keeps between steps, and how the KV cache is quantized.

use half::f16;
use ingle_quant::Format;

use crate::{Error, Graph, Op, PAGE_TOKENS};

/// A kind of thing that a program keeps, in numbered entries of one size. Each kind is numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// KV cache pages of the layers with full attention.
    Pages,
    /// KV cache pages of the layers with sliding-window attention.
    WindowPages,
    /// Cross-attention pages of an encoder's keys and values, which are only ever loaded. Page `n` holds the `n`th
    /// run of positions.
    Context,
    /// All the recurrent layers' states for one sequence, after some token.
    States,
}

impl Store {
    /// Every store, the paged ones first.
    pub const ALL: [Self; 4] = [Self::Pages, Self::WindowPages, Self::Context, Self::States];
}

/// The formats of the KV cache. Each is one of [`CacheTypes::FORMATS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheTypes {
    /// The type of the keys.
    pub keys: Format,
    /// The type of the values.
    pub values: Format,
}

impl CacheTypes {
    /// The types that a cache may have.
    pub const FORMATS: [Format; 3] = [Format::F16, Format::Q8_0, Format::Q4_0];
}

impl Default for CacheTypes {
    fn default() -> Self {
        Self { keys: Format::F16, values: Format::F16 }
    }
}

/// The shape of one attention layer's KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    /// The number of KV heads.
    pub heads: usize,
    /// Elements in a head.
    pub head_size: usize,
    /// The formats of the keys and values.
    pub types: CacheTypes,
    /// The store whose pages hold them.
    pub store: Store,
}

impl CacheShape {
    /// The bytes of one token's keys and values.
    pub fn token_bytes(self) -> usize {
        self.heads * (self.types.keys.row_bytes(self.head_size) + self.types.values.row_bytes(self.head_size))
    }
}

impl Graph {
    /// This graph with its KV cache in other formats.
    pub fn with_cache(mut self, types: CacheTypes) -> Result<Self, Error> {
        for shape in &mut self.caches {
            for format in [types.keys, types.values] {
                if !CacheTypes::FORMATS.contains(&format) {
                    return Err(Error::NoSuchCache(format));
                } else if !shape.head_size.is_multiple_of(format.block_len()) {
                    return Err(Error::CacheHeadSize { format, head_size: shape.head_size });
                }
            }
            shape.types = types;
        }
        Ok(self)
    }

    /// The size of a saved entry, whose layout is the same on every device and in every release.
    ///
    /// A page holds position after position; a position, the store's layers in order; a layer, all heads' keys and then
    /// their values, each as [`encode_cached`] gives it. A state is layer after layer, in little-endian `f32`s.
    pub fn stored_bytes(&self, store: Store) -> usize {
        let caches = self.caches.iter().filter(|shape| shape.store == store);
        match store {
            Store::States => size_of::<f32>() * self.states.iter().sum::<usize>(),
            _ => PAGE_TOKENS * caches.map(|shape| shape.token_bytes()).sum::<usize>(),
        }
    }

    /// The longest window of the layers in [`Store::WindowPages`].
    pub fn window(&self) -> Option<usize> {
        self.nodes.iter().filter_map(|node| if let Op::Attention(op) = &node.op { op.window } else { None }).max()
    }
}

/// Spreads a head's outliers over all its elements, if `format` is quantized, so that they do not take all of a
/// block's range (QuaRot, Ashkboos et al., 2024). It is a Hadamard transform of the longest runs that are a power of
/// two: it keeps dot products, and undoes itself. Queries go through it with keys, and outputs with values.
#[inline(always)]
pub fn hadamard(format: Format, head: &mut [f32]) {
    if format.is_float() {
        return;
    }
    let run = 1_usize << head.len().trailing_zeros();
    for apart in (0..run.ilog2()).map(|power| 1 << power) {
        for pairs in head.chunks_exact_mut(2 * apart) {
            let (first, second) = pairs.split_at_mut(apart);
            first.iter_mut().zip(second).for_each(|(x, y)| (*x, *y) = (*x + *y, *x - *y));
        }
    }
    let factor = 1.0 / (run as f32).sqrt();
    head.iter_mut().for_each(|element| *element *= factor);
}

/// Encodes one key or value, changing `head` on the way. What is stored is always finite.
#[inline(always)]
pub fn encode_cached(format: Format, head: &mut [f32], out: &mut [u8]) {
    hadamard(format, head);
    let limit = f16::MAX.to_f32_const();
    head.iter_mut().for_each(|element| *element = if *element > -limit { element.min(limit) } else { -limit });
    if format != Format::Q4_0 {
        return format.encode(head, None, out);
    }
    // Weights get a search for the best scale, which is too slow here. The furthest element becomes −8.
    for (block, out) in head.as_chunks::<32>().0.iter().zip(out.as_chunks_mut::<18>().0) {
        let furthest = block.iter().fold(0.0_f32, |peak, &x| if x.abs() > peak.abs() { x } else { peak });
        let scale = f16::from_f32(furthest / -8.0);
        let inverse = if scale.to_f32() == 0.0 { 0.0 } else { 1.0 / scale.to_f32() };
        let code = |index: usize| ((block[index] * inverse + 8.5) as u8).min(15);
        out[..2].copy_from_slice(&scale.to_le_bytes());
        out[2..].iter_mut().zip(0..).for_each(|(byte, index)| *byte = code(index) | code(index + 16) << 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hadamard_multiplies_each_run_by_sylvesters_matrix() {
        for column in [0, 5, 31, 77] {
            let mut head = [0.0; 96];
            head[column] = 32_f32.sqrt();
            hadamard(Format::Q8_0, &mut head);
            for (row, found) in head.into_iter().enumerate() {
                let sign = if (row & column & 31).count_ones() % 2 == 0 { 1.0 } else { -1.0 };
                assert!((found - if row / 32 == column / 32 { sign } else { 0.0 }).abs() < 1e-6);
            }
        }
    }

    #[test]
    fn what_is_cached_is_near_its_input_and_always_finite() {
        for (format, allowed) in CacheTypes::FORMATS.into_iter().zip([1e-3, 1e-2, 0.12]) {
            let through = |mut head: [f32; 64]| {
                let mut bytes = vec![0; format.row_bytes(64)];
                encode_cached(format, &mut head, &mut bytes);
                format.decode(&bytes, &mut head);
                hadamard(format, &mut head);
                head
            };
            let head: [f32; 64] = std::array::from_fn(|index| ((index * index) as f32).sin());
            let squares = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>().sqrt();
            let error = squares(&mut head.iter().zip(through(head)).map(|(before, after)| before - after));
            assert!(error < allowed * squares(&mut head.into_iter()), "{format}: {error}");
            for odd in [f32::NAN, f32::INFINITY, -1e30, 1e-30, 0.0] {
                assert!(through([odd; 64]).iter().all(|element| element.is_finite()), "{format}: {odd}");
            }
        }
    }
}
