//! Runs tenure's plans. This is the only crate that drives wgpu, and every wgpu error leaves it as a [`GpuError`].

mod adapter;
mod bindings;
mod cooperative;
mod disk_cache;
mod error;
mod guards;
mod launch;
mod model;
mod options;
mod pipelines;
mod pool;
mod queue;
mod run;
mod stats;
mod timing;
mod transfer;

use std::sync::Arc;

pub use adapter::adapters;
pub use error::GpuError;
pub use launch::{Outputs, Request};
pub use model::DeviceModel;
pub use options::DeviceOptions;
use parking_lot::Mutex;
pub use pool::Buffer;
pub use stats::Stats;
pub use tenure_compile::{DeviceClass, Dispatch, Fragments, Kernel, Plan, Shader, Slot, Target};
use tenure_graph::DType;
pub use timing::Timing;
pub use transfer::{Readback, Transfer};
pub use wgpu;

use crate::pool::Pool;
use crate::queue::Queue;

/// An open device with its buffers and caches.
pub struct Gpu {
    queue: Arc<Queue>,
    target: Target,
    model: Option<DeviceModel>,
    info: wgpu::AdapterInfo,
    storage: Arc<Pool>,
    staging: Arc<Pool>,
    runner: Mutex<run::Runner>,
}

impl Gpu {
    /// Runs on a device that is already open, within the limits and features that it was given.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, options: &DeviceOptions) -> Self {
        Self::with_fragments(device, queue, options, None)
    }

    fn with_fragments(
        device: wgpu::Device,
        queue: wgpu::Queue,
        options: &DeviceOptions,
        fragments: Option<Fragments>,
    ) -> Self {
        use wgpu::BufferUsages as Usage;
        let (info, model) = (device.adapter_info(), options.estimate.clone());
        let target = model.as_ref().map_or_else(|| options.target(&device, fragments), |model| model.target.clone());
        let queue = Arc::new(Queue::new(device, queue));
        let storage = Pool::new(&queue, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST, model.is_some());
        let staging = Pool::new(&queue, Usage::MAP_READ | Usage::COPY_DST, false);
        let runner = Mutex::new(run::Runner::new(&queue, options));
        Self { queue, target, model, info, storage, staging, runner }
    }

    /// Whether buffers can hold `f16`.
    pub fn has_f16(&self) -> bool {
        self.target.has_f16
    }

    /// The size of `len` elements.
    pub fn bytes(&self, dtype: DType, len: usize) -> u64 {
        self.target.bytes(dtype, len)
    }

    /// The adapter that the device is on.
    pub fn info(&self) -> &wgpu::AdapterInfo {
        &self.info
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.queue.device
    }

    /// The size of the buffer that would hold `bytes`.
    pub fn capacity(&self, bytes: u64) -> Result<u64, GpuError> {
        Ok(self.target.capacity(bytes)?)
    }

    /// Readies a buffer with `bytes` of elements for a program's own passes: uploads go ahead of them, and what earlier
    /// tensors left past the elements is cleared.
    pub fn lend(&self, buffer: &Buffer, bytes: u64) -> Result<(), GpuError> {
        let end = bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        if buffer.is_exposed() || end >= buffer.raw().size() {
            self.queue.submit_uploads()?;
        } else {
            self.queue.submit(|encoder| encoder.clear_buffer(buffer.raw(), end, None))?;
        }
        buffer.expose();
        Ok(())
    }

    /// Keeps tensors' buffers, live and idle, within `bytes`.
    pub fn set_memory_limit(&self, bytes: Option<u64>) {
        self.storage.set_limit(bytes);
        self.runner.lock().forget_retired(self);
    }

    /// Waits until everything submitted so far has run.
    pub fn synchronize(&self) -> Result<(), GpuError> {
        self.queue.drain()
    }

    /// Waits if the device is more than a few submits behind, which bounds the memory that queued work holds.
    pub fn throttle(&self) -> Result<(), GpuError> {
        self.queue.throttle()
    }

    /// What the device has done and holds.
    pub fn stats(&self) -> Stats {
        let (live_bytes, pooled_bytes, peak_bytes) = self.storage.usage();
        Stats { live_bytes, pooled_bytes, peak_bytes, waited: queue::WAITED.get(), ..self.queue.stats.lock().clone() }
    }
}
