//! What a program keeps between steps. Each layer has a shelf of entries, which grows, and is cut into segments that
//! each fit one binding.

use std::ops::Range;

use ingle_graph::{Error, Graph, PAGE_TOKENS, Store};
use ingle_lowering::capacity_for;

use crate::{
    commands::Commands,
    device::{Buffer, Device, View},
    pages,
    shaders::CHUNK,
};

/// The most that is gathered from a shelf of several segments at once.
const GATHERED_BYTES: usize = 32 << 20;

pub struct Shelf {
    store: Store,
    pub entry_bytes: usize,
    per_segment: usize,
    /// Each has room for this many entries.
    segments: Vec<(Buffer, usize)>,
}

impl Shelf {
    /// Each segment, with the entries that it holds.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = (Range<usize>, View<'_>)> {
        self.segments.iter().enumerate().map(|(index, (buffer, entries))| {
            (index * self.per_segment..index * self.per_segment + entries, buffer.all())
        })
    }

    pub fn entry(&self, entry: usize) -> View<'_> {
        self.segments[entry / self.per_segment].0.part(entry % self.per_segment * self.entry_bytes, self.entry_bytes)
    }

    fn capacity(&self) -> usize {
        self.segments().last().map_or(0, |(entries, _)| entries.end)
    }

    fn grow(&mut self, commands: &mut Commands, capacity: usize) -> Result<(), Error> {
        for index in self.capacity() / self.per_segment..capacity.div_ceil(self.per_segment) {
            let entries = self.per_segment.min(capacity - index * self.per_segment);
            let grown = (commands.device.buffer("the context", entries * self.entry_bytes)?, entries);
            let Some(segment) = self.segments.get_mut(index) else {
                self.segments.push(grown);
                continue;
            };
            commands.copy(segment.0.all(), grown.0.all());
            commands.forget_bindings();
            *segment = grown;
            // A large one is freed before the next layer grows.
            if segment.0.bytes > 4 << 20 {
                commands.finish()?;
            }
        }
        Ok(())
    }
}

pub struct Stores {
    /// The caches' shelves, then the states'.
    shelves: Vec<Shelf>,
    caches: usize,
    /// Room for one entry, since a buffer cannot be copied to itself.
    spare: Buffer,
    /// Where pages are put in order for attention, once some shelf has several segments.
    pub gathered: Option<Buffer>,
    bytes: Vec<u8>,
}

impl Stores {
    pub fn new(device: &Device, graph: &Graph) -> Result<Self, Error> {
        let caches = graph.caches.iter().map(|&shape| (shape.store, pages::page_bytes(shape)));
        let sizes = caches.chain(graph.states.iter().map(|len| (Store::States, 4 * len)));
        let shelf = |(store, entry_bytes): (Store, usize)| {
            let per_segment = (device.binding_limit / entry_bytes).max(1);
            Shelf { store, entry_bytes, per_segment, segments: Vec::new() }
        };
        let shelves: Vec<_> = sizes.map(shelf).collect();
        let spare = device.buffer("the context", shelves.iter().map(|shelf| shelf.entry_bytes).max().unwrap_or(0))?;
        Ok(Self { shelves, caches: graph.caches.len(), spare, gathered: None, bytes: Vec::new() })
    }

    pub fn cache(&self, index: usize) -> &Shelf {
        &self.shelves[index]
    }

    pub fn state(&self, index: usize) -> &Shelf {
        &self.shelves[self.caches + index]
    }

    /// Makes room for `entries`.
    pub fn grow(&mut self, commands: &mut Commands, store: Store, entries: usize) -> Result<(), Error> {
        for shelf in self.shelves.iter_mut().filter(|shelf| shelf.store == store && shelf.capacity() < entries) {
            shelf.grow(commands, capacity_for(store, entries))?;
        }
        let caches = &self.shelves[..self.caches];
        if self.gathered.is_none() && caches.iter().any(|shelf| shelf.segments.len() > 1) {
            let chunk = caches.iter().map(|shelf| shelf.entry_bytes).max().unwrap_or(0) * (CHUNK / PAGE_TOKENS);
            let bytes = GATHERED_BYTES.min(commands.device.binding_limit).max(chunk);
            self.gathered = Some(commands.device.buffer("the context", bytes)?);
        }
        Ok(())
    }

    /// Copies one layer's part of an entry.
    pub fn copy_within(&self, commands: &mut Commands, shelf: &Shelf, from: usize, to: usize) {
        commands.copy(shelf.entry(from), self.spare.all());
        commands.copy(self.spare.part(0, shelf.entry_bytes), shelf.entry(to));
    }

    pub fn copy(&mut self, commands: &mut Commands, store: Store, from: usize, to: usize) -> Result<(), Error> {
        self.grow(commands, store, from.max(to) + 1)?;
        shelves_of(&self.shelves, store).for_each(|shelf| self.copy_within(commands, shelf, from, to));
        Ok(())
    }

    pub fn save(
        &mut self,
        commands: &mut Commands,
        graph: &Graph,
        (store, entry): (Store, usize),
        out: &mut [u8],
    ) -> Result<(), Error> {
        self.grow(commands, store, entry + 1)?;
        let parts = shelves_of(&self.shelves, store).map(|shelf| shelf.entry(entry));
        if store == Store::States {
            return commands.receive(parts, out);
        }
        self.bytes.resize(parts.clone().map(|part| part.bytes).sum(), 0);
        commands.receive(parts, &mut self.bytes)?;
        for_each_pair(graph, store, |saved, own| out[saved..][..2].copy_from_slice(&self.bytes[own..][..2]));
        Ok(())
    }

    pub fn load(
        &mut self,
        commands: &mut Commands,
        graph: &Graph,
        (store, entry): (Store, usize),
        saved: &[u8],
    ) -> Result<(), Error> {
        self.grow(commands, store, entry + 1)?;
        let parts = shelves_of(&self.shelves, store).map(|shelf| shelf.entry(entry));
        let mut bytes = saved;
        if store != Store::States {
            self.bytes.clear();
            self.bytes.resize(parts.clone().map(|part| part.bytes).sum(), 0);
            for_each_pair(graph, store, |at, own| self.bytes[own..][..2].copy_from_slice(&saved[at..][..2]));
            bytes = &self.bytes;
        }
        for part in parts {
            commands.send(part, bytes.split_off(..part.bytes).expect("an entry has every layer"))?;
        }
        Ok(())
    }
}

fn shelves_of(shelves: &[Shelf], store: Store) -> impl Iterator<Item = &Shelf> + Clone {
    shelves.iter().filter(move |shelf| shelf.store == store)
}

/// [`pages::for_each_pair`] for all the layers of a store, whose parts follow each other.
fn for_each_pair(graph: &Graph, store: Store, mut visit: impl FnMut(usize, usize)) {
    let (stride, mut saved_start, mut own_start) = (graph.stored_bytes(store) / PAGE_TOKENS, 0, 0);
    for &shape in graph.caches.iter().filter(|shape| shape.store == store) {
        pages::for_each_pair(shape, stride, |saved, own| visit(saved_start + saved, own_start + own));
        saved_start += shape.token_bytes();
        own_start += pages::page_bytes(shape);
    }
}
