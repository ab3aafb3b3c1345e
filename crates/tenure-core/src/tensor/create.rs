//! Tensors made from a rule. They take no memory until they are written.

use tenure_graph::DType;

use super::{Element, Tensor};
use crate::record::{Array, Value, check_shape};
use crate::{Device, Result, as_op};

impl Tensor {
    pub(crate) fn filled(device: &Device, dtype: DType, shape: &[usize], number: f64) -> Result<Self> {
        let fits = dtype != DType::I32 || dtype.decode(dtype.encode(number)) == number.trunc();
        ensure!(fits, Argument, "{number} does not fit {dtype}");
        Ok(Self::from_array(Array::full(device, dtype, shape, number)?))
    }

    /// A tensor of this one's device and dtype.
    pub(crate) fn new_full(&self, shape: &[usize], number: f64) -> Result<Self> {
        Self::filled(&self.device()?, self.dtype()?, shape, number)
    }

    /// A tensor whose every element is `value`, and whose dtype is that of `value`.
    #[track_caller]
    pub fn full<T: Element>(shape: impl AsRef<[usize]>, value: T, device: &Device) -> Self {
        Self::op("full", || {
            let shape = shape.as_ref();
            Ok(Self::from_array(Array::new(
                Value::constant(device, T::DTYPE, check_shape(shape)?, value.to_word()),
                shape,
            )))
        })
    }

    /// A tensor with no dims.
    #[track_caller]
    pub fn scalar<T: Element>(value: T, device: &Device) -> Self {
        as_op("scalar", || Self::full([], value, device))
    }

    /// `f32` zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        as_op("zeros", || Self::full(shape, 0.0, device))
    }

    /// `f32` ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        as_op("ones", || Self::full(shape, 1.0, device))
    }

    /// The `i32`s from 0 up to but not including `end`.
    #[track_caller]
    pub fn arange(end: usize, device: &Device) -> Self {
        Self::op("arange", || Ok(Self::from_array(Array::whole(Value::iota(device, check_shape(&[end])?)))))
    }

    /// `steps` evenly spaced `f32`s from `start` to `end`, both included.
    #[track_caller]
    pub fn linspace(start: f64, end: f64, steps: usize, device: &Device) -> Self {
        as_op("linspace", || {
            let share = Self::arange(steps, device) / (steps.max(2) - 1) as f64;
            (1.0 - &share) * start + share * end
        })
    }

    /// The `f32` identity matrix.
    #[track_caller]
    pub fn eye(size: usize, device: &Device) -> Self {
        as_op("eye", || Self::arange(size, device).unsqueeze(1).eq(Self::arange(size, device)).to_dtype(DType::F32))
    }

    /// A tensor of this one's shape, dtype and device, whose every element is `value`.
    #[track_caller]
    pub fn full_like(&self, value: f64) -> Self {
        Self::op("full_like", || self.new_full(&self.dims()?, value))
    }

    /// Zeros of this tensor's shape, dtype and device.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        as_op("zeros_like", || self.full_like(0.0))
    }

    /// Ones of this tensor's shape, dtype and device.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        as_op("ones_like", || self.full_like(1.0))
    }
}
