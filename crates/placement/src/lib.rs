//! Shares a graph among devices, of which it knows only their names and their free memory.
//!
//! A [`Placer`] is itself a back end. It gives each node an owner, cuts the graph into a part for each owner, and runs
//! the parts as one program.

mod fit;
mod gpu;
mod layers;
mod leased;
mod needs;
mod partition;
mod parts;
mod split;
mod stores;
mod streamed;

use std::sync::{Arc, Mutex, PoisonError};

use fit::Problem;
use gpu::Gpu;
use ingle_graph::{Backend, Error, Graph, Limits, Program};
use ingle_memory::Budget;
use parts::Parts;
use regex_lite::Regex;

/// The CPU is owner 0, and device `n` is owner `n + 1`.
type Owner = usize;
const CPU: Owner = 0;
/// The CPU and the first device together, which divide a node's rows as [`streamed`] says.
const STREAMED: Owner = Owner::MAX;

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
    /// Whether the weights that stay on the CPU are sent to the first device for each step of a long prompt.
    pub stream_weights: bool,
    /// The context length to reserve KV cache for.
    pub context: usize,
    /// How many sequences, running or kept as checkpoints, to reserve recurrent states, sliding windows and
    /// cross-attention contexts for.
    pub sequences: usize,
}

/// Compiles graphs for the CPU and any number of devices together.
///
/// The programs that one placer compiles live side by side, so each leaves less memory for the next until it is dropped.
/// Once a device has given [`Error::DeviceLost`], later programs do without it.
pub struct Placer<C> {
    /// The back end that runs what no device does.
    pub cpu: C,
    /// The options for the programs that are compiled from now on.
    pub options: PlacementOptions,
    gpus: Vec<Arc<Gpu>>,
    /// Held from a plan's making until its memory is promised.
    planning: Mutex<()>,
    /// The share of its layers that the latest program has off the CPU.
    offloaded: Mutex<f64>,
}

impl<C: Backend> Placer<C> {
    /// A placer over `cpu` and `devices`. Earlier devices get earlier layers.
    pub fn new(cpu: C, devices: Vec<Device>, options: PlacementOptions) -> Self {
        Self { cpu, options, gpus: Gpu::all(devices), planning: Mutex::default(), offloaded: Mutex::default() }
    }

    /// Makes later programs use other devices.
    pub fn set_devices(&mut self, devices: Vec<Device>) {
        self.gpus = Gpu::all(devices);
    }

    /// The devices beside the CPU that are not lost.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.gpus.iter().filter(|gpu| !gpu.is_lost()).map(|gpu| &gpu.device)
    }

    /// The share of its layers that the latest program has off the CPU.
    pub fn offloaded(&self) -> f64 {
        *self.offloaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Compiles a graph as if the devices with the names in `left_out` were not there.
    pub fn compile_without(&self, graph: &Graph, limits: Limits, left_out: &[&str]) -> Result<Box<dyn Program>, Error> {
        let _planning = self.planning.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let mut gpus = Vec::new();
            let mut options = PlacementOptions { tensor_split: Vec::new(), ..self.options.clone() };
            for (index, gpu) in self.gpus.iter().enumerate() {
                if !gpu.is_lost() && !left_out.contains(&&*gpu.device.name) {
                    gpus.push(gpu.clone());
                    options.tensor_split.extend(self.options.tensor_split.get(index));
                }
            }
            match self.compile_on(graph, limits, &gpus, &options) {
                Err(error) if gpus.iter().any(|gpu| gpu.is_lost()) => {
                    let instead = if gpus.iter().all(|gpu| gpu.is_lost()) { "on the CPU" } else { "without it" };
                    tracing::warn!("{error} The model is loaded {instead}.");
                }
                compiled => return compiled,
            }
        }
    }

    /// Compiles a graph for some of the devices, with less on them each time that one runs out of memory.
    fn compile_on(
        &self,
        graph: &Graph,
        limits: Limits,
        gpus: &[Arc<Gpu>],
        options: &PlacementOptions,
    ) -> Result<Box<dyn Program>, Error> {
        let build =
            |owners: &[Owner], needs: &[u64]| Parts { cpu: &self.cpu, gpus, needs, limits }.build(graph, owners);
        let note_offloaded = |share: f64| *self.offloaded.lock().unwrap_or_else(PoisonError::into_inner) = share;
        if gpus.is_empty() {
            note_offloaded(0.0);
            return build(&vec![CPU; graph.nodes.len()], &[]).map_err(|(_, error)| error);
        }
        let budgets = Vec::from_iter(gpus.iter().map(|gpu| gpu.unpromised()));
        let devices = Vec::from_iter(gpus.iter().map(|gpu| &gpu.device));
        let mut problem = Problem::new(graph, limits, &devices, options);
        let mut most = usize::MAX;
        loop {
            let plan = problem.solve(options.layers, &budgets, most);
            if plan.streams() && !problem.fits(&plan, &budgets) {
                let name = &devices[0].name;
                tracing::warn!(
                    "No weights are streamed, as {name} has no room for them. Put fewer layers on it (-ngl)."
                );
                problem.stop_streaming();
                continue;
            }
            match build(&plan.owners, &Vec::from_iter(problem.needs(&plan))) {
                Ok(program) => {
                    problem.describe(&plan).iter().for_each(|line| tracing::info!("{line}"));
                    problem.warn_of_short_steps(&plan, limits);
                    note_offloaded(
                        plan.layers_on(|owner| owner != CPU) as f64 / plan.layers_on(|_| true).max(1) as f64,
                    );
                    return Ok(program);
                }
                Err((_, error @ Error::DeviceLost(_))) => return Err(error),
                Err((STREAMED, error)) => {
                    tracing::warn!("{error} No weights are streamed.");
                    problem.stop_streaming();
                }
                // Free memory is an estimate, where it is known at all.
                Err((owner, error)) if owner != CPU && options.layers == GpuLayers::Auto => {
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

impl<C: Backend> Backend for Placer<C> {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
        self.compile_without(graph, limits, &[])
    }
}
