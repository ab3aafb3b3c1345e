//! Normalisations. Each is a chain of reductions and broadcasts, which saves only its input and its statistics.

use tenure_graph::{DType, Dims};

use super::reduce::Folding;
use crate::autograd::Fused;
use crate::{Call, Result, Tensor, Update, no_grad};

/// The settings of [`Tensor::batch_norm`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let options = tenure::BatchNormOptions { eps: 1e-3, ..Default::default() };
/// assert_eq!(Tensor::randn([8, 3], &device).batch_norm(None, None, options).shape()?, [8, 3]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BatchNormOptions<'a> {
    /// The running mean and variance of each channel. Training updates them in place, and evaluation needs them.
    pub running: Option<(&'a Tensor, &'a Tensor)>,
    /// An integer that counts the updates of the running statistics.
    pub batches: Option<&'a Tensor>,
    /// Whether to use the batch's own statistics, as by default.
    pub training: bool,
    /// The share of the running statistics that a batch replaces; 0.1 by default.
    pub momentum: f64,
    /// What is added to the variance; 1e-5 by default.
    pub eps: f64,
}

impl Default for BatchNormOptions<'_> {
    fn default() -> Self {
        Self { running: None, batches: None, training: true, momentum: 0.1, eps: 1e-5 }
    }
}

/// Inputs: `x`, then any weight and bias, which broadcast. Outputs: the result, the variance, the mean, and what scales a
/// deviation from it.
struct Norm {
    folding: Folding,
    eps: f64,
    centred: bool,
    weighted: bool,
    biased: bool,
}

impl Norm {
    fn apply(
        input: &Tensor,
        dims: &[usize],
        (weight, bias): (Option<Tensor>, Option<Tensor>),
        eps: f64,
        centred: bool,
    ) -> Result<Vec<Tensor>> {
        ensure!(input.dtype()?.is_float(), DType, "only floats can be normalised, not {}", input.dtype()?);
        let (folding, weighted, biased) = (Folding::new(input, dims, true)?, weight.is_some(), bias.is_some());
        let inputs: Vec<_> = [Some(input.share()), weight, bias].into_iter().flatten().collect();
        Self { folding, eps, centred, weighted, biased }.run(&inputs)
    }

    fn mean(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(self.folding.sum(tensor)? / self.folding.count())
    }

    /// Each use records this anew, so that it is computed where it is needed and never stored.
    fn deviation(&self, x: &Tensor, mean: &Tensor) -> Tensor {
        if self.centred { x - mean } else { x.share() }
    }
}

impl Fused for Norm {
    const FIRST_KEPT: usize = 2;

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let x = &inputs[0];
        let mean = if self.centred && self.folding.count() > 0 {
            // A sum of distances from one element keeps its digits however large the mean is.
            let pivot = self.folding.first(&x.detach())?;
            self.mean(&(x - pivot.share().in_dtype(DType::F32)))? + pivot
        } else {
            x.new_full(&[], 0.0)?
        };
        let variance = self.mean(&self.deviation(x, &mean).in_dtype(DType::F32).square())?;
        let scale = (&variance + self.eps).rsqrt();
        let mut result = self.deviation(x, &mean) * &scale;
        if self.weighted {
            result = result * &inputs[1];
        }
        if self.biased {
            result = result + &inputs[inputs.len() - 1];
        }
        Ok(vec![result.narrowed_like(x)?, variance, mean, scale])
    }

    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
        let (x, g, mean, scale) = (call.input(0), call.shared_grad(0), call.output(2), call.output(3));
        let unit = || self.deviation(&x, &mean) * &scale;
        let weight = self.weighted.then(|| call.input(1));
        // A weight that is the same along a line comes out of its sums, which then serve the weight and bias too.
        let (inner, outer) = match &weight {
            Some(weight) if self.folding.varies(&weight.dims()?) => (Some(weight), None),
            weight => (None, weight.as_ref()),
        };
        let pulled = || inner.map_or(g.share(), |weight| &g * weight);
        let (along, across) = (self.folding.sum(&pulled())?, self.folding.sum(&(pulled() * unit()))?);
        let count = self.folding.count();
        let gradient = self.deviation(&pulled(), &(&along / count)) - unit() * (&across / count);

        let mut gradients = vec![Some(outer.into_iter().fold(gradient * &scale, |gradient, weight| gradient * weight))];
        if let Some(weight) = &weight {
            gradients.push(Some(if inner.is_some() { &g * unit() } else { across }.sum_to(&weight.dims()?)?));
        }
        if self.biased {
            let shape = call.input(gradients.len()).dims()?;
            gradients
                .push(Some(if inner.is_some() || self.folding.varies(&shape) { g } else { along }.sum_to(&shape)?));
        }
        Ok(gradients)
    }
}

impl Tensor {
    fn normalised_over_last(
        &self,
        last: &[usize],
        affine: [Option<&Self>; 2],
        eps: f64,
        centred: bool,
    ) -> Result<Self> {
        let shape = self.dims()?;
        ensure!(!last.is_empty() && shape.ends_with(last), Shape, "shape {shape:?} does not end in the dims {last:?}");
        for (name, tensor) in ["weight", "bias"].into_iter().zip(affine) {
            let own = tensor.map_or(Ok(last.into()), Self::dims)?;
            ensure!(own[..] == *last, Shape, "`{name}` must have shape {last:?}, not {own:?}");
        }
        let dims: Dims = (shape.len() - last.len()..shape.len()).collect();
        Ok(Norm::apply(self, &dims, affine.map(|tensor| tensor.map(Self::share)).into(), eps, centred)?.swap_remove(0))
    }

    /// Each slice over the last dims, which must be `normalized_shape`, brought to mean 0 and variance 1, then scaled
    /// and shifted.
    #[track_caller]
    pub fn layer_norm(
        &self,
        normalized_shape: impl AsRef<[usize]>,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Self {
        Self::op("layer_norm", || self.normalised_over_last(normalized_shape.as_ref(), [weight, bias], eps, true))
    }

    /// Like [`Self::layer_norm`], but the mean stays and the root mean square becomes 1.
    #[track_caller]
    pub fn rms_norm(&self, normalized_shape: impl AsRef<[usize]>, weight: Option<&Self>, eps: f64) -> Self {
        Self::op("rms_norm", || self.normalised_over_last(normalized_shape.as_ref(), [weight, None], eps, false))
    }

    /// The shape of `[batch, channels, ..]`, and the weight and bias in shapes that broadcast against it.
    fn with_channels(&self, weight: Option<&Self>, bias: Option<&Self>) -> Result<(Dims, [Option<Self>; 2])> {
        let shape = self.dims()?;
        ensure!(shape.len() >= 2, Shape, "the input must have a batch and channels, not shape {shape:?}");
        let fit = |name, tensor: Option<&Self>| tensor.map(|tensor| tensor.per_channel(name, &shape)).transpose();
        Ok((shape.clone(), [fit("weight", weight)?, fit("bias", bias)?]))
    }

    /// Each of `groups` runs of channels of each sample of `[batch, channels, ..]` brought to mean 0 and variance 1,
    /// then each channel scaled and shifted. With a group for each channel, it is instance norm.
    #[track_caller]
    pub fn group_norm(&self, groups: usize, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Self {
        Self::op("group_norm", || {
            let (shape, affine) = self.with_channels(weight, bias)?;
            let is_even = groups > 0 && shape[1].is_multiple_of(groups);
            ensure!(is_even, Shape, "the channels of shape {shape:?} cannot be cut into {groups} groups");
            let sizes = [groups, shape[1] / groups];
            let affine = affine.map(|tensor| tensor.map(|tensor| tensor.unflatten(0, sizes)));
            let dims: Dims = (2..=shape.len()).collect();
            Ok(Norm::apply(&self.unflatten(1, sizes), &dims, affine.into(), eps, true)?[0].flatten(1, 2).clone())
        })
    }

    /// Each channel of `[batch, channels, ..]` brought to mean 0 and variance 1, then scaled and shifted.
    #[track_caller]
    pub fn batch_norm(&self, weight: Option<&Self>, bias: Option<&Self>, options: BatchNormOptions) -> Self {
        Self::op("batch_norm", || {
            // As in `cat`, PyTorch lets this shape stand for any empty tensor.
            if self.dims()?[..] == [0] {
                return Ok(self.clone());
            }
            let (shape, [weight, bias]) = self.with_channels(weight, bias)?;
            let fit = |(mean, variance): (&Self, &Self)| {
                let (mean, variance) = (mean.detach().clone(), variance.detach().clone());
                Ok::<_, crate::Error>([
                    mean.per_channel("running_mean", &shape)?,
                    variance.per_channel("running_var", &shape)?,
                ])
            };
            let running = options.running.map(fit).transpose()?;
            if !options.training {
                let [mean, variance] =
                    running.ok_or_else(|| error!(Argument, "evaluation needs running statistics"))?;
                let scale = (variance + options.eps).rsqrt();
                let scaled = (self - mean) * weight.map_or(scale.share(), |weight| scale * weight);
                return scaled.plus_bias(bias.as_ref())?.narrowed_like(self);
            }

            let dims: Dims = (0..shape.len()).filter(|&dim| dim != 1).collect();
            let count = dims.iter().map(|&dim| shape[dim]).product::<usize>() as f64;
            ensure!(count != 1.0, Shape, "training needs more than one value for each channel, not shape {shape:?}");
            let mut outputs = Norm::apply(self, &dims, (weight, bias), options.eps, true)?;
            if let Some((mean, variance)) = options.running.filter(|_| count > 0.0) {
                let (_untracked, mut update) = (no_grad(), Update::default());
                for (old, new) in [(mean, outputs[2].share()), (variance, &outputs[1] * (count / (count - 1.0)))] {
                    update.set(old, old.lerp(new.flatten(0, -1), options.momentum).narrowed_like(old)?)?;
                }
                options.batches.map_or(Ok(()), |batches| update.set(batches, batches + 1))?;
                update.record()?;
            }
            Ok(outputs.swap_remove(0))
        })
    }
}
