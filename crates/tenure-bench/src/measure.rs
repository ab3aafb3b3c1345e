//! Times blocks of steps, with one wait at the end of each.

use std::time::{Duration, Instant};

use tenure::{Device, Profile, Result, Tensor, ensure, manual_seed};

use crate::ranks::Ranks;
use crate::report::{Counts, Exchange, Report};
use crate::{Precision, Settings, Step, Workload};

const BLOCKS: usize = 7;
/// Steps after the first that may still compile, since optimizer state exists only from the second on.
const WARM_UP_STEPS: u32 = 3;

/// A block's figures, for each of its steps.
struct Block {
    time: Duration,
    host_time: Duration,
    exchange: [Duration; 3],
    counts: Counts,
    loss: Option<f32>,
}

/// A step with the device that it runs on, and any ranks that run it too.
struct Timer<'a> {
    device: &'a Device,
    step: Step,
    ranks: Option<&'a Ranks>,
}

impl Timer<'_> {
    fn block(&mut self, steps: u32) -> Result<Block> {
        let exchange = || self.ranks.map(Ranks::exchange_times).unwrap_or_default();
        let (before, exchanged, start) = (self.device.stats(), exchange(), Instant::now());
        for _ in 1..steps {
            drop((self.step)()?);
        }
        let loss = (self.step)()?;
        self.device.synchronize()?;
        let (time, after) = (start.elapsed(), self.device.stats());
        Ok(Block {
            time: time / steps,
            host_time: time.saturating_sub(after.waited - before.waited) / steps,
            exchange: std::array::from_fn(|part| (exchange()[part] - exchanged[part]) / steps),
            counts: Counts::between(&before, &after, steps),
            loss: loss.as_ref().map(Tensor::item).transpose()?,
        })
    }

    /// Warms up, then runs blocks that take about `duration` together. The counts are those of fixed steps, so they are
    /// the same in every run.
    fn blocks(&mut self, duration: Duration) -> Result<(Counts, Vec<Block>)> {
        self.block(WARM_UP_STEPS)?;
        let Block { time, counts, .. } = self.block(WARM_UP_STEPS)?;
        let own = ((duration / BLOCKS as u32).div_duration_f64(time).ceil() as u32).max(1);
        let steps = self.ranks.map_or(Ok(own), |ranks| ranks.follow_first(own))?;
        Ok((counts, (0..BLOCKS).map(|_| self.block(steps)).collect::<Result<_>>()?))
    }
}

/// The lower quartile, the median and the upper quartile, in seconds.
fn quartiles(blocks: &[Block], of: impl Fn(&Block) -> Duration) -> [f64; 3] {
    let mut times: Vec<_> = blocks.iter().map(of).collect();
    times.sort_unstable();
    [1, 2, 3].map(|quarter| times[BLOCKS * quarter / 4].as_secs_f64())
}

/// The counts and the median seconds of computing what `work` gives.
pub(crate) fn time_work(
    device: &Device,
    duration: Duration,
    work: impl Fn() -> Result<Vec<Tensor>> + 'static,
) -> Result<(Counts, f64)> {
    device.synchronize()?;
    let own = device.clone();
    let step = move || {
        work().and_then(|results| results.iter().try_for_each(Tensor::check).and_then(|()| own.flush())).map(|()| None)
    };
    let (counts, blocks) = Timer { device, step: Box::new(step), ranks: None }.blocks(duration)?;
    Ok((counts, quartiles(&blocks, |block| block.time)[1]))
}

/// Sets `workload` up from a fixed seed.
pub(crate) fn prepare(workload: &Workload, device: &Device, settings: Settings) -> Result<Step> {
    manual_seed(0);
    let (mut step, own) = ((workload.build)(device, settings)?, device.clone());
    device.synchronize()?;
    // A step that only gives a loss has submitted nothing, and a loss that is dropped is never computed.
    Ok(Box::new(move || step().and_then(|loss| own.flush().map(|()| loss))))
}

/// Times `workload` for about `duration`, after warming it up.
pub(crate) fn measure(workload: &Workload, ranks: &Ranks, settings: Settings, duration: Duration) -> Result<Report> {
    let device = &ranks.device()?;
    let mut timer = Timer { device, step: prepare(workload, device, settings)?, ranks: Some(ranks) };
    let first = timer.block(1)?;
    let (counts, blocks) = timer.blocks(duration)?;
    ensure!(
        counts.dispatches > 0,
        Argument,
        "its step computes nothing; keep its results alive, and call `Device::flush`"
    );
    if blocks[BLOCKS - 1].loss.is_some_and(|loss| !loss.is_finite()) {
        eprintln!("warning: the loss of {} is no longer finite", workload.name);
    }
    let [ms_low, ms, ms_high] = quartiles(&blocks, |block| block.time).map(|seconds| seconds * 1e3);
    let [readback_ms, reduce_ms, upload_ms] =
        [0, 1, 2].map(|part| quartiles(&blocks, |block| block.exchange[part])[1] * 1e3);
    let exchange = Exchange { readback_ms, reduce_ms, upload_ms, share: (readback_ms + reduce_ms + upload_ms) / ms };
    Ok(Report {
        workload: workload.name,
        adapter: device.info().name.clone(),
        precision: if settings.is_half(device) { Precision::F16 } else { Precision::F32 },
        batch: settings.batch,
        tiny: settings.tiny,
        ranks: ranks.count(),
        ms,
        ms_low,
        ms_high,
        first_step_s: first.time.as_secs_f64(),
        host_us: quartiles(&blocks, |block| block.host_time)[1] * 1e6,
        counts,
        peak_mib: device.stats().peak_bytes as f64 / f64::from(1 << 20),
        shares: Default::default(),
        exchange: (ranks.count() > 1).then_some(exchange),
        first_loss: first.loss,
        last_loss: blocks[BLOCKS - 1].loss,
    })
}

/// The kernels of one step, after warming up.
pub(crate) fn profile(workload: &Workload, device: &Device, settings: Settings) -> Result<Profile> {
    let mut step = prepare(workload, device, settings)?;
    (0..=WARM_UP_STEPS).try_for_each(|_| step().map(drop))?;
    device.profile(|| step().map(drop))
}
