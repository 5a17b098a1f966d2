//! Placement of a small made-up model, with the reference interpreter as every device.

mod fitting;
mod model;
mod running;

use std::sync::{Arc, Mutex};

use ingle_graph::{Backend, Error, Graph, Limits, Node, Program, Reference};
use ingle_memory::Budget;
use ingle_placement::{Device, GpuLayers, PlacementOptions, Placer};

const LIMITS: Limits = Limits { tokens: 24, outputs: 24 };

/// The reference, which keeps what it compiles.
#[derive(Clone)]
struct Spy {
    graphs: Arc<Mutex<Vec<Graph>>>,
    refuses: fn(&Graph, &Node) -> bool,
    /// With more caches than this, it runs out of memory.
    most_caches: usize,
}

impl Default for Spy {
    fn default() -> Self {
        Self { graphs: Arc::default(), refuses: |_, _| false, most_caches: usize::MAX }
    }
}

impl Backend for Spy {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
        if graph.caches.len() > self.most_caches {
            return Err(Error::Device("It is full.".into()));
        }
        self.graphs.lock().unwrap().push(graph.clone());
        Reference.compile(graph, limits)
    }

    fn unsupported_op(&self, graph: &Graph, node: &Node, _: Limits) -> Option<String> {
        (self.refuses)(graph, node).then(|| "it is picky".into())
    }
}

/// A placer, with its CPU and then its devices.
struct Machine {
    placer: Placer<Spy>,
    spies: Vec<Spy>,
}

impl Machine {
    /// A device like `kind` for each amount of free memory.
    fn of(kind: &Spy, free: &[Option<u64>], options: PlacementOptions) -> Self {
        let mut spies = vec![Spy::default()];
        spies.extend(free.iter().map(|_| Spy { graphs: Arc::default(), ..kind.clone() }));
        let with_memory = |(spy, &free): (&Spy, _)| Device { free, ..device(spy.clone()) };
        let placer = Placer::new(spies[0].clone(), spies[1..].iter().zip(free).map(with_memory).collect(), options);
        Self { placer, spies }
    }

    /// The graph that each owner was given, if any.
    fn parts(&self, graph: &Graph) -> Vec<Option<Graph>> {
        self.placer.compile(graph, LIMITS).unwrap();
        self.spies.iter().map(|spy| std::mem::take(&mut *spy.graphs.lock().unwrap()).pop()).collect()
    }
}

fn last(layers: usize) -> PlacementOptions {
    PlacementOptions { layers: GpuLayers::Last(layers), ..PlacementOptions::default() }
}

fn device(backend: impl Backend + Send + Sync + 'static) -> Device {
    Device {
        name: "spy".into(),
        backend: Box::new(backend),
        free: None,
        budget: Budget::new(1 << 30),
        identity: "spy".into(),
    }
}
