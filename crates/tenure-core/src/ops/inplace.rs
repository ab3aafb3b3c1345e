//! Ops that write to a tensor. Each computes the new elements from the old ones, which never change, and then assigns
//! them, so a source may overlap its destination and no gradient can be spoiled.

use super::Operand;
use crate::autograd::Input;
use crate::{Result, Tensor, as_op};

macro_rules! in_place {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) = |$x:ident| $new:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&mut self, $($argument: $type),*) -> Result<()> {
                as_op(stringify!($name), || {
                    let $x = &*self;
                    let new = Input::of(&$new)?;
                    self.assign_computed(new)
                })
            }
        )*}
    };
}

in_place! {
    /// Adds `other`.
    add_(other: impl Operand) = |x| x + other;
    /// Adds `alpha * other`.
    add_scaled_(other: impl Operand, alpha: impl Operand) = |x| x.add_scaled(other, alpha);
    /// Subtracts `other`.
    sub_(other: impl Operand) = |x| x - other;
    /// Multiplies by `other`.
    mul_(other: impl Operand) = |x| x * other;
    /// Divides by `other`.
    div_(other: impl Operand) = |x| x / other;
    /// [`Self::lerp`] in place.
    lerp_(end: impl Operand, weight: impl Operand) = |x| x.lerp(end, weight);
    /// [`Self::clamp`] in place.
    clamp_(min: impl Into<Option<f64>>, max: impl Into<Option<f64>>) = |x| x.clamp(min, max);
    /// [`Self::masked_fill`] in place.
    masked_fill_(mask: &Tensor, value: impl Into<f64>) = |x| x.masked_fill(mask, value);
    /// [`Self::index_add`] in place.
    index_add_(dim: isize, index: &Tensor, source: &Tensor) = |x| x.index_add(dim, index, source);
    /// [`Self::index_put`] in place.
    index_put_(indices: &[&Tensor], values: &Tensor, accumulate: bool) = |x| x.index_put(indices, values, accumulate);
    /// [`Self::scatter`] in place.
    scatter_(dim: isize, index: &Tensor, source: &Tensor) = |x| x.scatter(dim, index, source);
    /// [`Self::scatter_add`] in place.
    scatter_add_(dim: isize, index: &Tensor, source: &Tensor) = |x| x.scatter_add(dim, index, source);
    /// [`Self::relu`] in place.
    relu_() = |x| x.relu();
    /// [`Self::sigmoid`] in place.
    sigmoid_() = |x| x.sigmoid();
    /// [`Self::tanh`] in place.
    tanh_() = |x| x.tanh();
}

impl Tensor {
    fn assign_computed(&mut self, new: Input) -> Result<()> {
        let (shape, dtype) = (self.dims()?, self.dtype()?);
        ensure!(
            new.array.shape() == shape.as_slice(),
            Shape,
            "a result of shape {:?} does not fit the destination, {shape:?}",
            new.array.shape()
        );
        ensure!(
            new.array.dtype() <= dtype.for_sums(),
            DType,
            "the result is {}, which a tensor of {dtype} cannot hold",
            new.array.dtype()
        );
        self.assign(new, true)
    }

    /// Sets the elements to those of `source`, broadcast and converted.
    #[track_caller]
    pub fn copy_(&mut self, source: &Self) -> Result<()> {
        as_op("copy_", || {
            // As in PyTorch, the source may have extra leading dims of size 1.
            let extra: Vec<_> = (0..source.dim()?.saturating_sub(self.dim()?)).collect();
            let source = if extra.is_empty() { Input::of(source) } else { Input::of(&source.squeeze(extra)) };
            self.assign(source?, false)
        })
    }

    /// Sets every element to `value`.
    #[track_caller]
    pub fn fill_(&mut self, value: f64) -> Result<()> {
        as_op("fill_", || self.copy_(&self.new_full(&[], value)?))
    }

    /// Sets every element to 0.
    #[track_caller]
    pub fn zero_(&mut self) -> Result<()> {
        as_op("zero_", || self.fill_(0.0))
    }

    /// Fills the tensor with uniform numbers from `low` up to `high`, from this thread's generator.
    #[track_caller]
    pub fn uniform_(&mut self, low: f64, high: f64) -> Result<()> {
        as_op("uniform_", || self.copy_(&(self.rand_like() * (high - low) + low)))
    }

    /// Fills the tensor with normal numbers, from this thread's generator.
    #[track_caller]
    pub fn normal_(&mut self, mean: f64, std: f64) -> Result<()> {
        as_op("normal_", || self.copy_(&(self.randn_like() * std + mean)))
    }
}
