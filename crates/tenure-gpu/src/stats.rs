use std::time::Duration;

/// Counts since a device was opened, and the memory that it holds now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Batches of commands sent to the queue.
    pub submits: u64,
    /// Kernels launched.
    pub dispatches: u64,
    /// Workgroups launched.
    pub workgroups: u64,
    /// Graphs that were planned because no plan for them was cached.
    pub plans_built: u64,
    /// Shaders compiled.
    pub pipelines_created: u64,
    /// Bind groups made because none was cached.
    pub bind_groups_created: u64,
    /// Buffers made because the pool had none.
    pub buffers_created: u64,
    /// Buffers that results and temporaries took, from the pool or new.
    pub buffers_taken: u64,
    /// Time that threads spent waiting for the device.
    pub waited: Duration,
    /// Bytes in buffers that something holds.
    pub live_bytes: u64,
    /// Bytes in idle buffers that are kept for reuse.
    pub pooled_bytes: u64,
    /// The most that live and idle buffers have held together.
    pub peak_bytes: u64,
}
