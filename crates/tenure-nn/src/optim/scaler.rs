use tenure_core::{Device, Result, Tensor, Update, as_op, no_grad};

use super::optimizer::check_range;
use super::{Algorithm, Optimizer};
use crate::files::{Resumable, Resumption};
use crate::nn::Named;
use crate::param::memory_order;

const FIRST_SCALE: f32 = 65536.0;
/// Steps without an overflow after which the scale doubles.
const GROWTH_INTERVAL: i32 = 2000;
/// Both a scale in this range and its reciprocal are ordinary floats.
const SCALES: [f64; 2] = [1.0 / (1u64 << 60) as f64, (1u64 << 60) as f64];

/// Elements of a gradient that are checked along with all the others', rather than by a dispatch of their own.
const SMALL: usize = 1 << 14;

/// A short vector that is finite if `gradient` is.
fn summary(gradient: &Tensor) -> Result<Tensor> {
    let (count, flat) = (gradient.numel()?, gradient.permute(memory_order(gradient)?).flatten(0, -1));
    let line = 1 << count.trailing_zeros().min(10);
    Ok(match count {
        ..=SMALL => flat,
        _ if line >= 64 => flat.view((-1, line)).abs().amax(1, false),
        _ => flat.abs().amax(0, true),
    })
}

/// Loss scaling for training under [`autocast`](tenure_core::autocast), which keeps small `f16` gradients from rounding
/// to zero.
///
/// A step whose gradients overflow is skipped and halves the scale, and 2,000 good steps double it. The device decides
/// both, so nothing waits. Unlike PyTorch's, the stored gradients are already unscaled, and there is no `update`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let model = Linear::new(4, 1, &device);
/// let (mut sgd, mut scaler) = (Sgd::new(model.parameters(), 0.1)?, GradScaler::new(true, &device));
/// let _precision = autocast(true);
/// scaler.backward(&model.forward(&Tensor::ones([2, 4], &device)).mean_all())?;
/// scaler.step(&mut sgd)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct GradScaler {
    /// The scale and the good steps since it changed, unless scaling is off.
    state: Option<[Tensor; 2]>,
}

impl GradScaler {
    /// A scaler for gradients on `device`. Unless it is `enabled` and the device has `f16`, it does nothing.
    #[track_caller]
    pub fn new(enabled: bool, device: &Device) -> Self {
        let state = || [Tensor::scalar(FIRST_SCALE, device), Tensor::scalar(0, device)];
        Self { state: (enabled && device.has_f16()).then(state) }
    }

    /// Waits for the present scale and gives it.
    #[track_caller]
    pub fn scale(&self) -> Result<f32> {
        as_op("scale", || self.state.as_ref().map_or(Ok(1.0), |[scale, _]| scale.item()))
    }

    /// Sets the scale, as when training is resumed.
    #[track_caller]
    pub fn set_scale(&mut self, scale: f32) -> Result<()> {
        as_op("set_scale", || {
            check_range("scale", scale.into(), SCALES[0]..=SCALES[1])?;
            self.state.iter_mut().try_for_each(|[own, _]| own.fill_(scale.into()))
        })
    }

    /// Takes the place of `loss.backward()`.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor) -> Result<()> {
        match &self.state {
            Some([scale, _]) => loss.backward_scaled(scale),
            None => loss.backward(),
        }
    }

    /// Takes the place of `optimizer.step()`.
    #[track_caller]
    pub fn step<A: Algorithm>(&mut self, optimizer: &mut Optimizer<A>) -> Result<()> {
        let Some([scale, good_steps]) = &self.state else { return optimizer.step() };
        optimizer.step_with(|optimizer| {
            let _untracked = no_grad();
            let mut suspects = vec![scale.view(1)];
            for parameter in optimizer.parameters() {
                suspects.extend(parameter.grad()?.map(|gradient| summary(&gradient)).transpose()?);
            }
            let overflowed = Tensor::cat(&suspects, 0).abs().amax((), false).isfinite().logical_not();
            let run = overflowed.choose(0, good_steps + 1);
            let factor = overflowed.choose(0.5, run.eq(GROWTH_INTERVAL).choose(2.0, 1.0));
            let mut update = Update::default();
            update.set(scale, (scale * factor).clamp(SCALES[0], SCALES[1]))?;
            update.set(good_steps, run.remainder(GROWTH_INTERVAL))?;
            update.skip_later_changes_if(&overflowed)?;
            Ok(update)
        })
    }
}

/// The scale and the good steps, or nothing if scaling is off. A run may be resumed with scaling on or off either way.
impl Resumable for GradScaler {
    type Facts = Option<(f32, i32)>;

    fn state(&self) -> Result<(Self::Facts, Vec<Named>)> {
        let read = |[scale, good_steps]: &[Tensor; 2]| Ok((scale.item()?, good_steps.item()?));
        self.state.as_ref().map(read).transpose().map(|facts| (facts, Vec::new()))
    }

    fn prepare(&mut self, facts: Self::Facts) -> Result<Resumption<'_>> {
        let (scale, good_steps) = facts.unwrap_or((FIRST_SCALE, 0));
        check_range("scale", scale.into(), SCALES[0]..=SCALES[1])?;
        check_range("good steps", good_steps.into(), 0.0..GROWTH_INTERVAL.into())?;
        let device = self.state.as_ref().map(|[scale, _]| scale.device()).transpose()?;
        let state = device.map(|device| [Tensor::scalar(scale, &device) + 0, Tensor::scalar(good_steps, &device) + 0]);
        Ok(Resumption { tensors: Vec::new(), finish: Box::new(|| self.state = state) })
    }
}
