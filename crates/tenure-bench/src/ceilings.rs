//! What the simplest kernel of each kind reaches on a device.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tenure::{Device, Result, Tensor, wgpu};

use crate::Settings;
use crate::measure::time_work;
use crate::report::Counts;

/// Products in a row, each of which waits for the one before.
const CHAIN: usize = 100;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Ceilings {
    /// Bytes read and written in a second by an addition.
    pub bandwidth: f64,
    /// FLOPs in a second of a large square product.
    pub flops: f64,
    /// The seconds of one tiny dispatch in a chain.
    pub dispatch: f64,
}

/// The shares of some work's time that its bytes, its products and its dispatches would each take at their ceilings.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Shares {
    pub bandwidth: f64,
    pub matmul: f64,
    pub dispatch: f64,
}

impl Ceilings {
    /// Each of the three takes about `duration`.
    pub fn measure(device: &Device, settings: Settings, duration: Duration) -> Result<Self> {
        let is_software = device.info().device_type == wgpu::DeviceType::Cpu;
        let (length, side) = if is_software { (1 << 20, 512) } else { (1 << 25, 4096) };
        let rate = |shape: &[usize], op: fn(&Tensor, &Tensor) -> Tensor, count: fn(Counts) -> u64| {
            let [a, b] = [(); 2].map(|()| settings.noise(shape, device));
            time_work(device, duration, move || Ok(vec![op(&a, &b)]))
                .map(|(counts, seconds)| count(counts) as f64 / seconds)
        };
        let chain = |a: &Tensor, b: &Tensor| (0..CHAIN).fold(a.select(0, 0), |x, _| b.matmul(&x).tanh());
        Ok(Self {
            bandwidth: rate(&[length], |a, b| a + b, |counts| counts.bytes)?,
            flops: rate(&[side, side], |a, b| a.matmul(b), |counts| counts.flops)?,
            dispatch: rate(&[4, 4], chain, |counts| counts.dispatches)?.recip(),
        })
    }

    pub fn shares(&self, counts: Counts, seconds: f64) -> Shares {
        Shares {
            bandwidth: counts.bytes as f64 / self.bandwidth / seconds,
            matmul: counts.flops as f64 / self.flops / seconds,
            dispatch: counts.dispatches as f64 * self.dispatch / seconds,
        }
    }
}

impl fmt::Display for Ceilings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2} GB/s, {:.1} GFLOP/s and {:.1} us a dispatch",
            self.bandwidth / 1e9,
            self.flops / 1e9,
            self.dispatch * 1e6
        )
    }
}
