//! What a program keeps between steps, and how the KV cache is quantized.

use half::f16;
use ingle_quant::Format;

use crate::{EntryPoint, Error, Graph, Op, PAGE_TOKENS};

/// A kind of thing that a program keeps, in numbered entries of one size. Each kind is numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// KV cache pages of the layers with full attention.
    Pages,
    /// KV cache pages of the layers with sliding-window attention.
    WindowPages,
    /// Cross-attention pages, of the keys and values that an encoder made for a sequence.
    Context,
    /// The pages of an encoder's self-attention, which hold nothing once a layer has attended. So layers share them,
    /// and a step numbers them by itself.
    Scratch,
    /// All the recurrent layers' states for one sequence, after some token.
    States,
}

impl Store {
    /// Every store, the paged ones first.
    pub const ALL: [Self; 5] = [Self::Pages, Self::WindowPages, Self::Context, Self::Scratch, Self::States];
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
    /// Elements in a query or key head.
    pub key_size: usize,
    /// Elements in a value head.
    pub value_size: usize,
    /// Whether a value head is the start of its key head as that is cached, and so is not stored, as in MLA. It then has
    /// the keys' format, and is a whole number of the runs that a quantized key is rotated in.
    pub values_in_keys: bool,
    /// The formats of the keys and values.
    pub types: CacheTypes,
    /// The store whose pages hold them.
    pub store: Store,
}

impl CacheShape {
    /// The bytes of one token's keys.
    pub fn key_bytes(self) -> usize {
        self.heads * self.types.keys.row_bytes(self.key_size)
    }

    /// The bytes that one token's values take beside its keys.
    pub fn value_bytes(self) -> usize {
        if self.values_in_keys { 0 } else { self.heads * self.types.values.row_bytes(self.value_size) }
    }

    /// The bytes of one token's keys and values.
    pub fn token_bytes(self) -> usize {
        self.key_bytes() + self.value_bytes()
    }

    /// The run length of the [`hadamard`] transform of keys and queries.
    #[inline]
    pub fn key_rotation(self) -> usize {
        rotation(self.types.keys, self.key_size)
    }

    /// The run length of the [`hadamard`] transform of values and outputs.
    #[inline]
    pub fn value_rotation(self) -> usize {
        if self.values_in_keys { self.key_rotation() } else { rotation(self.types.values, self.value_size) }
    }
}

/// The longest run that is a power of two and divides a head, or 1 if floats need no rotation.
#[inline]
fn rotation(format: Format, head_size: usize) -> usize {
    if format.is_float() { 1 } else { 1 << head_size.trailing_zeros() }
}

impl Graph {
    /// This graph with its KV cache in other formats. Scratch pages stay in F16, as they hold only one layer.
    pub fn with_cache(mut self, types: CacheTypes) -> Result<Self, Error> {
        let check = |format: Format, head_size: usize| {
            if !CacheTypes::FORMATS.contains(&format) {
                Err(Error::NoSuchCache(format))
            } else if !head_size.is_multiple_of(format.block_len()) {
                Err(Error::CacheHeadSize { format, head_size })
            } else {
                Ok(())
            }
        };
        for shape in self.caches.iter_mut().filter(|shape| shape.store != Store::Scratch) {
            let values = if shape.values_in_keys { types.keys } else { types.values };
            check(types.keys, shape.key_size)?;
            check(values, shape.value_size)?;
            shape.types = CacheTypes { keys: types.keys, values };
        }
        Ok(self)
    }

    /// The stores that an entry point's nodes use.
    pub fn stores(&self, entry_point: &EntryPoint) -> Vec<Store> {
        let nodes = &self.nodes[entry_point.nodes.clone()];
        let uses = |op: &Op, store: Store| match store {
            Store::States => op.state().is_some(),
            _ => op.cache().is_some_and(|cache| self.caches[cache].store == store),
        };
        Store::ALL.into_iter().filter(|&store| nodes.iter().any(|node| uses(&node.op, store))).collect()
    }

    /// The size of a saved entry, whose layout is the same on every device.
    ///
    /// A page holds position after position; a position, the store's layers in order; a layer, all heads' keys and then
    /// any values of their own, each as [`encode_cached`] gives it. A state is layer after layer, in little-endian
    /// `f32`s.
    pub fn stored_bytes(&self, store: Store) -> usize {
        let caches = self.caches.iter().filter(|shape| shape.store == store);
        match store {
            Store::States => size_of::<f32>() * self.states.iter().sum::<usize>(),
            _ => PAGE_TOKENS * caches.map(|shape| shape.token_bytes()).sum::<usize>(),
        }
    }

    /// The longest window of the layers in [`Store::WindowPages`].
    pub fn window(&self) -> Option<usize> {
        self.nodes
            .iter()
            .filter_map(|node| if let Op::Attention(op) = &node.op { op.mask.window() } else { None })
            .max()
    }
}

/// Spreads a head's outliers over each `run` of its elements, so that they do not take all of a quantized block's range
/// (QuaRot, Ashkboos et al., 2024). A Hadamard transform keeps dot products, and undoes itself. Queries go through it
/// with keys, and outputs with values.
#[inline(always)]
pub fn hadamard(run: usize, head: &mut [f32]) {
    if run == 1 {
        return;
    }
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
    hadamard(rotation(format, head.len()), head);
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
            hadamard(rotation(Format::Q8_0, 96), &mut head);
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
                hadamard(rotation(format, 64), &mut head);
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
