//! What a run measured, as JSON and as a row of a table.

use std::fmt;

use serde::{Deserialize, Serialize};
use tenure::Stats;

use crate::Precision;
use crate::baseline::{Entry, Key};
use crate::ceilings::{Ceilings, Shares};

/// What one step asks of a device.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub dispatches: u64,
    pub submits: u64,
    /// Bytes that kernels read and write.
    pub bytes: u64,
    pub flops: u64,
}

impl Counts {
    pub fn between(before: &Stats, after: &Stats, steps: u32) -> Self {
        let each = |count: fn(&Stats) -> u64| (count(after) - count(before)) / u64::from(steps);
        Self {
            dispatches: each(|stats| stats.dispatches),
            submits: each(|stats| stats.submits),
            bytes: each(|stats| stats.bytes_moved),
            flops: each(|stats| stats.flops),
        }
    }
}

/// The host's time for one exchange of gradients.
#[derive(Debug, Serialize)]
pub(crate) struct Exchange {
    pub readback_ms: f64,
    pub reduce_ms: f64,
    pub upload_ms: f64,
    /// The three together, over the step.
    pub share: f64,
}

/// `docs/benchmarking.md` explains the fields.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub workload: &'static str,
    pub adapter: String,
    pub precision: Precision,
    pub batch: usize,
    pub tiny: bool,
    pub ranks: usize,
    pub ms: f64,
    pub ms_low: f64,
    pub ms_high: f64,
    pub first_step_s: f64,
    pub host_us: f64,
    #[serde(flatten)]
    pub counts: Counts,
    pub peak_mib: f64,
    pub shares: Shares,
    pub exchange: Option<Exchange>,
    pub first_loss: Option<f32>,
    pub last_loss: Option<f32>,
}

impl Report {
    pub fn entry(&self) -> Entry {
        let Self { precision, batch, tiny, ranks, .. } = *self;
        let key = Key { workload: self.workload.into(), adapter: self.adapter.clone(), precision, batch, tiny, ranks };
        Entry { key, counts: self.counts, ms_range: Some([self.ms_low, self.ms_high]) }
    }
}

/// What stands above the rows.
pub(crate) fn heading(first: &Report, ceilings: &Ceilings) -> String {
    format!(
        "{} on {}, whose ceilings are {ceilings}\n\
         workload     batch   ms a step  spread   host us  first s  dispatches  submits  peak MiB  bandwidth  matmul  dispatch",
        first.precision, first.adapter
    )
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            workload,
            batch,
            ms,
            host_us,
            first_step_s,
            peak_mib,
            counts: Counts { dispatches, submits, .. },
            ..
        } = self;
        let [spread, bandwidth, matmul, dispatch] =
            [(self.ms_high - self.ms_low) / ms, self.shares.bandwidth, self.shares.matmul, self.shares.dispatch]
                .map(|share| share * 100.0);
        write!(
            f,
            "{workload:12}{batch:>6}{ms:>12.3}{spread:>7.1}%{host_us:>10.0}{first_step_s:>9.2}{dispatches:>12}{submits:>9}"
        )?;
        write!(f, "{peak_mib:>10.1}{bandwidth:>10.0}%{matmul:>7.0}%{dispatch:>9.0}%")?;
        self.exchange.iter().try_for_each(|Exchange { readback_ms, reduce_ms, upload_ms, share }| {
            write!(f, "\n  the exchange among {} ranks is {:.1}% of it: ", self.ranks, share * 100.0)?;
            write!(f, "{readback_ms:.2} ms readback, {reduce_ms:.2} reduce, {upload_ms:.2} upload")
        })
    }
}
