//! Normalising layers. Weights start at 1 and biases at 0; set either to `None` to do without.

use tenure_core::{BatchNormOptions, Device, Ints, Tensor};

use crate::nn::{Layer, Mode, Module, Param};

#[track_caller]
fn filled(shape: &[usize], value: f32, device: &Device) -> Option<Param> {
    Some(Param::new(Tensor::full(shape, value, device)))
}

/// [`Tensor::batch_norm`] of `[batch, channels, ..]`: PyTorch's `BatchNorm1d`, `2d` and `3d`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let mut norm = BatchNorm::new(3, &device);
/// norm.forward(&Tensor::randn([8, 3, 4, 4], &device)).check()?; // learns its running statistics
/// norm.eval();
/// norm.forward(&Tensor::randn([1, 3, 4, 4], &device)).check()?; // uses them
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct BatchNorm {
    /// Of shape `[channels]`.
    pub weight: Option<Param>,
    /// Of shape `[channels]`.
    pub bias: Option<Param>,
    /// A buffer, which training updates and evaluation uses.
    pub running_mean: Tensor,
    /// Likewise.
    pub running_var: Tensor,
    /// A buffer that counts the batches of training.
    pub num_batches_tracked: Tensor,
    /// The share of the running statistics that a batch replaces; 0.1 by default.
    pub momentum: f64,
    /// What is added to the variance; 1e-5 by default.
    pub eps: f64,
    mode: Mode,
}

impl BatchNorm {
    /// A layer in training mode.
    #[track_caller]
    pub fn new(channels: usize, device: &Device) -> Self {
        let BatchNormOptions { momentum, eps, .. } = BatchNormOptions::default();
        Self {
            weight: filled(&[channels], 1.0, device),
            bias: filled(&[channels], 0.0, device),
            running_mean: Tensor::zeros([channels], device),
            running_var: Tensor::ones([channels], device),
            num_batches_tracked: Tensor::scalar(0, device),
            momentum,
            eps,
            mode: Mode::default(),
        }
    }
}

impl Layer for BatchNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        let options = BatchNormOptions {
            running: Some((&self.running_mean, &self.running_var)),
            batches: Some(&self.num_batches_tracked),
            training: self.mode.is_training(),
            momentum: self.momentum,
            eps: self.eps,
        };
        input.batch_norm(self.weight.as_deref(), self.bias.as_deref(), options)
    }
}

/// [`Tensor::layer_norm`] with a weight and bias of its own.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(LayerNorm::new([8], &device).forward(&Tensor::randn([2, 5, 8], &device)).shape()?, [2, 5, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct LayerNorm {
    /// Of the normalised shape.
    pub weight: Option<Param>,
    /// Of the normalised shape.
    pub bias: Option<Param>,
    /// The last dims of an input.
    pub normalized_shape: Vec<usize>,
    /// What is added to the variance; 1e-5 by default.
    pub eps: f64,
}

impl LayerNorm {
    /// A layer over the last dims, which have this shape.
    #[track_caller]
    pub fn new(shape: impl Ints, device: &Device) -> Self {
        let shape = sizes(shape);
        Self {
            weight: filled(&shape, 1.0, device),
            bias: filled(&shape, 0.0, device),
            normalized_shape: shape,
            eps: 1e-5,
        }
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.layer_norm(&self.normalized_shape, self.weight.as_deref(), self.bias.as_deref(), self.eps)
    }
}

/// [`Tensor::rms_norm`] with a weight of its own.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(RmsNorm::new([8], &device).forward(&Tensor::randn([2, 5, 8], &device)).shape()?, [2, 5, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct RmsNorm {
    /// Of the normalised shape.
    pub weight: Option<Param>,
    /// The last dims of an input.
    pub normalized_shape: Vec<usize>,
    /// What is added to the mean square; by default [`f32::EPSILON`].
    pub eps: f64,
}

impl RmsNorm {
    /// A layer over the last dims, which have this shape.
    #[track_caller]
    pub fn new(shape: impl Ints, device: &Device) -> Self {
        let shape = sizes(shape);
        Self { weight: filled(&shape, 1.0, device), normalized_shape: shape, eps: f32::EPSILON.into() }
    }
}

impl Layer for RmsNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.rms_norm(&self.normalized_shape, self.weight.as_deref(), self.eps)
    }
}

/// [`Tensor::group_norm`] with a weight and bias of its own.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(GroupNorm::new(2, 8, &device).forward(&Tensor::randn([1, 8, 5], &device)).shape()?, [1, 8, 5]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct GroupNorm {
    /// Of shape `[channels]`.
    pub weight: Option<Param>,
    /// Of shape `[channels]`.
    pub bias: Option<Param>,
    /// Into how many runs the channels are cut.
    pub groups: usize,
    /// What is added to the variance; 1e-5 by default.
    pub eps: f64,
}

impl GroupNorm {
    /// A layer for `channels` in `groups`.
    #[track_caller]
    pub fn new(groups: usize, channels: usize, device: &Device) -> Self {
        Self { weight: filled(&[channels], 1.0, device), bias: filled(&[channels], 0.0, device), groups, eps: 1e-5 }
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.group_norm(self.groups, self.weight.as_deref(), self.bias.as_deref(), self.eps)
    }
}

/// A negative size becomes one that is past the limit, and is refused with the weight.
fn sizes(shape: impl Ints) -> Vec<usize> {
    shape.ints().iter().map(|&size| size as usize).collect()
}

macro_rules! with_eps {
    ($($layer:ident)*) => {$(
        impl $layer {
            /// This layer with another `eps`.
            #[must_use]
            pub fn with_eps(self, eps: f64) -> Self {
                Self { eps, ..self }
            }
        }
    )*};
}

with_eps!(BatchNorm LayerNorm RmsNorm GroupNorm);
