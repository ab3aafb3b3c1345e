//! Times blocks of steps, with one wait at the end of each, and reports the median block.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;
use tenure::{Device, Result, Tensor, manual_seed};

use crate::{Precision, Settings, Step, Workload};

const BLOCKS: u32 = 7;
/// Steps after the first that may still compile, since optimizer state exists only from the second on.
const WARM_UP_STEPS: u32 = 3;

/// What a workload measured.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The workload's name.
    pub workload: &'static str,
    /// The adapter's name.
    pub adapter: String,
    /// The type of the arithmetic.
    pub precision: Precision,
    /// Milliseconds a step.
    pub ms: f64,
    /// Seconds for the first step, every compile included.
    pub first_step_s: f64,
    /// Microseconds a step on the calling thread, waits for the device excluded.
    pub host_us: f64,
    /// Dispatches a step.
    pub dispatches: u64,
    /// The most that tensors' buffers, live and pooled, held at once.
    pub peak_mib: f64,
    /// The loss of the first step.
    pub first_loss: Option<f32>,
    /// The loss of the last.
    pub last_loss: Option<f32>,
}

/// A block's figures, for each of its steps.
struct Block {
    time: Duration,
    host_time: Duration,
    dispatches: u64,
    loss: Option<f32>,
}

fn run_block(device: &Device, step: &mut Step, steps: u32) -> Result<Block> {
    let (before, start) = (device.stats(), Instant::now());
    for _ in 1..steps {
        drop(step()?);
    }
    let loss = step()?;
    device.synchronize()?;
    let (time, after) = (start.elapsed(), device.stats());
    Ok(Block {
        time: time / steps,
        host_time: time.saturating_sub(after.waited - before.waited) / steps,
        dispatches: (after.dispatches - before.dispatches) / u64::from(steps),
        loss: loss.as_ref().map(Tensor::item).transpose()?,
    })
}

/// Warms up, then runs blocks that take about `duration` together.
fn run_blocks(device: &Device, step: &mut Step, duration: Duration) -> Result<Vec<Block>> {
    run_block(device, step, WARM_UP_STEPS)?;
    let estimate = run_block(device, step, WARM_UP_STEPS)?.time;
    let steps = ((duration / BLOCKS).div_duration_f64(estimate).ceil() as u32).max(1);
    (0..BLOCKS).map(|_| run_block(device, step, steps)).collect()
}

fn median(blocks: &[Block], of: fn(&Block) -> Duration) -> f64 {
    let mut times: Vec<_> = blocks.iter().map(of).collect();
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64()
}

/// The seconds of one `step`.
pub(crate) fn median_time(device: &Device, step: &mut Step, duration: Duration) -> Result<f64> {
    Ok(median(&run_blocks(device, step, duration)?, |block| block.time))
}

/// Times `workload` for about `duration`, after warming it up.
pub fn measure(workload: &Workload, device: &Device, settings: Settings, duration: Duration) -> Result<Report> {
    manual_seed(0);
    let mut step = (workload.build)(device, settings)?;
    device.synchronize()?;
    let first = run_block(device, &mut step, 1)?;
    let blocks = run_blocks(device, &mut step, duration)?;
    let last = &blocks[blocks.len() - 1];
    Ok(Report {
        workload: workload.name,
        adapter: device.info().name.clone(),
        precision: if settings.is_half(device) { Precision::F16 } else { Precision::F32 },
        ms: median(&blocks, |block| block.time) * 1e3,
        first_step_s: first.time.as_secs_f64(),
        host_us: median(&blocks, |block| block.host_time) * 1e6,
        dispatches: last.dispatches,
        peak_mib: device.stats().peak_bytes as f64 / f64::from(1 << 20),
        first_loss: first.loss,
        last_loss: last.loss,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} in {} on {}", self.workload, self.precision, self.adapter)?;
        writeln!(
            f,
            "  step        {:.3} ms, of which {:.0} us on the host; {} dispatches",
            self.ms, self.host_us, self.dispatches
        )?;
        writeln!(f, "  first step  {:.2} s", self.first_step_s)?;
        write!(f, "  peak memory {:.1} MiB", self.peak_mib)?;
        self.first_loss
            .zip(self.last_loss)
            .map_or(Ok(()), |(first, last)| write!(f, "\n  loss        {first} to {last}"))
    }
}
