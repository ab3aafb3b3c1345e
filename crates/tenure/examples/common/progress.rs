use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

/// A bar for this many training steps.
pub fn bar(steps: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {eta} left {msg}")?;
    Ok(ProgressBar::new(steps as u64).with_style(style))
}
