use tenure_core::{ConvOptions, Device, Sizes, Tensor, as_op, ensure};

use crate::init::default_uniform;
use crate::nn::{Layer, Module, Param};

/// A convolution over one dim.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(Conv1d::new(3, 8, 3, &device).forward(&Tensor::ones([1, 3, 10], &device)).shape()?, [1, 8, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Conv1d = Conv<1, false>;
/// A convolution over two dims.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(Conv2d::new(3, 8, 3, &device).forward(&Tensor::ones([1, 3, 9, 9], &device)).shape()?, [1, 8, 7, 7]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Conv2d = Conv<2, false>;
/// A convolution over three dims.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(tenure::nn::Conv3d::new(3, 8, [1, 3, 3], &device).weight.shape()?, [8, 3, 1, 3, 3]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Conv3d = Conv<3, false>;
/// A transposed convolution over one dim.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(tenure::nn::ConvTranspose1d::new(8, 3, 4, &device).weight.shape()?, [8, 3, 4]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type ConvTranspose1d = Conv<1, true>;
/// A transposed convolution over two dims.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let layer = ConvTranspose2d::with_options(8, 3, 2, ConvOptions::default().stride(2), &device);
/// assert_eq!(layer.forward(&Tensor::ones([1, 8, 4, 4], &device)).shape()?, [1, 3, 8, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type ConvTranspose2d = Conv<2, true>;
/// A transposed convolution over three dims.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(tenure::nn::ConvTranspose3d::new(8, 3, 2, &device).weight.shape()?, [8, 3, 2, 2, 2]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type ConvTranspose3d = Conv<3, true>;

/// [`Tensor::conv`] or [`Tensor::conv_transpose`] with a weight and bias of its own.
///
/// Its weight and its result have their [channels last](Tensor::channels_last) in memory, so flatten them with
/// `flatten` or `reshape`, not `view`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let depthwise = Conv2d::with_options(8, 8, 3, ConvOptions::default().padding(1).groups(8), &device).without_bias();
/// assert_eq!(depthwise.forward(&Tensor::ones([1, 8, 5, 5], &device)).shape()?, [1, 8, 5, 5]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Conv<const N: usize, const TRANSPOSED: bool> {
    /// Of shape `[outputs, inputs / groups, kernel..]`, or transposed, `[inputs, outputs / groups, kernel..]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
    /// The stride, padding, dilation and groups.
    #[module(skip)]
    pub options: ConvOptions<N>,
}

impl<const N: usize, const TRANSPOSED: bool> Conv<N, TRANSPOSED> {
    /// A layer with stride 1 and no padding.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, kernel: impl Sizes<N>, device: &Device) -> Self {
        Self::with_options(inputs, outputs, kernel, ConvOptions::default(), device)
    }

    /// A layer with the given settings.
    #[track_caller]
    pub fn with_options(
        inputs: usize,
        outputs: usize,
        kernel: impl Sizes<N>,
        options: ConvOptions<N>,
        device: &Device,
    ) -> Self {
        as_op("Conv::new", || {
            let (groups, [whole, grouped]) =
                (options.groups, if TRANSPOSED { [inputs, outputs] } else { [outputs, inputs] });
            let shape = [&[whole, grouped / groups.max(1)], &kernel.sizes()[..]].concat();
            let fan_in = shape[1..].iter().fold(1usize, |product, &size| product.saturating_mul(size));
            let weight = Tensor::op("Conv::new", || {
                let is_even = groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups);
                ensure!(is_even, Shape, "{inputs} inputs and {outputs} outputs cannot be cut into {groups} groups");
                Ok(default_uniform(&shape, fan_in, device).channels_last())
            });
            Self {
                weight: Param::new(weight),
                bias: Some(Param::new(default_uniform(&[outputs], fan_in, device))),
                options,
            }
        })
    }

    /// This layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl<const N: usize, const TRANSPOSED: bool> Layer for Conv<N, TRANSPOSED> {
    fn forward(&self, input: &Tensor) -> Tensor {
        let result = match TRANSPOSED {
            true => input.conv_transpose(&self.weight, self.bias.as_deref(), self.options),
            false => input.conv(&self.weight, self.bias.as_deref(), self.options),
        };
        // The op computes in this layout, so any copy that it made to leave it cancels out.
        if result.dim().is_ok_and(|rank| rank == N + 2) { result.channels_last() } else { result }
    }
}
