//! Device timestamps around each dispatch. Apple's GPUs have none within a pass, so each dispatch gets its own.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenure_compile::Plan;

use crate::run::Runner;
use crate::{Buffer, Gpu, GpuError, Transfer};

/// Timed dispatches in one submit. A pass takes two of Metal's command buffers, of which 4,096 lose the device.
pub(crate) const MAX_TIMED_DISPATCHES: usize = 512;

/// The timestamps of one submit.
pub(crate) struct Stopwatch {
    queries: wgpu::QuerySet,
    pub resolved: wgpu::Buffer,
    pub staging: Buffer,
}

impl Stopwatch {
    pub fn new(gpu: &Gpu, runner: &mut Runner, dispatches: usize) -> Result<Self, GpuError> {
        let (count, device) = (2 * dispatches as u32, gpu.device());
        let (size, usage) =
            (u64::from(count * wgpu::QUERY_SIZE), wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
        let staging = runner.staging(gpu, size)?;
        gpu.queue.checked(|| Self {
            queries: device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count,
            }),
            resolved: device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            }),
            staging,
        })
    }

    /// Hands `encode` a timed pass for each dispatch, with its number.
    pub fn time(&self, encoder: &mut wgpu::CommandEncoder, encode: impl Fn(wgpu::ComputePass, usize)) {
        for nth in 0..self.queries.count() / 2 {
            let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                query_set: &self.queries,
                beginning_of_pass_write_index: Some(2 * nth),
                end_of_pass_write_index: Some(2 * nth + 1),
            });
            encode(
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }),
                nth as usize,
            );
        }
        encoder.resolve_query_set(&self.queries, 0..self.queries.count(), &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, self.staging.raw(), 0, self.resolved.size());
    }
}

/// The plan of one run, and when its dispatches ran.
pub struct Timing {
    /// The plan.
    pub plan: Arc<Plan>,
    /// When the host, with its plan and buffers ready, began to encode it.
    pub encoded: Instant,
    pub(crate) stamps: Vec<Transfer>,
    nanoseconds_per_tick: f64,
}

impl Timing {
    pub(crate) fn new(gpu: &Gpu, plan: Arc<Plan>) -> Self {
        let nanoseconds_per_tick = gpu.queue.queue.get_timestamp_period().into();
        Self { plan, encoded: Instant::now(), stamps: Vec::new(), nanoseconds_per_tick }
    }

    /// Waits, and gives the span of each dispatch on the device's clock, or nothing if it has no timestamps.
    pub fn spans(self) -> Result<Vec<Range<Duration>>, GpuError> {
        let mut ticks: Vec<u64> = Vec::new();
        for transfer in self.stamps {
            transfer.read(|words| ticks.extend(bytemuck::pod_collect_to_vec::<_, u64>(words)))?;
        }
        // In fixed point, since a clock that counts from 1970 has more digits than an `f64`.
        let scale = (self.nanoseconds_per_tick * f64::from(1 << 20)) as u128;
        let time = |tick: u64| Duration::from_nanos(((u128::from(tick) * scale) >> 20) as u64);
        Ok(ticks.as_chunks().0.iter().map(|&[start, end]| time(start)..time(end.max(start))).collect())
    }
}

impl Gpu {
    /// Whether it can time dispatches.
    pub fn has_timestamps(&self) -> bool {
        self.model.is_none() && self.device().features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }
}
