//! Ops that bring spatial dims to a given size, one dim at a time.

use std::ops::Range;

use tenure_graph::Dims;

use super::Sizes;
use super::taps::{MAX_TAPS, Resampling, Taps};
use crate::record::check_shape;
use crate::{Result, Tensor};

/// How [`Tensor::interpolate`] finds a value between elements.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::from_slice(&[0.0, 1.0], [1, 1, 2], &device);
/// assert_eq!(x.interpolate([3], tenure::Interpolation::Linear { align_corners: true }).to_vec::<f32>()?, [0.0, 0.5, 1.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// The element at or before it.
    Nearest,
    /// A line through two elements in each dim: PyTorch's `linear`, `bilinear` and `trilinear`.
    Linear {
        /// Whether the centres of the first and last elements stay in place, rather than their outer edges.
        align_corners: bool,
    },
    /// A cubic through four elements in each dim: PyTorch's `bicubic`.
    Cubic {
        /// As for [`Self::Linear`].
        align_corners: bool,
    },
}

impl Taps {
    /// Stretches that cover `inputs` evenly, and overlap where they must.
    fn adaptive(inputs: usize, outputs: usize) -> Result<Self> {
        ensure!(outputs <= MAX_TAPS, Limit, "{outputs} windows along one dim are past the limit of {MAX_TAPS}");
        let stretch = |output: usize| output * inputs / outputs..((output + 1) * inputs).div_ceil(outputs);
        let width = (0..outputs).map(|output| stretch(output).len()).max().unwrap_or(1);
        let evenly = |stretch: Range<usize>| stretch.clone().map(move |at| (at, (stretch.len() as f64).recip()));
        Self::new(outputs, width, |output| evenly(stretch(output)))
    }

    /// The weighted sums along `dim`.
    fn apply(self, input: &Tensor, dim: usize) -> Result<Tensor> {
        Resampling::new(vec![self], dim, input)?.sums(input)
    }
}

impl Interpolation {
    fn taps(self, inputs: usize, outputs: usize) -> Result<Taps> {
        let (width, align_corners) = match self {
            Self::Nearest => {
                // PyTorch picks in single precision, which decides the outputs that fall on an edge.
                let at = |output: usize| ((output as f32 * (inputs as f32 / outputs as f32)) as usize).min(inputs - 1);
                return Taps::new(outputs, 1, |output| std::iter::once((at(output), 1.0)));
            }
            Self::Linear { align_corners } => (2, align_corners),
            Self::Cubic { align_corners } => (4, align_corners),
        };
        // Keys's kernel, with PyTorch's slope of -0.75.
        let weight = move |distance: f64| match distance {
            _ if width == 2 => 1.0 - distance,
            ..=1.0 => (1.25 * distance - 2.25) * distance * distance + 1.0,
            _ => -0.75 * (distance - 1.0) * (distance - 2.0).powi(2),
        };
        Taps::new(outputs, width, |output| {
            let at = match align_corners {
                true => (output * (inputs - 1)) as f64 / (outputs - 1).max(1) as f64,
                false => (output as f64 + 0.5) * inputs as f64 / outputs as f64 - 0.5,
            };
            let places = (1..=width).map(move |tap| at.floor() + tap as f64 - (width / 2) as f64);
            places.map(move |place| ((place as usize).min(inputs - 1), weight((place - at).abs())))
        })
    }
}

/// `body` of `input` as `[outer, spatial.., inner]`, in the order of its memory, so that the result keeps its layout.
/// `body` is also given the shape `[batch, channels, spatial..]`.
pub(super) fn spatially(
    input: &Tensor,
    spatial: usize,
    body: impl FnOnce(&Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    input.as_batch(spatial, input.is_contiguous()?, |input, shape| {
        ensure!(!shape[2..].contains(&0), Shape, "a spatial dim of shape {shape:?} is empty");
        if input.is_contiguous()? || input.layout()?.strides[1] != 1 {
            return Ok(body(&input.flatten(0, 1).unsqueeze(-1), shape)?.squeeze(-1).unflatten(0, &shape[..2]));
        }
        let to_last: Dims = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
        let back: Dims = [0, spatial + 1].into_iter().chain(1..=spatial).collect();
        Ok(body(&input.permute(to_last.as_slice()), shape)?.permute(back.as_slice()))
    })
}

macro_rules! named_adaptive_pools {
    ($($max:ident, $avg:ident: $dims:literal;)*) => {$(
        #[doc = concat!("[`Self::adaptive_max_pool`] over the last ", $dims, " dims.")]
        #[track_caller]
        pub fn $max(&self, size: impl Sizes<$dims>) -> Self {
            crate::as_op(stringify!($max), || self.adaptive_max_pool(size.sizes()))
        }

        #[doc = concat!("[`Self::adaptive_avg_pool`] over the last ", $dims, " dims.")]
        #[track_caller]
        pub fn $avg(&self, size: impl Sizes<$dims>) -> Self {
            crate::as_op(stringify!($avg), || self.adaptive_avg_pool(size.sizes()))
        }
    )*};
}

fn check_output_size(size: &[usize]) -> Result<()> {
    ensure!(check_shape(size).is_ok(), Shape, "no tensor can have the size {size:?}");
    Ok(())
}

impl Tensor {
    /// `[batch, channels, spatial..]`, with or without the batch, with its spatial dims stretched or shrunk to `size`.
    #[track_caller]
    pub fn interpolate<const N: usize>(&self, size: [usize; N], mode: Interpolation) -> Self {
        Self::op("interpolate", || {
            check_output_size(&size)?;
            spatially(self, N, |input, shape| {
                (0..N)
                    .rev()
                    .try_fold(input.share(), |result, n| mode.taps(shape[n + 2], size[n])?.apply(&result, n + 1))
            })
        })
    }

    /// The means over windows that are laid so as to give spatial dims of `size`.
    #[track_caller]
    pub fn adaptive_avg_pool<const N: usize>(&self, size: [usize; N]) -> Self {
        Self::op("adaptive_avg_pool", || {
            check_output_size(&size)?;
            spatially(self, N, |input, shape| {
                if (0..N).all(|n| shape[n + 2].is_multiple_of(size[n])) {
                    let cut =
                        |input: Self, n: usize| input.unflatten(n as isize + 1, [size[n], shape[n + 2] / size[n]]);
                    return (0..N)
                        .rev()
                        .fold(input.share(), cut)
                        .mean((1..=N).map(|n| 2 * n).collect::<Vec<_>>(), false)
                        .narrowed_like(input);
                }
                (0..N).try_fold(input.share(), |result, n| Taps::adaptive(shape[n + 2], size[n])?.apply(&result, n + 1))
            })
        })
    }

    /// The greatest elements of the windows of [`Self::adaptive_avg_pool`].
    #[track_caller]
    pub fn adaptive_max_pool<const N: usize>(&self, size: [usize; N]) -> Self {
        Self::op("adaptive_max_pool", || {
            check_output_size(&size)?;
            spatially(self, N, |input, shape| {
                input.maxima((0..N).map(|n| Taps::adaptive(shape[n + 2], size[n])).collect::<Result<Vec<_>>>()?)
            })
        })
    }

    named_adaptive_pools! {
        adaptive_max_pool1d, adaptive_avg_pool1d: 1;
        adaptive_max_pool2d, adaptive_avg_pool2d: 2;
        adaptive_max_pool3d, adaptive_avg_pool3d: 3;
    }
}
