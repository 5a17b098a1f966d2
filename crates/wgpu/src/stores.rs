//! The KV caches and recurrent states that a program keeps between steps. Each layer's entries grow, and are cut into
//! segments that each fit one binding.

use std::ops::Range;

use ingle_graph::{Error, Graph, PAGE_TOKENS, Store};
use ingle_lowering::capacity_for;

use crate::{
    commands::Commands,
    device::{Buffer, Device, View},
    pages,
    shaders::CHUNK,
};

/// The most bytes that are gathered from a layer of several segments at once.
const GATHERED_BYTES: usize = 32 << 20;

/// The part of a layer's entries that one binding holds.
struct Segment {
    buffer: Buffer,
    capacity: usize,
}

/// One layer's part of a store.
pub struct LayerStore {
    store: Store,
    pub entry_bytes: usize,
    per_segment: usize,
    segments: Vec<Segment>,
}

impl LayerStore {
    /// Each segment, with the entries that it holds.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = (Range<usize>, View<'_>)> {
        self.segments.iter().enumerate().map(|(index, Segment { buffer, capacity })| {
            (index * self.per_segment..index * self.per_segment + capacity, buffer.all())
        })
    }

    pub fn entry(&self, entry: usize) -> View<'_> {
        self.segments[entry / self.per_segment]
            .buffer
            .part(entry % self.per_segment * self.entry_bytes, self.entry_bytes)
    }

    fn capacity(&self) -> usize {
        self.segments().last().map_or(0, |(entries, _)| entries.end)
    }

    fn grow(&mut self, commands: &mut Commands, capacity: usize) -> Result<(), Error> {
        for index in self.capacity() / self.per_segment..capacity.div_ceil(self.per_segment) {
            let entries = self.per_segment.min(capacity - index * self.per_segment);
            let grown = Segment {
                buffer: commands.device.buffer("the context", entries * self.entry_bytes)?,
                capacity: entries,
            };
            let Some(segment) = self.segments.get_mut(index) else {
                self.segments.push(grown);
                continue;
            };
            commands.copy(segment.buffer.all(), grown.buffer.all());
            commands.forget_bindings();
            *segment = grown;
            // A large one is freed before the next layer grows.
            if segment.buffer.bytes > 4 << 20 {
                commands.finish()?;
            }
        }
        Ok(())
    }
}

pub struct Stores {
    /// The layers with a KV cache, then those with a recurrent state.
    layers: Vec<LayerStore>,
    caches: usize,
    /// Scratch for one entry, since a buffer cannot be copied to itself.
    spare: Buffer,
    /// Where pages are put in order for attention, once some layer has several segments.
    pub gathered: Option<Buffer>,
    bytes: Vec<u8>,
}

impl Stores {
    pub fn new(device: &Device, graph: &Graph) -> Result<Self, Error> {
        let caches = graph.caches.iter().map(|&shape| (shape.store, pages::page_bytes(shape)));
        let sizes = caches.chain(graph.states.iter().map(|len| (Store::States, 4 * len)));
        let layer_store = |(store, entry_bytes): (Store, usize)| {
            let per_segment = (device.binding_limit / entry_bytes).max(1);
            LayerStore { store, entry_bytes, per_segment, segments: Vec::new() }
        };
        let layers: Vec<_> = sizes.map(layer_store).collect();
        let spare = device
            .buffer("the context", layers.iter().map(|layer_store| layer_store.entry_bytes).max().unwrap_or(0))?;
        Ok(Self { layers, caches: graph.caches.len(), spare, gathered: None, bytes: Vec::new() })
    }

    pub fn cache(&self, index: usize) -> &LayerStore {
        &self.layers[index]
    }

    pub fn state(&self, index: usize) -> &LayerStore {
        &self.layers[self.caches + index]
    }

    /// Grows a store to hold `entries`.
    pub fn grow(&mut self, commands: &mut Commands, store: Store, entries: usize) -> Result<(), Error> {
        for layer_store in
            self.layers.iter_mut().filter(|layer_store| layer_store.store == store && layer_store.capacity() < entries)
        {
            layer_store.grow(commands, capacity_for(store, entries))?;
        }
        let caches = &self.layers[..self.caches];
        if self.gathered.is_none() && caches.iter().any(|layer_store| layer_store.segments.len() > 1) {
            let chunk =
                caches.iter().map(|layer_store| layer_store.entry_bytes).max().unwrap_or(0) * (CHUNK / PAGE_TOKENS);
            let bytes = GATHERED_BYTES.min(commands.device.binding_limit).max(chunk);
            self.gathered = Some(commands.device.buffer("the context", bytes)?);
        }
        Ok(())
    }

    /// Copies one layer's part of an entry.
    pub fn copy_within(&self, commands: &mut Commands, layer_store: &LayerStore, from: usize, to: usize) {
        commands.copy(layer_store.entry(from), self.spare.all());
        commands.copy(self.spare.part(0, layer_store.entry_bytes), layer_store.entry(to));
    }

    pub fn copy(&mut self, commands: &mut Commands, store: Store, from: usize, to: usize) -> Result<(), Error> {
        self.grow(commands, store, from.max(to) + 1)?;
        layers_of(&self.layers, store).for_each(|layer_store| self.copy_within(commands, layer_store, from, to));
        Ok(())
    }

    pub fn save(
        &mut self,
        commands: &mut Commands,
        graph: &Graph,
        store: Store,
        entry: usize,
        out: &mut [u8],
    ) -> Result<(), Error> {
        self.grow(commands, store, entry + 1)?;
        let parts = layers_of(&self.layers, store).map(|layer_store| layer_store.entry(entry));
        if store == Store::States {
            return commands.download(parts, out);
        }
        self.bytes.resize(parts.clone().map(|part| part.bytes).sum(), 0);
        commands.download(parts, &mut self.bytes)?;
        for_each_pair(graph, store, |saved, own| out[saved..][..2].copy_from_slice(&self.bytes[own..][..2]));
        Ok(())
    }

    pub fn load(
        &mut self,
        commands: &mut Commands,
        graph: &Graph,
        store: Store,
        entry: usize,
        saved: &[u8],
    ) -> Result<(), Error> {
        self.grow(commands, store, entry + 1)?;
        let parts = layers_of(&self.layers, store).map(|layer_store| layer_store.entry(entry));
        let mut bytes = saved;
        if store != Store::States {
            self.bytes.clear();
            self.bytes.resize(parts.clone().map(|part| part.bytes).sum(), 0);
            for_each_pair(graph, store, |at, own| self.bytes[own..][..2].copy_from_slice(&saved[at..][..2]));
            bytes = &self.bytes;
        }
        for part in parts {
            commands.upload(part, bytes.split_off(..part.bytes).expect("an entry has every layer"))?;
        }
        Ok(())
    }
}

fn layers_of(layers: &[LayerStore], store: Store) -> impl Iterator<Item = &LayerStore> + Clone {
    layers.iter().filter(move |layer_store| layer_store.store == store)
}

/// [`pages::for_each_pair`] for all the layers of a store, whose parts follow each other.
fn for_each_pair(graph: &Graph, store: Store, mut visit: impl FnMut(usize, usize)) {
    let stride = graph.stored_bytes(store) / PAGE_TOKENS;
    let mut saved_start = 0;
    let mut own_start = 0;
    for &shape in graph.caches.iter().filter(|shape| shape.store == store) {
        pages::for_each_pair(shape, stride, |saved, own| visit(saved_start + saved, own_start + own));
        saved_start += shape.token_bytes();
        own_start += pages::page_bytes(shape);
    }
}
