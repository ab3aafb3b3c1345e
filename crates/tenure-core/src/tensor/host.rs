//! Data from the host and back.

use std::borrow::Cow;
use std::fmt;

use half::f16;
use tenure_graph::DType;

use super::Tensor;
use crate::record::{Array, Trace, Value, check_shape};
use crate::{Device, Result, as_op};

mod sealed {
    use std::borrow::Cow;

    pub trait Word: Copy {
        fn to_word(self) -> u32;
        fn from_word(word: u32) -> Self;

        fn words(elements: &[Self]) -> Cow<'_, [u32]> {
            elements.iter().map(|element| element.to_word()).collect()
        }

        fn as_halves(_elements: &[Self]) -> Option<&[half::f16]> {
            None
        }
    }
}

/// A Rust type that a tensor's elements can have: `f32`, [`f16`](struct@f16), `i32` or `bool`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(Tensor::from_slice(&[true, false], [2], &device).to_dtype(DType::I32).to_vec::<i32>()?, [1, 0]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Element: sealed::Word {
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

macro_rules! word_sized_element {
    ($type:ty, $dtype:ident) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Word for $type {
            fn to_word(self) -> u32 {
                bytemuck::cast(self)
            }

            fn from_word(word: u32) -> Self {
                bytemuck::cast(word)
            }

            fn words(elements: &[Self]) -> Cow<'_, [u32]> {
                Cow::Borrowed(bytemuck::cast_slice(elements))
            }
        }
    };
}

word_sized_element!(f32, F32);
word_sized_element!(i32, I32);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Word for bool {
    fn to_word(self) -> u32 {
        self.into()
    }

    fn from_word(word: u32) -> Self {
        word != 0
    }
}

impl Element for f16 {
    const DTYPE: DType = DType::F16;
}

impl sealed::Word for f16 {
    fn to_word(self) -> u32 {
        self.to_f32().to_bits()
    }

    fn from_word(word: u32) -> Self {
        Self::from_f32(f32::from_bits(word))
    }

    fn as_halves(elements: &[Self]) -> Option<&[f16]> {
        Some(elements)
    }
}

impl Tensor {
    /// A tensor of `elements`, which are in row-major order.
    #[track_caller]
    pub fn from_slice<T: Element>(elements: &[T], shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self::op("from_slice", || {
            let (shape, given) = (shape.as_ref(), elements.len());
            let needed = check_shape(shape)?;
            ensure!(given == needed, Shape, "shape {shape:?} has {needed} elements, but {given} were given");
            let value = T::as_halves(elements).and_then(|halves| Value::upload_halves(device, halves));
            let value = value.unwrap_or_else(|| Value::upload(device, T::DTYPE, &T::words(elements)))?;
            Ok(Self::from_array(Array::new(value, shape)))
        })
    }

    /// Like [`Self::from_slice`], and frees the vector.
    #[track_caller]
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: impl AsRef<[usize]>, device: &Device) -> Self {
        as_op("from_vec", || Self::from_slice(&elements, shape, device))
    }

    /// Waits for the elements and gives them in row-major order. An `f16` tensor can also be read as `f32`.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        as_op("to_vec", || {
            let array = self.array()?;
            ensure!(
                [array.dtype(), array.dtype().for_sums()].contains(&T::DTYPE),
                DType,
                "the elements are {}, not {}; convert them with `to_dtype`",
                array.dtype(),
                T::DTYPE
            );
            array.read(T::from_word)
        })
    }

    /// Waits for the only element and gives it.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        as_op("item", || {
            ensure!(self.numel()? == 1, Shape, "a tensor of shape {:?} is not one number", self.dims()?);
            Ok(self.to_vec()?[0])
        })
    }

    /// The primitives that would compute `tensors`, which stay pending.
    #[doc(hidden)]
    pub fn trace(tensors: &[&Self], device: &Device) -> Result<Trace> {
        Trace::new(device, &tensors.iter().map(|tensor| tensor.array()).collect::<Result<Vec<_>>>()?)
    }
}

/// Shows what is known without waiting for the device.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = || -> Result<_> {
            let history = if self.requires_grad()? { ", requires grad" } else { "" };
            Ok(format!("{:?}, {}, {}{history}", self.dims()?, self.dtype()?, self.device()?))
        };
        write!(f, "Tensor({})", describe().unwrap_or_else(|error| error.to_string()))
    }
}
