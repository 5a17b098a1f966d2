//! The CUDA back end. It loads NVIDIA's driver and NVRTC at run time, and compiles its kernels for the GPU at hand.
//!
//! A row's phase, prefill or decode, picks its kernels, and the size of a step never does. So on one GPU a row's bits
//! depend neither on its batch nor on its neighbours.

mod args;
mod attention;
mod compiler;
mod device;
mod driver;
mod gpu;
mod kernels;
mod launches;
mod nvrtc;
mod sources;
mod stream;
mod unavailable;
mod weights;

use std::sync::Arc;

pub use gpu::{GpuInfo, Options, gpus};
use ingle_graph::{Backend, Error, Graph, Limits, Node, Program};
use ingle_lowering::{Compiled, Transfers, too_many, unsupported_op};
pub use sources::Module;
pub use unavailable::Unavailable;

use crate::{
    compiler::Compiler,
    kernels::CudaKernels,
    stream::{GRID_LIMIT, Stream},
};

/// An open GPU. Its programs share its kernels, and may outlive it.
#[derive(Clone)]
pub struct Cuda(Arc<device::Device>);

impl Cuda {
    /// What the kernels are compiled for and by, in words.
    pub fn features(&self) -> String {
        self.0.compiler.to_string()
    }

    /// The GPU's memory that is not in use.
    pub fn free_bytes(&self) -> Result<u64, Unavailable> {
        Ok(self.0.context.free_bytes()?)
    }
}

impl Module {
    /// The cubin for a compute capability, such as 75 or 90, or PTX for one that NVRTC does not know. It needs NVRTC,
    /// but no driver.
    pub fn compile(self, capability: u32) -> Result<Vec<u8>, Unavailable> {
        Compiler::new(capability, None)?.compile(self)
    }
}

impl Backend for Cuda {
    fn compile(&self, graph: &Graph, limits: Limits) -> Result<Box<dyn Program>, Error> {
        ingle_lowering::accept(self, &self.0.name, graph, limits)?;
        let stream = Stream::new(&self.0, Transfers::of(graph, limits))?;
        Ok(Box::new(Compiled::new(CudaKernels::default(), stream, graph, limits)?))
    }

    fn unsupported_op(&self, graph: &Graph, node: &Node, _: Limits) -> Option<String> {
        // A matmul's grid has the most: a block for each tile of rows, of which a gated element takes two.
        let elements = node.outputs.iter().map(|&value| graph.width(value)).sum();
        unsupported_op(graph, &node.op)
            .or_else(|| too_many("elements in a row", elements, GRID_LIMIT * weights::TILE_ROWS / 2))
    }
}
