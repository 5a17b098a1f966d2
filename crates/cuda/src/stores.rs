//! The KV caches and recurrent states that a program keeps between steps. Each layer has a buffer of entries, which
//! grows.

use std::ops::Range;

use ingle_graph::{Error, Graph, PAGE_TOKENS, Store};
use ingle_lowering::capacity_for;

use crate::{
    device::{Address, Buffer},
    stream::Stream,
};

/// One layer's part of a store.
struct LayerStore {
    store: Store,
    entry_bytes: usize,
    capacity: usize,
    buffer: Buffer,
}

impl LayerStore {
    fn entry(&self, entry: usize) -> Range<usize> {
        entry * self.entry_bytes..(entry + 1) * self.entry_bytes
    }
}

pub struct Stores {
    /// The layers with a KV cache, then those with a recurrent state.
    layers: Vec<LayerStore>,
    caches: usize,
}

impl Stores {
    pub fn new(stream: &Stream, graph: &Graph) -> Result<Self, Error> {
        let caches = graph.caches.iter().map(|shape| (shape.store, PAGE_TOKENS * shape.token_bytes()));
        let sizes = caches.chain(graph.states.iter().map(|len| (Store::States, size_of::<f32>() * len)));
        let layer_store = |(store, entry_bytes)| {
            Ok(LayerStore { store, entry_bytes, capacity: 0, buffer: stream.device.buffer("the context", 0)? })
        };
        Ok(Self { layers: sizes.map(layer_store).collect::<Result<_, Error>>()?, caches: graph.caches.len() })
    }

    pub fn cache(&self, index: usize) -> Address {
        self.layers[index].buffer.at(0)
    }

    pub fn states(&self, index: usize) -> Address {
        self.layers[self.caches + index].buffer.at(0)
    }

    /// Grows a store to hold `entries`. A layer's old buffer is freed before the next layer grows.
    pub fn grow(&mut self, stream: &mut Stream, store: Store, entries: usize) -> Result<(), Error> {
        for layer_store in
            self.layers.iter_mut().filter(|layer_store| layer_store.store == store && layer_store.capacity < entries)
        {
            let capacity = capacity_for(store, entries);
            let grown = stream.device.buffer("the context", capacity * layer_store.entry_bytes)?;
            stream.copy(&layer_store.buffer, 0..layer_store.capacity * layer_store.entry_bytes, &grown, 0)?;
            stream.wait()?;
            layer_store.buffer = grown;
            layer_store.capacity = capacity;
        }
        Ok(())
    }

    fn of(&self, store: Store) -> impl Iterator<Item = &LayerStore> {
        self.layers.iter().filter(move |layer_store| layer_store.store == store)
    }

    /// Where a saved entry has each run of a layer's bytes, layer after layer.
    fn saved_runs(&self, store: Store) -> impl Iterator<Item = impl Iterator<Item = Range<usize>>> {
        let runs = if store == Store::States { 1 } else { PAGE_TOKENS };
        let stride = self.of(store).map(|layer_store| layer_store.entry_bytes / runs).sum::<usize>();
        self.of(store).scan(0, move |end, layer_store| {
            let start = *end;
            let len = layer_store.entry_bytes / runs;
            *end += len;
            Some((0..runs).map(move |run| run * stride + start..run * stride + start + len))
        })
    }

    pub fn copy(&mut self, stream: &mut Stream, store: Store, from: usize, to: usize) -> Result<(), Error> {
        self.grow(stream, store, from.max(to) + 1)?;
        self.of(store).try_for_each(|layer_store| {
            stream.copy(&layer_store.buffer, layer_store.entry(from), &layer_store.buffer, layer_store.entry(to).start)
        })
    }

    pub fn save(&mut self, stream: &mut Stream, store: Store, entry: usize, out: &mut [u8]) -> Result<(), Error> {
        self.grow(stream, store, entry + 1)?;
        let parts: Vec<_> = self.of(store).map(|layer_store| (&layer_store.buffer, layer_store.entry(entry))).collect();
        let mut bytes = stream.download(&parts)?;
        for run in self.saved_runs(store).flatten() {
            out[run.clone()].copy_from_slice(bytes.split_off(..run.len()).expect("every layer came"));
        }
        Ok(())
    }

    pub fn load(&mut self, stream: &mut Stream, store: Store, entry: usize, saved: &[u8]) -> Result<(), Error> {
        self.grow(stream, store, entry + 1)?;
        self.of(store).zip(self.saved_runs(store)).try_for_each(|(layer_store, runs)| {
            let bytes = runs.map(|run| &saved[run]).collect::<Vec<_>>().concat();
            stream.upload(&layer_store.buffer, layer_store.entry(entry).start, &bytes)
        })
    }
}
