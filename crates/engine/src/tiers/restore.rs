//! Fills a running sequence's pages from the tiers, in place of computing them.

use std::{ops::Range, sync::mpsc, thread};

use ingle_graph::{PAGE_TOKENS, Program, Store};

use super::{BYTES_PER_STEP, Loading, Tiers, keys::Chain};
use crate::{
    Error, Layers,
    cache::{Cache, HybridState, PageId, Salt},
    scheduler::Sequence,
};

/// Why an entry was not loaded.
enum Failure {
    /// No tier has it whole after all.
    Miss,
    Device(ingle_graph::Error),
}

impl Tiers {
    /// Loads a piece of what the tiers have of the running sequences that wait for that, oldest first.
    pub fn restore<T>(
        &mut self,
        running: &mut [Sequence<T>],
        cache: &mut Cache,
        program: &mut dyn Program,
    ) -> Result<(), Error> {
        let layers = cache.pools.layers;
        let mut earlier = std::mem::take(&mut self.loading);
        let mut has_loaded = false;
        for sequence in running.iter_mut().filter(|sequence| sequence.is_restoring) {
            let mut loading = earlier.remove(&sequence.run).or_else(|| self.look_up(sequence, layers));
            if !has_loaded && let Some(unfinished) = loading.take() {
                loading = self.advance(unfinished, sequence, cache, program)?;
                has_loaded = true;
            }
            sequence.is_restoring = loading.is_some();
            self.loading.extend(loading.map(|loading| (sequence.run, loading)));
        }
        Ok(())
    }

    fn look_up<T>(&self, sequence: &Sequence<T>, layers: Layers) -> Option<Loading> {
        let Salt::Shared(salt) = sequence.salt else { return None };
        let chain = Chain::new(&self.root, salt, sequence.tokens().into());
        let pages_done = sequence.cached().0.len() / PAGE_TOKENS;
        let length = self.longest(sequence, &chain, pages_done, usize::MAX, layers)?;
        Some(Loading { chain, length, pages_done })
    }

    /// Loads a piece, and gives what is left to do, if anything.
    fn advance<T>(
        &self,
        mut loading: Loading,
        sequence: &mut Sequence<T>,
        cache: &mut Cache,
        program: &mut dyn Program,
    ) -> Result<Option<Loading>, Error> {
        let layers = cache.pools.layers;
        let full = loading.length / PAGE_TOKENS;
        let end = full.min(loading.pages_done + BYTES_PER_STEP.div_ceil(layers.page_bytes.max(1)));
        let pages = &sequence.cached().1.pages;
        let loaded = self.load_pages(&mut loading, end, pages, layers, program);
        let loaded = match loaded {
            Ok(()) if end == full => self.load_end(&loading, pages, cache, program).map(Some),
            loaded => loaded.map(|()| None),
        };
        match loaded {
            Ok(Some(hybrid)) => {
                sequence.skip_to(loading.length, hybrid, cache);
                Ok(None)
            }
            Ok(None) => Ok(Some(loading)),
            Err(Failure::Device(error)) => Err(error.into()),
            Err(Failure::Miss) => {
                let Loading { chain, length, pages_done } = loading;
                // The page that was missed may be on a disk that refuses to remove it.
                let below = length.min((pages_done + 1) * PAGE_TOKENS);
                let shorter = self.longest(sequence, &chain, pages_done, below, layers);
                Ok(shorter.map(|length| Loading { chain, length, pages_done }))
            }
        }
    }

    /// The most tokens of `sequence`, fewer than `below`, that the tiers can spare it beyond those that it has.
    fn longest<T>(
        &self,
        sequence: &Sequence<T>,
        chain: &Chain,
        pages_done: usize,
        below: usize,
        layers: Layers,
    ) -> Option<usize> {
        let has = |store, place, length| layers.bytes(store) == 0 || self.contains(&chain.page(store, place, length));
        let Range { start, end } = sequence.skippable();
        let end = end.min(below);
        let pages = pages_done
            + (pages_done..end / PAGE_TOKENS).take_while(|&place| has(Store::Pages, place, usize::MAX)).count();
        let serves = |&length: &usize| {
            let is_whole = length % PAGE_TOKENS == 0 || !layers.is_full_attention();
            is_whole
                && sequence.can_resume_at(length)
                && (!layers.is_recurrent() || self.contains(&chain.entry(Store::States, length)))
                && layers.pages_in_window(length).rev().all(|place| has(Store::WindowPages, place, length))
                && (length % PAGE_TOKENS == 0 || has(Store::Pages, length / PAGE_TOKENS, length))
        };
        (start..end.min((pages + 1) * PAGE_TOKENS)).rev().find(serves)
    }

    /// Loads full pages up to the place `end`. Another thread reads each while the one before it is loaded.
    fn load_pages(
        &self,
        loading: &mut Loading,
        end: usize,
        pages: &[PageId],
        layers: Layers,
        program: &mut dyn Program,
    ) -> Result<(), Failure> {
        let Loading { chain, pages_done, .. } = loading;
        let places = *pages_done..end;
        if layers.page_bytes == 0 || places.is_empty() {
            *pages_done = end.max(*pages_done);
            return Ok(());
        }
        thread::scope(|scope| {
            let (filled_sender, filled) = mpsc::channel();
            let (emptied, emptied_receiver) = mpsc::channel::<Vec<u8>>();
            for _ in 0..3 {
                _ = emptied.send(vec![0; layers.page_bytes]);
            }
            let keys = places.clone().map(|place| chain.page(Store::Pages, place, usize::MAX));
            let read = move || {
                for (key, mut bytes) in keys.zip(emptied_receiver) {
                    if !self.read(&key, &mut bytes) || filled_sender.send(bytes).is_err() {
                        return;
                    }
                }
            };
            thread::Builder::new().spawn_scoped(scope, read).map_err(|_| Failure::Miss)?;
            for place in places {
                let bytes = filled.recv().map_err(|_| Failure::Miss)?;
                program.load(Store::Pages, pages[place], &bytes).map_err(Failure::Device)?;
                *pages_done += 1;
                _ = emptied.send(bytes);
            }
            Ok(())
        })
    }

    /// Loads what it takes besides full pages to go on: a partly filled page, window pages and a state.
    fn load_end(
        &self,
        Loading { chain, length, pages_done }: &Loading,
        pages: &[PageId],
        cache: &mut Cache,
        program: &mut dyn Program,
    ) -> Result<HybridState, Failure> {
        let length = *length;
        let layers = cache.pools.layers;
        let mut bytes = Vec::new();
        let mut load = |store: Store, place: usize, entry: u32| {
            let key = if store == Store::States { chain.entry(store, place) } else { chain.page(store, place, length) };
            bytes.resize(layers.bytes(store), 0);
            if !self.read(&key, &mut bytes) {
                return Err(Failure::Miss);
            }
            program.load(store, entry, &bytes).map_err(Failure::Device)
        };
        if length > pages_done * PAGE_TOKENS && layers.page_bytes > 0 {
            load(Store::Pages, length / PAGE_TOKENS, pages[length / PAGE_TOKENS])?;
        }
        let mut hybrid = HybridState::default();
        if !cache.provide_for_loading(length) {
            return Err(Failure::Miss);
        }
        match cache.pools.load(&mut hybrid, length, load) {
            Ok(()) => Ok(hybrid),
            Err(failure) => {
                cache.pools.release(hybrid);
                Err(failure)
            }
        }
    }
}
