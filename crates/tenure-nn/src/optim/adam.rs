use tenure_core::{Device, Result, Tensor};

use super::optimizer::{check_range, optional_setting, setting};
use super::{Algorithm, Optimizer, Step};

/// Adam (Kingma and Ba, 2015). Weight decay is added to the gradient.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let adam = Adam::new(Linear::new(4, 2, &device).parameters(), 1e-3)?;
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Adam = Optimizer<AdamOptions>;
/// Adam with weight decay that shrinks the parameter directly (Loshchilov and Hutter, 2019).
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let adamw = AdamW::new(Linear::new(4, 2, &device).parameters(), 1e-3)?;
/// # Ok::<(), tenure::Error>(())
/// ```
pub type AdamW = Optimizer<AdamWOptions>;
/// The settings of [`AdamW`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let options = tenure::optim::AdamWOptions { weight_decay: 0.1, ..Default::default() };
/// let adamw = AdamW::with_options(Linear::new(4, 2, &device).parameters(), 1e-3, options)?;
/// # Ok::<(), tenure::Error>(())
/// ```
pub type AdamWOptions = AdamOptions<true>;

/// The settings of [`Adam`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let options = tenure::optim::AdamOptions { betas: (0.5, 0.999), ..Default::default() };
/// let adam = Adam::with_options(Linear::new(4, 2, &device).parameters(), 2e-4, options)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AdamOptions<const DECOUPLED: bool = false> {
    /// How slowly the means of the gradient and of its square forget; 0.9 and 0.999 by default.
    pub betas: (f64, f64),
    /// What is added to the denominator; 1e-8 by default.
    pub eps: f64,
    /// By default 0 for [`Adam`] and 0.01 for [`AdamW`].
    pub weight_decay: f64,
    /// Whether to divide by the greatest mean square so far.
    pub amsgrad: bool,
}

impl<const DECOUPLED: bool> Default for AdamOptions<DECOUPLED> {
    fn default() -> Self {
        Self { betas: (0.9, 0.999), eps: 1e-8, weight_decay: if DECOUPLED { 0.01 } else { 0.0 }, amsgrad: false }
    }
}

pub struct Shared {
    rate: Tensor,
    blends: [Tensor; 2],
    spread_correction: Tensor,
    eps: Tensor,
    weight_decay: Option<Tensor>,
}

impl<const DECOUPLED: bool> Algorithm for AdamOptions<DECOUPLED> {
    type Shared = Shared;

    fn name(&self) -> &'static str {
        if DECOUPLED { "adamw" } else { "adam" }
    }

    fn check(&self) -> Result<()> {
        check_range("betas.0", self.betas.0, 0.0..1.0)?;
        check_range("betas.1", self.betas.1, 0.0..1.0)?;
        check_range("eps", self.eps, 0.0..)?;
        check_range("weight_decay", self.weight_decay, 0.0..)
    }

    fn initial_state(&self) -> Vec<f64> {
        vec![0.0; 2 + usize::from(self.amsgrad)]
    }

    fn counts_steps(&self) -> bool {
        true
    }

    fn share(&self, lr: f64, number: &Tensor, device: &Device) -> Shared {
        // beta^n - 1, in a form that keeps its digits when beta is close to 1.
        let bias = |beta: f64| (number * beta.ln().max(f32::MIN.into())).expm1();
        Shared {
            rate: lr / bias(self.betas.0),
            blends: [self.betas.0, self.betas.1].map(|beta| setting(1.0 - beta, device)),
            spread_correction: (-bias(self.betas.1)).rsqrt(),
            eps: setting(self.eps, device),
            weight_decay: optional_setting(self.weight_decay, device)
                .map(|decay| if DECOUPLED { setting(1.0 - lr * self.weight_decay, device) } else { decay }),
        }
    }

    fn apply(&self, shared: &Shared, mut step: Step) -> Result<()> {
        let gradient = step.gradient(shared.weight_decay.as_ref().filter(|_| !DECOUPLED))?;
        let blend = |old: &Tensor, new: Tensor, share: &Tensor| old.add_scaled(new - old, share);
        let mean = step.keep(0, blend(&step.state[0], gradient.share(), &shared.blends[0]))?;
        let mut mean_square = step.keep(1, blend(&step.state[1], gradient.square(), &shared.blends[1]))?;
        if self.amsgrad {
            mean_square = step.keep(2, step.state[2].maximum(mean_square))?;
        }
        let direction = mean / shared.eps.add_scaled(mean_square.sqrt(), &shared.spread_correction);
        let shrunk = shared.weight_decay.as_ref().filter(|_| DECOUPLED).map(|factor| step.parameter * factor);
        step.update.set(step.parameter, shrunk.as_ref().unwrap_or(step.parameter).add_scaled(direction, &shared.rate))
    }
}
