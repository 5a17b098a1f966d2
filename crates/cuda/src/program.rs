//! A compiled graph. Its nodes start on the GPU as they are run, and are waited for when a value is read.

use std::{ops::Range, sync::Arc};

use ingle_graph::{Error, Graph, Limits, Program, Step, Store, Value};
use ingle_lowering::StepMetadata;

use crate::{
    device::{Buffer, Device},
    ops::{Resident, Run, Scratch},
    sources::PREFILL_ROWS,
    stores::Stores,
    stream::Stream,
};

pub struct Compiled {
    /// The stream is dropped first, when it waits for the work that uses the rest.
    stream: Stream,
    graph: Graph,
    limits: Limits,
    resident: Resident,
    scratch: Scratch,
    stores: Stores,
    metadata: StepMetadata,
    /// The metadata on the GPU.
    device_metadata: Buffer,
    written: Vec<f32>,
}

impl Compiled {
    pub fn new(device: &Arc<Device>, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let mut stream = Stream::new(device)?;
        let metadata = StepMetadata::new(graph, PREFILL_ROWS);
        Ok(Self {
            scratch: Scratch::new(device, graph, limits)?,
            device_metadata: device.buffer("a batch of tokens", metadata.usual_bytes(limits.tokens))?,
            resident: Resident::new(&mut stream, graph, limits)?,
            stores: Stores::new(&stream, graph)?,
            graph: graph.without_weights(),
            written: Vec::new(),
            limits,
            metadata,
            stream,
        })
    }

    fn begin(&mut self, step: &Step) -> Result<(), Error> {
        assert!(step.tokens().len() <= self.limits.tokens && step.outputs().len() <= self.limits.outputs);
        for store in Store::ALL {
            self.stores.grow(&mut self.stream, store, step.needed(store))?;
        }
        self.metadata.fill(step);
        let bytes = bytemuck::cast_slice(&self.metadata.words);
        self.stream.ensure_capacity(&mut self.device_metadata, bytes.len())?;
        self.stream.upload(&self.device_metadata, 0, bytes)
    }
}

impl Program for Compiled {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn run_nodes(&mut self, step: &Step, mut nodes: Range<usize>) -> Result<(), Error> {
        if nodes.start == 0 {
            self.begin(step)?;
        }
        let Self { stream, graph, resident, scratch, stores, metadata, device_metadata, .. } = self;
        let mut run = Run { graph, step, resident, scratch, stores, metadata, device_metadata, stream, grouped: None };
        let queued = nodes.try_for_each(|node| run.node(node));
        // Prefill steps seldom repeat, and their kernels take longer than launching them does.
        let started = if step.generated().contains(&false) { stream.start() } else { stream.replay() };
        queued.and(started)
    }

    fn write(&mut self, value: Value, rows: &[f32]) -> Result<(), Error> {
        let (buffer, start) = self.resident.place(value);
        // The rows may be another program's result, which is pinned.
        rows.clone_into(&mut self.written);
        self.stream.upload(buffer, start, bytemuck::cast_slice(&self.written))
    }

    fn read(&mut self, step: &Step, value: Value) -> Result<&[f32], Error> {
        let (buffer, start) = self.resident.place(value);
        let bytes = size_of::<f32>() * step.count(self.graph.values[value.0].rows) * self.graph.width(value);
        self.stream.download(&[(buffer, start..start + bytes)]).map(bytemuck::cast_slice)
    }

    fn copy(&mut self, store: Store, from: u32, to: u32) -> Result<(), Error> {
        self.stores.copy(&mut self.stream, store, from as usize, to as usize)
    }

    fn save(&mut self, store: Store, entry: u32, out: &mut [u8]) -> Result<(), Error> {
        self.stores.save(&mut self.stream, store, entry as usize, out)
    }

    fn load(&mut self, store: Store, entry: u32, bytes: &[u8]) -> Result<(), Error> {
        self.stores.load(&mut self.stream, store, entry as usize, bytes)
    }
}
