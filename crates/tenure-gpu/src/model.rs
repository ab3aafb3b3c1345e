//! Estimates of a plan's time on a device that need not be present.

use std::time::Duration;

use tenure_compile::{Plan, Target};

/// A device as its ceilings describe it.
///
/// ```
/// # use tenure::prelude::*;
/// use tenure::{DeviceClass, DeviceModel, DeviceOptions, Target};
///
/// let target = Target::portable(DeviceClass::Gpu);
/// let model = DeviceModel { target, bandwidth: 1e11, flops: [1e12; 2], dispatch: Default::default() };
/// let device = Device::open(&DeviceOptions { estimate: Some(model), ..DeviceOptions::from_env()? })?;
/// let _noise = Tensor::rand([25_000_000], &device);
/// device.flush()?;
/// assert_eq!(device.stats().estimated.as_millis(), 1);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeviceModel {
    /// Its limits and traits, which decide the plan.
    pub target: Target,
    /// Bytes read and written in a second.
    pub bandwidth: f64,
    /// FLOPs in a second, of plain products and of cooperative ones.
    pub flops: [f64; 2],
    /// The least time of a dispatch that runs beside the one before, and of one that waits for it.
    pub dispatch: [Duration; 2],
}

impl DeviceModel {
    /// The time if every dispatch reached the ceiling that bounds it.
    pub(crate) fn time(&self, plan: &Plan) -> Duration {
        let time = |(dispatch, waits): (&tenure_compile::Dispatch, bool)| {
            let cost = dispatch.cost;
            let seconds =
                (cost.bytes as f64 / self.bandwidth).max(cost.flops as f64 / self.flops[usize::from(cost.cooperative)]);
            Duration::try_from_secs_f64(seconds).unwrap_or_default() + self.dispatch[usize::from(waits)]
        };
        plan.dispatches.iter().zip(plan.barriers()).map(time).sum()
    }
}
