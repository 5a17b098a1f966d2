//! A compiled graph. Its nodes are recorded as they are run, and submitted together when a value is read.

use std::{ops::Range, sync::Arc};

use ingle_graph::{Error, Graph, Limits, Program, Step, Store, Value};
use ingle_lowering::StepMetadata;

use crate::{
    commands::Commands,
    device::{Buffer, Device},
    ops::{Resident, Run},
    stores::Stores,
    values::value_bytes,
};

/// The rows in a query tile of `prefill.wgsl`.
const PREFILL_ROWS: usize = 16;

pub struct Compiled {
    graph: Graph,
    limits: Limits,
    resident: Resident,
    stores: Stores,
    metadata: StepMetadata,
    /// The metadata on the device.
    device_metadata: Buffer,
    result: Vec<f32>,
    /// The commands are dropped last, when they wait for the driver to free the rest.
    pub commands: Commands,
}

impl Compiled {
    pub fn new(device: &Arc<Device>, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let weights = graph.weights.iter().map(|weight| weight.matrices.iter().map(|bytes| bytes.len()).sum::<usize>());
        let values = graph.nodes.iter().flat_map(|node| &node.outputs);
        let largest = values.map(|&value| value_bytes(graph, value, limits)).max().unwrap_or(0);
        let stored = Store::ALL.map(|store| graph.stored_bytes(store)).into_iter().sum::<usize>();
        let mut commands = Commands::new(device, weights.sum::<usize>() + largest + stored, largest + stored)?;
        let resident = Resident::new(&mut commands, graph, limits)?;
        let stores = Stores::new(device, graph)?;
        let metadata = StepMetadata::new(graph, PREFILL_ROWS);
        let device_metadata =
            device.buffer("a batch of tokens", metadata.usual_bytes(limits.tokens).min(device.binding_limit))?;
        commands.finish()?;
        Ok(Self {
            graph: graph.without_weights(),
            limits,
            resident,
            stores,
            metadata,
            device_metadata,
            result: Vec::new(),
            commands,
        })
    }

    fn begin(&mut self, step: &Step) -> Result<(), Error> {
        assert!(step.tokens().len() <= self.limits.tokens && step.outputs().len() <= self.limits.outputs);
        for store in Store::ALL {
            self.stores.grow(&mut self.commands, store, step.needed(store))?;
        }
        self.metadata.fill(step);
        let bytes = bytemuck::cast_slice(&self.metadata.words);
        let device = &self.commands.device;
        if bytes.len() > device.binding_limit {
            let name = &device.name;
            return Err(Error::Device(format!("A step is too large for {name}. Use a smaller batch or context.")));
        } else if bytes.len() > self.device_metadata.bytes {
            self.device_metadata = device.buffer("the context", (2 * bytes.len()).min(device.binding_limit))?;
            self.commands.forget_bindings();
        }
        self.commands.upload(self.device_metadata.all(), bytes)
    }
}

impl Program for Compiled {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn run_nodes(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), Error> {
        self.commands.device.check()?;
        if nodes.start == 0 {
            self.begin(step)?;
        }
        let Self { graph, resident, stores, metadata, device_metadata, commands, .. } = self;
        let mut run = Run {
            graph,
            step,
            resident,
            stores,
            metadata,
            device_metadata: device_metadata.all(),
            commands,
            grouped: None,
        };
        nodes.into_iter().try_for_each(|node| run.node(node))
    }

    fn write(&mut self, value: Value, rows: &[f32]) -> Result<(), Error> {
        let bytes = bytemuck::cast_slice(rows);
        self.commands.upload(self.resident.values.of(value).part(0, bytes.len()), bytes)
    }

    fn read(&mut self, step: &Step, value: Value) -> Result<&[f32], Error> {
        let len = step.count(self.graph.values[value.0].rows) * self.graph.width(value);
        self.result.resize(len, 0.0);
        let rows = if len > 0 { Some(self.resident.values.of(value).part(0, 4 * len)) } else { None };
        self.commands.download(rows, bytemuck::cast_slice_mut(&mut self.result))?;
        Ok(&self.result)
    }

    fn copy(&mut self, store: Store, from: u32, to: u32) -> Result<(), Error> {
        self.stores.copy(&mut self.commands, store, from as usize, to as usize)?;
        self.commands.device.check()
    }

    fn save(&mut self, store: Store, entry: u32, out: &mut [u8]) -> Result<(), Error> {
        self.stores.save(&mut self.commands, &self.graph, store, entry as usize, out)
    }

    fn load(&mut self, store: Store, entry: u32, bytes: &[u8]) -> Result<(), Error> {
        self.stores.load(&mut self.commands, &self.graph, store, entry as usize, bytes)
    }
}
