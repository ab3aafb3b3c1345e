//! What a workload would do on an H100, from its plans and the ceilings that WGSL has been measured to reach there.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;
use tenure::{Device, DeviceClass, DeviceModel, DeviceOptions, Fragments, Result, Target, manual_seed};

use crate::{Precision, Settings, Workload};

const STEPS: u32 = 64;

/// An NVIDIA H100 80GB HBM3 with driver 580, as hand-written WGSL kernels found it through wgpu 31.
fn h100() -> DeviceModel {
    let target = Target {
        class: DeviceClass::Gpu,
        max_bindings: 32,
        max_binding_bytes: (2 << 30) - 256,
        max_buffer_bytes: (4 << 30) - 256,
        immediate_bytes: 256,
        subgroup_size: Some(32),
        has_f16: true,
        fragments: Some(Fragments { size: 16, subgroup: 32, vectors: true }),
        fusion: true,
    };
    let dispatch = [Duration::from_nanos(200), Duration::from_nanos(2200)];
    DeviceModel { target, bandwidth: 1.79e12, flops: [41e12, 230e12], dispatch }
}

/// The counts of one step, which are exact, and its time, which is not measured.
#[derive(Debug, Serialize)]
pub struct Estimate {
    /// The workload's name.
    pub workload: &'static str,
    /// The type of the arithmetic.
    pub precision: Precision,
    /// Kernel launches.
    pub dispatches: u64,
    /// Those that wait for the ones before.
    pub barriers: u64,
    /// Bytes that kernels read and write, in millions.
    pub megabytes: f64,
    /// The arithmetic of products, in billions of operations.
    pub gflop: f64,
    /// The most that buffers hold at once.
    pub peak_mib: f64,
    /// The device's milliseconds, if every kernel reached its ceiling.
    pub estimated_ms: f64,
    /// Microseconds that this machine took to record and plan it. Encoding is not included.
    pub record_us: f64,
}

/// Plans `workload` for an H100 on whatever adapter there is, and computes nothing.
pub fn estimate(workload: &Workload, settings: Settings) -> Result<Estimate> {
    manual_seed(0);
    let device = Device::open(&DeviceOptions { estimate: Some(h100()), ..DeviceOptions::from_env()? })?;
    let mut step = (workload.build)(&device, settings)?;
    device.flush()?;
    let mut run = |steps: u32| (0..steps).try_for_each(|_| step().map(drop)).map(|()| device.stats());
    let (before, start, after) = (run(STEPS)?, Instant::now(), run(STEPS)?);
    let each = |count: fn(&tenure::Stats) -> u64| (count(&after) - count(&before)) / u64::from(STEPS);
    Ok(Estimate {
        workload: workload.name,
        precision: settings.precision,
        dispatches: each(|stats| stats.dispatches),
        barriers: each(|stats| stats.barriers),
        megabytes: each(|stats| stats.bytes_moved) as f64 / 1e6,
        gflop: each(|stats| stats.flops) as f64 / 1e9,
        peak_mib: after.peak_bytes as f64 / f64::from(1 << 20),
        estimated_ms: ((after.estimated - before.estimated) / STEPS).as_secs_f64() * 1e3,
        record_us: (start.elapsed() / STEPS).as_secs_f64() * 1e6,
    })
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} in {}, planned for an H100 and not run", self.workload, self.precision)?;
        writeln!(f, "  dispatches  {}, of which {} wait", self.dispatches, self.barriers)?;
        writeln!(f, "  work        {:.1} MB moved, {:.2} GFLOP", self.megabytes, self.gflop)?;
        writeln!(f, "  peak memory {:.1} MiB", self.peak_mib)?;
        writeln!(f, "  recording   {:.0} us on this machine", self.record_us)?;
        write!(f, "  estimate    {:.3} ms on the device, at its ceilings", self.estimated_ms)
    }
}
