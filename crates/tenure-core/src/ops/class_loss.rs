//! Losses of classifiers. Scores have shape `[classes]` or `[batch, classes, ..]`, and targets the same without
//! classes.

use tenure_graph::{DType, Dims};

use super::Reduction;
use crate::{Result, Tensor};

/// The settings of [`Tensor::cross_entropy`] and [`Tensor::nll_loss`]. A [`Reduction`] converts to it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (logits, labels) = (Tensor::zeros([2, 5], &device), Tensor::arange(2, &device));
/// let loss = logits.cross_entropy(&labels, tenure::CrossEntropy { label_smoothing: 0.1, ..Default::default() });
/// assert!((loss.item::<f32>()? - 5f32.ln()).abs() < 1e-5);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropy<'a> {
    /// How the losses become one. The mean is weighted, and leaves out ignored targets.
    pub reduction: Reduction,
    /// A weight for each class.
    pub weight: Option<&'a Tensor>,
    /// The target that gives no loss and no gradient; -100 by default.
    pub ignore_index: i32,
    /// The share of each target that is spread evenly over all classes.
    pub label_smoothing: f64,
}

impl Default for CrossEntropy<'_> {
    fn default() -> Self {
        Reduction::default().into()
    }
}

impl From<Reduction> for CrossEntropy<'_> {
    fn from(reduction: Reduction) -> Self {
        Self { reduction, weight: None, ignore_index: -100, label_smoothing: 0.0 }
    }
}

/// The settings of [`Tensor::multi_margin_loss`]. A [`Reduction`] converts to it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (scores, labels) = (Tensor::zeros([2, 2], &device), Tensor::arange(2, &device));
/// let loss = scores.multi_margin_loss(&labels, tenure::MultiMargin { margin: 4.0, ..Default::default() });
/// assert_eq!(loss.item::<f32>()?, 2.0);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MultiMargin<'a> {
    /// How the losses become one.
    pub reduction: Reduction,
    /// A weight for each class.
    pub weight: Option<&'a Tensor>,
    /// The power of each shortfall: 1, the default, or 2.
    pub p: i32,
    /// By how much the right score should lead; 1 by default.
    pub margin: f64,
}

impl Default for MultiMargin<'_> {
    fn default() -> Self {
        Reduction::default().into()
    }
}

impl From<Reduction> for MultiMargin<'_> {
    fn from(reduction: Reduction) -> Self {
        Self { reduction, weight: None, p: 1, margin: 1.0 }
    }
}

/// Where the classes are among some scores.
struct Classes<'a> {
    dim: isize,
    count: usize,
    /// The shape of the scores without that dim.
    samples: Dims,
    weight: Option<&'a Tensor>,
}

impl<'a> Classes<'a> {
    fn of(scores: &Tensor, weight: Option<&'a Tensor>) -> Result<Self> {
        let mut samples = scores.dims()?;
        ensure!(!samples.is_empty(), Shape, "the scores need a dim for the classes");
        let dim = usize::from(samples.len() > 1);
        let count = samples.remove(dim);
        if let Some(weight) = weight {
            ensure!(
                weight.dims()?[..] == [count],
                Shape,
                "{count} classes need a weight of shape [{count}], not {:?}",
                weight.dims()?
            );
        }
        Ok(Self { dim: dim as isize, count, samples, weight })
    }

    fn check_target(&self, scores: &Tensor, target: &Tensor) -> Result<()> {
        let (shape, dtype) = (target.dims()?, target.dtype()?);
        ensure!(
            shape == self.samples,
            Shape,
            "scores of shape {:?} need targets of shape {:?}, not {shape:?}",
            scores.dims()?,
            self.samples
        );
        ensure!(dtype == DType::I32, DType, "classes must be i32, not {dtype}");
        Ok(())
    }

    fn weight_of(&self, target: &Tensor) -> Option<Tensor> {
        self.weight.map(|weight| target.embedding(&weight.unsqueeze(1), None).squeeze(-1))
    }

    /// The weighted sum over the classes.
    fn total(&self, terms: Tensor) -> Tensor {
        let trailing = self.samples.len().saturating_sub(1);
        let along_classes = |weight: &Tensor| (0..trailing).fold(weight.share(), |weight, _| weight.unsqueeze(-1));
        self.weight.map_or(terms.share(), |weight| terms * along_classes(weight)).sum(self.dim, false)
    }
}

impl CrossEntropy<'_> {
    /// The loss for classes as targets. `at` gives the log-probability of one class a sample, and `all` those of all.
    fn of_classes(
        self,
        scores: &Tensor,
        target: &Tensor,
        at: impl FnOnce(isize, &Tensor) -> Result<Tensor>,
        all: impl FnOnce(isize) -> Tensor,
    ) -> Result<Tensor> {
        let classes = self.classes(scores)?;
        // PyTorch also takes a vector of one target for a single sample.
        let target =
            if classes.samples.is_empty() && target.dims()?[..] == [1] { target.squeeze(0) } else { target.share() };
        classes.check_target(scores, &target)?;
        let ignored = target.array()?.value.bounds.contains(self.ignore_index).then(|| target.eq(self.ignore_index));
        let keep_only =
            |tensor: Tensor| ignored.as_ref().map_or(tensor.share(), |ignored| tensor.masked_fill(ignored, 0.0));
        let target = keep_only(target).checked(classes.count)?;

        let weights = classes.weight_of(&target);
        let mut losses = -at(classes.dim, &target.unsqueeze(classes.dim))?.squeeze(classes.dim);
        if let Some(weights) = &weights {
            losses = losses * weights;
        }
        if self.label_smoothing > 0.0 {
            losses = losses * (1.0 - self.label_smoothing)
                - classes.total(all(classes.dim)) * (self.label_smoothing / classes.count as f64);
        }
        let losses = keep_only(losses);
        if self.reduction == Reduction::Mean && (weights.is_some() || ignored.is_some()) {
            return Ok(losses.sum_all() / keep_only(weights.unwrap_or_else(|| losses.ones_like())).sum_all());
        }
        self.reduction.apply(losses)
    }

    fn classes(&self, scores: &Tensor) -> Result<Classes<'_>> {
        ensure!(
            (0.0..=1.0).contains(&self.label_smoothing),
            Argument,
            "`label_smoothing` must be from 0 to 1, not {}",
            self.label_smoothing
        );
        Classes::of(scores, self.weight)
    }
}

impl Tensor {
    /// The negative log-likelihood of the classes in `target`, under these log-probabilities.
    #[track_caller]
    pub fn nll_loss<'a>(&self, target: &Self, options: impl Into<CrossEntropy<'a>>) -> Self {
        Self::op("nll_loss", || {
            options.into().of_classes(self, target, |dim, index| Ok(self.gather(dim, index)), |_| self.share())
        })
    }

    /// The cross-entropy of these logits. `target` holds `i32` classes, or probabilities in the shape of the logits.
    #[track_caller]
    pub fn cross_entropy<'a>(&self, target: &Self, options: impl Into<CrossEntropy<'a>>) -> Self {
        Self::op("cross_entropy", || {
            let options = options.into();
            if !(target.dtype()?.is_float() && target.dims()? == self.dims()?) {
                return options.of_classes(
                    self,
                    target,
                    |dim, index| self.log_softmax_at(dim, index),
                    |dim| self.log_softmax(dim),
                );
            }
            let (classes, smoothing) = (options.classes(self)?, options.label_smoothing);
            let shares = target * (1.0 - smoothing) + smoothing / classes.count.max(1) as f64;
            options.reduction.apply(-classes.total(self.log_softmax(classes.dim) * shares))
        })
    }

    /// The hinge loss of these scores: by how much each wrong class is within the margin of the right one, averaged
    /// over all classes.
    #[track_caller]
    pub fn multi_margin_loss<'a>(&self, target: &Self, options: impl Into<MultiMargin<'a>>) -> Self {
        Self::op("multi_margin_loss", || {
            let MultiMargin { reduction, weight, p, margin } = options.into();
            ensure!(p == 1 || p == 2, Argument, "`p` must be 1 or 2, not {p}");
            let shape = self.dims()?;
            ensure!(
                shape.len() <= 2 && shape.last() != Some(&0),
                Shape,
                "the scores must be a matrix or a vector of some classes, not of shape {shape:?}"
            );
            let (scores, target) = if shape.len() == 2 {
                (self.share(), target.share())
            } else {
                (self.reshape([1, -1]), target.flatten(0, -1))
            };
            let target = if target.dim()? == 0 { target.unsqueeze(0) } else { target };
            let classes = Classes::of(&scores, weight)?;
            classes.check_target(&scores, &target)?;
            let target = target.unsqueeze(1).checked(classes.count)?;
            let shortfalls = (&scores - scores.gather(1, &target) + margin)
                .relu()
                .masked_fill(&scores.positions(1)?.eq(&target), 0.0);
            let mut losses = if p == 2 { shortfalls.square() } else { shortfalls };
            if let Some(weights) = classes.weight_of(&target) {
                losses = losses * weights;
            }
            let losses = losses.mean(1, false);
            reduction.apply(if shape.len() == 2 { losses } else { losses.copied_as(&[])? })
        })
    }
}
