//! Losses that compare a prediction with a target of the same shape.

use crate::DType;
use crate::autograd::Uses;
use crate::{Result, Tensor};

/// How the losses of the elements or samples become one.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::ones([4], &device);
/// assert_eq!(x.mse_loss(&x.zeros_like(), Reduction::Sum).item::<f32>()?, 4.0);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reduction {
    /// They stay apart.
    None,
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum, divided by the size of the first dim: the right mean for [`Tensor::kl_div`].
    BatchMean,
}

impl Reduction {
    pub(super) fn apply(self, losses: Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::None => losses,
            Self::Mean => losses.mean_all(),
            Self::Sum => losses.sum_all(),
            Self::BatchMean => losses.sum_all() / losses.dims()?.first().copied().unwrap_or(1),
        })
    }
}

/// The settings of the binary cross-entropies. A [`Reduction`] converts to it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (logits, positive) = (Tensor::zeros([4], &device), Tensor::scalar(3.0, &device));
/// let options = tenure::BinaryCrossEntropy { pos_weight: Some(&positive), ..Default::default() };
/// assert!(logits.binary_cross_entropy_with_logits(&logits.ones_like(), options).item::<f32>()? > 2.0);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct BinaryCrossEntropy<'a> {
    /// How the losses become one.
    pub reduction: Reduction,
    /// A factor for each loss, broadcast.
    pub weight: Option<&'a Tensor>,
    /// A factor for the part of each loss that the positive class gives, broadcast. Only for logits.
    pub pos_weight: Option<&'a Tensor>,
}

impl From<Reduction> for BinaryCrossEntropy<'_> {
    fn from(reduction: Reduction) -> Self {
        Self { reduction, ..Self::default() }
    }
}

impl BinaryCrossEntropy<'_> {
    fn finish(self, losses: Tensor) -> Result<Tensor> {
        self.reduction.apply(self.weight.map_or(losses.share(), |weight| &losses * weight.expand_as(&losses)))
    }
}

impl Tensor {
    /// Fails unless `target` has this shape, or broadcasts to it. The reverse, as for a prediction of `[n, 1]` and a
    /// target of `[n]`, would compare every prediction with every target.
    fn check_target(&self, target: &Self, may_broadcast: bool) -> Result<()> {
        let (own, other) = (self.dims()?, target.layout()?);
        let fits = own == other.shape || (may_broadcast && other.broadcast_to(&own).is_some());
        ensure!(fits, Shape, "a prediction of shape {own:?} does not fit a target of shape {:?}", other.shape);
        Ok(())
    }

    fn difference(&self, target: &Self) -> Result<Self> {
        self.check_target(target, true).map(|()| self - target)
    }

    /// The squared differences.
    #[track_caller]
    pub fn mse_loss(&self, target: &Self, reduction: Reduction) -> Self {
        Self::op("mse_loss", || reduction.apply(self.difference(target)?.square()))
    }

    /// The absolute differences.
    #[track_caller]
    pub fn l1_loss(&self, target: &Self, reduction: Reduction) -> Self {
        Self::op("l1_loss", || reduction.apply(self.difference(target)?.abs()))
    }

    /// Half the squared differences up to `delta`, and from there on a straight line.
    #[track_caller]
    pub fn huber_loss(&self, target: &Self, delta: f64, reduction: Reduction) -> Self {
        Self::op("huber_loss", || {
            ensure!(delta > 0.0, Argument, "`delta` must be positive, not {delta}");
            let difference = self.difference(target)?;
            let distance = difference.abs();
            reduction.apply(
                distance
                    .lt(delta)
                    .choose(difference.clamp(-delta, delta).square() * 0.5, (&distance - 0.5 * delta) * delta),
            )
        })
    }

    /// [`Self::huber_loss`] divided by `beta`, which at 0 is [`Self::l1_loss`].
    #[track_caller]
    pub fn smooth_l1_loss(&self, target: &Self, beta: f64, reduction: Reduction) -> Self {
        Self::op("smooth_l1_loss", || {
            ensure!(beta >= 0.0, Argument, "`beta` must not be negative, and is {beta}");
            Ok(if beta == 0.0 {
                self.l1_loss(target, reduction)
            } else {
                self.huber_loss(target, beta, reduction) / beta
            })
        })
    }

    /// The cross-entropy of these probabilities. Logarithms stop at -100, as in PyTorch.
    #[track_caller]
    pub fn binary_cross_entropy<'a>(&self, target: &Self, options: impl Into<BinaryCrossEntropy<'a>>) -> Self {
        Self::op("binary_cross_entropy", || {
            ensure!(
                self.dtype()? != DType::F16,
                DType,
                "f16 probabilities round to 0 and 1, where the gradient overflows; use `binary_cross_entropy_with_logits`"
            );
            let options = options.into();
            self.check_target(target, false)?;
            ensure!(
                options.pos_weight.is_none(),
                Argument,
                "`pos_weight` is only for `binary_cross_entropy_with_logits`"
            );
            let logs = |p: &Self| (p.log().maximum(-100.0), (-p).log1p().maximum(-100.0));
            let forward = || Ok(logs(self)).map(|(yes, no)| (target - 1.0) * no - target * yes);
            options.finish(Self::composite([self, target], forward, Uses::INPUTS, move |b, input| {
                let p = b.input(0);
                match input {
                    0 => b.grad() * (p - b.input(1)) / (p * (1.0 - p)).maximum(1e-12),
                    _ => {
                        let (yes, no) = logs(p);
                        b.grad() * (no - yes)
                    }
                }
            })?)
        })
    }

    /// The cross-entropy of the sigmoids of these logits, exact for large ones.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits<'a>(
        &self,
        target: &Self,
        options: impl Into<BinaryCrossEntropy<'a>>,
    ) -> Self {
        Self::op("binary_cross_entropy_with_logits", || {
            let options = options.into();
            self.check_target(target, false)?;
            let forward = || Ok((1.0 - target) * self - self.logsigmoid());
            let mut losses = Self::composite([self, target], forward, Uses::INPUTS, |b, input| match input {
                0 => b.grad() * (b.input(0).sigmoid() - b.input(1)),
                _ => -b.grad() * b.input(0),
            })?;
            if let Some(weight) = options.pos_weight {
                losses = losses - (weight.expand_as(self) - 1.0) * target * self.logsigmoid();
            }
            options.finish(losses)
        })
    }

    /// The Kullback-Leibler divergence of these log-probabilities from `target`, which holds probabilities, or with
    /// `log_target` their logarithms.
    #[track_caller]
    pub fn kl_div(&self, target: &Self, log_target: bool, reduction: Reduction) -> Self {
        Self::op("kl_div", || {
            self.check_target(target, true)?;
            reduction.apply(if log_target {
                target.exp() * (target - self)
            } else {
                target.xlogy(target) - target * self
            })
        })
    }
}
