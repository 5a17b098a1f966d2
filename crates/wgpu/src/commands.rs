//! Records a program's dispatches, copies and transfers in order, and submits them when a result is needed.
//!
//! wgpu does not say when Metal gives up a command buffer, and it makes one of each pass and of each run of copies. So
//! the device keeps a count that all of them hand on and that each pass adds to, and every wait checks it.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    time::Duration,
};

use ingle_graph::Error;
use wgpu::{BufferUsages, MapMode};

use crate::{
    device::{Buffer, Device, LOST, View},
    shaders::{IMMEDIATE_WORDS, Kernel, MAX_BINDINGS},
};

/// The most bytes that go to or from the device at once.
pub const TRANSFER_BYTES: usize = 16 << 20;

/// Bounds the work that one wait covers, so that a slow device is not taken for a hung one.
const CUTS_PER_WAIT: u64 = 16;

const UNFINISHED: &str = "it left work undone, as it may when a batch takes too long or memory runs out";

/// The part of a buffer that a binding refers to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Binding {
    buffer: u64,
    start: usize,
    bytes: usize,
}

/// What a bind group is cached by: a kernel and its bindings.
type Bound = (Kernel, [Binding; MAX_BINDINGS]);

/// The device's count of finished passes.
struct PassCounter {
    count: Buffer,
    /// The copy of `count` that the next pass adds to.
    before: Buffer,
}

/// What a program has asked of the driver so far.
#[cfg(test)]
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub submissions: usize,
    pub bind_groups: usize,
}

pub struct Commands {
    pub device: Arc<Device>,
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    bindings: HashMap<Bound, (wgpu::ComputePipeline, wgpu::BindGroup)>,
    upload_buffer: Buffer,
    /// How much of the upload buffer is filled, while it is mapped.
    filled: Option<usize>,
    readback: Buffer,
    counter: Arc<PassCounter>,
    /// Where the count of passes is read back.
    count_readback: Buffer,
    /// The passes that have been recorded.
    passes: u32,
    /// The passes that the device is known to have run.
    confirmed: u32,
    /// Multiplications since the last submission.
    work: u64,
    /// How often a submission has been cut short.
    cuts: u64,
    #[cfg(test)]
    pub counts: Counts,
}

impl Commands {
    /// Makes staging buffers for the largest transfers to expect. Larger ones go in pieces.
    pub fn new(device: &Arc<Device>, upload_bytes: usize, download_bytes: usize) -> Result<Self, Error> {
        let staging = |usage, bytes: usize| device.buffer_for(usage, "transfers", bytes.clamp(1 << 16, TRANSFER_BYTES));
        Ok(Self {
            device: device.clone(),
            pass: None,
            encoder: None,
            bindings: HashMap::new(),
            upload_buffer: staging(BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC, upload_bytes)?,
            filled: None,
            readback: staging(BufferUsages::MAP_READ | BufferUsages::COPY_DST, download_bytes)?,
            counter: Arc::new(PassCounter {
                count: device.buffer("transfers", 4)?,
                before: device.buffer("transfers", 4)?,
            }),
            count_readback: device.buffer_for(BufferUsages::MAP_READ | BufferUsages::COPY_DST, "transfers", 4)?,
            passes: 0,
            confirmed: 0,
            work: 0,
            cuts: 0,
            #[cfg(test)]
            counts: Counts::default(),
        })
    }

    fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.end_pass();
        self.encoder.get_or_insert_with(|| self.device.raw.create_command_encoder(&Default::default()))
    }

    fn begin_pass(&mut self) {
        if self.pass.is_none() {
            let PassCounter { count, before } = &*self.counter.clone();
            self.copy(count.all(), before.all());
            self.pass = Some(self.encoder().begin_compute_pass(&Default::default()).forget_lifetime());
        }
    }

    fn end_pass(&mut self) {
        if self.pass.is_some() {
            let PassCounter { count, before } = &*self.counter.clone();
            self.dispatch(Kernel::Count, before.all(), &[], &[count.all()], &[], [1; 3]);
            self.pass = None;
            self.passes = self.passes.wrapping_add(1);
        }
    }

    /// Drops what is recorded and tells nobody, as a watchdog may.
    #[cfg(test)]
    pub fn discard(&mut self) {
        self.end_pass();
        self.encoder = None;
    }

    /// Runs a kernel on a grid of workgroups. The step's `metadata` is its first binding.
    pub fn dispatch(
        &mut self,
        kernel: Kernel,
        metadata: View,
        reads: &[View],
        writes: &[View],
        params: &[u8],
        grid: [usize; 3],
    ) {
        if grid.contains(&0) {
            return;
        }
        self.begin_pass();
        let views = || [&metadata].into_iter().chain(reads).chain(writes);
        let mut bound = [Binding::default(); MAX_BINDINGS];
        for (binding, view) in bound.iter_mut().zip(views()) {
            *binding = Binding { buffer: view.buffer.id, start: view.start, bytes: view.bytes };
        }
        let (pipeline, group) = self.bindings.entry((kernel, bound)).or_insert_with(|| {
            #[cfg(test)]
            (self.counts.bind_groups += 1);
            let pipeline = self.device.pipeline(kernel, 1 + reads.len(), writes.len());
            let entries: Vec<_> = views().zip(0..).map(|(view, binding)| entry(view, binding)).collect();
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
            (pipeline.raw, self.device.raw.create_bind_group(&descriptor))
        });
        let mut immediates = [0; 4 * IMMEDIATE_WORDS];
        immediates[..params.len()].copy_from_slice(params);
        let pass = self.pass.as_mut().expect("it was just begun");
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &*group, &[]);
        pass.set_immediates(0, &immediates);
        pass.dispatch_workgroups(grid[0] as u32, grid[1] as u32, grid[2] as u32);
    }

    /// Lets go of every buffer that was bound, after one of them is replaced.
    pub fn forget_bindings(&mut self) {
        self.bindings.clear();
    }

    /// Counts so many more multiplications against this submission's budget, or starts another submission.
    pub fn reserve(&mut self, work: u64) -> Result<(), Error> {
        if self.work > 0 && self.work + work > self.device.work_limit {
            // Copies at the end are counted only by a pass after them.
            self.begin_pass();
            self.submit();
            self.cuts += 1;
            if self.cuts.is_multiple_of(CUTS_PER_WAIT) {
                self.device.wait()?;
            }
        }
        self.work += work;
        Ok(())
    }

    /// Copies `from` to the start of `to`, which must be in another buffer.
    pub fn copy(&mut self, from: View, to: View) {
        let source = &from.buffer.raw;
        let target = &to.buffer.raw;
        self.encoder().copy_buffer_to_buffer(source, from.start as u64, target, to.start as u64, from.bytes as u64);
    }

    /// Sets the start of `to`, after all that is recorded so far.
    pub fn upload(&mut self, to: View, bytes: &[u8]) -> Result<(), Error> {
        self.device.check()?;
        for (index, piece) in bytes.chunks(self.upload_buffer.bytes).enumerate() {
            let filled = match self.filled {
                Some(filled) if filled + piece.len() <= self.upload_buffer.bytes => filled,
                _ => {
                    self.finish()?;
                    0
                }
            };
            let upload_buffer = self.upload_buffer.raw.clone();
            let len = piece.len() as u64;
            let mapped = upload_buffer.get_mapped_range_mut(filled as u64..filled as u64 + len);
            mapped.map_err(|_| self.device.fail(LOST))?.copy_from_slice(piece);
            let start = (to.start + index * self.upload_buffer.bytes) as u64;
            self.encoder().copy_buffer_to_buffer(&upload_buffer, filled as u64, &to.buffer.raw, start, len);
            self.filled = Some((filled + piece.len()).next_multiple_of(16));
        }
        Ok(())
    }

    /// Fills `out` from `parts`, one after another, once all that is recorded has run.
    pub fn download<'a>(&mut self, parts: impl IntoIterator<Item = View<'a>>, mut out: &mut [u8]) -> Result<(), Error> {
        let readback = self.readback.raw.clone();
        let mut filled = 0;
        for mut part in parts {
            while part.bytes > 0 {
                if filled == self.readback.bytes {
                    self.collect(out.split_off_mut(..filled).expect("the parts fit"))?;
                    filled = 0;
                }
                let len = part.bytes.min(self.readback.bytes - filled);
                let source = &part.buffer.raw;
                let start = part.start as u64;
                self.encoder().copy_buffer_to_buffer(source, start, &readback, filled as u64, len as u64);
                part = part.part(len, part.bytes - len);
                filled += len;
            }
        }
        self.collect(out)
    }

    /// Runs all that is recorded, and waits for it.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.collect(&mut [])
    }

    fn submit(&mut self) {
        self.end_pass();
        if let Some(encoder) = self.encoder.take() {
            if self.filled.take().is_some() {
                self.upload_buffer.raw.unmap();
            }
            self.device.queue.submit([encoder.finish()]);
            #[cfg(test)]
            (self.counts.submissions += 1);
        }
        self.work = 0;
    }

    /// As [`Self::finish`], and fills `out` from the readback buffer. The same wait maps the upload buffer for the next
    /// step.
    fn collect(&mut self, out: &mut [u8]) -> Result<(), Error> {
        self.device.check()?;
        // The last count must not pass for this one.
        if self.passes == self.confirmed {
            self.begin_pass();
        }
        let count = self.counter.count.raw.clone();
        let count_readback = self.count_readback.raw.clone();
        self.encoder().copy_buffer_to_buffer(&count, 0, &count_readback, 0, 4);
        self.submit();
        let (sender, mapped) = mpsc::channel();
        let wanted = [
            self.filled.is_none().then_some((&self.upload_buffer, MapMode::Write, self.upload_buffer.bytes)),
            (!out.is_empty()).then_some((&self.readback, MapMode::Read, out.len())),
            Some((&self.count_readback, MapMode::Read, 4)),
        ];
        for (buffer, mode, bytes) in wanted.into_iter().flatten() {
            let sender = sender.clone();
            buffer.raw.map_async(mode, ..bytes as u64, move |result| _ = sender.send(result));
        }
        for _ in wanted.iter().flatten() {
            // Another thread's wait may have taken the callback, and be about to run it.
            let result = loop {
                self.device.wait()?;
                if let Ok(result) = mapped.recv_timeout(Duration::from_millis(10)) {
                    break result;
                }
            };
            result.map_err(|_| self.device.fail(LOST))?;
        }
        self.filled = Some(0);
        for (buffer, out) in
            [(&self.readback, out), (&self.count_readback, bytemuck::bytes_of_mut(&mut self.confirmed))]
        {
            if !out.is_empty() {
                let bytes = buffer.raw.get_mapped_range(..out.len() as u64);
                out.copy_from_slice(&bytes.map_err(|_| self.device.fail(LOST))?);
                buffer.raw.unmap();
            }
        }
        if self.confirmed != self.passes {
            return Err(self.device.fail(UNFINISHED));
        }
        self.device.check()
    }
}

fn entry<'a>(view: &View<'a>, binding: u32) -> wgpu::BindGroupEntry<'a> {
    let size = wgpu::BufferSize::new(view.bytes as u64);
    let part = wgpu::BufferBinding { buffer: &view.buffer.raw, offset: view.start as u64, size };
    wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(part) }
}

impl Drop for Commands {
    /// The driver frees a buffer only after the work that uses it is seen to be over.
    fn drop(&mut self) {
        self.pass = None;
        self.encoder = None;
        if self.device.check().is_ok() {
            _ = self.device.wait();
        }
    }
}
