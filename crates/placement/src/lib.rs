//! Shares a graph among devices, of which it knows only their names and their free memory.
//!
//! A [`Placer`] is itself a back end. It gives each node an owner, cuts the graph into a part for each owner, and runs
//! the parts as one program.

mod fit;
mod layers;
mod leased;
mod needs;
mod partition;
mod split;
mod stores;

use std::{
    cell::RefCell,
    sync::{Arc, Mutex, PoisonError},
};

use fit::Problem;
use ingle_graph::{Backend, Error, Footprint, Graph, Limits, Program};
use ingle_memory::Budget;
use leased::Leased;
use regex_lite::Regex;
use split::Split;

/// The CPU is owner 0, and device `n` is owner `n + 1`.
type Owner = usize;
const CPU: Owner = 0;

/// A back end beside the CPU.
pub struct Device {
    /// The device's name in messages.
    pub name: String,
    /// The back end that runs the device's part.
    pub backend: Box<dyn Backend + Send + Sync>,
    /// The device's free bytes. If they are unknown, everything is tried.
    pub free: Option<u64>,
    /// The budget that the device's memory counts against.
    pub budget: Arc<Budget>,
    /// All that the device's bits depend on, such as its model and its driver.
    pub identity: String,
}

/// How many of a model's last layers run on GPUs. The output layer counts as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuLayers {
    /// As many as there is memory for.
    #[default]
    Auto,
    /// All, or else an error.
    All,
    /// At most this many.
    Last(usize),
}

/// What the user asks of a placement.
#[derive(Clone, Debug, Default)]
pub struct PlacementOptions {
    /// How many layers are offloaded to devices.
    pub layers: GpuLayers,
    /// Each device's proportion of the offloaded layers. Unless one is above zero, they go by free memory.
    pub tensor_split: Vec<f32>,
    /// The experts of this many first layers stay on the CPU.
    pub cpu_moe_layers: usize,
    /// A node stays on the CPU if one of these is found in the name of any of its weights.
    pub cpu_tensors: Vec<Regex>,
    /// The context length to reserve KV cache for.
    pub context: usize,
    /// How many sequences, running or kept as checkpoints, to reserve recurrent states, sliding windows and
    /// cross-attention contexts for.
    pub sequences: usize,
}

/// Compiles graphs for the CPU and any number of devices together.
///
/// The programs that one placer compiles are taken to live side by side, so each leaves less memory for the next.
pub struct Placer<C> {
    /// The back end that runs what no device does.
    pub cpu: C,
    /// The options for the programs that are compiled from now on.
    pub options: PlacementOptions,
    devices: Vec<Device>,
    /// The bytes of each device that are not yet promised.
    budgets: Mutex<Vec<Option<u64>>>,
}

impl<C: Backend> Placer<C> {
    /// A placer over `cpu` and `devices`. Earlier devices get earlier layers.
    pub fn new(cpu: C, devices: Vec<Device>, options: PlacementOptions) -> Self {
        // The driver and other programs need some too.
        let budget = |device: &Device| device.free.map(|free| free - (free / 8).min(1 << 30));
        Self { cpu, options, budgets: Mutex::new(devices.iter().map(budget).collect()), devices }
    }

    /// The devices beside the CPU.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Compiles each owner's nodes on its back end. A failure comes with the owner that had it.
    fn build(&self, graph: &Graph, limits: Limits, owners: &[Owner]) -> Result<Box<dyn Program>, (Owner, Error)> {
        let parts = RefCell::new(Vec::new());
        let compile = |owner: Owner, graph: &Graph| {
            let (backend, budget): (&dyn Backend, _) = match owner.checked_sub(1).map(|index| &self.devices[index]) {
                Some(device) => (&*device.backend, device.budget.clone()),
                None => (&self.cpu, Budget::host()),
            };
            let lease = budget.lease();
            let bytes = needs::fixed_bytes(graph, limits);
            lease.reclaim(bytes);
            lease.charge(bytes);
            parts.borrow_mut().push((Footprint::new(graph, budget), lease));
            backend.compile(graph, limits).map_err(|error| (owner, error))
        };
        let mut working =
            graph.nodes.iter().zip(owners).filter(|(node, _)| partition::computes(node)).map(|(_, &own)| own);
        let first = working.next().unwrap_or(CPU);
        let program = match working.all(|owner| owner == first) {
            true => compile(first, graph)?,
            false => Box::new(Split::new(graph, owners, compile)?),
        };
        let (footprints, leases) = parts.into_inner().into_iter().unzip();
        Ok(Box::new(Leased { program, footprints, placement: self.describe(owners), _leases: leases }))
    }

    /// Names the device of each run of nodes. The CPU gives the same bits on every machine, so it needs no more.
    fn describe(&self, owners: &[Owner]) -> String {
        let name = |owner: Owner| owner.checked_sub(1).map_or("cpu", |index| &self.devices[index].identity);
        owners.chunk_by(Owner::eq).map(|run| format!("{} on {}\n", run.len(), name(run[0]))).collect()
    }
}

impl<C: Backend> Backend for Placer<C> {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
        if self.devices.is_empty() {
            return self.build(graph, limits, &vec![CPU; graph.nodes.len()]).map_err(|(_, error)| error);
        }
        let mut budgets = self.budgets.lock().unwrap_or_else(PoisonError::into_inner);
        let problem = Problem::new(graph, limits, &self.devices, &self.options);
        let mut most = usize::MAX;
        loop {
            let plan = problem.solve(self.options.layers, &budgets, most);
            match self.build(graph, limits, &plan.owners) {
                Ok(program) => {
                    problem.describe(&plan).iter().for_each(|line| tracing::info!("{line}"));
                    for (budget, need) in budgets.iter_mut().zip(problem.needs(&plan)) {
                        *budget = budget.map(|budget| budget.saturating_sub(need));
                    }
                    return Ok(program);
                }
                // Free memory is an estimate, where it is known at all.
                Err((owner, error)) if owner != CPU && self.options.layers == GpuLayers::Auto => {
                    most = plan.layers_on(|owner| owner != CPU) * 2 / 3;
                    tracing::warn!("{error} Trying again with at most {most} layers off the CPU.");
                }
                Err((_, Error::Device(text))) => {
                    let sentences = Vec::from_iter([text].into_iter().chain(problem.advice(&plan, &budgets)));
                    return Err(Error::Device(sentences.join(" ")));
                }
                Err((_, error)) => return Err(error),
            }
        }
    }
}
