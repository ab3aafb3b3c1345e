use tenure_core::{Device, Result, Tensor, ensure};

use super::optimizer::{check_range, optional_setting, setting};
use super::{Algorithm, Optimizer, Step};

/// Stochastic gradient descent. Without momentum or weight decay, it touches only the rows of an embedding that were
/// looked up.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let sgd = Sgd::new(Linear::new(4, 2, &device).parameters(), 0.1)?;
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Sgd = Optimizer<SgdOptions>;

/// The settings of [`Sgd`]. All are off by default.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let options = tenure::optim::SgdOptions { momentum: 0.9, nesterov: true, ..Default::default() };
/// let sgd = Sgd::with_options(Linear::new(4, 2, &device).parameters(), 0.1, options)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SgdOptions {
    /// The share of the last step's direction that carries over.
    pub momentum: f64,
    /// The share of the gradient that is withheld from the momentum, after the first step.
    pub dampening: f64,
    /// The factor of the parameter that is added to its gradient.
    pub weight_decay: f64,
    /// Whether to step from where the momentum leads.
    pub nesterov: bool,
}

pub struct Shared {
    rate: Tensor,
    momentum: Option<Tensor>,
    gradient_share: Option<Tensor>,
    weight_decay: Option<Tensor>,
}

impl Algorithm for SgdOptions {
    type Shared = Shared;

    fn name(&self) -> &'static str {
        "sgd"
    }

    fn check(&self) -> Result<()> {
        check_range("momentum", self.momentum, 0.0..)?;
        check_range("dampening", self.dampening, ..)?;
        ensure!(
            !self.nesterov || (self.momentum > 0.0 && self.dampening == 0.0),
            Argument,
            "`nesterov` needs momentum and no dampening"
        );
        check_range("weight_decay", self.weight_decay, 0.0..)
    }

    fn initial_state(&self) -> Vec<f64> {
        vec![0.0; usize::from(self.momentum != 0.0)]
    }

    fn counts_steps(&self) -> bool {
        self.dampening != 0.0
    }

    fn share(&self, lr: f64, number: &Tensor, device: &Device) -> Shared {
        Shared {
            rate: setting(-lr, device),
            momentum: optional_setting(self.momentum, device),
            gradient_share: self.counts_steps().then(|| number.eq(1).choose(1.0, 1.0 - self.dampening)),
            weight_decay: optional_setting(self.weight_decay, device),
        }
    }

    fn apply(&self, shared: &Shared, mut step: Step) -> Result<()> {
        if shared.momentum.is_none() && shared.weight_decay.is_none() {
            return step.update.add_gradient(step.parameter, &shared.rate);
        }
        let mut direction = step.gradient(shared.weight_decay.as_ref())?;
        if let Some(momentum) = &shared.momentum {
            let push = shared.gradient_share.as_ref().map_or(direction.share(), |share| &direction * share);
            let velocity = step.keep(0, push.add_scaled(&step.state[0], momentum))?;
            direction = if self.nesterov { direction.add_scaled(velocity, momentum) } else { velocity };
        }
        step.update.set(step.parameter, step.parameter.add_scaled(direction, &shared.rate))
    }
}
