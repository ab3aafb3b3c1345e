//! Maxima and means over windows.

use tenure_graph::Dims;

use super::Sizes;
use super::resample::spatially;
use super::taps::Taps;
use crate::record::{Axis, Convolution};
use crate::{Result, Tensor};

/// The windows of a pooling over `N` dims. A size, or an array of them, converts to windows that lie side by side.
///
/// ```
/// let pool = tenure_core::Pool::<2>::new(3).stride(2).padding(1);
/// assert_eq!(pool.kernel, [3, 3]);
/// ```
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let pooled = Tensor::ones([1, 3, 8, 8], &device).max_pool2d(Pool::new(3).stride(2).padding(1));
/// assert_eq!(pooled.shape()?, [1, 3, 4, 4]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool<const N: usize> {
    /// The taps of a window.
    pub kernel: [usize; N],
    /// The step from one window to the next; by default the kernel.
    pub stride: [usize; N],
    /// How far windows may hang over each edge: at most half the kernel.
    pub padding: [usize; N],
    /// The step from one tap to the next; 1 by default.
    pub dilation: [usize; N],
    /// Whether a last window that hangs over the padding is kept.
    pub ceil_mode: bool,
    /// Whether a mean counts the padding, as it does by default.
    pub count_include_pad: bool,
    /// What a mean divides by instead of the count.
    pub divisor_override: Option<i32>,
}

impl<const N: usize, S: Sizes<N>> From<S> for Pool<N> {
    fn from(kernel: S) -> Self {
        Self::new(kernel)
    }
}

impl<const N: usize> Pool<N> {
    /// Windows of this size that lie side by side.
    pub fn new(kernel: impl Sizes<N>) -> Self {
        Self {
            kernel: kernel.sizes(),
            stride: kernel.sizes(),
            padding: [0; N],
            dilation: [1; N],
            ceil_mode: false,
            count_include_pad: true,
            divisor_override: None,
        }
    }

    size_setters!(stride, padding, dilation);

    fn axes(&self, shape: &[usize]) -> Result<Vec<Axis>> {
        ensure!(shape[1] > 0, Shape, "the input has no channels");
        let axis = |n: usize| {
            let axis = Axis::new(shape[n + 2], self.kernel[n], self.stride[n], self.padding[n], self.dilation[n])?;
            ensure!(
                axis.padding <= axis.kernel / 2,
                Shape,
                "padding may be at most half of the kernel, {}",
                axis.kernel
            );
            let overhang = if self.ceil_mode { axis.stride - 1 } else { 0 };
            let windows = Axis { input: axis.input + overhang, ..axis }.room()? / axis.stride + 1;
            // No window starts in the padding at the end.
            Ok(Axis { output: windows.min((axis.input + axis.padding).div_ceil(axis.stride)), ..axis })
        };
        (0..N).map(axis).collect()
    }
}

impl Axis {
    /// The positions of the taps of one window that lie within `margin` of the input.
    fn window(&self, output: usize, margin: usize) -> impl Iterator<Item = isize> {
        let first = (output * self.stride) as isize - self.padding as isize;
        let taps = (0..self.kernel).map(move |tap| first + (tap * self.dilation) as isize);
        taps.filter(move |at| (-(margin as isize)..(self.input + margin) as isize).contains(at))
    }
}

macro_rules! named_pools {
    ($($max:ident, $avg:ident: $dims:literal;)*) => {$(
        #[doc = concat!("[`Self::max_pool`] over the last ", $dims, " dims.")]
        #[track_caller]
        pub fn $max(&self, pool: impl Into<Pool<$dims>>) -> Self {
            crate::as_op(stringify!($max), || self.max_pool(pool.into()))
        }

        #[doc = concat!("[`Self::avg_pool`] over the last ", $dims, " dims.")]
        #[track_caller]
        pub fn $avg(&self, pool: impl Into<Pool<$dims>>) -> Self {
            crate::as_op(stringify!($avg), || self.avg_pool(pool.into()))
        }
    )*};
}

impl Tensor {
    /// The greatest element of each window of `[batch, channels, spatial..]`, with or without the batch. The first of
    /// equal elements gets the gradient, and a NaN counts as the greatest.
    #[track_caller]
    pub fn max_pool<const N: usize>(&self, pool: Pool<N>) -> Self {
        Self::op("max_pool", || {
            spatially(self, N, |input, shape| {
                let taps = |axis: &Axis| {
                    let window = |output| axis.window(output, 0).map(|at| (at as usize, 1.0));
                    let taps = Taps::new(axis.output, axis.kernel, window)?;
                    ensure!(
                        (0..axis.output).all(|output| window(output).next().is_some()),
                        Shape,
                        "a window holds nothing but padding"
                    );
                    Ok(taps)
                };
                input.maxima(pool.axes(shape)?.iter().map(taps).collect::<Result<Vec<_>>>()?)
            })
        })
    }

    /// The mean of each window of `[batch, channels, spatial..]`, with or without the batch.
    #[track_caller]
    pub fn avg_pool<const N: usize>(&self, pool: Pool<N>) -> Self {
        Self::op("avg_pool", || {
            self.as_batch(N, self.is_contiguous()?, |input, shape| {
                ensure!(pool.divisor_override != Some(0), Argument, "the divisor must not be 0");
                let (axes, device) = (pool.axes(shape)?.into(), self.device()?);
                let sum = Convolution { batch: shape[0], groups: shape[1], inputs: 1, outputs: 1, axes };
                let _exact = crate::autocast(false);
                let sums = sum.apply(2, [input, &Self::ones(&sum.layouts()[1].shape, &device)])?;
                let mut divisor = Self::scalar(pool.divisor_override.unwrap_or(1) as f32, &device);
                for (n, axis) in sum.axes.iter().enumerate().filter(|_| pool.divisor_override.is_none()) {
                    let margin = if pool.count_include_pad { axis.padding } else { 0 };
                    let count = |output| axis.window(output, margin).count() as f32;
                    // Only windows at the ends can be short.
                    divisor = if count(0).min(count(axis.output - 1)) == axis.kernel as f32 {
                        divisor * axis.kernel
                    } else {
                        let shape: Dims = (n..N).map(|other| if other == n { axis.output } else { 1 }).collect();
                        divisor * Self::from_vec((0..axis.output).map(count).collect(), shape, &device)
                    };
                }
                (sums / divisor).narrowed_like(self)
            })
        })
    }

    named_pools! {
        max_pool1d, avg_pool1d: 1;
        max_pool2d, avg_pool2d: 2;
        max_pool3d, avg_pool3d: 3;
    }
}
