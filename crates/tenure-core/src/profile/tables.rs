//! A profile's times, summed by kernel and by line.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Profile, Step, distinct};

/// The rows of a table that print, unless the format is `{:#}`.
const SHOWN: usize = 15;

/// One kernel's or one line's part of a [`Profile`].
///
/// ```
/// # use tenure::prelude::*;
/// let device = Device::best()?;
/// let profile = device.profile(|| Tensor::rand([100], &device).sum_all().item::<f32>().map(drop))?;
/// for row in profile.by_line() {
///     println!("{:?} at {}", row.time, row.name);
/// }
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The kernel or the line, and then the names of its ops.
    pub name: String,
    /// The dispatches that worked for it.
    pub dispatches: u64,
    /// Its time on the device.
    pub time: Duration,
    /// The bytes that it read and wrote.
    pub bytes: u64,
    /// The arithmetic of its products.
    pub flops: u64,
}

impl Profile {
    /// Sums the dispatches. `shares` gives the rows that one belongs to, each with its share.
    fn rows<K: Ord>(
        &self,
        shares: impl Fn(&Step, usize) -> Vec<(K, f64)>,
        name: impl Fn(K) -> String,
    ) -> Vec<ProfileRow> {
        let mut rows = BTreeMap::<K, ProfileRow>::new();
        for (run, step, dispatch) in self.dispatches() {
            let cost = step.plan.dispatches[dispatch].cost;
            for (key, share) in shares(step, dispatch) {
                let row = rows.entry(key).or_default();
                row.dispatches += 1;
                row.time += run.time(dispatch).mul_f64(share);
                row.bytes += (cost.bytes as f64 * share) as u64;
                row.flops += (cost.flops as f64 * share) as u64;
            }
        }
        let mut rows: Vec<_> = rows.into_iter().map(|(key, row)| ProfileRow { name: name(key), ..row }).collect();
        rows.sort_by_key(|row| Reverse((row.time, row.flops, row.bytes)));
        rows
    }

    /// A row for each kernel with the ops that were fused into it, the slowest first.
    pub fn by_kernel(&self) -> Vec<ProfileRow> {
        self.rows(|step, dispatch| vec![(step.title(dispatch), 1.0)], |title| title)
    }

    /// A row for each line of the program, the slowest first. An op's gradient counts for the op's line.
    ///
    /// A product's time goes to its own line. That of any other kernel is shared equally among its primitives.
    pub fn by_line(&self) -> Vec<ProfileRow> {
        let line = |site: &crate::Site| (site.location.file(), site.location.line());
        let shares = |step: &Step, dispatch: usize| {
            let has_product = step.primitives(dispatch).any(|(node, _)| node.op.is_product());
            let lines = step
                .primitives(dispatch)
                .filter(|(node, _)| node.op.is_product() == has_product)
                .map(|(_, site)| line(site));
            let share = |own| lines.clone().filter(|&other| other == own).count() as f64 / lines.clone().count() as f64;
            distinct(lines.clone()).into_iter().map(|own| (own, share(own))).collect()
        };
        let mut ops = BTreeMap::<_, Vec<_>>::new();
        for (_, site) in
            self.steps.iter().flat_map(|step| (0..step.shaders.len()).flat_map(|dispatch| step.primitives(dispatch)))
        {
            ops.entry(line(site)).or_default().push(site.op);
        }
        self.rows(shares, |key| format!("{}:{}: {}", key.0, key.1, distinct(ops[&key].iter().copied()).join(", ")))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, device, total) = (self.dispatches().count(), &self.device, self.device_time().unwrap_or_default());
        match self.has_timestamps {
            true => writeln!(f, "{count} dispatches took {total:.3?} on {device}")?,
            false => writeln!(f, "{count} dispatches on {device}, which has no timestamps")?,
        }
        for (heading, rows) in [("kernel", self.by_kernel()), ("line", self.by_line())] {
            writeln!(f, "\n{:>10} {:>5} {:>6} {:>9} {:>9}  {heading}", "ms", "share", "runs", "MB", "MFLOP")?;
            let shown = if f.alternate() { rows.len() } else { SHOWN.min(rows.len()) };
            for ProfileRow { name, dispatches, time, bytes, flops } in &rows[..shown] {
                let (ms, percent) = (time.as_secs_f64() * 1e3, 100.0 * time.div_duration_f64(total).max(0.0));
                let (megabytes, mflop) = (*bytes as f64 / 1e6, *flops as f64 / 1e6);
                writeln!(f, "{ms:>10.3} {percent:>4.0}% {dispatches:>6} {megabytes:>9.2} {mflop:>9.1}  {name}")?;
            }
            if shown < rows.len() {
                writeln!(f, "{:45}and {} more", "", rows.len() - shown)?;
            }
        }
        Ok(())
    }
}
