//! Layers on spatial dims that have no weights.

use tenure_core::{Interpolation, Pool, Sizes, Tensor, ensure};

use crate::nn::{Dropout, Layer, Module};

macro_rules! pooling_layers {
    ($($name:ident, $one:ident, $two:ident: $method:ident($field:ty) from $given:ty, $convert:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.")]
        ///
        /// ```
        /// # use tenure::{nn::*, prelude::*};
        /// # let device = Device::best()?;
        #[doc = concat!(" let pooled = ", stringify!($two), "::new(2).forward(&Tensor::ones([1, 3, 4, 4], &device));")]
        /// assert_eq!(pooled.size(-1)?, 2);
        /// # Ok::<(), tenure::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, Module)]
        pub struct $name<const N: usize>(#[module(skip)] pub $field);

        #[doc = concat!("[`", stringify!($name), "`] over one dim.")]
        ///
        /// ```
        /// # use tenure::{nn::*, prelude::*};
        /// # let device = Device::best()?;
        #[doc = concat!(" let pooled = ", stringify!($one), "::new(2).forward(&Tensor::ones([1, 3, 4], &device));")]
        /// assert_eq!(pooled.size(-1)?, 2);
        /// # Ok::<(), tenure::Error>(())
        /// ```
        pub type $one = $name<1>;
        #[doc = concat!("[`", stringify!($name), "`] over two dims.")]
        ///
        /// ```
        /// # use tenure::{nn::*, prelude::*};
        /// # let device = Device::best()?;
        #[doc = concat!(" let pooled = ", stringify!($two), "::new(2).forward(&Tensor::ones([1, 3, 4, 4], &device));")]
        /// assert_eq!(pooled.size(-1)?, 2);
        /// # Ok::<(), tenure::Error>(())
        /// ```
        pub type $two = $name<2>;

        impl<const N: usize> $name<N> {
            /// A layer with the given sizes.
            pub fn new(sizes: $given) -> Self {
                Self(sizes.$convert())
            }
        }

        impl<const N: usize> Layer for $name<N> {
            fn forward(&self, input: &Tensor) -> Tensor {
                input.$method(self.0)
            }
        }
    )*};
}

pooling_layers! {
    MaxPool, MaxPool1d, MaxPool2d: max_pool(Pool<N>) from impl Into<Pool<N>>, into;
    AvgPool, AvgPool1d, AvgPool2d: avg_pool(Pool<N>) from impl Into<Pool<N>>, into;
    AdaptiveAvgPool, AdaptiveAvgPool1d, AdaptiveAvgPool2d: adaptive_avg_pool([usize; N]) from impl Sizes<N>, sizes;
}

/// [`Tensor::interpolate`] of `[batch, channels, spatial..]` by a whole factor.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let layer = tenure::nn::Upsample { factor: 2, mode: tenure::Interpolation::Nearest };
/// assert_eq!(layer.forward(&Tensor::ones([1, 3, 4, 4], &device)).shape()?, [1, 3, 8, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Module)]
pub struct Upsample {
    /// By how much each spatial dim grows.
    pub factor: usize,
    /// How new elements are found.
    #[module(skip)]
    pub mode: Interpolation,
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Tensor {
        Tensor::op("Upsample", || {
            let shape = input.shape()?;
            ensure!((3..=5).contains(&shape.len()), Shape, "shape {shape:?} is no batch with 1 to 3 spatial dims");
            let grown = |n: usize| shape[n + 2].saturating_mul(self.factor);
            Ok(match shape.len() {
                3 => input.interpolate([0].map(grown), self.mode),
                4 => input.interpolate([0, 1].map(grown), self.mode),
                _ => input.interpolate([0, 1, 2].map(grown), self.mode),
            })
        })
    }
}

/// [`Dropout`] of whole channels of `[batch, channels, ..]`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let dropped = tenure::nn::Dropout2d::new(0.5).forward(&Tensor::ones([1, 8, 4, 4], &device));
/// assert_eq!(dropped.amax([2, 3], false).to_vec::<f32>()?, dropped.amin([2, 3], false).to_vec::<f32>()?);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Dropout2d(Dropout);

impl Dropout2d {
    /// A layer that drops each channel of each sample with probability `p`.
    pub fn new(p: f64) -> Self {
        Self(Dropout::new(p))
    }
}

impl Layer for Dropout2d {
    fn forward(&self, input: &Tensor) -> Tensor {
        Tensor::op("Dropout2d", || {
            let mut shape = input.shape()?;
            shape.iter_mut().skip(2).for_each(|size| *size = 1);
            Ok(input * self.0.forward(&Tensor::ones(shape, &input.device()?)))
        })
    }
}
