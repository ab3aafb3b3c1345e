use std::f64::consts::PI;

use tenure_core::{Result, ensure};

use super::optimizer::check_range;

#[derive(Clone, Copy, Debug)]
enum Decay {
    None,
    Step { every: u64, factor: f64 },
    Linear { end: u64, floor: f64 },
    Cosine { end: u64, floor: f64 },
}

/// How the learning rate changes from step to step, as a factor of each group's own rate.
///
/// The optimizer [follows it](super::Optimizer::with_schedule) by itself, and every count is of its steps: for a number
/// of epochs, multiply by the batches in one.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let schedule = Schedule::cosine(1000, 0.1).with_warm_up(50);
/// let adam = Adam::new(Linear::new(4, 2, &device).parameters(), 1e-3)?.with_schedule(schedule)?;
/// assert!(adam.scheduled_lr() < adam.lr());
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    decay: Decay,
    warm_up: u64,
}

impl Schedule {
    /// No change.
    pub fn constant() -> Self {
        Self { decay: Decay::None, warm_up: 0 }
    }

    /// Multiplies the rate by `factor` after each `every` steps, as PyTorch's `StepLR` does.
    pub fn step(every: u64, factor: f64) -> Self {
        Self { decay: Decay::Step { every, factor }, warm_up: 0 }
    }

    /// Falls in a straight line to `floor` times the rate at step `end`, and stays there.
    pub fn linear(end: u64, floor: f64) -> Self {
        Self { decay: Decay::Linear { end, floor }, warm_up: 0 }
    }

    /// Falls along half a cosine to `floor` times the rate at step `end`, and stays there.
    pub fn cosine(end: u64, floor: f64) -> Self {
        Self { decay: Decay::Cosine { end, floor }, warm_up: 0 }
    }

    /// This schedule, after a straight rise over the first `steps`. Any `end` stays where it is.
    #[must_use]
    pub fn with_warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The factor for the step that follows `done` others.
    pub fn factor(&self, done: u64) -> f64 {
        let Some(since) = done.checked_sub(self.warm_up) else { return (done as f64 + 1.0) / self.warm_up as f64 };
        let progress = |end: u64| (since as f64 / end.saturating_sub(self.warm_up) as f64).min(1.0);
        match self.decay {
            Decay::None => 1.0,
            Decay::Step { every, factor } => factor.powf((since / every.max(1)) as f64),
            Decay::Linear { end, floor } => 1.0 + (floor - 1.0) * progress(end),
            Decay::Cosine { end, floor } => floor + (1.0 - floor) * (1.0 + (PI * progress(end)).cos()) / 2.0,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.decay {
            Decay::None => Ok(()),
            Decay::Step { every, factor } => {
                ensure!(every > 0, Argument, "`every` must be at least one step");
                check_range("factor", factor, 0.0..=1.0)
            }
            Decay::Linear { floor, .. } | Decay::Cosine { floor, .. } => check_range("floor", floor, 0.0..),
        }
    }
}
