//! Convolutions over one, two or three dims.

use tenure_graph::{DType, Dims, MAX_ELEMENTS};

use super::{Operand, Sizes, promote};
use crate::autograd::{Input, Uses};
use crate::record::{Axis, Convolution, channels_last, check_shape};
use crate::{Result, Tensor, autocast};

/// The settings of a convolution over `N` dims. Each setter takes one size for all dims, or an array.
///
/// ```
/// let options = tenure_core::ConvOptions::<2>::default().stride(2).padding([1, 0]);
/// assert_eq!(options.stride, [2, 2]);
/// ```
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (x, weight) = (Tensor::ones([1, 3, 8, 8], &device), Tensor::ones([4, 3, 3, 3], &device));
/// assert_eq!(x.conv2d(&weight, None, ConvOptions::default().stride(2).padding(1)).shape()?, [1, 4, 4, 4]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvOptions<const N: usize> {
    /// The step from one window to the next; 1 by default.
    pub stride: [usize; N],
    /// Zeros before and after the input. `None` is PyTorch's `"same"`, which keeps the size.
    pub padding: Option<[usize; N]>,
    /// The step from one tap to the next; 1 by default.
    pub dilation: [usize; N],
    /// Into how many separate convolutions the channels are cut; 1 by default.
    pub groups: usize,
    /// What a transposed convolution adds to the end of its result.
    pub output_padding: [usize; N],
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self { stride: [1; N], padding: Some([0; N]), dilation: [1; N], groups: 1, output_padding: [0; N] }
    }
}

impl<const N: usize> ConvOptions<N> {
    size_setters!(stride, dilation, output_padding);

    /// These settings with another padding.
    #[must_use]
    pub fn padding(self, padding: impl Sizes<N>) -> Self {
        Self { padding: Some(padding.sizes()), ..self }
    }

    /// These settings with the padding that keeps the size. The stride must be 1.
    #[must_use]
    pub fn same_padding(self) -> Self {
        Self { padding: None, ..self }
    }

    /// These settings with another number of groups.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// One spatial dim of an op whose input has `size` elements along it.
    fn axis(&self, n: usize, size: usize, kernel: usize, transposed: bool) -> Result<Axis> {
        let (stride, dilation, extra) = (self.stride[n], self.dilation[n], self.output_padding[n]);
        let keeps_size = self.padding.is_none();
        ensure!(
            !keeps_size || (stride == 1 && !transposed),
            Argument,
            "same padding needs stride 1 and no transposing"
        );
        ensure!(transposed || extra == 0, Argument, "only a transposed convolution has `output_padding`");
        let mut axis = Axis::new(size, kernel, stride, self.padding.map_or(0, |padding| padding[n]), dilation)?;
        ensure!(extra < stride.max(dilation), Shape, "`output_padding` must be less than the stride or the dilation");
        if keeps_size {
            (axis.padding, axis.output) = ((axis.span() - 1) / 2, size);
        } else if transposed {
            let reach = (size - 1) * stride + axis.span() + extra;
            ensure!(reach > 2 * axis.padding, Shape, "padding of {} leaves nothing of {reach} results", axis.padding);
            (axis.input, axis.output) = (reach - 2 * axis.padding, size);
        } else {
            axis.output = axis.room()? / stride + 1;
        }
        Ok(axis)
    }
}

impl Axis {
    /// An axis with checked settings, and no outputs yet.
    pub(super) fn new(input: usize, kernel: usize, stride: usize, padding: usize, dilation: usize) -> Result<Self> {
        ensure!(input > 0, Shape, "a spatial dim of the input is empty");
        ensure!(kernel.min(stride).min(dilation) > 0, Shape, "the kernel, stride and dilation must be positive");
        let reach = kernel.saturating_mul(dilation).saturating_add(padding.saturating_mul(2)).saturating_add(input);
        ensure!(reach.max(stride) <= MAX_ELEMENTS, Limit, "the stride, padding and dilation reach past {MAX_ELEMENTS}");
        Ok(Self { input, output: 0, kernel, stride, padding, dilation })
    }

    /// How far a window can move within the padded input.
    pub(super) fn room(&self) -> Result<usize> {
        let (padded, span) = (self.input + 2 * self.padding, self.span());
        padded.checked_sub(span).ok_or_else(|| error!(Shape, "a window of {span} does not fit {padded} padded inputs"))
    }
}

impl Convolution {
    /// `x`, `w` or `y`, by its position among them, from the other two. The gradient of each direction is another.
    pub(super) fn apply(&self, wanted: usize, others: [&Tensor; 2]) -> Result<Tensor> {
        let (mut inputs, layouts) = (promote(others.map(Operand::source), DType::F32)?, self.layouts());
        layouts.iter().try_for_each(|layout| check_shape(&layout.shape).map(drop))?;
        autocast::narrow(&mut inputs)?;
        let given = [[1, 2], [0, 2], [0, 1]][wanted];
        for (input, layout) in inputs.iter_mut().zip(given.map(|role| &layouts[role])) {
            let fastest = layout.fastest_dim();
            if input.array.value.constant.is_none() && fastest.is_some_and(|dim| input.array.layout.strides[dim] != 1) {
                input.array = input.array.packed(layout)?;
            }
        }
        let (result, convolution) = (self.direction(wanted, [&inputs[0].array, &inputs[1].array])?, self.clone());
        Tensor::derived(result, inputs, Uses([Uses::SECOND, Uses::FIRST, 0]), move |b, input| {
            let (g, other) = (b.grad(), b.input(1 - input));
            convolution.apply(given[input], if wanted < given[1 - input] { [g, other] } else { [other, g] })
        })
    }
}

macro_rules! named_convolutions {
    ($($name:ident, $transposed:ident: $dims:literal;)*) => {$(
        #[doc = concat!("[`Self::conv`] over the last ", $dims, " dims.")]
        #[track_caller]
        pub fn $name(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<$dims>) -> Self {
            Self::op(stringify!($name), || self.convolved(weight, bias, options, false))
        }

        #[doc = concat!("[`Self::conv_transpose`] over the last ", $dims, " dims.")]
        #[track_caller]
        pub fn $transposed(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<$dims>) -> Self {
            Self::op(stringify!($transposed), || self.convolved(weight, bias, options, true))
        }
    )*};
}

impl Tensor {
    /// The convolution of `[batch, channels, spatial..]`, with or without the batch, by a weight of shape
    /// `[outputs, channels / groups, kernel..]`. The result is contiguous if both are, and else has its channels last.
    #[track_caller]
    pub fn conv<const N: usize>(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<N>) -> Self {
        Self::op("conv", || self.convolved(weight, bias, options, false))
    }

    /// The gradient of [`Self::conv`] for its input, with a weight of shape `[channels, outputs / groups, kernel..]`.
    #[track_caller]
    pub fn conv_transpose<const N: usize>(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<N>) -> Self {
        Self::op("conv_transpose", || self.convolved(weight, bias, options, true))
    }

    named_convolutions! {
        conv1d, conv_transpose1d: 1;
        conv2d, conv_transpose2d: 2;
        conv3d, conv_transpose3d: 3;
    }

    /// The same elements, with dim 1 innermost in memory. Convolutions are fastest from and to this layout, and norms,
    /// pooling and pointwise ops keep it.
    #[track_caller]
    pub fn channels_last(&self) -> Self {
        Self::op("channels_last", || {
            let input = Input::of(self)?;
            ensure!(input.array.layout.rank() >= 2, Shape, "shape {:?} has no dim for channels", input.array.shape());
            let array = input.array.packed(&channels_last(input.array.shape()))?;
            Self::derived(array, [input], Uses::NOTHING, |b, _| b.grad().share())
        })
    }

    /// `body` of this tensor as `[batch, channels, spatial..]`, whether or not it has a batch. The result is contiguous
    /// if `contiguous` is set.
    pub(super) fn as_batch(
        &self,
        spatial: usize,
        contiguous: bool,
        body: impl FnOnce(&Self, &[usize]) -> Result<Self>,
    ) -> Result<Self> {
        let mut shape = self.dims()?;
        ensure!((1..=3).contains(&spatial), Argument, "there must be 1 to 3 spatial dims, not {spatial}");
        ensure!(
            (spatial + 1..=spatial + 2).contains(&shape.len()),
            Shape,
            "the input must have channels and {spatial} spatial dims, and perhaps a batch, not shape {shape:?}"
        );
        let result = if shape.len() == spatial + 2 {
            body(self, &shape)?
        } else {
            shape.insert(0, 1);
            body(&self.unsqueeze(0), &shape)?.squeeze(0)
        };
        if contiguous {
            result.copied_as(&result.dims()?)
        } else {
            Ok(if result.is_view()? { result.clone() } else { result })
        }
    }

    fn convolved<const N: usize>(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions<N>,
        transposed: bool,
    ) -> Result<Self> {
        self.as_batch(N, self.is_contiguous()? && weight.is_contiguous()?, |input, shape| {
            let (kernel, groups) = (weight.dims()?, options.groups);
            ensure!(kernel.len() == N + 2, Shape, "the weight must have {} dims, not shape {kernel:?}", N + 2);
            ensure!(
                groups > 0 && kernel[0].is_multiple_of(groups),
                Shape,
                "a weight of shape {kernel:?} cannot be cut into {groups} groups"
            );
            let mut channels = [kernel[1].saturating_mul(groups), kernel[0]];
            channels.rotate_left(transposed.into());
            ensure!(
                shape[1] == channels[0],
                Shape,
                "a weight of shape {kernel:?} in {groups} groups takes {} channels, but the input has shape {:?}",
                channels[0],
                self.dims()?
            );
            let axes =
                (0..N).map(|n| options.axis(n, shape[n + 2], kernel[n + 2], transposed)).collect::<Result<_>>()?;
            let convolution =
                Convolution { batch: shape[0], groups, inputs: kernel[1], outputs: kernel[0] / groups, axes };
            let result = match transposed {
                true => convolution.apply(0, [weight, input])?,
                false => convolution.apply(2, [input, weight])?,
            };
            let bias = bias.map(|bias| bias.per_channel("bias", &result.dims()?)).transpose()?;
            result.plus_bias(bias.as_ref())
        })
    }

    /// This vector, which must have one element for each channel of `shape`, in a shape that broadcasts against that.
    pub(super) fn per_channel(&self, name: &str, shape: &[usize]) -> Result<Self> {
        let own = self.dims()?;
        ensure!(own[..] == [shape[1]], Shape, "`{name}` must have shape [{}], not {own:?}", shape[1]);
        Ok(self.view((1..shape.len()).map(|dim| if dim == 1 { shape[1] } else { 1 }).collect::<Dims>().as_slice()))
    }
}
