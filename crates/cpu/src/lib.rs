//! The CPU back end. Its results have the same bits on every instruction set, thread count and batch.

mod attention;
mod ceilings;
mod elementwise;
mod formats;
mod gather;
mod isa;
mod matmul;
mod memory;
mod packed;
mod pool;
mod program;
mod recurrent;
mod rope;
mod route;
mod rows;
mod simd;
mod tile;
mod values;

use std::sync::{Arc, Mutex};

pub use ceilings::Ceilings;
use ingle_graph::{Backend, Graph, Limits, Program};
pub use isa::Isa;
use pool::Pool;

/// The most threads that may be asked for.
pub const MAX_THREADS: usize = 1024;

/// Why the CPU back end could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `INGLE_ISA` is unknown, or more than the processor has.
    #[error("INGLE_ISA is \"{asked}\", which this processor does not have. Unset it, or choose from: {available}.")]
    NoSuchIsa {
        /// The variable's value.
        asked: String,
        /// The names that would work.
        available: String,
    },
    /// The thread count is 0 or past the limit.
    #[error("{0} threads were asked for. Choose from 1 to {MAX_THREADS}.")]
    ThreadCount(usize),
    /// The system refused a thread.
    #[error("A thread could not be started: {0}. Try fewer threads.")]
    Spawn(std::io::Error),
    /// The start-up check could not run.
    #[error(transparent)]
    Graph(#[from] ingle_graph::Error),
}

/// An instruction set and a pool of threads. Programs compiled by one `Cpu` take turns on its threads.
pub struct Cpu {
    isa: Isa,
    threads: usize,
    pool: Arc<Mutex<Pool>>,
    memory: Option<usize>,
}

impl Cpu {
    /// Takes the fastest instruction set that passes a check, or the one that `INGLE_ISA` names. Without a count of
    /// `threads`, there is one for each physical core that the process may use.
    pub fn new(threads: Option<usize>) -> Result<Self, Error> {
        let mut sets = Isa::available();
        if let Some(asked) = std::env::var_os("INGLE_ISA").filter(|asked| !asked.is_empty()) {
            let Some(first) = sets.iter().position(|isa| asked.eq_ignore_ascii_case(isa.name())) else {
                let available = sets.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", ");
                return Err(Error::NoSuchIsa { asked: asked.to_string_lossy().into_owned(), available });
            };
            sets.drain(..first);
        }
        let mut cpu = Self::with(sets[0], threads.unwrap_or_else(usable_cores))?;
        cpu.isa = Isa::first_correct(&sets, &cpu.pool)?;
        Ok(cpu)
    }

    /// A back end on `isa`, without the start-up check.
    pub fn with(isa: Isa, threads: usize) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::ThreadCount(threads));
        }
        Ok(Self { isa, threads, memory: None, pool: Arc::new(Mutex::new(Pool::new(threads).map_err(Error::Spawn)?)) })
    }

    /// Acts as if only `bytes` of memory were free. Weights that do not fit run from their file, with the same bits.
    pub fn within(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The size of the pool.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Measures memory bandwidth and arithmetic rates, which takes about a second and a gigabyte of memory.
    pub fn ceilings(&self) -> Result<Ceilings, Error> {
        Ok((self.isa.ceilings)(&mut pool::lock(&self.pool))?)
    }
}

impl Backend for Cpu {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, ingle_graph::Error> {
        (self.isa.compile)(&self.pool, graph, limits, self.memory.unwrap_or_else(ingle_memory::available))
    }
}

/// The physical cores, capped by the process's affinity and its container's quota.
pub fn usable_cores() -> usize {
    num_cpus::get_physical().min(std::thread::available_parallelism().map_or(1, usize::from)).min(MAX_THREADS)
}
