//! An open device: its memory, its pipelines, and whether it still works.

use std::{
    collections::HashMap,
    iter::repeat_n,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use ingle_graph::Error;
use ingle_lowering::{DeviceLimits, Kernel, MAX_PARAM_WORDS, Signature, out_of_memory, stopped};
use wgpu::BufferUsages;

use crate::shaders::{self, CODEBOOKS_BINDING, Features, Shader};

/// The submissions that a device gets its timeout for. A wait for more of them may take longer.
const SUBMISSIONS_PER_TIMEOUT: u32 = 16;

pub struct Device {
    pub name: String,
    pub raw: wgpu::Device,
    queue: wgpu::Queue,
    pub features: Features,
    pub limits: DeviceLimits,
    /// The multiplications after which a batch's submission is cut, so that no driver takes the device for hung.
    pub work_limit: u64,
    /// How long a wait may take.
    timeout: Option<Duration>,
    /// The submissions since the last wait.
    pending: AtomicU32,
    memory_limit: usize,
    allocated: Arc<AtomicUsize>,
    /// The first thing that went wrong. No result is trusted after it.
    failure: Arc<OnceLock<String>>,
    pipelines: Mutex<HashMap<Kernel, Pipeline>>,
}

#[derive(Clone)]
pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// Device memory, which is counted for as long as it is held.
pub struct Buffer {
    pub raw: wgpu::Buffer,
    pub bytes: usize,
    allocated: Arc<AtomicUsize>,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.allocated.fetch_sub(self.bytes, Relaxed);
    }
}

impl Device {
    pub fn new(
        name: String,
        kind: wgpu::DeviceType,
        raw: wgpu::Device,
        queue: wgpu::Queue,
        features: Features,
        memory_limit: Option<u64>,
    ) -> Self {
        let failure = Arc::new(OnceLock::new());
        let on_error = failure.clone();
        let on_loss = failure.clone();
        raw.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            _ = on_error.set(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "));
        }));
        raw.set_device_lost_callback(move |_, _| _ = on_loss.set(LOST.to_owned()));
        Self {
            name,
            features,
            limits: DeviceLimits {
                binding_bytes: raw.limits().max_storage_buffer_binding_size as usize,
                grid_blocks: raw.limits().max_compute_workgroups_per_dimension as usize,
            },
            work_limit: if kind == wgpu::DeviceType::DiscreteGpu { 100_000_000_000 } else { 20_000_000_000 },
            timeout: (kind != wgpu::DeviceType::Cpu).then_some(Duration::from_secs(120)),
            memory_limit: memory_limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX)),
            pending: AtomicU32::new(0),
            allocated: Arc::default(),
            failure,
            pipelines: Mutex::default(),
            raw,
            queue,
        }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.allocated.load(Relaxed)
    }

    /// Fails if anything has gone wrong so far.
    pub fn check(&self) -> Result<(), Error> {
        match self.failure.get() {
            Some(cause) => Err(self.fail(cause)),
            None => Ok(()),
        }
    }

    /// Gives the device up.
    pub fn fail(&self, cause: &str) -> Error {
        stopped(&self.name, self.failure.get_or_init(|| cause.to_owned()))
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) {
        self.queue.submit([encoder.finish()]);
        self.pending.fetch_add(1, Relaxed);
    }

    /// Waits for all submissions so far, and runs the callbacks that are due.
    pub fn wait(&self) -> Result<(), Error> {
        let pending = self.pending.load(Relaxed);
        let timeout = self.timeout.map(|timeout| timeout * (1 + pending / SUBMISSIONS_PER_TIMEOUT));
        // wgpu's own `poll` panics when the device is lost.
        let core = self.raw.as_core().expect("every native API goes through wgpu's core");
        let waited = core.poll(wgpu::wgt::PollType::Wait { submission_index: None, timeout });
        if let Err(error) = waited {
            // Dropping the queue would wait for a hung device without end.
            std::mem::forget(self.queue.clone());
            return Err(self.fail(&error.to_string()));
        }
        _ = self.pending.fetch_update(Relaxed, Relaxed, |now| Some(now.saturating_sub(pending)));
        self.check()
    }

    /// Memory that kernels and copies can use. `what` completes "no memory for".
    pub fn buffer(&self, what: &str, bytes: usize) -> Result<Buffer, Error> {
        self.buffer_for(BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST, what, bytes)
    }

    /// Memory for some `usage`. If the host may write to it, it starts out mapped.
    pub fn buffer_for(&self, usage: BufferUsages, what: &str, bytes: usize) -> Result<Buffer, Error> {
        self.check()?;
        let bytes = bytes.max(1).next_multiple_of(16);
        let refusal = || out_of_memory(&self.name, what, bytes, self.allocated_bytes());
        if self.allocated_bytes().saturating_add(bytes) > self.memory_limit {
            return Err(refusal());
        }
        let scope = self.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let descriptor = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation };
        let raw = self.raw.create_buffer(&descriptor);
        if pollster::block_on(scope.pop()).is_some() {
            return Err(refusal());
        }
        self.check()?;
        self.allocated.fetch_add(bytes, Relaxed);
        Ok(Buffer { raw, bytes, allocated: self.allocated.clone() })
    }

    /// A kernel's pipeline, compiled on first use.
    pub fn pipeline(&self, kernel: Kernel, signature: Signature) -> Pipeline {
        debug_assert_eq!(Shader::of(kernel).signature, signature);
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        pipelines.entry(kernel).or_insert_with(|| self.compile(kernel, signature)).clone()
    }

    fn compile(&self, kernel: Kernel, signature: Signature) -> Pipeline {
        let name = format!("{}{}", kernel.name, kernel.constants);
        let start = Instant::now();
        let source = wgpu::ShaderSource::Wgsl(shaders::source(kernel, self.features).into());
        // Counting each loop's iterations would keep drivers from unrolling it.
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, int_div_checks: false, ..Default::default() };
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some(&name), source };
        // SAFETY: every loop counts up to a bound that it does not change, and every divisor is at least 1.
        let module = unsafe { self.raw.create_shader_module_trusted(descriptor, checks) };
        let entry = |binding: usize, is_written: bool| wgpu::BindGroupLayoutEntry {
            binding: binding as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: !is_written },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let buffers = signature.buffers.iter().flat_map(|buffer| repeat_n(buffer.is_written, buffer.count));
        let mut entries: Vec<_> = buffers.enumerate().map(|(binding, is_written)| entry(binding, is_written)).collect();
        if kernel.constants.weight_format().is_some() {
            entries.push(entry(CODEBOOKS_BINDING, false));
        }
        let layout =
            self.raw.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let whole_layout = self.raw.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 4 * MAX_PARAM_WORDS as u32,
        });
        let raw = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(&name),
            layout: Some(&whole_layout),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        tracing::trace!("{} compiled {name} in {:.0?}", self.name, start.elapsed());
        Pipeline { raw, layout }
    }
}

pub const LOST: &str = "the device was lost";
