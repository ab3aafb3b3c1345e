//! Sorting, and sampling by weight.

use tenure_graph::{DType, Layout, Op};

use super::wrap_dim;
use crate::record::{Array, Value, check_shape};
use crate::{Generator, Result, Tensor, as_op, no_grad, with_default_generator};

impl Array {
    /// The indices that sort each line along the last dim.
    fn sorting_order(&self, descending: bool) -> Result<Self> {
        let (shape, count) = (self.shape(), self.layout.numel());
        let (length, len) = (shape[shape.len() - 1], check_shape(&[2, count])?);
        let runs = std::iter::successors(Some(Op::SORT_RUN), |run| Some(run * 2)).take_while(|&run| run < length);
        let sorted = [0].into_iter().chain(runs).try_fold(self.row_major()?.value, |earlier, run| {
            let op = Op::Sort { length: length as u32, run: run as u32, descending };
            Value::record_opaque(op, DType::I32, len, [earlier])
        })?;
        Ok(Self { value: sorted, layout: Layout { offset: count, ..Layout::contiguous(shape) }.into() })
    }
}

impl Tensor {
    /// The first `count` indices of [`Self::argsort`], or with `None` all.
    fn leading_indices(&self, count: Option<usize>, dim: isize, descending: bool) -> Result<Self> {
        let _untracked = no_grad();
        let shape = self.dims()?;
        let size = shape.get(wrap_dim(dim, shape.len())?).copied().unwrap_or(1);
        let count = count.unwrap_or(size);
        ensure!(count <= size, Shape, "dim {dim} of shape {shape:?} has fewer than {count} elements");
        if shape.is_empty() {
            return Self::filled(&self.device()?, DType::I32, &[], 0.0);
        }
        // Only for the greatest, since `argmin` would take a NaN, which sorts last.
        if count == 1 && descending {
            return Ok(self.argmax(dim, true));
        }
        let order = Self::from_array(self.transpose(dim, -1).array()?.sorting_order(descending)?);
        Ok(Self::from_array(order.narrow(-1, 0, count).transpose(dim, -1).array()?.row_major()?))
    }

    /// The indices that sort each line along `dim`. Equal elements keep their order, and NaN counts as the greatest.
    #[track_caller]
    pub fn argsort(&self, dim: isize, descending: bool) -> Self {
        Self::op("argsort", || self.leading_indices(None, dim, descending))
    }

    /// The sorted elements, and the indices of [`Self::argsort`].
    #[track_caller]
    pub fn sort(&self, dim: isize, descending: bool) -> (Self, Self) {
        as_op("sort", || self.with_values_at(dim, self.argsort(dim, descending), true))
    }

    /// The `k` greatest or least elements along `dim`, the best first, and their indices.
    #[track_caller]
    pub fn topk(&self, k: usize, dim: isize, largest: bool) -> (Self, Self) {
        as_op("topk", || {
            self.with_values_at(dim, self.leading_indices(Some(k), dim, largest).unwrap_or_else(Self::from), true)
        })
    }

    /// [`Generator::multinomial`] from this thread's default generator.
    #[track_caller]
    pub fn multinomial(&self, samples: usize, replacement: bool) -> Self {
        as_op("multinomial", || with_default_generator(|generator| generator.multinomial(self, samples, replacement)))
    }
}

impl Generator {
    /// `samples` indices for each line along the last dim of `weights`, drawn in proportion to the weights.
    ///
    /// Weights that are negative or not finite, or too few positive ones, are an error at the next read.
    #[track_caller]
    pub fn multinomial(&mut self, weights: &Tensor, samples: usize, replacement: bool) -> Tensor {
        Tensor::op("multinomial", || {
            let _untracked = no_grad();
            let (shape, device) = (weights.dims()?, weights.device()?);
            let (classes, needed) = (weights.size(-1)?, if replacement { 1 } else { samples.max(1) });
            ensure!(weights.dtype()?.is_float(), DType, "weights must be floats, not {}", weights.dtype()?);
            ensure!(needed <= classes, Shape, "{samples} samples cannot be drawn from shape {shape:?}");
            let positive = weights.gt(0).sum(-1, true);
            let drawn = if samples == 1 || !replacement {
                // Each class waits for an exponential time at its own rate, and the first to arrive are drawn.
                let waits = -(-self.rand(&shape, &device).maximum(2f64.powi(-25))).log1p();
                (weights.log() - waits.log()).leading_indices(Some(samples), -1, true)?
            } else {
                let points = self.rand([&shape[..shape.len() - 1], &[samples]].concat(), &device);
                // Sorted, so that no rounding of the running sums can give a class of weight 0 a share.
                let (sorted, order) = weights.sort(-1, true);
                let ends = (&sorted / sorted.narrow(-1, 0, 1)).cumsum(-1);
                let places = ends.count_up_to(&(points * ends.narrow(-1, -1, 1)))?;
                order.gather(-1, &places.minimum(&positive - 1).clamp(0.0, classes as f64 - 1.0))
            };
            let is_bad = (weights.ge(0) * weights.isfinite()).all(-1, true).logical_not() + positive.lt(needed);
            let error = error!(Argument, "weights must be finite and not negative, and {needed} of each line positive");
            Ok(Tensor::from_array(drawn.array()?.failing_if(&is_bad.array()?, error)?))
        })
    }
}

impl Tensor {
    /// For each of `points`, how many elements of its line of this ascending tensor are at most it.
    fn count_up_to(&self, points: &Self) -> Result<Self> {
        let size = self.size(-1)?;
        let none = Self::filled(&self.device()?, DType::I32, &points.dims()?, 0.0)?;
        Ok((0..=size.ilog2()).rev().fold(none, |count, bit| {
            let more = (&count + (1usize << bit)).minimum(size);
            self.gather(-1, &(&more - 1)).le(points).choose(more, count)
        }))
    }
}
