//! What a workload would do on an H100, from its plans and the ceilings that WGSL has been measured to reach there.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;
use tenure::{Device, DeviceClass, DeviceModel, DeviceOptions, Fragments, Result, Target};

use crate::baseline::{Entry, Key};
use crate::measure::prepare;
use crate::report::Counts;
use crate::{Settings, Workload};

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
        guarded: false,
    };
    let dispatch = [Duration::from_nanos(200), Duration::from_nanos(2200)];
    DeviceModel { target, bandwidth: 1.79e12, flops: [41e12, 230e12], dispatch }
}

/// The counts of one step, which are exact, and its time, which is not measured.
#[derive(Debug, Serialize)]
pub(crate) struct Estimate {
    #[serde(flatten)]
    pub entry: Entry,
    /// The dispatches that wait for the ones before.
    barriers: u64,
    /// The most that buffers hold at once.
    peak_mib: f64,
    /// The device's milliseconds, if every kernel reached its ceiling.
    estimated_ms: f64,
    /// Microseconds that this machine took to record and plan it. Encoding is not included.
    record_us: f64,
}

/// Plans `workload` for an H100 on whatever adapter there is, and computes nothing.
pub(crate) fn estimate(workload: &Workload, settings: Settings) -> Result<Estimate> {
    let device = Device::open(&DeviceOptions { estimate: Some(h100()), ..DeviceOptions::from_env()? })?;
    let mut step = prepare(workload, &device, settings)?;
    let mut run = |steps: u32| (0..steps).try_for_each(|_| step().map(drop)).map(|()| device.stats());
    let (before, start, after) = (run(STEPS)?, Instant::now(), run(STEPS)?);
    let Settings { precision, batch, tiny, .. } = settings;
    let key =
        Key { workload: workload.name.into(), adapter: "a model of an H100".into(), precision, batch, tiny, ranks: 1 };
    Ok(Estimate {
        entry: Entry { key, counts: Counts::between(&before, &after, STEPS), ms_range: None },
        barriers: (after.barriers - before.barriers) / u64::from(STEPS),
        peak_mib: after.peak_bytes as f64 / f64::from(1 << 20),
        estimated_ms: ((after.estimated - before.estimated) / STEPS).as_secs_f64() * 1e3,
        record_us: (start.elapsed() / STEPS).as_secs_f64() * 1e6,
    })
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Entry { key: Key { workload, precision, batch, .. }, counts, .. } = &self.entry;
        writeln!(f, "{workload} in {precision} at batch {batch}, planned for an H100 and not run")?;
        writeln!(
            f,
            "  dispatches  {}, of which {} wait; submits {}",
            counts.dispatches, self.barriers, counts.submits
        )?;
        writeln!(f, "  work        {:.1} MB moved, {:.2} GFLOP", counts.bytes as f64 / 1e6, counts.flops as f64 / 1e9)?;
        writeln!(f, "  peak memory {:.1} MiB", self.peak_mib)?;
        writeln!(f, "  recording   {:.0} us on this machine", self.record_us)?;
        write!(f, "  estimate    {:.3} ms on the device, at its ceilings", self.estimated_ms)
    }
}
