//! A program's work on the GPU, in order. Launches are queued first, so that a run of them can go as one graph.

use std::{collections::HashMap, ffi::c_void, ops::Range, ptr::null_mut, slice, sync::Arc};

use cudarc::driver::sys::{CUfunc_st, CUstream_flags, CUstream_st};
use ingle_graph::Error;
use ingle_lowering::Param;

use crate::{
    device::{Buffer, Device, Kernel},
    driver::{self, Handle, check},
    launches::{GraphCache, Launch, PackedArgs},
};

pub struct Stream {
    pub device: Arc<Device>,
    raw: Handle<CUstream_st>,
    functions: HashMap<Kernel, Handle<CUfunc_st>>,
    queued: Vec<Launch>,
    graphs: GraphCache,
    /// Pinned memory, which the GPU writes to directly.
    readback: Option<PinnedBuffer>,
}

struct PinnedBuffer {
    raw: Handle<c_void>,
    bytes: usize,
    device: Arc<Device>,
}

impl Stream {
    pub fn new(device: &Arc<Device>) -> Result<Self, Error> {
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        let create = || unsafe { driver::cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) };
        device.allocate(create, || device.out_of_memory("a model", 1))?;
        Ok(Self {
            device: device.clone(),
            raw: Handle(raw),
            functions: HashMap::new(),
            queued: Vec::new(),
            graphs: GraphCache::default(),
            readback: None,
        })
    }

    /// Queues a launch on a grid of blocks. `args` must be the kernel's, and its buffers must outlast a wait.
    pub fn launch(&mut self, kernel: Kernel, grid: [usize; 3], threads: usize, args: &impl Param) -> Result<(), Error> {
        let function = match self.functions.get(&kernel) {
            Some(function) => function.0,
            None => self.functions.entry(kernel).or_insert(self.device.function(kernel)?).0,
        };
        let function = Handle(function);
        let grid = grid.map(|len| len as u32);
        let threads = threads as u32;
        self.queued.push(Launch { function, grid, threads, args: PackedArgs::new(args) });
        Ok(())
    }

    /// Starts what is queued, one launch at a time.
    pub fn start(&mut self) -> Result<(), Error> {
        let mut launches = self.queued.drain(..);
        let raw = self.raw.0;
        // SAFETY: `launch` asks as much of its callers.
        self.device.within(|| launches.try_for_each(|launch| unsafe { launch.start(raw) }))
    }

    /// Starts what is queued as one CUDA graph, which is kept for the next time that the same launches are.
    pub fn replay(&mut self) -> Result<(), Error> {
        if self.queued.len() < 2 {
            return self.start();
        }
        let Some(graph) = self.graphs.get_or_build(&self.device, &mut self.queued)? else { return self.start() };
        // SAFETY: as in `start`.
        self.device.call(|| unsafe { driver::cuGraphLaunch(graph.0, self.raw.0) })
    }

    /// Waits for all work so far.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.start()?;
        // SAFETY: the stream exists.
        self.device.call(|| unsafe { driver::cuStreamSynchronize(self.raw.0) })
    }

    /// Replaces a buffer that is too small for a long context. What it held is lost.
    pub fn ensure_capacity(&mut self, buffer: &mut Buffer, bytes: usize) -> Result<(), Error> {
        if bytes > buffer.bytes {
            self.wait()?;
            *buffer = self.device.buffer("the context", bytes.next_power_of_two())?;
        }
        Ok(())
    }

    /// Sets a buffer from `start` on. `bytes` must not be pinned: the GPU would read those after this returns.
    pub fn upload(&mut self, to: &Buffer, start: usize, bytes: &[u8]) -> Result<(), Error> {
        assert!(self.queued.is_empty() && start + bytes.len() <= to.bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is within the buffer. The driver is done with pageable memory when the call returns.
        let send =
            || unsafe { driver::cuMemcpyHtoDAsync_v2(to.at(start), bytes.as_ptr().cast(), bytes.len(), self.raw.0) };
        self.device.call(send)
    }

    /// Uploads constants to a new buffer.
    pub fn upload_constants(&mut self, words: &[u32]) -> Result<Buffer, Error> {
        let buffer = self.device.buffer("the weights", size_of_val(words))?;
        self.upload(&buffer, 0, bytemuck::cast_slice(words))?;
        self.wait().map(|()| buffer)
    }

    /// Copies a part of a buffer to `start` of another, or of the same if the two parts are apart.
    pub fn copy(&mut self, from: &Buffer, part: Range<usize>, to: &Buffer, start: usize) -> Result<(), Error> {
        assert!(self.queued.is_empty() && part.end <= from.bytes && start + part.len() <= to.bytes);
        let from = from.at(part.start);
        let to = to.at(start);
        if part.is_empty() || from == to {
            return Ok(());
        }
        // SAFETY: both ranges are within their buffers.
        self.device.call(|| unsafe { driver::cuMemcpyDtoDAsync_v2(to, from, part.len(), self.raw.0) })
    }

    /// Downloads parts of buffers, one after another, once all work so far is done. The result is aligned for any type.
    pub fn download(&mut self, parts: &[(&Buffer, Range<usize>)]) -> Result<&[u8], Error> {
        assert!(self.queued.is_empty() && parts.iter().all(|(buffer, part)| part.end <= buffer.bytes));
        let bytes: usize = parts.iter().map(|(_, part)| part.len()).sum();
        let readback = match self.readback.take() {
            Some(readback) if readback.bytes >= bytes => readback,
            too_small => {
                drop(too_small);
                PinnedBuffer::new(&self.device, bytes.next_multiple_of(1 << 20).max(1))?
            }
        };
        let start = self.readback.insert(readback).raw.0;
        // SAFETY: the parts fit the pinned buffer, which nothing else writes to until the stream is borrowed again.
        self.device.within(|| unsafe {
            let mut to = start;
            for (buffer, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
                check(driver::cuMemcpyDtoHAsync_v2(to, buffer.at(part.start), part.len(), self.raw.0))?;
                to = to.byte_add(part.len());
            }
            check(driver::cuStreamSynchronize(self.raw.0)).map(|()| slice::from_raw_parts(start.cast(), bytes))
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream exists until the second call.
        _ = self.device.context.call(|| unsafe {
            driver::cuStreamSynchronize(self.raw.0);
            driver::cuStreamDestroy_v2(self.raw.0)
        });
    }
}

impl PinnedBuffer {
    fn new(device: &Arc<Device>, bytes: usize) -> Result<Self, Error> {
        let mut raw = null_mut();
        let out_of_memory = || Error::OutOfMemory { what: "a GPU's results", bytes };
        // SAFETY: it writes one pointer.
        device.allocate(|| unsafe { driver::cuMemAllocHost_v2(&mut raw, bytes) }, out_of_memory)?;
        Ok(Self { raw: Handle(raw), bytes, device: device.clone() })
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: every copy to it was waited for.
        _ = self.device.context.call(|| unsafe { driver::cuMemFreeHost(self.raw.0) });
    }
}
