//! Finds the machine's devices, checks and times them, and chooses among them.
//!
//! It is the one crate that names every back end.

mod advice;
mod candidates;
mod choice;
mod info;
mod memory;
mod probe;
mod random;
mod sample;
#[cfg(test)]
mod tests;
mod timing;
mod trial;
mod verdicts;

use std::{
    env, fmt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use candidates::named;
use candidates::{Candidates, Find};
use choice::Chosen;
pub use info::{DeviceInfo, Kind, Opened, Search, Unavailable, UnusableGpu, find, list};
use ingle_cpu::Cpu;
use ingle_graph::{Backend, Graph, Limits, Program, Weight};
pub use ingle_lowering::{Knob, Variant};
pub use ingle_placement::GpuLayers;
use ingle_placement::{Device, PlacementOptions, Placer};
use regex_lite::Regex;
use timing::Clock;
use trial::{BackendHandle, Setup, Trial};
use verdicts::{Verdict, Verdicts};

/// The context length that a device reserves KV cache for, unless it is told otherwise.
pub const DEFAULT_CONTEXT: usize = 8192;
/// The number of parallel sequences that a device reserves memory for, unless it is told otherwise.
pub const DEFAULT_PARALLEL: usize = 4;

/// Why the devices that were asked for cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No device has the name.
    #[error("There is no device \"{name}\". Choose from: {known}.")]
    Unknown {
        /// The name as it was given.
        name: String,
        /// The devices that there are.
        known: String,
    },
    /// The device's driver or compiler is missing or too old, or the device itself is too old.
    #[error("The device \"{name}\" is not available. {advice} Other devices: {known}.")]
    Unavailable {
        /// The name as it was given.
        name: String,
        /// The cause, and what to do.
        advice: String,
        /// The other devices that there are.
        known: String,
    },
    /// `cpu`, `none` or `auto` is one of several.
    #[error(
        "The device \"{0}\" cannot be listed with others. List only GPUs; the CPU runs the layers that -ngl leaves."
    )]
    NotAlone(String),
    /// One GPU is named under two APIs.
    #[error("The devices \"{0}\" and \"{1}\" are the same GPU. Name only one of them.")]
    SameGpu(String, String),
    /// A proportion of the tensor split is negative or not finite.
    #[error("The tensor split has a share of {0}. Each must be a number from 0 up.")]
    BadProportion(f32),
    /// The tensor split has more proportions than there are GPUs.
    #[error("The tensor split has {count} shares, but the GPUs are: {names}. Give one share for each.")]
    TooManyProportions {
        /// The number of proportions, up to the last that is above zero.
        count: usize,
        /// The chosen devices.
        names: String,
    },
    /// A pattern of tensors is no regular expression.
    #[error("The tensor pattern \"{pattern}\" is not a regular expression: {cause}.")]
    BadPattern {
        /// The pattern as it was given.
        pattern: String,
        /// What is wrong with the pattern.
        cause: regex_lite::Error,
    },
    /// The CPU back end could not start.
    #[error(transparent)]
    Cpu(#[from] ingle_cpu::Error),
}

/// What the user asks for. The default is the fastest device, with as many layers as fit.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// The devices' names; if empty, those that `INGLE_DEVICE` lists. One name twice makes two logical devices.
    pub names: Vec<String>,
    /// How many layers are offloaded to GPUs.
    pub layers: GpuLayers,
    /// Each device's proportion of the offloaded layers.
    pub tensor_split: Vec<f32>,
    /// The experts of this many first layers stay on the CPU.
    pub cpu_moe_layers: usize,
    /// Whether the weights that stay on the CPU are sent to the first GPU for each step of a long prompt.
    pub stream_weights: bool,
}

/// The path of a file or folder among ingle's caches, if the user has a place for those.
fn in_cache(name: &str) -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("ingle").join(name))
}

/// The CPU and the GPUs that suit a model, as one back end.
pub struct Devices {
    cpu: Arc<Cpu>,
    /// The file that keeps verdicts.
    record: Option<PathBuf>,
    clock: Clock,
    state: Mutex<State>,
}

struct State {
    placer: Placer<BackendHandle>,
    /// What there is to choose from, until the choice is made.
    candidates: Option<Candidates>,
    /// The placer's devices.
    chosen: Vec<Setup>,
    is_named: bool,
    verdicts: Verdicts,
}

impl Devices {
    /// Finds the devices that `options` allow. None is opened before there is a [model](Self::choose_for).
    pub fn open(threads: Option<usize>, options: &DeviceOptions) -> Result<Self, Error> {
        let mut options = options.clone();
        if options.names.is_empty() {
            let listed = env::var_os("INGLE_DEVICE").unwrap_or_default();
            options.names = listed.to_string_lossy().split(',').map(String::from).collect();
        }
        Self::among(&find, in_cache("checked-devices.txt"), Clock::system(), Cpu::new(threads)?, &options)
    }

    fn among(
        find: Find,
        record: Option<PathBuf>,
        clock: Clock,
        cpu: Cpu,
        options: &DeviceOptions,
    ) -> Result<Self, Error> {
        let candidates = Candidates::new(find, options)?;
        let &DeviceOptions { layers, cpu_moe_layers, stream_weights, .. } = options;
        let options = PlacementOptions {
            layers,
            cpu_moe_layers,
            stream_weights,
            context: DEFAULT_CONTEXT,
            sequences: 1,
            ..PlacementOptions::default()
        };
        let cpu = Arc::new(cpu);
        let state = State {
            placer: Placer::new(BackendHandle(cpu.clone()), Vec::new(), options),
            is_named: candidates.is_named,
            candidates: Some(candidates),
            chosen: Vec::new(),
            verdicts: Verdicts::default(),
        };
        Ok(Self { cpu, record, clock, state: Mutex::new(state) })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn options(&mut self) -> &mut PlacementOptions {
        &mut self.state.get_mut().unwrap_or_else(PoisonError::into_inner).placer.options
    }

    /// Chooses the GPUs for `model` and for every later graph, unless they are chosen. The first compilation does so too.
    ///
    /// Named devices are taken if they are right. Otherwise the fastest that is right is taken, and the CPU in a tie.
    /// Finding that out takes a few seconds for each device, the first time that it meets such a model.
    pub fn choose_for(&self, model: &Graph) {
        let state = &mut *self.lock();
        let Some(Candidates { mut groups, is_named, advice }) = state.candidates.take() else { return };
        if groups.is_empty() && advice.is_empty() {
            return;
        }
        state.verdicts = Verdicts::read(self.record.clone());
        for line in advice {
            if state.verdicts.on(&line).is_empty() {
                tracing::warn!("{line}");
                state.verdicts.keep(&line, Verdict::Told);
            }
        }
        let mut trial = Trial::new(model, &mut state.verdicts, &self.clock, is_named);
        let chosen = match is_named {
            true => choice::take_named(&mut trial, groups.remove(0)),
            false => choice::take_fastest(&mut trial, groups, DeviceInfo::of_cpu(&self.cpu, state.placer.cpu.clone())),
        };
        state.adopt(chosen);
    }

    /// The CPU back end, which runs what no GPU does.
    pub fn cpu(&self) -> &Cpu {
        &self.cpu
    }

    /// The names of the GPUs in use, of which there are none before the [choice](Self::choose_for).
    pub fn gpus(&self) -> Vec<String> {
        self.lock().placer.devices().map(|device| device.name.clone()).collect()
    }

    /// Makes later programs keep each matrix on the CPU whose name has a match of one of these regular expressions.
    pub fn keep_on_cpu(&mut self, patterns: &[String]) -> Result<(), Error> {
        let compile = |pattern: &String| {
            Regex::new(pattern).map_err(|cause| Error::BadPattern { pattern: pattern.clone(), cause })
        };
        self.options().cpu_tensors = patterns.iter().map(compile).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// The share of its layers that the latest program has on GPUs.
    pub fn offloaded(&self) -> f64 {
        self.lock().placer.offloaded()
    }

    /// Warns of each pattern of [`Devices::keep_on_cpu`] that matches no matrix of `graph`.
    pub fn warn_of_unmatched(&self, graph: &Graph) {
        for pattern in &self.lock().placer.options.cpu_tensors {
            if !graph.weights.iter().any(|weight| pattern.is_match(&weight.name)) {
                tracing::warn!(
                    "The tensor pattern \"{pattern}\" has no effect, as it matches none of the model's matrices."
                );
            }
        }
    }

    /// Makes later programs reserve KV cache on their devices for this many positions.
    pub fn set_context(&mut self, tokens: usize) {
        self.options().context = tokens;
    }

    /// Makes later programs reserve memory for this many recurrent states, sliding windows and cross-attention contexts.
    pub fn set_sequences(&mut self, count: usize) {
        self.options().sequences = count;
    }
}

impl State {
    /// Hands the chosen devices to the placer. Logical devices of one name divide its memory.
    fn adopt(&mut self, chosen: Vec<Chosen>) {
        let device = |Chosen { setup, opened, .. }: &Chosen| {
            let info = &setup.device;
            let twins = chosen.iter().filter(|other| other.setup.device.name == info.name).count() as u64;
            let plain = if setup.variant.is_plain { " plain" } else { "" };
            Device {
                name: info.name.clone(),
                backend: Box::new(opened.backend.clone()),
                free: info.usable_bytes().map(|bytes| bytes / twins),
                budget: info.budget(),
                identity: format!("{:?} {:?} {:?}{plain}", info.description, info.driver, opened.features),
            }
        };
        self.placer.set_devices(chosen.iter().map(device).collect());
        self.placer.options.tensor_split = chosen.iter().map(|chosen| chosen.proportion).collect();
        self.chosen = chosen.into_iter().map(|chosen| chosen.setup).collect();
    }

    /// The names of the chosen devices that get a graph wrong. A draft model or a projector may have other formats than
    /// the model that they were chosen for.
    fn wrong_for(&mut self, graph: &Graph, clock: &Clock) -> Vec<String> {
        self.chosen.retain(|setup| self.placer.devices().any(|device| device.name == setup.device.name));
        if self.chosen.is_empty() {
            return Vec::new();
        }
        let mut trial = Trial::new(graph, &mut self.verdicts, clock, self.is_named);
        let mut names = Vec::new();
        for setup in &mut self.chosen {
            if let Err(failure) = trial.check(setup) {
                tracing::warn!("{failure} What needs that runs without it.");
                names.push(setup.device.name.clone());
            }
        }
        names
    }
}

/// A graph that is compiled after a device has given [`ingle_graph::Error::DeviceLost`] does without that device.
impl Backend for Devices {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, ingle_graph::Error> {
        self.choose_for(graph);
        let mut state = self.lock();
        let wrong = state.wrong_for(graph, &self.clock);
        let program = state.placer.compile_without(graph, limits, &Vec::from_iter(wrong.iter().map(String::as_str)));
        Weight::files(&graph.weights).check_unchanged()?;
        program
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut gpus = self.gpus();
        let mut last = " and ";
        if let Some(Candidates { groups, is_named, .. }) = &self.lock().candidates {
            gpus = groups.iter().flatten().map(|member| member.device.name.clone()).collect();
            last = if *is_named { last } else { " or " };
        }
        let gpus = if gpus.is_empty() { String::new() } else { gpus.join(", ") + last };
        write!(formatter, "{gpus}{} with {} threads", self.cpu.isa().name(), self.cpu.threads())
    }
}
