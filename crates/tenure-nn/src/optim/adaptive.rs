//! Optimizers that divide by the root of past squared gradients, and correct no bias.

use tenure_core::{Device, Result, Tensor};

use super::optimizer::{check_range, optional_setting, setting};
use super::{Algorithm, Optimizer, Step};

/// RMSprop, which divides by the root of a running mean of squared gradients.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let rmsprop = tenure::optim::RmsProp::new(Linear::new(4, 2, &device).parameters(), 0.01)?;
/// # Ok::<(), tenure::Error>(())
/// ```
pub type RmsProp = Optimizer<RmsPropOptions>;
/// Adagrad (Duchi, Hazan and Singer, 2011), which divides by the root of their sum.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let adagrad = tenure::optim::Adagrad::new(Linear::new(4, 2, &device).parameters(), 0.01)?;
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Adagrad = Optimizer<AdagradOptions>;

/// The settings of [`RmsProp`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// use tenure::optim::{RmsProp, RmsPropOptions};
///
/// let options = RmsPropOptions { momentum: 0.9, ..Default::default() };
/// let rmsprop = RmsProp::with_options(Linear::new(4, 2, &device).parameters(), 0.01, options)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RmsPropOptions {
    /// How slowly the mean forgets; 0.99 by default.
    pub alpha: f64,
    /// What is added to the denominator; 1e-8 by default.
    pub eps: f64,
    /// The factor of the parameter that is added to its gradient.
    pub weight_decay: f64,
    /// The share of the last step's direction that carries over.
    pub momentum: f64,
    /// Whether to divide by the gradient's deviation rather than by its root mean square.
    pub centered: bool,
}

impl Default for RmsPropOptions {
    fn default() -> Self {
        Self { alpha: 0.99, eps: 1e-8, weight_decay: 0.0, momentum: 0.0, centered: false }
    }
}

/// The settings of [`Adagrad`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// use tenure::optim::{Adagrad, AdagradOptions};
///
/// let options = AdagradOptions { eps: 1e-6, ..Default::default() };
/// let adagrad = Adagrad::with_options(Linear::new(4, 2, &device).parameters(), 0.01, options)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AdagradOptions {
    /// After `n` steps, the learning rate is divided by `1 + n * lr_decay`.
    pub lr_decay: f64,
    /// The factor of the parameter that is added to its gradient.
    pub weight_decay: f64,
    /// Where the sum starts.
    pub initial_accumulator_value: f64,
    /// What is added to the denominator; 1e-10 by default.
    pub eps: f64,
}

impl Default for AdagradOptions {
    fn default() -> Self {
        Self { lr_decay: 0.0, weight_decay: 0.0, initial_accumulator_value: 0.0, eps: 1e-10 }
    }
}

pub struct Shared {
    rate: Tensor,
    eps: Tensor,
    weight_decay: Option<Tensor>,
}

fn check_not_negative(settings: [(&str, f64); 4]) -> Result<()> {
    settings.into_iter().try_for_each(|(name, value)| check_range(name, value, 0.0..))
}

impl Algorithm for RmsPropOptions {
    type Shared = Shared;

    fn name(&self) -> &'static str {
        if self.centered { "centered rmsprop" } else { "rmsprop" }
    }

    fn check(&self) -> Result<()> {
        check_not_negative([
            ("alpha", self.alpha),
            ("eps", self.eps),
            ("weight_decay", self.weight_decay),
            ("momentum", self.momentum),
        ])
    }

    fn initial_state(&self) -> Vec<f64> {
        vec![0.0; 1 + usize::from(self.centered) + usize::from(self.momentum != 0.0)]
    }

    fn counts_steps(&self) -> bool {
        false
    }

    fn share(&self, lr: f64, _: &Tensor, device: &Device) -> Shared {
        Shared {
            rate: setting(-lr, device),
            eps: setting(self.eps, device),
            weight_decay: optional_setting(self.weight_decay, device),
        }
    }

    fn apply(&self, shared: &Shared, mut step: Step) -> Result<()> {
        let gradient = step.gradient(shared.weight_decay.as_ref())?;
        let mut variance = step.keep(0, step.state[0].lerp(gradient.square(), 1.0 - self.alpha))?;
        if self.centered {
            variance = variance - step.keep(1, step.state[1].lerp(&gradient, 1.0 - self.alpha))?.square();
        }
        let mut direction = gradient / (variance.sqrt() + &shared.eps);
        if self.momentum != 0.0 {
            let last = step.state.len() - 1;
            direction = step.keep(last, direction.add_scaled(&step.state[last], self.momentum))?;
        }
        step.update.set(step.parameter, step.parameter.add_scaled(direction, &shared.rate))
    }
}

impl Algorithm for AdagradOptions {
    type Shared = Shared;

    fn name(&self) -> &'static str {
        "adagrad"
    }

    fn check(&self) -> Result<()> {
        let start = ("initial_accumulator_value", self.initial_accumulator_value);
        check_not_negative([("lr_decay", self.lr_decay), ("weight_decay", self.weight_decay), start, ("eps", self.eps)])
    }

    fn initial_state(&self) -> Vec<f64> {
        vec![self.initial_accumulator_value]
    }

    fn counts_steps(&self) -> bool {
        self.lr_decay != 0.0
    }

    fn share(&self, lr: f64, number: &Tensor, device: &Device) -> Shared {
        let rate = -lr / ((number - 1) * self.lr_decay + 1.0);
        Shared { rate, eps: setting(self.eps, device), weight_decay: optional_setting(self.weight_decay, device) }
    }

    fn apply(&self, shared: &Shared, mut step: Step) -> Result<()> {
        let gradient = step.gradient(shared.weight_decay.as_ref())?;
        let sum = step.keep(0, &step.state[0] + gradient.square())?;
        step.update.set(step.parameter, step.parameter.add_scaled(gradient / (sum.sqrt() + &shared.eps), &shared.rate))
    }
}
