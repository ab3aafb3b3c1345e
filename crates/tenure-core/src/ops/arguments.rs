//! What ops accept: tensors or numbers as operands, and dims and sizes in any integer type.

use smallvec::SmallVec;
use tenure_graph::{AxisSet, DType};

use crate::autograd::Input;
use crate::record::Array;
use crate::{Result, Tensor};

/// An [`Operand`], as ops see it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// use tenure::{Operand, Source};
///
/// assert!(matches!(2.5.source(), Source::Number(2.5, _)));
/// assert!(matches!(Tensor::ones([2], &device).source(), Source::Tensor(_)));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A tensor.
    Tensor(&'a Tensor),
    /// A number and its kind. It takes the dtype of the tensor beside it, unless its kind is the greater.
    Number(f64, DType),
}

/// A tensor or a number.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::ones([2], &device);
/// assert_eq!(x.maximum(3.0).maximum(&x).to_vec::<f32>()?, [3.0; 2]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Operand {
    /// Which of the two it is.
    fn source(&self) -> Source<'_>;
}

impl Operand for Tensor {
    fn source(&self) -> Source<'_> {
        Source::Tensor(self)
    }
}

impl<T: Operand + ?Sized> Operand for &T {
    fn source(&self) -> Source<'_> {
        (**self).source()
    }
}

impl Operand for Source<'_> {
    fn source(&self) -> Source<'_> {
        *self
    }
}

impl Operand for bool {
    fn source(&self) -> Source<'_> {
        Source::Number(u8::from(*self).into(), DType::Bool)
    }
}

macro_rules! number_operands {
    ($($type:ty => $kind:ident),*) => {$(
        impl Operand for $type {
            fn source(&self) -> Source<'_> {
                Source::Number(*self as f64, DType::$kind)
            }
        }
    )*};
}

number_operands!(f32 => F32, f64 => F32, i32 => I32, i64 => I32, usize => I32);

impl Source<'_> {
    /// A number that leaves an integer tensor's dtype alone if it is whole.
    pub(crate) fn modest(number: f64) -> Self {
        Source::Number(number, if number.fract() == 0.0 { DType::I32 } else { DType::F32 })
    }
}

/// The operands in their common dtype, which is `least` or greater. At least one must be a tensor.
///
/// Floats stay as they are, since kernels compute in `f32` anyway, and neither `least` nor a number widens an `f16`.
pub(crate) fn promote<const N: usize>(sources: [Source; N], mut least: DType) -> Result<SmallVec<[Input; N]>> {
    let mut inputs = SmallVec::<[Input; N]>::new();
    for source in sources {
        match source {
            Source::Tensor(tensor) => inputs.push(Input::of(tensor)?),
            Source::Number(_, kind) => least = least.max(kind),
        }
    }
    let own = inputs.iter().fold(DType::Bool, |widest, input| widest.max(input.array.dtype()));
    let dtype = if own.is_float() { own } else { own.max(least) };
    for (position, source) in sources.into_iter().enumerate() {
        match source {
            Source::Number(number, _) => {
                ensure!(
                    dtype.is_float() || dtype.decode(dtype.encode(number)) == number,
                    Argument,
                    "{number} does not fit {dtype}"
                );
                let scalar = Array::scalar(inputs[0].array.device(), dtype, number);
                inputs.insert(position, scalar.into());
            }
            Source::Tensor(_) if inputs[position].array.dtype() < dtype.min(DType::F16) => {
                inputs[position] = inputs[position].array.cast(dtype)?.into()
            }
            Source::Tensor(_) => {}
        }
    }
    Ok(inputs)
}

mod sealed {
    pub trait Int: Copy + TryInto<isize> {
        fn widen(self) -> isize {
            self.try_into().unwrap_or(isize::MAX)
        }
    }
}

/// Dims or sizes: one integer, or an array, slice, vector or tuple of them. A tuple can mix types: `(batch, -1)`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::ones([2, 3, 4], &device);
/// assert_eq!(x.sum(-1, false).shape()?, x.view((2usize, 3, -1)).sum([2], false).shape()?);
/// assert_eq!(x.sum((), false).dim()?, 0);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Ints {
    /// The integers.
    fn ints(&self) -> SmallVec<[isize; 6]>;
}

macro_rules! single_ints {
    ($($type:ty),*) => {$(
        impl sealed::Int for $type {}

        impl Ints for $type {
            fn ints(&self) -> SmallVec<[isize; 6]> {
                [*self].ints()
            }
        }
    )*};
}

single_ints!(i32, i64, isize, usize);

impl<T: sealed::Int> Ints for [T] {
    fn ints(&self) -> SmallVec<[isize; 6]> {
        self.iter().map(|int| int.widen()).collect()
    }
}

impl<T: sealed::Int, const N: usize> Ints for [T; N] {
    fn ints(&self) -> SmallVec<[isize; 6]> {
        self.as_slice().ints()
    }
}

impl<T: sealed::Int> Ints for Vec<T> {
    fn ints(&self) -> SmallVec<[isize; 6]> {
        self.as_slice().ints()
    }
}

impl<T: Ints + ?Sized> Ints for &T {
    fn ints(&self) -> SmallVec<[isize; 6]> {
        (**self).ints()
    }
}

macro_rules! tuple_ints {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: sealed::Int),*> Ints for ($($type,)*) {
            fn ints(&self) -> SmallVec<[isize; 6]> {
                SmallVec::from_slice(&[$(self.$field.widen()),*])
            }
        }
    )*};
}

tuple_ints!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
tuple_ints!((A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

/// A size for each of `N` spatial dims: an array, or one number for all.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::ones([1, 1, 8, 8], &device);
/// assert_eq!(x.adaptive_avg_pool2d(2).shape()?, x.adaptive_avg_pool2d([2, 2]).shape()?);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Sizes<const N: usize>: Copy {
    /// The sizes.
    fn sizes(self) -> [usize; N];
}

impl<const N: usize> Sizes<N> for usize {
    fn sizes(self) -> [usize; N] {
        [self; N]
    }
}

impl<const N: usize> Sizes<N> for [usize; N] {
    fn sizes(self) -> Self {
        self
    }
}

/// A setter for each named field of `N` sizes.
macro_rules! size_setters {
    ($($name:ident),*) => {$(
        #[doc = concat!("These settings with another `", stringify!($name), "`.")]
        #[must_use]
        pub fn $name(self, $name: impl Sizes<N>) -> Self {
            Self { $name: $name.sizes(), ..self }
        }
    )*};
}

/// A dim among `rank`, counted from the end if negative. With no dims, 0 and -1 are accepted.
pub(crate) fn wrap_dim(dim: isize, rank: usize) -> Result<usize> {
    let count = rank.max(1) as isize;
    ensure!(
        (-count..count).contains(&dim),
        Dim,
        "dim {dim} is out of range: it must be from {} to {}",
        -count,
        count - 1
    );
    Ok(dim.rem_euclid(count) as usize)
}

/// A dim that `shape` really has.
pub(crate) fn existing_dim(dim: isize, shape: &[usize]) -> Result<usize> {
    ensure!(!shape.is_empty(), Dim, "a tensor with no dims has no dim {dim}");
    wrap_dim(dim, shape.len())
}

/// Distinct dims among `rank`.
pub(crate) fn dim_set(dims: &[isize], rank: usize) -> Result<AxisSet> {
    dims.iter().try_fold(AxisSet::default(), |set, &dim| {
        let dim = wrap_dim(dim, rank)?;
        ensure!(!set.contains(dim), Dim, "dim {dim} appears twice in {dims:?}");
        Ok(set.with(dim))
    })
}
