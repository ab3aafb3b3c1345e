//! Means, spreads and norms.

use tenure_graph::DType;

use super::Ints;
use super::reduce::Folding;
use crate::autograd::Uses;
use crate::{Tensor, as_op};

impl Tensor {
    /// The mean over `dims`, as a float.
    #[track_caller]
    pub fn mean(&self, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("mean", || {
            let folding = Folding::new(self, dims, keepdim)?;
            // A sum of integers could wrap around.
            let floats = if self.dtype()?.is_float() { self.share() } else { self.to_dtype(DType::F32) };
            Ok(folding.sum(&floats)? / folding.count())
        })
    }

    /// The mean of all elements.
    #[track_caller]
    pub fn mean_all(&self) -> Self {
        self.mean((), false)
    }

    /// The squared distances from the mean over `dims`, summed and divided by their count less `correction`.
    /// PyTorch's default correction is 1.
    #[track_caller]
    pub fn var(&self, dims: impl Ints, correction: f64, keepdim: bool) -> Self {
        Self::op("var", || {
            let folding = Folding::new(self, &dims, keepdim)?;
            Ok(folding.sum(&(self - self.mean(dims, true)).square())? / (folding.count() as f64 - correction).max(0.0))
        })
    }

    /// The square root of [`Self::var`]. Where it is 0, so is its gradient.
    #[track_caller]
    pub fn std(&self, dims: impl Ints, correction: f64, keepdim: bool) -> Self {
        as_op("std", || {
            let variance = self.var(dims, correction, keepdim);
            let is_zero = variance.eq(0);
            variance.masked_fill(&is_zero, 1.0).sqrt().masked_fill(&is_zero, 0.0)
        })
    }

    /// The `ord`-norm over `dims`. `ord` may be infinite, negative, or 0 to count the elements that are not.
    /// The gradient at the origin is 0.
    #[track_caller]
    pub fn vector_norm(&self, ord: f64, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("vector_norm", || {
            match ord {
                0.0 => return Ok((self.sign().abs() + self.isnan()).sum(dims, keepdim).to_dtype(DType::F32)),
                f64::INFINITY => return Ok(self.abs().amax(dims, keepdim)),
                f64::NEG_INFINITY => return Ok(self.abs().amin(dims, keepdim)),
                1.0 => return Ok(self.abs().sum(dims, keepdim)),
                _ => {}
            }
            let folding = Folding::new(self, dims, keepdim)?;
            let spread = folding.clone();
            let forward = || Ok(folding.sum(&self.abs().pow(ord))?.pow(1.0 / ord));
            Self::composite([self], forward, Uses::EVERYTHING, move |b, _| {
                let (x, norm) = (b.input(0), spread.spread(b.result()));
                let is_flat = if ord < 2.0 { norm.eq(0) + x.eq(0) } else { norm.eq(0) };
                let share = x.masked_fill(&is_flat, 1.0) / norm.masked_fill(&is_flat, 1.0);
                let slope = if ord == 2.0 { share } else { share.sign() * share.abs().pow(ord - 1.0) };
                spread.spread(b.grad()) * slope.masked_fill(&is_flat, 0.0)
            })
        })
    }
}
